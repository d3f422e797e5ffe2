//! `explain --follow`: prints what a [`Follower`] finds, and hands it to the user's command.

mod hook;

use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use dyn_prof_client::recorded::{Event, Fate, Follower, Item};
use dyn_prof_client::{Failure, Result};
use dyn_prof_os::host;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGINT, SIGTERM};

use self::hook::Hook;
use crate::answer::Answer;
use crate::signals;
use crate::view::{self, Page};

/// How soon a signal, a closed pipe or a command's end is noticed.
const TICK: Duration = Duration::from_millis(100);

pub fn run(follower: Follower, command: Option<OsString>, as_text: bool) -> Result<Answer> {
    if command.as_ref().is_some_and(|it| it.to_string_lossy().trim().is_empty()) {
        return Err(Failure::bad_input("--exec is empty; give it a command, or use --follow"));
    }
    let cannot_start = |error| Failure::bad_answer(format!("cannot follow the job: {error}"));
    let is_interrupted = signals::catch(&[SIGINT, SIGTERM]).map_err(cannot_start)?;
    let events = start(follower).map_err(cannot_start)?;
    let mut hook = command.map(Hook::new);

    let (mut printed, mut failure) = (Ok(()), None);
    while printed.is_ok() && !is_interrupted() && !has_reader_left() {
        hook.iter_mut().for_each(Hook::tend);
        let event = match events.recv_timeout(TICK) {
            Ok(event) => event?,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return Err(Failure::bug()),
        };
        match event {
            Event::Found(item) => {
                let json = serde_json::to_string(&item)? + "\n";
                printed = print(&if as_text { describe(&item) } else { json.clone() });
                if let Some(hook) = hook.as_mut().filter(|_| !item.is_old) {
                    hook.add(item.finding.title(), json);
                }
            }
            Event::Remark(text) => Page::of_line(text).print_aside(),
            Event::Ended(fate) => {
                failure = conclude(fate.as_ref());
                break;
            }
        }
    }
    drop(events);
    hook.into_iter().for_each(|it| it.finish(&is_interrupted));
    Ok(Answer::streamed(|_| printed).failing(failure))
}

/// On a thread of its own, since a look may wait for a disk or for another host.
fn start(mut follower: Follower) -> io::Result<Receiver<Result<Event>>> {
    let (sender, receiver) = mpsc::channel();
    host::spawn("dyn-prof-follow", move || {
        loop {
            let (events, rest) = match follower.poll() {
                Ok(polled) => polled,
                Err(failure) => return drop(sender.send(Err(failure))),
            };
            let has_ended = matches!(events.last(), Some(Event::Ended(_)));
            if events.into_iter().any(|it| sender.send(Ok(it)).is_err()) || has_ended {
                return;
            }
            std::thread::sleep(rest);
        }
    })?;
    Ok(receiver)
}

fn describe(item: &Item) -> String {
    let mut page = Page::default();
    let earlier = if item.is_old { " (earlier)" } else { "" };
    view::history::finding(
        &mut page,
        &format!("{}{earlier}: ", item.finding.title()),
        &item.finding,
    );
    page.to_string()
}

/// Says that the job has ended, and returns the failure if that was a bad end.
fn conclude(fate: Option<&Fate>) -> Option<Failure> {
    let when = fate.map_or("has ended, and left no record of how".to_owned(), Fate::when);
    Page::of_line(format!("the job {when}")).print_aside();
    let bad = fate.filter(|it| !it.is_normal());
    bad.map(|_| Failure::bad_answer("it did not end normally, and no restart has come"))
}

fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}

/// A write would tell that too, but the next may be days away.
fn has_reader_left() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok()
        && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}
