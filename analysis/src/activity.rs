//! What a sample says that a rank was doing.

use std::collections::HashMap;

use strum::{EnumCount, VariantArray};

use crate::finding::{Cause, Frame};
use crate::history::{State, Symbols};
use crate::ownership::{is_jobs_own, runs_models};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, EnumCount, VariantArray)]
pub enum Activity {
    Computing,
    Sleeping,
    /// Waiting for a thread or a process of the job's own.
    Joining,
    /// Waiting for the GIL.
    Contending,
    Loading,
    Files,
    Network,
    Collecting,
    Compiling,
    WithoutCore,
    Stopped,
    Paging,
    /// dyn_prof's own work.
    Ours,
    /// On a lock in native code: the job's own, or that of a collective.
    Locked,
    /// On a descriptor in native code: the job's own, or that of its store.
    Polling,
    /// In many short sleeps, as when it keeps asking whether something is done.
    Napping,
    /// In native code, in a job with a device, for which that may be waiting.
    Native,
    Collective,
    Device,
    /// A server waits for requests.
    Serving,
    Unknown,
}

/// Whether an activity can make a rank late.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Own,
    /// Only the other ranks can show which of the two it is.
    Unclear,
    Waiting,
    Unseen,
}

/// What a call is for, if not to train.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Purpose {
    Checkpoint,
    Evaluation,
}

impl Activity {
    pub fn role(self) -> Role {
        match self {
            Self::Locked | Self::Polling | Self::Napping | Self::Native => Role::Unclear,
            Self::Collective | Self::Device => Role::Waiting,
            Self::Serving | Self::Unknown => Role::Unseen,
            _ => Role::Own,
        }
    }

    /// For a rank that is at fault.
    pub fn cause(self) -> Cause {
        match self {
            Self::Computing | Self::Sleeping | Self::Joining | Self::Contending => Cause::Code,
            Self::Locked | Self::Napping | Self::Native => Cause::Code,
            Self::Loading => Cause::Data,
            Self::Files | Self::Network | Self::Polling => Cause::Io,
            Self::Collecting => Cause::Gc,
            Self::Compiling => Cause::Compile,
            Self::WithoutCore | Self::Stopped => Cause::Cpu,
            Self::Paging => Cause::Memory,
            Self::Ours => Cause::DynProf,
            Self::Collective => Cause::Communication,
            Self::Device => Cause::Device,
            Self::Serving | Self::Unknown => Cause::Unknown,
        }
    }

    /// Whether it is a rank's own work, but could also be its way to wait for another rank.
    pub fn may_be_a_wait(self) -> bool {
        matches!(self, Self::Files | Self::Network | Self::Joining)
    }

    /// Whether it befalls a thread wherever that happens to be.
    pub fn is_placeless(self) -> bool {
        matches!(
            self,
            Self::WithoutCore | Self::Stopped | Self::Collecting | Self::Contending | Self::Ours
        )
    }
}

/// Code that says what a thread is doing, wherever it is on the stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Within {
    Compiler,
    Loader,
    Files,
    Network,
    Children,
}

/// Code that says it only as the innermost call, since it also calls the job's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Innermost {
    /// A call that does nothing but communicate.
    Collective,
    /// A wrapper such as DDP or FSDP.
    Parallelism,
    Backward,
    DeviceWait,
    Threading,
    /// The loop of `socketserver` or asyncio.
    EventLoop {
        is_server: bool,
    },
    Selector,
    /// A wait for a connection, or for events within such a loop.
    Listening {
        is_server: bool,
    },
    Ours,
}

const WITHIN: &[(&str, Within)] = &[
    ("/torch/_dynamo/convert_frame.py", Within::Compiler),
    ("/torch/_inductor/compile_fx.py", Within::Compiler),
    ("/torch/_inductor/async_compile.py", Within::Compiler),
    ("/torch/_inductor/codecache.py", Within::Compiler),
    ("/triton/compiler/", Within::Compiler),
    ("/jax/_src/compiler.py", Within::Compiler),
    ("/jax/_src/interpreters/mlir.py", Within::Compiler),
    ("/jax/_src/interpreters/partial_eval.py", Within::Compiler),
    ("/torch/utils/data/", Within::Loader),
    ("/accelerate/data_loader.py", Within::Loader),
    ("-packages/datasets/", Within::Loader),
    ("-packages/grain/", Within::Loader),
    ("-packages/torchdata/", Within::Loader),
    ("-packages/webdataset/", Within::Loader),
    ("/nvidia/dali/", Within::Loader),
    ("/tensorflow/python/data/", Within::Loader),
    ("/torch/serialization.py", Within::Files),
    ("/torch/distributed/checkpoint/", Within::Files),
    ("-packages/safetensors/", Within::Files),
    ("-packages/orbax/", Within::Files),
    ("-packages/fsspec/", Within::Files),
    ("-packages/urllib3/", Within::Network),
    ("-packages/httpcore/", Within::Network),
];

