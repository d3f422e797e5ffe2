//! `dyn-prof profile`.

use clap::Args;
use dyn_prof_client::{Result, traces, words};
use dyn_prof_protocol::receipt::Receipt;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::capture::{self, WaitFlags};
use super::{Context, Runnable, remote};
use crate::answer::Answer;
use crate::flags::hosts::HostFlags;
use crate::flags::{JobChoice, RequestFlags, Switch, given, values};
use crate::view::{Page, summary};

const EXAMPLES: &str = "\
Examples:
  dyn-prof profile --active 3                  Three steps on every rank, as soon as possible
  dyn-prof profile --with-modules --active 5   Which layer takes the time
  dyn-prof profile --duration 5s --with-stack  Five seconds, with all threads' stacks
  dyn-prof profile run/prof --start-step 1000 --warmup 2 --rank-list 0-3 --no-wait
  dyn-prof profile --config base.json --record-shapes=false
  dyn-prof profile --hosts n[01-16] --active 3  Through the daemons on those hosts

Flags are the keys of profiler_config.json. Ctrl-C ends the wait but not the capture, which \
`dyn-prof cancel` ends.";

/// Record a trace of the same steps on every rank
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Profile {
    #[command(flatten)]
    job: JobChoice,
    #[command(flatten)]
    wait: WaitFlags,
    #[command(flatten)]
    request: RequestFlags,
    #[command(flatten)]
    trace: TraceFlags,
    #[command(flatten)]
    hosts: HostFlags,
    /// Trace these processes and their descendants, even if they only have KINETO_USE_DAEMON=1
    #[arg(
        long,
        value_name = "PIDS",
        value_delimiter = ',',
        conflicts_with = "dir",
        help_heading = "Through daemons"
    )]
    pid: Vec<u32>,
}

impl Runnable for Profile {
    const EMPTY_JSON: &str = capture::EMPTY_JSON;

    fn run(self, context: &Context) -> Result<Answer> {
        let parsed = self.request.read(self.trace.keys())?;
        let conclude = |page: &mut Page, receipts: &[Receipt]| {
            if context.as_text {
                add_summary(page, receipts);
            }
        };
        if self.hosts.are_given() || !self.pid.is_empty() {
            let (daemons, dir) = (self.hosts.daemons()?, self.job.for_daemons());
            return remote::profile(&daemons, dir, self.pid, parsed, &self.wait, conclude);
        }
        capture::run(&self.job.one()?, parsed, &self.wait, conclude)
    }
}

/// The capture is as good without it, so a trace that cannot be read here is only a warning.
fn add_summary(page: &mut Page, receipts: &[Receipt]) {
    let (summary, unread) = traces::summarise_receipts(receipts);
    if !unread.is_empty() {
        page.warnings(&[format!(
            "this host cannot read the traces of {}; gather them for `dyn-prof summary`",
            words::ranks(unread)
        )]);
    }
    if !summary.ranks.is_empty() {
        summary::brief(page, &summary);
    }
}

/// The keys that only a profile has.
#[derive(Debug, Args, Serialize)]
#[command(next_help_heading = "The trace")]
#[serde(tag = "task", rename = "profile")]
struct TraceFlags {
    /// Devices to record: CPU, CUDA, NPU, XPU [default: all there are]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    activities: Option<Vec<String>>,
    /// Record the shapes of operators' inputs
    #[arg(long, switch = true)]
    record_shapes: Option<bool>,
    /// Record allocations and frees of tensors
    #[arg(long, switch = true)]
    profile_memory: Option<bool>,
    /// Sample every frame of every Python thread, besides the job's own lines
    #[arg(long, switch = true)]
    with_stack: Option<bool>,
    /// Estimate the floating-point operations of each operator
    #[arg(long, switch = true)]
    with_flops: Option<bool>,
    /// Give each module's forward and backward time
    #[arg(long, switch = true)]
    with_modules: Option<bool>,
    /// Keep only the markers of these domains
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    mstx_domain_include: Option<Vec<String>>,
    /// Drop the markers of these domains
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        conflicts_with = "mstx_domain_include"
    )]
    mstx_domain_exclude: Option<Vec<String>>,
    /// Options for torch_npu, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = values::object)]
    experimental_config: Option<Map<String, Value>>,
    /// Write a summary beside the trace
    #[arg(long, switch = true)]
    analyse: Option<bool>,
    /// Accepted for torch_npu's sake: analysis never blocks the job
    #[arg(long, switch = true)]
    async_mode: Option<bool>,
    /// How the trace is compressed [default: none]
    #[arg(long, value_name = "KIND", value_parser = ["none", "gzip", "zstd"], ignore_case = true)]
    compression: Option<String>,
    /// Export off the training thread, or plainly on it [default: background]
    #[arg(long, value_name = "WAY", value_parser = ["background", "plain"], ignore_case = true)]
    export: Option<String>,
    /// Detach CUPTI afterwards, if steps stay slower after a GPU capture
    #[arg(long, switch = true)]
    detach_cupti: Option<bool>,
}

impl TraceFlags {
    fn keys(mut self) -> Map<String, Value> {
        self.experimental_config.get_or_insert_default().extend(given(json!({
            "mstx_domain_include": self.mstx_domain_include.take(),
            "mstx_domain_exclude": self.mstx_domain_exclude.take(),
        })));
        given(json!(self))
    }
}

#[cfg(test)]
mod tests {
    use clap::{Command, FromArgMatches};
    use dyn_prof_protocol::request::Request;

    use super::*;

    fn command() -> Command {
        Profile::augment_args(Command::new("profile"))
    }

    #[test]
    fn every_flag_sets_the_key_of_its_name_and_every_key_has_a_flag() {
        let line = r#"profile --start-step 7 --warmup 2 --active 3 --duration-ms 9 --rank-list 1
            --activities cpu --prof-dir /out --record-shapes --profile-memory --with-stack
            --with-flops --with-modules --metadata run=a --analyse --async-mode --compression gzip
            --export plain --experimental-config {"l2_cache":true} --mstx-domain-include io,net
            --max-seconds 1.5 --max-memory-mb 2 --max-disk-mb 3 --max-total-mb 4 --delete-oldest
            --detach-cupti"#;
        let matches = command().get_matches_from(line.split_whitespace());
        let profile = Profile::from_arg_matches(&matches).unwrap();

        let request: Request = profile.request.read(profile.trace.keys()).unwrap().request;

        let expected = json!({
            "task": "profile", "start_step": 7, "warmup": 2, "active": 3, "duration_ms": 9,
            "is_rank": true, "rank_list": [1], "activities": ["CPU"], "prof_dir": "/out",
            "record_shapes": true, "profile_memory": true, "with_stack": true, "with_flops": true,
            "with_modules": true, "metadata": {"run": "a"}, "analyse": true, "async_mode": true,
            "compression": "gzip", "export": "plain", "detach_cupti": true,
            "experimental_config": {"l2_cache": true, "mstx_domain_include": ["io", "net"]},
            "limits": {
                "max_seconds": 1.5, "max_memory_mb": 2.0, "max_disk_mb": 3.0, "max_total_mb": 4.0,
                "delete_oldest": true,
            },
        });
        let mut keys = serde_json::to_value(request).unwrap();
        keys.as_object_mut().unwrap().retain(|key, _| key != "dump" && key != "crosscheck");
        assert_eq!(keys, expected);
    }
}
