//! What watchpoints ask of a job: a look at each boundary, edits, and the actions of hits.

use std::io::{self, BufWriter};
use std::time::Duration;

use dyn_prof_analysis::conditions::Moment;
use dyn_prof_analysis::tensor::Tensor;
use dyn_prof_analysis::tensor::file::{self, Format};
use dyn_prof_monitor::config_file::ConfigFile;
use dyn_prof_monitor::control::{RULES, result_names};
use dyn_prof_monitor::hits::HITS;
use dyn_prof_protocol::message::{CaptureSpec, Command, Origin};
use dyn_prof_protocol::request::{self, ParsedRequest};
use dyn_prof_protocol::status::State;
use dyn_prof_protocol::watchpoint::{Action, Hit, Judge, Recheck, WatchQuery, WatchpointStatus};
use serde_json::{Value, json};

use super::Job;
use super::clerk::Chore;
use super::desk::Desk;
use crate::dump::file_name;
use crate::log::Level;
use crate::watch::WatchPhase;

impl Job {
    /// Takes the watchpoints in `rules.json`. If that is invalid, the monitor says so.
    pub(super) fn arm_watchpoints(&self) {
        let file = ConfigFile::read(&self.control.path().join(RULES)).ok();
        if let Some(rules) = file.and_then(|file| request::parse_rules(&file.content).ok()) {
            self.at_desk(|desk| self.edit_watchpoints(desk, |it| it.set_rules(rules.watchpoints)));
        }
    }

    pub(super) fn edit_watchpoints<T>(
        &self,
        desk: &mut Desk,
        edit: impl FnOnce(&mut Judge) -> T,
    ) -> T {
        self.watch.with_judge(|judge| {
            let result = edit(judge);
            // It is cleared only at a boundary, once the hooks are gone.
            desk.is_watching |= !judge.is_empty();
            result
        })
    }

    /// Has the step that has ended judged. This must be the job's own thread.
    pub(super) fn end_watched_step(&self) {
        if self.desk.lock().is_watching {
            self.desk.lock().is_ending_step = true;
            self.phase(WatchPhase::EndStep);
            self.desk.lock().is_ending_step = false;
            self.watch.with_judge(Judge::end_step);
            for warning in self.watch.with_judge(Judge::fresh_warnings) {
                self.log.write(Level::Warning, &warning);
            }
        }
    }

    /// Has hooks be there for `step` only if it is watched. This must be the job's own thread.
    pub fn begin_watched_step(&self, step: u64) {
        let is_due = self.at_desk(|desk| {
            desk.is_watching.then(|| {
                self.watch.with_judge(|judge| {
                    desk.is_watching = !judge.is_empty();
                    judge.begin_step(step)
                })
            })
        });
        if let Some(is_due) = is_due {
            self.phase(if is_due { WatchPhase::BeginStep } else { WatchPhase::Idle });
        }
    }

    pub(super) fn stop_watching(&self) {
        if self.at_desk(|desk| std::mem::take(&mut desk.is_watching)) {
            self.phase(WatchPhase::Idle);
        }
    }

    fn phase(&self, phase: WatchPhase) {
        if let Err(error) = self.backend.watch(&self.watch, phase) {
            self.watch.warn(&format!("a step was not seen: {error}"));
        }
    }

    /// Answers `query`. Only a recheck waits.
    pub fn answer_of_watchpoints(&self, query: WatchQuery) -> Result<Value, String> {
        let edit = |judge: &mut Judge| {
            match query.clone() {
                WatchQuery::Add(watchpoints) => judge.add(watchpoints)?,
                WatchQuery::Remove(ids) => judge.remove(&ids),
                _ => {}
            }
            Ok::<_, String>(judge.statuses())
        };
        match query {
            WatchQuery::Hits => Ok(json!(self.watch.hits())),
            WatchQuery::Recheck => self.recheck().map(|recheck| json!(recheck)),
            _ => {
                let statuses = self.at_desk(|desk| self.edit_watchpoints(desk, edit))?;
                let as_own = |it: WatchpointStatus| WatchpointStatus {
                    left_out: self.watch.as_own(it.left_out),
                    ..it
                };
                Ok(statuses.into_iter().map(|it| json!(as_own(it))).collect())
            }
        }
    }

    fn recheck(&self) -> Result<Recheck, String> {
        /// A paused rank runs an errand at once.
        const PATIENCE: Duration = Duration::from_secs(5);
        if self.desk.lock().record().status != State::Paused {
            return Err("it is not paused; run `dyn-prof pause` first, or give --dump".to_owned());
        }
        let (trial, backend) = (self.watch.trial(), self.backend.clone());
        let mut warnings = Vec::new();
        trial.with_judge(|judge| {
            let changes = judge
                .statuses()
                .into_iter()
                .filter(|it| it.watchpoint.condition.moment() == Moment::Update);
            let ids: Vec<_> = changes.map(|it| it.id).collect();
            warnings.extend(ids.iter().map(|id| {
                format!("watchpoint {id} is about a step's change, so it was not rechecked")
            }));
            judge.remove(&ids);
            judge.begin_step(self.member.step())
        });
        self.at_boundary(PATIENCE, move || {
            backend.watch(&trial, WatchPhase::Recheck).map_err(|error| error.to_string())?;
            trial.with_judge(Judge::end_step);
            warnings.extend(trial.with_judge(Judge::fresh_warnings));
            Ok(Recheck { hits: trial.hits(), warnings })
        })?
    }

    /// Stores `hit`, and does what it asks of the whole job. Only `terminate` waits.
    pub fn act_on(&self, hit: &Hit) {
        let _ = self.chores.send(Chore::Store(Box::new(hit.clone())));
        match hit.action {
            Action::Log => {}
            Action::Pause => self.at_desk(|desk| desk.pauser.note_hit(self.member.step())),
            Action::Terminate => self.terminate_all(&hit.to_string()),
            Action::Dump => {
                if let Some(parsed) = dump_request(hit) {
                    self.announce(Command::Capture(Box::new(CaptureSpec::new(
                        Origin::Trigger,
                        parsed,
                    ))));
                }
            }
        }
    }

    /// Saves the `tensors` that were at hand for `hit`, on a thread of its own.
    pub fn keep_evidence(&self, hit: &Hit, tensors: Vec<(String, Tensor)>) {
        let names = result_names(hit.rank, &format!(".step{}.{}", hit.step, hit.watchpoint))
            .collect::<Vec<_>>();
        self.aside("dyn-prof-hit", move |job| {
            let save = || -> io::Result<_> {
                let dir = job.control.reopen()?.make_child(HITS)?.make_new_child(names)?;
                for (name, tensor) in &tensors {
                    let format = Format::Safetensors.or_for(tensor.dtype);
                    let draft = dir.draft()?;
                    let mut output = BufWriter::new(&draft.file);
                    file::write(format, tensor, &mut output)?;
                    output.into_inner()?;
                    draft.publish([file_name(name, format)])?;
                }
                Ok(dir.path().display().to_string())
            };
            let saved = save();
            let _ = job.chores.send(Chore::MakeRoom);
            match saved {
                Ok(path) => {
                    job.log.write(Level::Warning, &format!("a hit's tensors are in {path}"))
                }
                Err(error) => {
                    job.log.write(Level::Error, &format!("cannot save a hit's tensors: {error}"))
                }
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
