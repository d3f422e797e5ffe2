//! Joining a job, and leaving it.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use dyn_prof_analysis::history::Ending;
use dyn_prof_monitor::admission::Admission;
use dyn_prof_monitor::config_file::ConfigFile;
use dyn_prof_monitor::control::{CONFIG, ControlDir, INBOX, RULES, STATUS};
use dyn_prof_monitor::inbox::Inbox;
use dyn_prof_monitor::settings::Settings;
use dyn_prof_os::host::{self, wait_until};
use dyn_prof_protocol::message::Message;
use dyn_prof_protocol::request::parse_rules;
use dyn_prof_protocol::status::other_hosts_file;
use parking_lot::Mutex;

use super::admission::BLOCKING_TIMEOUT;
use super::connector::RuntimeStore;
use super::message_loop::MessageLoop;
use super::{EarlyJoin, Rank, StepperLock, io_worker};
use crate::capture::Scratch;
use crate::context::{IoWork, RankContext};
use crate::exit_timeouts::exit_timeout;
use crate::launch::dir_from_environment;
use crate::log::{self, Level};
use crate::markers::MarkerRecorder;
use crate::options::Options;
use crate::services::{Service, Services};
use crate::{capture, fatal_signals, sigterm};

/// How long leaving waits for each step of its clean-up.
pub(super) const GRACE: Duration = Duration::from_secs(2);
const IO_THREAD: &str = "dyn-prof-io";

