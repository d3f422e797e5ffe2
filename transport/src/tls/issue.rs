//! Making a set of certificates.

use std::time::{Duration, SystemTime};

use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::KeyUsagePurpose::{CrlSign, DigitalSignature, KeyCertSign};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::AUTHORITY;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// A new authority's certificates for the servers `hosts` and for one client, as each file's name
/// and text.
///
/// The authority's key is not kept, so nobody can add to the set.
pub fn issue(hosts: &[String], days: u16) -> Result<Vec<(String, String)>, rcgen::Error> {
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
