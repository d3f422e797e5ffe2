//! A `slow_step` trigger's firing, held back until it is known which rank is at fault.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use dyn_prof_analysis::history::History;
use dyn_prof_os::host;
use dyn_prof_protocol::message::Command;

use crate::control::ControlDir;
use crate::history::HostFiles;
use crate::segment::{LinkState, Member, Segment};
use crate::triggers::Firing;
use crate::triggers::fault::{self, Fault};

const CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a rank gets to end the slow steps. By then its recorder hands over the unfinished one.
const LAGGARD_TIMEOUT: Duration = Duration::from_millis(1200);
/// A host that names nobody lets one that can fire first.
const OTHERS_FIRST: Duration = Duration::from_secs(3);
/// A stuck disk does not keep the trigger from firing.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The newest may have only just been begun.
const FILES_READ: usize = 2;

pub struct Inquiry {
    firing: Firing,
    began: Instant,
    /// Disconnected once nobody can be named.
    found: Receiver<Fault>,
}

impl Inquiry {
    /// Looks into `run` on a thread of its own, so that the monitor goes on serving.
    pub fn begin(
        firing: Firing,
        run: Range<u64>,
        member: Arc<Member>,
        control: ControlDir,
    ) -> Self {
        let (sender, found) = mpsc::channel();
        let _ = host::spawn("dyn-prof-blame", move || {
            investigate(member.segment(), &control, &run).map(|fault| sender.send(fault))
        });
        Self { firing, began: Instant::now(), found }
    }

    /// Takes in what has been found, and says whether it is time to fire.
    pub fn is_over(&mut self, segment: &Segment) -> bool {
        match self.found.try_recv() {
            Ok(Fault { rank, step, step_ms }) => {
                if let Command::Capture(spec) = &mut self.firing.command
                    && let Some(cause) = &mut spec.trigger
                {
                    (cause.rank, cause.step, cause.step_ms) = (Some(rank), step, step_ms);
                }
                true
            }
            Err(TryRecvError::Empty) => self.began.elapsed() >= TIMEOUT,
            Err(TryRecvError::Disconnected) => {
                segment.link().state() != LinkState::Up || self.began.elapsed() >= OTHERS_FIRST
            }
        }
    }

    pub fn into_firing(self) -> Firing {
        self.firing
    }
}

fn investigate(segment: &Segment, control: &ControlDir, run: &Range<u64>) -> Option<Fault> {
    let live = Vec::from_iter(segment.ranks().iter().map(|it| (it.token, it.record.rank)));
    let judge = |mut history: History| {
        segment.call_for_history(CALL_TIMEOUT);
        segment.history().recent().for_each(|batch| history.absorb(batch));
        fault::find(history, &live, run)
    };
    judge(History::default()).or_else(|| {
        let began = Instant::now();
        while segment.ranks().iter().any(|it| it.step < run.end)
            && began.elapsed() < LAGGARD_TIMEOUT
        {
            std::thread::sleep(Duration::from_millis(20));
        }
        // Where steps are long, the ordinary ones have left the queue.
        let mut history = History::default();
        if let Ok(Some(files)) = HostFiles::own(control) {
            files.newest(FILES_READ).read_into(&mut history);
        }
        judge(history)
    })
}
