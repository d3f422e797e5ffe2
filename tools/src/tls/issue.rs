//! Making a set of certificates.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::KeyUsagePurpose::{CrlSign, DigitalSignature, KeyCertSign};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::AUTHORITY;
use crate::failure::{Failure, Result};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Writes a new authority's certificates for the servers `hosts` and for one client into `dir`.
///
/// The authority's key is not kept, so nobody can add to the set.
pub fn issue(dir: &Path, hosts: &[String], days: u16) -> Result<Vec<PathBuf>> {
    let files = make(hosts, days).map_err(|error| {
        Failure::bad_input(format!("cannot make the certificates: {error}; check the host names"))
    })?;
    let paths: Vec<_> = files.iter().map(|(name, _)| dir.join(name)).collect();
    if let Some(taken) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(Failure::bad_input(format!(
            "{} exists; name a new directory",
            taken.display()
        )));
    }
    write(dir, &files).map_err(|error| {
        Failure::bad_answer(format!(
            "cannot write in {}: {error}; name another directory",
            dir.display()
        ))
    })?;
    Ok(paths)
}

/// Each file's name and text.
fn make(hosts: &[String], days: u16) -> Result<Vec<(String, String)>, rcgen::Error> {
    let now = SystemTime::now();
    let params = |role: &str, names: &[String]| {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, format!("dyn-prof {role}"));
        // Hosts' clocks need not agree.
        params.not_before = (now - DAY).into();
        params.not_after = (now + DAY * days.into()).into();
        params.use_authority_key_identifier_extension = true;
        Ok::<_, rcgen::Error>(params)
    };

    let mut authority = params("authority", &[])?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyCertSign, CrlSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut files = vec![(AUTHORITY.to_owned(), authority.pem())];
    // One purpose each, so that a host's key cannot give orders to other hosts.
    for (role, names, purpose) in [("server", hosts, ServerAuth), ("client", &[], ClientAuth)] {
        let (mut leaf, key) = (params(role, names)?, KeyPair::generate()?);
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![DigitalSignature];
        leaf.extended_key_usages = vec![purpose];
        files.push((format!("{role}.crt"), leaf.signed_by(&key, &authority)?.pem()));
        files.push((format!("{role}.key"), key.serialize_pem()));
    }
    Ok(files)
}

fn write(dir: &Path, files: &[(String, String)]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    files.iter().try_for_each(|(name, text)| {
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(dir.join(name));
        file?.write_all(text.as_bytes())
    })
}
