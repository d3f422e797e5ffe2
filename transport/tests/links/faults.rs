//! Bad networks, and references that are killed, absent, stuck or slow.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dyn_prof_transport::{Address, Dropped, Timeouts};
use parking_lot::{Mutex, RwLock};

use crate::proxy::Proxy;
use crate::rig::{BRIEF, ENDLESS, Job, Reference, certificates, loopback, tag_of, until};

#[test]
fn through_cuts_delays_and_corruption_every_call_is_checked_exactly_once() {
    let certs = certificates();
    for (seed, certs_dir) in [(1, None), (3, Some(certs.path()))] {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let list = seen.clone();
        let reference =
            Reference::watched(&loopback(), certs_dir, move |call| list.lock().push(tag_of(call)));
        let proxy = Proxy::start(Some(&reference.address), seed);
        let job = Job::start(&proxy.address, 0, certs_dir);
        (0..2000).for_each(|index| job.send(8 + index % 600));

        assert_eq!(job.close().dropped, []);
        seen.lock().sort();
        assert!(seen.lock().iter().copied().eq(0..2000));
        assert!(proxy.cuts.load(Relaxed) > 0 && proxy.corruptions.load(Relaxed) > 0);
    }
}

/// A reference in a process of its own, which notes in `dir` each call that it checks.
struct Killable(Child, Address);

impl Killable {
    fn start(address: &Address, dir: &Path) -> Self {
        let child = Command::new(std::env::current_exe().unwrap())
            .args(["--ignored", "--exact", "faults::killable_reference"])
            .env("KILLABLE_ADDRESS", address.to_string())
            .current_dir(dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn();
        let told = dir.join("address");
        until(|| fs::read_to_string(&told).is_ok_and(|it| it.ends_with('\n')));
        let address = Address::parse(fs::read_to_string(&told).unwrap().trim()).unwrap();
        fs::remove_file(told).unwrap();
        Self(child.unwrap(), address)
    }
}

impl Drop for Killable {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
#[ignore = "the other process of `Killable`"]
fn killable_reference() {
    let Ok(address) = std::env::var("KILLABLE_ADDRESS") else { return };
    let notes = File::options().create(true).append(true).open("checked").unwrap();
    let reference = Reference::watched(&Address::parse(&address).unwrap(), None, move |call| {
        (&notes).write_all(&tag_of(call).to_le_bytes()).unwrap();
    });
    fs::write("address", format!("{}\n", reference.address)).unwrap();
    io::copy(&mut io::stdin(), &mut io::sink()).unwrap();
}

/// Kills the reference in mid-stream `kills` times. `moved` is told where one is.
fn survives_kills(job: &Job, address: &Address, kills: usize, moved: impl Fn(Option<&Address>)) {
    let dir = tempfile::tempdir().unwrap();
    let mut reference = None;
    for _ in 0..=kills {
        moved(None);
        drop(reference.take());
        moved(Some(&reference.insert(Killable::start(address, dir.path())).1));
        let enough = job.checked() + 1000;
        while job.checked() < enough {
            job.send(100);
        }
    }
    let outcomes = job.close();

    let notes = fs::read(dir.path().join("checked")).unwrap();
    let mut seen: Vec<_> = notes.chunks(8).map(tag_of).collect();
    seen.sort();
    assert!(seen.is_sorted_by(|a, b| a < b), "a call was checked twice");
    assert!(outcomes.checked.iter().all(|tag| seen.binary_search(tag).is_ok()));
}

#[test]
fn with_the_reference_killed_behind_a_bad_network_no_call_is_checked_twice() {
    let proxy = Proxy::start(None, 4);
    let job = Job::start(&proxy.address, 0, None);
    survives_kills(&job, &loopback(), 5, |address| *proxy.target.lock() = address.cloned());
    assert!(job.close().all_dropped_for(Dropped::Restarted));
}

#[test]
fn with_the_reference_of_a_directory_killed_no_call_is_checked_twice() {
    let dir = tempfile::tempdir().unwrap();
    let address = Address::Dir(dir.path().into());
    let job = Job::with(&address, 0, None, Timeouts { absence: Duration::from_secs(2), ..ENDLESS });
    survives_kills(&job, &address, 1, |_| {});
}

#[test]
fn an_absent_reference_is_waited_for_once_and_used_when_it_comes() {
    let dir = tempfile::tempdir().unwrap();
    let address = Address::Dir(dir.path().into());
    let job = Job::with(&address, 0, None, Timeouts { absence: 2 * BRIEF, ..ENDLESS });
    // If each waited, these would take minutes.
    (0..1000).for_each(|_| job.send(10_000));
    assert!(job.last_is_dropped());

    let _reference = Reference::start(&address, None);
    until(|| {
        job.send(10);
        job.checked() > 0
    });
    assert!(job.close().all_dropped_for(Dropped::Unreachable));
}

#[test]
fn a_port_that_accepts_and_says_nothing_is_an_absent_reference() {
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = Address::parse(&mute.local_addr().unwrap().to_string()).unwrap();
    let job = Job::with(&address, 0, None, Timeouts { absence: BRIEF, ..ENDLESS });
    job.send(10);
    assert!(job.close().all_dropped_for(Dropped::Unreachable));
}

#[test]
fn a_stuck_check_holds_its_job_once_and_no_other_job() {
    let gate = Arc::new(RwLock::new(()));
    let (shut, waiter) = (gate.write(), gate.clone());
    let reference = Reference::watched(&loopback(), None, move |call| {
        if call.len() == 11 {
            drop(waiter.read());
        }
    });
    let job = Job::with(&reference.address, 0, None, Timeouts { verdict: BRIEF, ..ENDLESS });
    job.send(11);
    (0..1000).for_each(|_| job.send(10_000));
    assert!(job.last_is_dropped());

    let other = Job::start(&reference.address, 1, None);
    (0..100).for_each(|_| other.send(10_000));
    assert_eq!(other.close().dropped, []);
    assert!(job.close().all_dropped_for(Dropped::Stuck));
    drop(shut);
}

#[test]
fn a_slow_reference_holds_the_job_only_so_long_in_all() {
    let slowly = |_: &[u8]| std::thread::sleep(Duration::from_millis(50));
    let reference = Reference::watched(&loopback(), None, slowly);
    let job = Job::with(&reference.address, 0, None, Timeouts { holding: BRIEF, ..ENDLESS });
    (0..1000).for_each(|_| job.send(10_000));
    let outcomes = job.close();
    assert!(outcomes.all_dropped_for(Dropped::Slow) && !outcomes.checked.is_empty());
}
