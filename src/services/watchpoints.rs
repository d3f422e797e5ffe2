//! The service that has each watched step checked, and acts on the hits.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use dyn_prof_analysis::history::{Event, EventKind};
use dyn_prof_analysis::tensor::Tensor;
use dyn_prof_analysis::tensor::file::Format;
use dyn_prof_monitor::control::result_names;
use dyn_prof_monitor::hits::{HITS, HitWriter};
use dyn_prof_protocol::message::{CaptureSpec, Command, Message, Origin};
use dyn_prof_protocol::request::{self, ParsedRequest, Rules};
use dyn_prof_protocol::watchpoint::{Action, Hit, Judge};
use parking_lot::Mutex;
use serde_json::json;

use super::Service;
use super::broadcast::broadcast;
use super::pause::PauseService;
use crate::context::{IoWork, RankContext, RankState};
use crate::runtime::{HitHandler, WatchPhase, Watchpoints};
use crate::tensor_files::{file_name, write_tensor};

/// The count of hits that were left out can change in every step, on every rank.
const COUNTS_INTERVAL: Duration = Duration::from_secs(10);

pub struct WatchpointService {
    pub set: Arc<Watchpoints>,
    context: Arc<RankContext>,
    pause: Arc<PauseService>,
    /// Whether there are watchpoints, or hooks of theirs. Changed only with the rank's state.
    is_active: AtomicBool,
    /// Only the I/O thread uses it.
    file: Mutex<HitFile>,
}

#[derive(Default)]
struct HitFile {
    writer: HitWriter,
    has_lost_hits: bool,
    counts_saved: Option<Instant>,
}

impl WatchpointService {
    pub fn new(context: &Arc<RankContext>, pause: &Arc<PauseService>) -> Arc<Self> {
        Arc::<Self>::new_cyclic(|this| Self {
            set: Watchpoints::new(this.clone()).into(),
            context: context.clone(),
            pause: pause.clone(),
            is_active: false.into(),
            file: Mutex::default(),
        })
    }

    pub fn edit<T>(&self, state: &mut RankState, edit: impl FnOnce(&mut Judge) -> T) -> T {
        let mut judge = self.set.judge();
        let result = edit(&mut judge);
        // It is cleared only at a boundary, once the hooks are gone.
        if !judge.is_empty() {
            self.set_active(state, true);
        }
        result
    }

    /// Returns whether it was active.
    fn set_active(&self, state: &mut RankState, is_active: bool) -> bool {
        state.wake_at("watchpoints", is_active.then_some(0));
        self.is_active.swap(is_active, SeqCst)
    }

    fn enter(&self, phase: WatchPhase) {
        if let Err(error) = self.context.runtime.watch(&self.set, phase) {
            self.set.judge().warn(&format!("a step was not seen: {error}"));
        }
    }

    fn store(&self, hit: &Hit) {
        let mut file = self.file.lock();
        if let Err(error) = file.writer.append(&self.context.control, hit)
            && !std::mem::replace(&mut file.has_lost_hits, true)
        {
            self.context.log.error(format!("cannot store hits ({error}), such as {hit}"));
        }
    }

    fn on_io_thread(self: &Arc<Self>, work: impl FnOnce(&Self) + Send + 'static) {
        let this = self.clone();
        self.context.send_io(IoWork::Run(Box::new(move || work(&this))));
    }
}

impl Service for WatchpointService {
    fn start(&self, rules: Option<&Rules>) {
        if let Some(watchpoints) = rules.map(|it| it.watchpoints.clone()) {
            self.context.update(|state| self.edit(state, |it| it.set_rules(watchpoints)));
        }
    }

    fn receive(&self, state: &mut RankState, message: &Message) {
        if let Command::Rules(rules) = &message.command {
            self.edit(state, |judge| judge.set_rules(rules.clone()));
        }
    }

    fn end_step(&self) {
        if self.is_active.load(SeqCst) {
            self.pause.after_step(|| self.enter(WatchPhase::EndStep));
            self.set.judge().end_step();
            let warnings = self.set.judge().fresh_warnings();
            warnings.iter().for_each(|warning| self.context.log.warn(warning));
        }
    }

