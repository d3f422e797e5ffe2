//! The live view of a job.
//!
//! Reading a job can wait for a disk or a store, and reading keys can get stuck on a terminal that
//! has gone. Explaining a large job takes seconds. So each has a thread, and the loop here only
//! takes their updates and draws.

mod draw;
mod model;
mod poller;
mod screen;

use std::io;
use std::sync::mpsc;
use std::time::Duration;

use dyn_prof_client::overview::OverviewReader;
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_os::host;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use self::model::{Action, Model};
use self::screen::Screen;
use crate::signals;

/// How soon a signal or a change of size is noticed.
const TICK: Duration = Duration::from_millis(200);

/// Shows `job` until the user or a signal ends that.
pub fn run(job: Snapshot) -> io::Result<()> {
    let is_signalled = signals::catch(&[SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let dir = job.dir().to_owned();
    let mut reader = OverviewReader::new(job);
    let mut model = Model::new(reader.read());

    let (sender, updates) = mpsc::channel();
    let (profile, profiles) = mpsc::channel();
    let mut screen = Screen::open(sender.clone())?;
    let findings = sender.clone();
    host::spawn("dyn-prof-explain", move || poller::explain(&dir, &findings))?;
    host::spawn("dyn-prof-top", move || poller::run(reader, &profiles, &sender))?;
    while !is_signalled() {
        screen.draw(|frame| draw::draw(frame, &mut model))?;
        for update in updates.recv_timeout(TICK).into_iter().chain(updates.try_iter()) {
            match model.take(update) {
                Some(Action::Quit) => return Ok(()),
                Some(Action::Profile) => profile.send(()).map_err(io::Error::other)?,
                None => {}
            }
        }
    }
    Ok(())
}
