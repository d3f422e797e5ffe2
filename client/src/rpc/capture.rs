//! A profile that is requested from several daemons, and followed on all of them.

use std::time::{Duration, Instant};

use dyn_prof_analysis::parallel;
use dyn_prof_protocol::id::Id;

use super::client::AT_ONCE;
use super::{Accepted, Address, Call, Daemons, ProfileCall};
use crate::capture::CaptureStatus;

/// How many calls in a row may go unanswered before a host is given up.
const ATTEMPTS: usize = 3;

pub struct RemoteCapture<'a> {
    daemons: &'a Daemons,
    id: Id,
    began: Instant,
    parts: Vec<Part<'a>>,
    pub warnings: Vec<String>,
}

impl<'a> RemoteCapture<'a> {
    pub fn request(daemons: &'a Daemons, call: ProfileCall) -> Self {
        let (id, began) = (call.id.clone(), Instant::now());
        let (mut warnings, mut parts) = (Vec::new(), Vec::new());
        for (address, reply) in daemons.call_all::<Accepted>(&Call::DynProfProfile(call)) {
            let theirs = reply.iter().flat_map(|it| &it.warnings);
            warnings.extend(theirs.map(|it| format!("{address}: {it}")));
            let (status, is_over) = (CaptureStatus::default(), reply.is_err());
            parts.push(Part { address, status, is_over, error: reply.err() });
        }
        Self { daemons, id, began, parts, warnings }
    }

    /// Waits until no rank is pending, or it is `timeout` old. `report` sees each status till then.
    pub fn wait(
        &mut self,
        timeout: Option<Duration>,
        report: impl Fn(&CaptureStatus),
    ) -> CaptureStatus {
        loop {
            self.parts =
                parallel::map(&self.parts, AT_ONCE, |part| part.ask_again(self.daemons, &self.id));
            let parts = self.parts.iter().map(|part| part.status.clone());
            let status = parts.fold(CaptureStatus::default(), CaptureStatus::merge);
            let age = self.began.elapsed();
            let left = timeout.map_or(Duration::MAX, |it| it.saturating_sub(age));
            if status.pending.is_empty() || left.is_zero() {
                return status;
            }
            report(&status);
            let interval = (age / 10).clamp(Duration::from_millis(20), Duration::from_secs(1));
            std::thread::sleep(interval.min(left));
        }
    }

    /// Each daemon, and why it refused or was given up.
    pub fn errors(&self) -> Vec<(&Address, Option<String>)> {
        self.parts.iter().map(|part| (part.address, part.error.clone())).collect()
    }
}

/// One daemon's part in a capture.
struct Part<'a> {
    address: &'a Address,
    status: CaptureStatus,
    /// Why it refused, or was given up.
    error: Option<String>,
    is_over: bool,
}

impl Part<'_> {
    fn ask_again(&self, daemons: &Daemons, id: &Id) -> Self {
        let (address, call) = (self.address, Call::DynProfCaptureStatus { id: id.clone() });
        if self.is_over {
            return Self { status: self.status.clone(), error: self.error.clone(), ..*self };
        }
        let ask = || daemons.call::<CaptureStatus>(address, &call);
        match (1..ATTEMPTS).fold(ask(), |reply, _| reply.or_else(|_| ask())) {
            Ok(status) => Self { address, is_over: status.pending.is_empty(), status, error: None },
            Err(error) => {
                let mut status = self.status.clone();
                for mut absent in std::mem::take(&mut status.pending) {
                    absent.reason =
                        "its daemon stopped answering for it; the capture may go on".into();
                    status.missing.push(absent);
                }
                Self { address, status, error: Some(error), is_over: true }
            }
        }
    }
}