impl Rank {
    pub fn join(
        path: &Path,
        options: Options,
        stepper: &'static dyn StepperLock,
        markers: &'static MarkerRecorder,
        step: u64,
        early: Option<EarlyJoin>,
    ) -> io::Result<Arc<Self>> {
        let options = Options { is_provisional: early.is_some(), ..options };
        let path = if path == "" { &dir_from_environment()? } else { path };
        let control = ControlDir::make_named(path)?;
        let config = match &options.config {
            Some(config) => std::path::absolute(config)?,
            None => control.offer_template().map(|()| control.path().join(CONFIG))?,
        };
        let (sender, io_work) = mpsc::channel();
        fatal_signals::stand_behind_segment_guard();
        let context = Arc::new(RankContext::join(control.clone(), options, markers, sender, step)?);
        let runtime = context.runtime.clone();
        let check_scratch = move || match Scratch::in_tmpdir() {
            Err(error) if runtime.needs_scratch() => Err(error),
            _ => Ok(()),
        };
        let rank = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            services: Services::new(&context),
            admission: Admission::new(control, context.workdir.clone(), check_scratch),
            context,
            stepper,
            config,
            grounds: Mutex::new(early.map(|it| it.grounds)),
            profiler: Mutex::default(),
            awaited: Mutex::default(),
            threads: Mutex::default(),
            results_thread: Default::default(),
        });
        let this = rank.this.clone();
        let save = move || drop(this.upgrade().inspect(|rank| rank.save_captures()));
        let _ = rank.context.on_sigterm.set(Arc::new(save));
        early.inspect(|&early| rank.learn(early));
        let dir = rank.context.control.path().display();
        rank.context.log.info(match early {
            Some(_) => format!("is seen in {dir} until its first step"),
            None => format!("joined {dir} in step {step}"),
        });
        // After joining, so that a save is either in this reading or still to be posted.
        let file = ConfigFile::read(&rank.config).ok();
        if let (Some(file), None) = (&file, early) {
            rank.arm(file, step);
        } else if !rank.config.exists() {
            rank.context.log.warn(format!("{} does not exist yet", rank.config.display()));
        }
        // If they are invalid, the monitor says so.
        let rules = ConfigFile::read(&rank.context.control.path().join(RULES)).ok();
        let rules = rules.and_then(|file| parse_rules(&file.content).ok());
        match early {
            Some(_) => rank.services.recorder.start(rules.as_ref()),
            None => rank.services.each(|service| service.start(rules.as_ref())),
        }
        rank.watch_signals();
        rank.start_threads(file, io_work).inspect_err(|_| rank.leave())?;
        Ok(rank)
    }

    /// Accepts the request that was saved before the job began, if its step is still to come.
    fn arm(&self, file: &ConfigFile, step: u64) {
        if let Ok(parsed) = file.parse(&self.config)
            && let Some(start) = parsed.request.start_in_new_job(step)
        {
            let saves = self.context.segment().job().unwrap_or_default().saves;
            let mut message = Message::of_save(saves.id_of(file.stamp), parsed);
            self.admission.check(&mut message, BLOCKING_TIMEOUT, &|| ());
            self.context.update(|state| {
                self.accept(state, message, |state, message| state.controller.arm(message, start));
            });
        }
    }

    fn start_threads(
        self: &Arc<Self>,
        file: Option<ConfigFile>,
        io_work: mpsc::Receiver<IoWork>,
    ) -> io::Result<()> {
        let mut message_loop = MessageLoop::new(Settings {
            control: self.context.control.clone(),
            workdir: self.context.workdir.clone(),
            admission: self.admission.clone(),
            config: self.config.clone(),
            config_at_init: file.map(|file| file.stamp),
            use_events: std::env::var_os("DYN_PROF_WATCH").is_none_or(|how| how != "poll"),
            connector: Arc::new(RuntimeStore(Arc::downgrade(&self.context))),
            logger: self.context.log.clone(),
        });
        // Now, so that the job has a monitor by the time `init` returns.
        message_loop.try_become_monitor(self);
        let (rank, mut threads) = (self.clone(), self.threads.lock());
        threads.push(host::spawn("dyn-prof-messages", move || message_loop.run(&rank))?);
        let rank = self.clone();
        threads.push(host::spawn(IO_THREAD, move || io_worker::run(&rank, &io_work))?);
        Ok(())
    }

    /// Waits a bounded time for the pending receipts.
    pub fn wait_for_results(&self) {
        let is_answered = || self.context.state.lock().receipts.is_empty();
        let max_wait = exit_timeout(self.context.state.lock().receipts.longest_capture());
        if !wait_until(max_wait, is_answered) {
            self.give_up_on_results();
            wait_until(GRACE, is_answered);
        }
        if sigterm::is_dying() {
            self.wait_for_death();
        }
    }

    pub fn leave(self: &Arc<Self>) {
        self.context.closing.store(true, Release);
        // Those of requests that were dismissed since the captures ended.
        wait_until(GRACE, || self.context.state.lock().receipts.is_empty());
        self.withdraw_if_guessed();
        self.context.update(|_| {
            self.context.closed.store(true, Release);
            sigterm::stop_deferring();
        });
        if sigterm::is_dying() {
            self.wait_for_death();
        }
        let mut threads = std::mem::take(&mut *self.threads.lock());
        // The I/O thread ends last, since requests are answered for as long as they can come.
        let io_thread = threads.pop_if(|it| it.thread().name() == Some(IO_THREAD));
        // A relay that is inside a call to the store has its timeouts to wait for first.
        let has_relay = self.context.placement().world_size.is_some_and(|size| size > 1);
        wait_until(if has_relay { GRACE * 5 } else { GRACE }, || {
            self.context.segment().wake_all();
            threads.iter().all(|thread| thread.is_finished())
        });
        self.spawn("dyn-prof-leave", |rank| {
            rank.answer_last_requests();
            rank.context.send_io(IoWork::Quit);
        });
        wait_until(GRACE, || io_thread.as_ref().is_none_or(|it| it.is_finished()));

        fatal_signals::stop_watching();
        sigterm::take_default();

        let record = self.context.segment().job();
        if let (true, Some(record)) = (self.context.member.leave(), record) {
            let control = self.context.control.clone();
            let names = [other_hosts_file(&record.status_file), record.status_file];
            let remove =
                move || drop(control.part(STATUS).map(|dir| names.map(|it| dir.remove(&it))));
            if let Ok(thread) = host::spawn("dyn-prof-leave", remove) {
                wait_until(GRACE, || thread.is_finished());
            }
        }
        let is_withdrawn = self.context.journal.ending() == Some(Ending::Withdrawn);
        self.context.log.info(if is_withdrawn {
            "is no longer a provisional rank"
        } else {
            "left the job"
        });
        self.context.log.close();
    }

    /// Answers the captures that are not finished as failed.
    pub(super) fn give_up_on_results(&self) {
        let receipts = {
            let mut state = self.context.state.lock();
            let rank = state.controller.rank;
            state.receipts.give_up(rank)
        };
        if receipts.is_empty() {
            return;
        }
        let text = "leaving with results unwritten; DYN_PROF_EXIT_TIMEOUT sets the seconds to wait";
        self.context.log.error(text);
        // Not on the I/O thread, which may be waiting for the same backend.
        for mut receipt in receipts {
            let raw = self.context.state.lock().receipts.take_raw_trace(&receipt.id);
            self.spawn("dyn-prof-leave", move |rank| {
                let id = &receipt.id;
                if let Some(kept) =
                    raw.and_then(|raw| capture::keep_raw_trace(&raw, id, receipt.rank))
                {
                    // The log and the receipt may be on the disk that is stuck.
                    log::to_stderr(Level::Warning, &format!("capture {id}: {kept}"));
                    receipt.warnings.push(kept);
                }
                rank.answer(receipt);
            });
        }
    }

    /// Answers what was asked since the message loop and the monitor last looked.
    fn answer_last_requests(&self) {
        let inbox = self.context.control.part(INBOX);
        let unread = inbox.iter().flat_map(|dir| Inbox::default().collect(dir, Instant::now()));
        let unread: Vec<_> = unread.flatten().collect();
        let earliest = self.context.step().saturating_add(1);
        self.context.update(|state| {
            self.catch_up(state, earliest);
            unread.into_iter().for_each(|message| self.receive(state, message, earliest));
        });
    }
}
