//! The live view of a job.
//!
//! Reading a job can wait for a disk or a store, and reading keys can get stuck on a terminal that
//! has gone. So each has a thread, and the loop here only takes their news and draws.

mod draw;
mod model;
mod screen;
mod watcher;

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_os::host;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use self::model::{Model, Wish};
use self::screen::Screen;
use self::watcher::Watcher;

/// How soon a signal or a change of size is noticed.
const TICK: Duration = Duration::from_millis(200);

/// Shows `job` until the user or a signal ends that.
pub fn run(job: Snapshot) -> io::Result<()> {
    let is_signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, is_signalled.clone())?;
    }
    let mut watcher = Watcher::new(job);
    let mut model = Model::new(watcher.look());

    let (sender, news) = mpsc::channel();
    let (profile, profiles) = mpsc::channel();
    let mut screen = Screen::open(sender.clone())?;
    host::spawn("dyn-prof-top", move || watcher.run(&profiles, &sender))?;
    while !is_signalled.load(Relaxed) {
        screen.draw(|frame| draw::draw(frame, &mut model))?;
        for news in news.recv_timeout(TICK).into_iter().chain(news.try_iter()) {
            match model.take(news) {
                Some(Wish::Quit) => return Ok(()),
                Some(Wish::Profile) => profile.send(()).map_err(io::Error::other)?,
                None => {}
            }
        }
    }
    Ok(())
}
