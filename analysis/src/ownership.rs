//! Whose code a frame is in.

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