/// Files of Python's own library.
const WITHIN_PYTHON: &[(&str, Within)] = &[
    ("/shutil.py", Within::Files),
    ("/logging/__init__.py", Within::Files),
    ("/socket.py", Within::Network),
    ("/ssl.py", Within::Network),
    ("/http/client.py", Within::Network),
    ("/subprocess.py", Within::Children),
    ("/multiprocessing/pool.py", Within::Children),
];

const INNERMOST: &[(&str, Innermost)] = &[
    ("/torch/distributed/distributed_c10d.py", Innermost::Collective),
    ("/torch/distributed/_functional_collectives", Innermost::Collective),
    ("/torch/distributed/rendezvous.py", Innermost::Collective),
    ("/deepspeed/comm/", Innermost::Collective),
    ("/torch/distributed/", Innermost::Parallelism),
    ("/torch/nn/parallel/", Innermost::Parallelism),
    ("/deepspeed/runtime/", Innermost::Parallelism),
    ("/torch/autograd/", Innermost::Backward),
    ("/torch/cuda/", Innermost::DeviceWait),
    ("/torch/accelerator/", Innermost::DeviceWait),
    ("/jax/_src/array.py", Innermost::DeviceWait),
    ("/jax/_src/api.py", Innermost::DeviceWait),
    ("/threading.py", Innermost::Threading),
    ("/socketserver.py", Innermost::EventLoop { is_server: true }),
    ("/asyncio/base_events.py", Innermost::EventLoop { is_server: false }),
    ("/selectors.py", Innermost::Selector),
    ("-packages/dyn_prof/", Innermost::Ours),
    ("/python/dyn_prof/", Innermost::Ours),
];

/// What a job has that a thread could be waiting for.
#[derive(Debug, Clone, Copy, Default)]
pub struct Setting {
    pub has_device: bool,
    pub has_peers: bool,
}

/// What a stack says.
#[derive(Debug, Clone, Copy, Default)]
pub struct StackFacts {
    within: Option<Within>,
    innermost: Option<Innermost>,
    /// Whether DDP, FSDP or the like has been entered since the job's own last call.
    is_in_wrapper: bool,
    /// Whether the innermost call is the job's own.
    pub is_own: bool,
    /// Whether a framework has been entered since the job's own last call.
    pub is_in_framework: bool,
    pub purpose: Option<Purpose>,
    /// A digest of the job's own calls in it, which is the same on every host.
    pub place: u32,
}

impl StackFacts {
    /// For each stack of `symbols`, by its index.
    pub fn of_all(symbols: &Symbols) -> Vec<Self> {
        let mut files = HashMap::new();
        let mut all = vec![Self::default()];
        for call in symbols.all_calls() {
            let file =
                *files.entry(call.file).or_insert_with(|| FileFacts::of(symbols.text(call.file)));
            let caller = all.get(call.caller.index()).copied().unwrap_or_default();
            all.push(caller.with(symbols.text(call.function), call.line, file));
        }
        all
    }

    /// `frames` has the innermost first.
    pub fn of(frames: &[Frame]) -> Self {
        KnownFiles::default().facts_of(frames)
    }

    /// Whether it is in a collective that the job has called itself.
    pub fn is_called_collective(self) -> bool {
        self.innermost == Some(Innermost::Collective) && !self.is_in_wrapper
    }

    fn with(self, function: &str, line: Option<u32>, file: FileFacts) -> Self {
        let mut digest = crc32fast::Hasher::new_with_initial(self.place);
        digest.update(function.as_bytes());
        digest.update(&line.unwrap_or(0).to_le_bytes());
        let is_checkpoint = file.within == Some(Within::Files) && function.contains("save");
        Self {
            // A loader that reads files is still a loader.
            within: self.within.or(file.within),
            innermost: match (file.innermost, self.innermost) {
                (Some(Innermost::Selector), Some(Innermost::EventLoop { is_server })) => {
                    Some(Innermost::Listening { is_server })
                }
                _ if file.within == Some(Within::Network) && function.ends_with("accept") => {
                    Some(Innermost::Listening { is_server: true })
                }
                (innermost, _) => innermost,
            },
            is_in_wrapper: !file.is_own
                && (self.is_in_wrapper
                    || matches!(
                        file.innermost,
                        Some(Innermost::Parallelism | Innermost::Backward)
                    ) && !function.contains("wrapper")),
            is_own: file.is_own,
            is_in_framework: !file.is_own && (self.is_in_framework || file.is_framework),
            purpose: self
                .purpose
                .or(purpose_of(function, file.is_own))
                .or(is_checkpoint.then_some(Purpose::Checkpoint)),
            place: if file.is_own { digest.finalize() } else { self.place },
        }
    }

