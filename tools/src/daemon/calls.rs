//! Answering the RPC.

use std::io::{self, Read};
use std::path::Path;

use dyn_prof_client::rpc::{Accepted, Call, ProfileCall, frame};
use dyn_prof_os::host;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::{CaptureSpec, Origin};
use dyn_prof_protocol::request::{self, Start, TaskKind};
use serde_json::{Value, json};

use super::caller::Caller;
use super::dyno::{self, TraceRequest};
use super::select::Selection;
use super::targets::Targets;
use super::{Daemon, log};

/// Hundreds of times a call of `dyno`, which leaves room for a request's metadata.
const MAX_CALL_BYTES: usize = 256 << 10;

pub fn read(mut stream: &mut dyn Read) -> io::Result<Vec<u8>> {
    frame::read(&mut stream, MAX_CALL_BYTES)
}

pub fn reply(daemon: &Daemon, caller: Caller, body: &[u8]) -> io::Result<Vec<u8>> {
    let answer = Call::parse(body).and_then(|call| answer(daemon, caller, call));
    let answer = answer.unwrap_or_else(|error| dyno::refusal(&error));
    let mut reply = Vec::new();
    frame::write(&mut reply, &serde_json::to_vec(&answer)?)?;
    Ok(reply)
}

fn answer(daemon: &Daemon, caller: Caller, call: Call) -> Result<Value, String> {
    let targets = || Targets::take(daemon, caller);
    match call {
        Call::GetStatus => Ok(dyno::status(&targets().report())),
        Call::GetVersion => Ok(json!({"version": concat!("dyn-prof ", env!("CARGO_PKG_VERSION"))})),
        Call::DcgmProfPause | Call::DcgmProfResume => Ok(json!({
            "status": false,
            "error": "dyn-prof does not use DCGM; pause it with `dcgmi profile --pause`",
        })),
        Call::SetKinetOnDemandRequest(call) => {
            let (id, wanted) = (Id::fresh(), dyno::read(&call, host::wall_time().as_millis() as u64)?);
            Ok(targets().dispatch(&id, &wanted).reply(&id))
        }
        Call::DynProfStatus { dir } => {
            let mut report = targets().report();
            if let Some(dir) = dir {
                report.jobs.retain(|job| job.dir == dir);
                report.kineto.clear();
            }
            to_value(report)
        }
        Call::DynProfProfile(call) => to_value(profile(daemon, caller, call)?),
        Call::DynProfCaptureStatus { id } => to_value(daemon.requests.status(&id, caller).ok_or(format!(
            "the daemon was restarted, or has forgotten the request; look in the job's captures/{id}"
        ))?),
    }
}

fn to_value(reply: impl serde::Serialize) -> Result<Value, String> {
    serde_json::to_value(reply).map_err(|error| error.to_string())
}

fn profile(daemon: &Daemon, caller: Caller, call: ProfileCall) -> Result<Accepted, String> {
    let parsed = request::parse_with(None, call.request).map_err(|error| error.to_string())?;
    let request = &parsed.request;
    if request.task != TaskKind::Profile || request.start_step == Start::Off {
        return Err("the daemon only starts profiles; use the job's directory for the rest".into());
    }
    if request.limits.delete_oldest {
        return Err("the daemon deletes nothing; leave out --delete-oldest".into());
    }
    let (spec, targets) =
        (CaptureSpec::new(Origin::Command, parsed), Targets::take(daemon, caller));
    if call.pids.is_empty() {
        let job = only_job(&targets, call.dir.as_deref())?;
        job.ask(daemon, &call.id, spec, None)?;
        log(format!("capture {}: {caller} asked for {}", call.id, job.snapshot.dir().display()));
        return Ok(Accepted::default());
    }
    let selection = Selection { job_id: None, pids: call.pids };
    let wanted = TraceRequest { spec, log_file: None, selection, process_limit: usize::MAX };
    let dispatch = targets.dispatch(&call.id, &wanted);
    if dispatch.triggered.is_empty() {
        return Err(dispatch.faults.join("; "));
    }
    Ok(Accepted { warnings: dispatch.faults })
}

fn only_job<'a>(targets: &'a Targets, dir: Option<&Path>) -> Result<&'a super::jobs::Job, String> {
    let meant = targets.jobs.iter().filter(|job| dir.is_none_or(|dir| dir == job.snapshot.dir()));
    if let [job] = Vec::from_iter(meant)[..] {
        return Ok(job);
    }
    let dirs: Vec<_> =
        targets.jobs.iter().map(|it| it.snapshot.dir().display().to_string()).collect();
    Err(match dirs[..] {
        [] => {
            "no live job; start one, or give the daemon --dir if the job is in a container".into()
        }
        _ => format!("name one of its live jobs: {}", dirs.join(", ")),
    })
}
