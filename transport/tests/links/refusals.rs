//! Who is not served, and what they are told.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use dyn_prof_transport::{Address, Dropped, Listener, Timeouts};

use crate::rig::{BRIEF, ENDLESS, Job, Reference, certificates, loopback, until};

/// The first attempt may outlast the timeout on a loaded machine, so this asks until it is told.
fn is_told(reason: Dropped, address: &Address, certs_dir: Option<&Path>) {
    until(|| {
        let job = Job::with(address, 0, certs_dir, Timeouts { absence: BRIEF, ..ENDLESS });
        job.send(10);
        let outcomes = job.close();
        assert!(outcomes.checked.is_empty());
        outcomes.all_dropped_for(reason)
    });
}

#[test]
fn a_client_without_the_right_certificate_is_not_served() {
    let (certs, foreign) = (certificates(), certificates());
    let reference = Reference::start(&loopback(), Some(certs.path()));
    is_told(Dropped::Handshake, &reference.address, None);
    is_told(Dropped::Handshake, &reference.address, Some(foreign.path()));
    // It trusts the server now, which still does not trust it.
    fs::copy(certs.path().join("ca.crt"), foreign.path().join("ca.crt")).unwrap();
    is_told(Dropped::Handshake, &reference.address, Some(foreign.path()));
    is_told(Dropped::Certificates, &reference.address, Some(&certs.path().join("none")));

    let log = reference.stop();
    assert!(!log.is_empty() && log.iter().all(|it| it.starts_with("turned away")), "{log:?}");
}

#[test]
fn only_loopback_is_served_without_certificates() {
    for address in ["0.0.0.0:0", "[::]:0"] {
        let refusal = Listener::bind(&Address::parse(address).unwrap(), None).err().unwrap();
        assert!(refusal.contains("add --certs-dir"), "{refusal}");
    }
}

#[test]
fn a_directory_that_all_may_write_is_refused_by_both_sides() {
    let dir = tempfile::tempdir().unwrap();
    fs::set_permissions(&dir, Permissions::from_mode(0o1777)).unwrap();
    let address = Address::Dir(dir.path().into());
    assert!(Listener::bind(&address, None).err().unwrap().contains("chmod o-w"));
    is_told(Dropped::OpenToAll, &address, None);
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_peer_that_sends_no_frames_loses_its_link_and_nobody_else_does() {
    let reference = Reference::start(&loopback(), None);
    let job = Job::start(&reference.address, 0, None);
    job.send(10);
    let connect = || TcpStream::connect(reference.address.to_string()).unwrap();
    let (_silent, mut babbling) = (connect(), connect());
    babbling.write_all(&[0xff; 48]).unwrap();
    assert_eq!(babbling.read(&mut [0]).unwrap(), 0);
    job.send(10);
    assert_eq!(job.close().checked, [0, 1]);
}