    /// Has hooks be there for `step` only if it is watched.
    fn begin_step(&self, step: u64) {
        let is_due = self.context.update(|state| {
            self.is_active.load(SeqCst).then(|| {
                let mut judge = self.set.judge();
                self.set_active(state, !judge.is_empty());
                judge.begin_step(step)
            })
        });
        if let Some(is_due) = is_due {
            let event = Event { first_step: step, last_step: step, kind: EventKind::Watchpoints };
            self.context.journal.add_event(event);
            self.enter(if is_due { WatchPhase::BeginStep } else { WatchPhase::Idle });
        }
    }

    /// Saves the counts of what `hits/` does not hold.
    fn flush(&self, is_last: bool) {
        let mut file = self.file.lock();
        if is_last || file.counts_saved.is_none_or(|then| then.elapsed() >= COUNTS_INTERVAL) {
            let (rank, left_out) = (self.rank(), self.set.judge().left_out());
            let left_out = left_out.into_iter().map(|it| self.set.as_own(it)).collect();
            if file.writer.save_missing(&self.context.control, rank, left_out).unwrap_or(true) {
                file.counts_saved = Some(Instant::now());
            }
        }
    }

    fn stop(&self) {
        if self.context.update(|state| self.set_active(state, false)) {
            self.enter(WatchPhase::Idle);
        }
    }
}

impl HitHandler for WatchpointService {
    fn rank(&self) -> u32 {
        self.context.placement().rank
    }

    /// Stores `hit`, and does what it asks of the whole job. Only `terminate` waits.
    fn handle(self: Arc<Self>, hit: &Hit, is_logged: bool) {
        let (context, stored) = (&self.context, hit.clone());
        if is_logged {
            let line = hit.line.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
            context.log.warn(format!("{hit}{line}"));
        }
        self.on_io_thread(move |this| this.store(&stored));
        match hit.action {
            Action::Log => {}
            Action::Pause => self.pause.update(|pauser| pauser.note_hit(context.step())),
            Action::Terminate => self.pause.terminator.terminate_all(&hit.to_string()),
            Action::Dump => {
                if let Some(parsed) = dump_request(hit) {
                    let spec = CaptureSpec::new(Origin::Trigger, parsed);
                    broadcast(context, Command::Capture(Box::new(spec)));
                }
            }
        }
    }

    fn save_tensors(self: Arc<Self>, hit: &Hit, tensors: Vec<(String, Tensor)>) {
        let suffix = format!(".step{}.{}", hit.step, hit.watchpoint);
        let names: Vec<_> = result_names(hit.rank, &suffix).collect();
        self.context.clone().spawn("dyn-prof-hit", move || {
            let RankContext { control, log, .. } = &*self.context;
            let save = || -> io::Result<_> {
                let dir = control.reopen()?.make_child(HITS)?.make_new_child(names)?;
                for (name, tensor) in &tensors {
                    let format = Format::Safetensors.or_for(tensor.dtype);
                    write_tensor(&dir, &file_name(name, format), format, tensor)?;
                }
                Ok(dir.path().display().to_string())
            };
            let saved = save();
            self.on_io_thread(|this| this.file.lock().writer.make_room(&this.context.control));
            match saved {
                Ok(path) => log.warn(format!("a hit's tensors are in {path}")),
                Err(error) => log.error(format!("cannot save a hit's tensors: {error}")),
            }
        });
    }
}

/// The next step's statistics, with the values of the module that was hit.
fn dump_request(hit: &Hit) -> Option<ParsedRequest> {
    let label = hit.entry.rsplitn(3, '.').last();
    let request = json!({
        "task": "dump",
        "start_step": -1,
        "dump": {"tensor_list": label.into_iter().collect::<Vec<_>>()},
        "metadata": {"watchpoint": hit.watchpoint, "step": hit.step, "rank": hit.rank, "name": hit.name},
    });
    request::parse(request.to_string().as_bytes()).ok()
}
