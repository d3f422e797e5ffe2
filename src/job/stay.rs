//! Joining a job, and leaving it.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use dyn_prof_monitor::admission::Admission;
use dyn_prof_monitor::config_file::ConfigFile;
use dyn_prof_monitor::control::{CONFIG, ControlDir, INBOX, STATUS};
use dyn_prof_monitor::inbox::Inbox;
use dyn_prof_monitor::segment::Member;
use dyn_prof_monitor::settings::Settings;
use dyn_prof_os::host;
use dyn_prof_protocol::message::Message;
use dyn_prof_protocol::status::other_hosts_file;
use parking_lot::{Condvar, Mutex};

use super::Job;
use super::agent::Agent;
use super::clerk::{self, Chore};
use super::connector::BackendsStore;
use super::desk::Desk;
use crate::capture::{self, Profiler};
use crate::launch::dir_from_environment;
use crate::log::{self, Level, Log};
use crate::process::Process;
use crate::watch::Watchpoints;
use crate::{Options, Placement, sigterm};

/// How long leaving waits for anything that is only tidiness.
const GRACE: Duration = Duration::from_secs(2);
const CLERK: &str = "dyn-prof-clerk";

impl Job {
    pub fn join(
        process: &'static Process,
        path: &Path,
        options: Options,
        step: u64,
    ) -> io::Result<Arc<Self>> {
        let path = if path == "" { &dir_from_environment()? } else { path };
        let control = ControlDir::make_named(path)?;
        let config = match options.config {
            Some(config) => std::path::absolute(config)?,
            None => control.offer_template().map(|()| control.path().join(CONFIG))?,
        };
        let placement = Placement::from_environment();
        let log = Arc::new(Log::open(control.clone(), placement.rank));
        let mut desk = Desk::new(placement);
        let member = Arc::new(Member::join(&control, desk.record())?);
        member.jump_to(step, host::now_ns());
        desk.cursor = member.joined_at();

        let workdir = std::env::current_dir().unwrap_or_else(|_| control.path().to_owned());
        let backend = options.backend.clone();
        let check_scratch = move || match capture::check_scratch() {
            Err(error) if backend.needs_scratch() => Err(error),
            _ => Ok(()),
        };
        let (chores, clerks_chores) = mpsc::channel();
        let job = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            watch: Watchpoints::new(this.clone()),
            profiler: Profiler::default(),
            process,
            admission: Admission::new(control.clone(), workdir.clone(), check_scratch),
            workdir,
            control,
            member,
            backend: options.backend,
            log,
            config,
            desk: Mutex::new(desk),
            stirred: Condvar::new(),
            seen: 0.into(),
            wake_step: 0.into(),
            chores,
            awaited: Mutex::default(),
            closing: false.into(),
            closed: false.into(),
            threads: Mutex::default(),
        });
        job.log
            .write(Level::Info, &format!("joined {} in step {step}", job.control.path().display()));
        // After joining, so that a save is either in this reading or still to be posted.
        let file = ConfigFile::read(&job.config).ok();
        if let Some(file) = &file {
            job.arm(file, step);
        } else if !job.config.exists() {
            job.log.write(Level::Warning, &format!("{} does not exist yet", job.config.display()));
        }
        job.arm_watchpoints();
        job.start_threads(file, clerks_chores).inspect_err(|_| job.leave())?;
        Ok(job)
    }

    /// Takes on the request that was saved before the job began, if its step is still to come.
    fn arm(&self, file: &ConfigFile, step: u64) {
        if let Ok(parsed) = file.parse(&self.config)
            && let Some(start) = parsed.request.start_in_new_job(step)
        {
            let saves = self.member.segment().job().unwrap_or_default().saves;
            let mut message = Message::of_save(saves.id_of(file.stamp), parsed);
            self.admit(&mut message);
            self.at_desk(|desk| {
                self.take_on(desk, message, |desk, message| desk.controller.arm(message, start));
            });
        }
    }

    fn start_threads(
        self: &Arc<Self>,
        file: Option<ConfigFile>,
        chores: mpsc::Receiver<Chore>,
    ) -> io::Result<()> {
        let mut agent = Agent::new(Settings {
            control: self.control.clone(),
            workdir: self.workdir.clone(),
            admission: self.admission.clone(),
            config: self.config.clone(),
            config_at_init: file.map(|file| file.stamp),
            use_events: std::env::var_os("DYN_PROF_WATCH").is_none_or(|how| how != "poll"),
            connector: Arc::new(BackendsStore(Arc::downgrade(self))),
            logger: self.log.clone(),
        });
        // Now, so that the job has a monitor by the time `init` returns.
        agent.stand_for_monitor(self);
        let (job, mut threads) = (self.clone(), self.threads.lock());
        threads.push(host::spawn("dyn-prof-agent", move || agent.run(&job))?);
        let job = self.clone();
        threads.push(host::spawn(CLERK, move || clerk::run(&job, &chores))?);
        Ok(())
    }

    /// Waits a bounded time for the receipts that are owed, and leaves.
    pub fn leave(self: &Arc<Self>) {
        let is_clear = || self.desk.lock().is_clear();
        let max_wait = exit_timeout(self.desk.lock().longest_capture());
        if !wait_until(max_wait, is_clear) {
            self.give_up_on_results();
            wait_until(GRACE, is_clear);
        }

        self.at_desk(|_| {
            self.closed.store(true, Release);
            sigterm::stop_deferring();
        });
        if sigterm::is_dying() {
            self.wait_for_death();
        }
        let mut threads = std::mem::take(&mut *self.threads.lock());
        // The clerk ends last, since requests are answered for as long as they can come.
        let clerk = threads.pop_if(|it| it.thread().name() == Some(CLERK));
        // A relay that is inside a call to the store has its timeouts to sit out first.
        let has_relay = self.placement().world_size.is_some_and(|size| size > 1);
        wait_until(if has_relay { GRACE * 5 } else { GRACE }, || {
            self.member.segment().wake_all();
            threads.iter().all(|thread| thread.is_finished())
        });
        self.aside("dyn-prof-leave", |job| {
            job.answer_last_requests();
            let _ = job.chores.send(Chore::Quit);
        });
        wait_until(GRACE, || clerk.as_ref().is_none_or(|it| it.is_finished()));

        let record = self.member.segment().job();
        if let (true, Some(record)) = (self.member.leave(), record) {
            let control = self.control.clone();
            let names = [other_hosts_file(&record.status_file), record.status_file];
            let remove =
                move || drop(control.part(STATUS).map(|dir| names.map(|it| dir.remove(&it))));
            if let Ok(thread) = host::spawn("dyn-prof-leave", remove) {
                wait_until(GRACE, || thread.is_finished());
            }
        }
        self.log.write(Level::Info, "left the job");
        self.log.close();
    }

    /// Answers the captures that are not finished as failed.
    pub(super) fn give_up_on_results(&self) {
        let receipts = self.desk.lock().give_up();
        if receipts.is_empty() {
            return;
        }
        let text = "leaving with results unwritten; DYN_PROF_EXIT_TIMEOUT sets the seconds to wait";
        self.log.write(Level::Error, text);
        // Not the clerk, which may be waiting for the same backend.
        for mut receipt in receipts {
            let raw = self.desk.lock().take_raw_trace(&receipt.id);
            self.aside("dyn-prof-leave", move |job| {
                let (id, rank) = (&receipt.id, receipt.rank);
                if let Some(kept) = raw.and_then(|raw| capture::keep_raw_trace(&raw, id, rank)) {
                    // The log and the receipt may be on the disk that is stuck.
                    log::to_stderr(Level::Warning, &format!("capture {id}: {kept}"));
                    receipt.warnings.push(kept);
                }
                job.answer(receipt);
            });
        }
    }

    /// Answers what was asked since the agent and the monitor last looked.
    fn answer_last_requests(&self) {
        let inbox = self.control.part(INBOX);
        let unread = inbox.iter().flat_map(|dir| Inbox::default().collect(dir, Instant::now()));
        let unread: Vec<_> = unread.flatten().collect();
        let earliest = self.member.step().saturating_add(1);
        self.at_desk(|desk| {
            self.catch_up(desk, earliest);
            unread.into_iter().for_each(|message| self.hear(desk, message, earliest));
        });
    }
}

/// How long exit waits for a capture that ran for `took`. Finishing takes a few times as long.
pub fn exit_timeout(took: Duration) -> Duration {
    chosen_patience().unwrap_or((Duration::from_secs(20) + took * 10).min(Duration::from_secs(300)))
}

pub(super) fn chosen_patience() -> Option<Duration> {
    let seconds = std::env::var("DYN_PROF_EXIT_TIMEOUT").ok()?.trim().parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok()
}

pub(super) fn wait_until(max_wait: Duration, is_done: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while !is_done() {
        if started.elapsed() >= max_wait {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}
