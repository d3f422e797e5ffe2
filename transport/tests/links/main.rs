//! Real clients and servers, over loopback and through a directory.

#![allow(clippy::unwrap_used, reason = "the helpers of tests")]

mod faults;
mod proxy;
mod refusals;
mod rig;

use std::thread;

use dyn_prof_transport::{Address, Dropped};

use self::rig::{Job, MAX_FRAME, Reference, certificates, loopback};

/// Four ranks at once, with calls from empty to several pieces long.
fn serves_many_ranks(address: &Address, certs_dir: Option<&std::path::Path>) {
    let reference = Reference::start(address, certs_dir);
    thread::scope(|scope| {
        for rank in 0..4 {
            let job = Job::start(&reference.address, rank, certs_dir);
            scope.spawn(move || {
                (0..300).for_each(|index| job.send(index * 7));
                job.send(if rank == 0 { 9 << 20 } else { 0 });
                assert_eq!(job.close().checked.len(), 301);
            });
        }
    });
    let mut log = reference.stop();
    log.sort();
    assert_eq!(log.len(), 4, "{log:?}");
    for (rank, line) in log.iter().enumerate() {
        assert!(line.starts_with(&format!("rank {rank} at ")), "{line}");
        assert!(line.contains(": 301 checked, 0 failed, 0 unchecked"), "{line}");
    }
}

#[test]
fn many_ranks_are_served_over_tcp() {
    serves_many_ranks(&loopback(), None);
}

#[test]
fn many_ranks_are_served_over_tls() {
    serves_many_ranks(&loopback(), Some(certificates().path()));
}

#[test]
fn many_ranks_are_served_through_a_directory_which_is_left_empty() {
    let dir = tempfile::tempdir().unwrap();
    serves_many_ranks(&Address::Dir(dir.path().join("calls")), None);
    rig::until(|| dir.path().join("calls").read_dir().unwrap().count() == 0);
}

#[test]
fn a_call_that_is_too_large_or_makes_the_checker_panic_is_dropped_alone() {
    let reference = Reference::start(&loopback(), None);
    let job = Job::start(&reference.address, 0, None);
    for size in [10, MAX_FRAME + 1, 10, rig::PANICS, 10] {
        job.send(size);
    }
    let outcomes = job.close();
    assert_eq!(outcomes.checked, [0, 2, 4]);
    assert_eq!(
        outcomes.dropped,
        [(1, Dropped::TooLarge.to_string()), (3, Dropped::Failed.to_string())]
    );
    let log = reference.stop();
    assert!(log.iter().any(|it| it.ends_with("a check in step 3 failed: it panicked")), "{log:?}");
}

#[test]
fn a_reference_outlives_its_clients_and_a_closed_client_drops_what_comes() {
    let reference = Reference::start(&loopback(), None);
    drop(std::net::TcpStream::connect(reference.address.to_string()).unwrap());
    for rank in 0..2 {
        let job = Job::start(&reference.address, rank, None);
        job.send(10);
        assert_eq!(job.close().checked.len(), 1);
        job.send(10);
        assert!(job.close().all_dropped_for(Dropped::Closed));
    }
}