    #[inline]
    pub fn activity(self, state: State, Setting { has_device, has_peers }: Setting) -> Activity {
        use Innermost as In;
        let may_wait = matches!(
            state,
            State::Lock | State::Poll | State::Network | State::Blocked | State::Unknown
        );
        let may_spin = state == State::Native || state == State::Sleep;
        match (state, self.innermost, self.within) {
            // Also beneath one of our hooks.
            (State::Handle, ..) => Activity::Collective,
            (State::Callback, ..) => Activity::Joining,
            (State::HandleOrCallback, ..) => Activity::Unknown,
            (State::Held, ..) | (_, Some(In::Ours), _) => Activity::Ours,
            (State::Collecting, ..) => Activity::Collecting,
            (State::BusyWait | State::SleepWait, ..) => Activity::Collective,
            (_, _, Some(Within::Compiler)) => Activity::Compiling,
            (State::Gil, ..) => Activity::Contending,
            (_, Some(In::Collective), _) if may_wait || may_spin => Activity::Collective,
            (_, _, Some(Within::Loader)) => Activity::Loading,
            (_, Some(In::Listening { is_server }), _) if may_wait && (is_server || !has_peers) => {
                Activity::Serving
            }
            (State::Paging, ..) => Activity::Paging,
            (_, Some(In::Parallelism), _) if may_wait => Activity::Collective,
            (_, Some(In::DeviceWait), _) if may_wait || may_spin => Activity::Device,
            (_, Some(In::Backward), _) if (may_wait || may_spin) && has_device => Activity::Device,
            (_, Some(In::Backward), _) if may_wait && has_peers => Activity::Collective,
            (_, Some(In::Backward), _) if may_wait => Activity::Computing,
            (_, _, Some(Within::Files)) => Activity::Files,
            (_, _, Some(Within::Network)) => Activity::Network,
            (_, _, Some(Within::Children)) | (State::Child, ..) => Activity::Joining,
            (_, Some(In::Threading), _) if may_wait => Activity::Joining,
            (State::File, ..) => Activity::Files,
            (State::Sleep, ..) => Activity::Sleeping,
            (State::Native | State::Lock | State::Poll | State::Blocked, ..) if has_device => {
                Activity::Native
            }
            (State::Running | State::Native, ..) => Activity::Computing,
            (State::Lock, ..) => Activity::Locked,
            (State::Poll | State::Network, ..) => Activity::Polling,
            (State::Blocked | State::Unknown, ..) => Activity::Unknown,
        }
    }
}

/// Remembers what each file is, for a caller that looks at many stacks.
#[derive(Default)]
pub struct KnownFiles(HashMap<String, FileFacts>);

impl KnownFiles {
    /// `frames` has the innermost first.
    pub fn facts_of(&mut self, frames: &[Frame]) -> StackFacts {
        frames.iter().rfold(StackFacts::default(), |caller, frame| {
            caller.with(&frame.function, frame.line, self.file(&frame.file))
        })
    }

    pub fn is_jobs_own(&mut self, file: &str) -> bool {
        self.file(file).is_own
    }

    fn file(&mut self, file: &str) -> FileFacts {
        let known = self.0.get(file).copied();
        known.unwrap_or_else(|| *self.0.entry(file.into()).or_insert(FileFacts::of(file)))
    }
}

#[derive(Clone, Copy)]
struct FileFacts {
    is_framework: bool,
    is_own: bool,
    within: Option<Within>,
    innermost: Option<Innermost>,
}

impl FileFacts {
    fn of(file: &str) -> Self {
        fn find<T: Copy>(table: &[(&str, T)], file: &str) -> Option<T> {
            table.iter().find(|it| file.contains(it.0)).map(|it| it.1)
        }
        let is_own = is_jobs_own(file);
        let is_pythons = file.contains("/lib/python3") && !file.contains("-packages/");
        let within = find(WITHIN, file).or(find(WITHIN_PYTHON, file).filter(|_| is_pythons));
        let innermost = find(INNERMOST, file).filter(|_| !is_own);
        Self { is_framework: runs_models(file), is_own, within, innermost }
    }
}

/// Trainers are known by their functions' exact names, and the job's own code by the words in its.
fn purpose_of(function: &str, is_own: bool) -> Option<Purpose> {
    let name = function.rsplit('.').next().unwrap_or_default().trim_matches('_');
    let has = |words: &[&str]| is_own && name.split('_').any(|it| words.contains(&it));
    match name {
        "save_checkpoint" | "save_model" | "save_pretrained" | "save_state" => {
            Some(Purpose::Checkpoint)
        }
        "evaluate" | "evaluation_loop" | "evaluation_step" => Some(Purpose::Evaluation),
        _ if has(&["train", "training", "forward", "main"]) => None,
        // The word alone is as often that of loading one, or of activations.
        _ if has(&["save"]) || has(&["write", "dump"]) && has(&["checkpoint", "ckpt"]) => {
            Some(Purpose::Checkpoint)
        }
        _ if has(&["eval", "evaluate", "evaluation", "validate", "validation"]) => {
            Some(Purpose::Evaluation)
        }
        _ => None,
    }
}
