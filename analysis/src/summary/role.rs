//! What an event means to a summary, going by its category and name.

use crate::work::{self, Work};

/// Whose work an event is, by its category.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Operator,
    /// `record_function`, which torch itself uses too.
    Annotation,
    /// An mstx range, which torch's profiler knows nothing of.
    Marker,
    /// A call that samples found on the stack.
    Sample,
    /// A call into the device's driver.
    Runtime,
    Kernel,
    /// A copy or a memset.
    Transfer,
    /// Anything else, as in a trace that is not Kineto's.
    Unknown,
}

impl Source {
    pub const COUNT: usize = Self::Unknown as usize + 1;

    /// `None` for what only repeats or frames other events. Capitals are older Kineto's.
    pub fn of(category: &[u8]) -> Option<Self> {
        Some(match category {
            b"cpu_op" | b"Operator" => Self::Operator,
            b"user_annotation" => Self::Annotation,
            b"mstx" => Self::Marker,
            b"cuda_runtime" | b"cuda_driver" | b"xpu_runtime" | b"Runtime" => Self::Runtime,
            b"kernel" | b"Kernel" => Self::Kernel,
            b"gpu_memcpy" | b"gpu_memset" | b"Memcpy" | b"Memset" => Self::Transfer,
            b"python_function" | b"gpu_user_annotation" | b"cuda_sync" => return None,
            b"Trace" | b"overhead" => return None,
            _ if category == work::CATEGORY.as_bytes() => Self::Sample,
            _ => Self::Unknown,
        })
    }

    pub fn is_device(self) -> bool {
        matches!(self, Self::Kernel | Self::Transfer)
    }
}

/// What the time of an event is spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Step(u64),
    Collective,
    /// An operator that starts or awaits a collective, and so computes nothing.
    Dispatch,
    /// A thread or a stream waits for a device.
    Wait,
    DataLoader,
    Optimizer,
    /// A call of an `nn.Module`.
    Module,
    /// A call of what `torch.compile` made.
    Compiled,
    /// One node of a backward pass, with its hooks.
    Backward,
    /// What the sampled calls around it were doing.
    Work(Work),
    /// Whatever its source usually does.
    Plain,
}

/// What precedes `path (Class, 12 parameters)` in the name of a module's range.
pub const MODULE_PREFIX: &str = "nn.Module: ";

const HOST_COLLECTIVES: &[&str] =
    &["gloo:", "nccl:", "rccl:", "hccl:", "xccl:", "mpi:", "ucc:", "hcom_"];
const DISPATCHES: &[&str] = &[
    "c10d::",
    "c10d_functional::",
    "_c10d_functional",
    "_dtensor::shard_dim_alltoall",
    "record_param_comms",
];

impl Role {
    pub fn of(source: Source, name: &str) -> Self {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let step = name.strip_prefix("ProfilerStep#").and_then(|number| number.parse().ok());
        match (source, step) {
            (Source::Kernel, _) if communicates(name) => Self::Collective,
            // Ascend lists these among its kernels.
            (Source::Kernel, _) if starts(&["EVENT_WAIT", "EVENT_RECORD"]) => Self::Wait,
            (Source::Runtime, _) if synchronises(name) => Self::Wait,
            (Source::Sample, _) => Work::from_event_name(name).map_or(Self::Plain, Self::Work),
            (Source::Kernel | Source::Transfer | Source::Marker | Source::Runtime, _) => {
                Self::Plain
            }
            (_, Some(step)) => Self::Step(step),
            _ if starts(HOST_COLLECTIVES) => Self::Collective,
            _ if starts(DISPATCHES) => Self::Dispatch,
            _ if starts(&["enumerate(DataLoader)#", "enumerate(DataPipe)#"]) => Self::DataLoader,
            _ if starts(&["Optimizer.step#", "Optimizer.zero_grad#"]) => Self::Optimizer,
            _ if starts(&[MODULE_PREFIX]) => Self::Module,
            _ if starts(&["Torch-Compiled Region"]) => Self::Compiled,
            _ if starts(&["autograd::engine::evaluate_function: "]) => Self::Backward,
            _ => Self::Plain,
        }
    }

    /// Whether an operator or a kernel with this role is doing the job's arithmetic.
    pub fn computes(self) -> bool {
        matches!(self, Self::Plain | Self::Compiled | Self::Backward)
    }
}

/// By its library or by its collective. Template arguments and parameters say nothing of either.
fn communicates(kernel: &str) -> bool {
    const LIBRARIES: &[&str] = &[
        "nccl",
        "rccl",
        "hccl",
        "hcom",
        "xccl",
        "oneccl",
        "msccl",
        "nvshmem",
        "rocshmem",
        "deepep",
        "dpsk::ep::",
        "pplx",
        "userbuffers",
        "notifywait",
        "c10d::",
    ];
    const COLLECTIVES: &[&str] = &[
        "allreduce",
        "allgather",
        "reducescatter",
        "alltoall",
        "all2all",
        "sendrecv",
        "crossdevicereduce",
        "multimem",
    ];
    // Inductor names a kernel for the operators around what it computes.
    if kernel.starts_with("triton_") && kernel.contains("_fused") {
        return false;
    }
    let name = kernel.trim_start_matches("void ").replace("(anonymous namespace)::", "");
    let name = name.split(['<', '(']).next().unwrap_or_default();
    let name = name.replace('_', "").to_ascii_lowercase();
    let is_in =
        |library: &&str| name.starts_with(library) || name.contains(&format!("::{library}"));
    LIBRARIES.iter().any(is_in) || COLLECTIVES.iter().any(|it| name.contains(it))
}

fn synchronises(call: &str) -> bool {
    call.contains("Synchronize") || call.contains("Memcpy") && !call.contains("Async")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_librarys_kernels_communicate() {
        for name in [
            "ncclDevKernel_AllGather",
            "void rcclGenericKernel<1>",
            "HcclAllreduce",
            "void dpsk::ep::internode::combine<false, 8>(int4*)",
            "void deep_ep::intranode::dispatch<8>(int4*)",
            "void vllm::cross_device_reduce_1stage<__half, 2>(vllm::RankData*)",
            "void (anonymous namespace)::one_shot_all_reduce_kernel<float>(float**)",
            "nvshmemi_signal_wait_until_on_stream_kernel",
        ] {
            assert_eq!(Role::of(Source::Kernel, name), Role::Collective, "{name}");
        }
        for name in [
            "triton_poi_fused_add_all_reduce_0",
            "gemm_before_nccl",
            "void reduce_kernel<AllReduceOp>(nccl::Args)",
            "gather",
        ] {
            assert_eq!(Role::of(Source::Kernel, name), Role::Plain, "{name}");
        }
    }

    #[test]
    fn a_users_marker_is_never_taken_for_torchs() {
        assert_eq!(Role::of(Source::Annotation, "gloo:all_reduce"), Role::Collective);
        assert_eq!(Role::of(Source::Marker, "gloo:all_reduce"), Role::Plain);
    }
}
