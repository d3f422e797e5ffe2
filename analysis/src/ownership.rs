//! Whose code a frame is in.

use crate::finding::Frame;

/// Whether `frame`, as text, is in no installed package, Python's library, framework or generated code.
pub fn is_jobs_own(frame: &str) -> bool {
    const LIBRARIES: [&str; 6] = [
        "/site-packages/",
        "/dist-packages/",
        "/lib/python3",
        "<frozen ",
        "/torchinductor_",
        "<eval_with_key>",
    ];
    !LIBRARIES.iter().any(|it| frame.contains(it)) && !is_frameworks(frame)
}

/// Whether `frame`, as text, is a framework's, even one that runs from a checkout.
pub fn is_frameworks(frame: &str) -> bool {
    const FRAMEWORKS: [&str; 11] = [
        "/torch/_",
        "/torch/amp/",
        "/torch/autograd/",
        "/torch/distributed/",
        "/torch/nn/",
        "/torch/optim/",
        "/torch/utils/",
        "/src/transformers/",
        "/lightning/pytorch/",
        "/deepspeed/runtime/",
        "/python/dyn_prof/",
    ];
    FRAMEWORKS.iter().any(|it| frame.contains(it))
}

/// Whether `file` is a part of what runs a model, whose Python every job pays for.
pub fn runs_models(file: &str) -> bool {
    const PACKAGES: [&str; 9] = [
        "-packages/torch/",
        "-packages/transformers/models/",
        "-packages/transformers/trainer",
        "-packages/accelerate/",
        "-packages/pytorch_lightning/",
        "-packages/jax/",
        "-packages/flax/",
        "-packages/optax/",
        "/torchinductor_",
    ];
    is_frameworks(file) || PACKAGES.iter().any(|it| file.contains(it))
}

/// Whether nobody wrote it: a dataclass's method, or the script that starts an installed command.
pub fn is_generated(Frame { function, file, .. }: &Frame) -> bool {
    let is_command = file.rsplit_once("/bin/").is_some_and(|(_, name)| !name.contains(['.', '/']));
    is_command || file == "<string>" && function.starts_with("__")
}

/// Whether `file` could be that of a job which is installed as a package.
pub fn is_plain_package(file: &str) -> bool {
    file.contains("-packages/") && !runs_models(file)
}

/// The job's own calls among `frames`, innermost first. If it has none, as when it is an installed
/// package, those of any package that is no framework; and else the innermost.
pub fn own_frames(frames: &[Frame]) -> Vec<Frame> {
    const MAX_FRAMES: usize = 12;
    let tests: [fn(&str) -> bool; 2] =
        [is_jobs_own, |file| file.contains("-packages/") && !is_frameworks(file)];
    let passing = |test: fn(&str) -> bool| {
        Vec::from_iter(
            frames
                .iter()
                .filter(|it| test(&it.file) && !is_generated(it))
                .take(MAX_FRAMES)
                .cloned(),
        )
    };
    let found = tests.into_iter().map(passing).find(|it| !it.is_empty());
    found.unwrap_or_else(|| frames.iter().take(1).cloned().collect())
}
