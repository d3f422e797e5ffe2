//! The GPU's clock, what holds it down, and how busy it is. NVML can hang, so a thread of its own
//! asks, and nothing depends on that thread.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use dyn_prof_analysis::history::Measure;
use dyn_prof_os::host;

use super::nvml::{Gpu, Nvml};
use crate::context::Journal;

/// NVML's bit for a clock that is low because the GPU has nothing to do.
const IDLE: u64 = 0x1;
const TIMEOUT: Duration = Duration::from_secs(5);
/// Exit runs NVML's destructors, so a call that is under way gets this long to end first.
const GRACE: Duration = Duration::from_millis(200);

type Answer = Result<Figures, String>;

struct Figures {
    levels: [(Measure, u64); 2],
    busy_percent: Option<u64>,
}

pub struct Clocks {
    pub uuid: String,
    /// From the latest answer, unless another is awaited in vain.
    pub busy_percent: Option<u64>,
    questions: Sender<()>,
    answers: Receiver<Answer>,
    /// When the question was asked that has no answer yet.
    asked_at: Option<Instant>,
}

impl Clocks {
    /// The thread ends once this is dropped.
    pub fn of(uuid: String) -> Self {
        let ((questions, asked), (answer, answers)) = (channel(), channel());
        let (gpu, to_sampler) = (uuid.clone(), answer.clone());
        if let Err(error) = host::spawn("dyn-prof-nvml", move || serve(&gpu, asked, to_sampler)) {
            let _ = answer.send(Err(format!("cannot start a thread: {error}")));
        }
        Self { uuid, busy_percent: None, questions, answers, asked_at: None }
    }

    pub fn ask(&mut self) {
        if self.asked_at.is_none() && self.questions.send(()).is_ok() {
            self.asked_at = Some(Instant::now());
        }
    }

    /// Puts the answer in `journal`, if it has come.
    pub fn collect(&mut self, journal: &Journal) {
        let answer = self.answers.try_recv().ok().inspect(|_| self.asked_at = None);
        match answer {
            Some(Ok(Figures { levels, busy_percent })) => {
                levels.into_iter().for_each(|it| journal.add_usage(it.0, it.1));
                self.busy_percent = busy_percent;
                return;
            }
            Some(Err(why)) => journal.add_unseen(&format!("the GPU's clocks: {why}")),
            None if self.asked_at.is_some_and(|it| it.elapsed() > TIMEOUT) => {
                journal.add_unseen("some of the GPU's clocks: NVML did not answer in time");
            }
            None => return,
        }
        self.busy_percent = None;
    }
}

impl Drop for Clocks {
    fn drop(&mut self) {
        if let Some(asked_at) = self.asked_at {
            let _ = self.answers.recv_timeout(GRACE.saturating_sub(asked_at.elapsed()));
        }
    }
}

fn serve(uuid: &str, questions: Receiver<()>, answers: Sender<Answer>) {
    let nvml = Nvml::open();
    let gpu = nvml.as_ref().map_err(String::clone).and_then(|it| it.gpu(uuid));
    for () in questions {
        let _ = answers.send(gpu.as_ref().map_err(String::clone).and_then(read));
    }
}

fn read(gpu: &Gpu) -> Answer {
    let (mhz, reasons) = (gpu.clock_mhz()?, gpu.throttle_reasons()?);
    // History keeps the lowest clock, which must be that of a GPU at work.
    let mhz = if reasons & IDLE == 0 { mhz } else { 0 };
    let levels = [(Measure::DeviceClockMhz, mhz), (Measure::DeviceThrottleReasons, reasons)];
    Ok(Figures { levels, busy_percent: gpu.busy_percent() })
}
