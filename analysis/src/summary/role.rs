//! What an event means to a summary, going by its category and name.

/// Whose work an event is, by its category.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Operator,
    /// `record_function`, which torch itself uses too.
    Annotation,
    /// An mstx range, which torch's profiler knows nothing of.
    Marker,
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
            b"python_function" | b"gpu_user_annotation" | b"cuda_sync" | b"Trace" => return None,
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
    DataLoader,
    Optimizer,
    /// Whatever its source usually does.
    Plain,
}

const COLLECTIVE_KERNELS: &[&str] = &["nccl", "rccl", "hccl", "hcom_"];
const HOST_COLLECTIVES: &[&str] =
    &["gloo:", "nccl:", "rccl:", "hccl:", "xccl:", "mpi:", "ucc:", "hcom_"];
const DISPATCHES: &[&str] = &["c10d::", "_c10d_functional::", "record_param_comms"];

impl Role {
    pub fn of(source: Source, name: &str) -> Self {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let step = name.strip_prefix("ProfilerStep#").and_then(|number| number.parse().ok());
        match (source, step) {
            (Source::Kernel, _) if communicates(name) => Self::Collective,
            (Source::Kernel | Source::Transfer | Source::Marker | Source::Runtime, _) => {
                Self::Plain
            }
            (_, Some(step)) => Self::Step(step),
            _ if starts(HOST_COLLECTIVES) => Self::Collective,
            _ if starts(DISPATCHES) => Self::Dispatch,
            _ if starts(&["enumerate(DataLoader)#", "enumerate(DataPipe)#"]) => Self::DataLoader,
            _ if starts(&["Optimizer.step#", "Optimizer.zero_grad#"]) => Self::Optimizer,
            _ => Self::Plain,
        }
    }
}

fn communicates(kernel: &str) -> bool {
    let name = kernel.trim_start_matches("void ").to_ascii_lowercase();
    COLLECTIVE_KERNELS.iter().any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_librarys_kernels_communicate() {
        for name in ["ncclDevKernel_AllGather", "void rcclGenericKernel<1>", "HcclAllreduce"] {
            assert_eq!(Role::of(Source::Kernel, name), Role::Collective, "{name}");
        }
        assert_eq!(Role::of(Source::Kernel, "gemm_before_nccl"), Role::Plain);
    }

    #[test]
    fn a_users_marker_is_never_taken_for_torchs() {
        assert_eq!(Role::of(Source::Annotation, "gloo:all_reduce"), Role::Collective);
        assert_eq!(Role::of(Source::Marker, "gloo:all_reduce"), Role::Plain);
    }
}
