//! Mutual TLS, from a directory of PEM files in msmonitor's layout. It knows no protocol above.

mod issue;
mod split;

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub use self::issue::issue;
pub(crate) use self::split::split;

const AUTHORITY: &str = "ca.crt";
const REVOKED: &str = "ca.crl";

/// A file that cannot be used, and what to do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(String);

type Result<T> = std::result::Result<T, Unusable>;

/// The side that demands a certificate of whoever connects.
#[derive(Debug, Clone)]
pub struct Server(Arc<ServerConfig>);

impl Server {
    /// Reads `ca.crt`, `server.crt`, `server.key`, and `ca.crl` if it is there.
    pub fn load(dir: &Path) -> Result<Self> {
        let crl = dir.join(REVOKED);
        let revoked = if crl.exists() { read_all(&crl)? } else { Vec::new() };
        let verifier = WebPkiClientVerifier::builder_with_provider(authority(dir)?, provider())
            .with_crls(revoked)
            .build()
            .map_err(unusable(dir))?;
        let (chain, key) = identity(dir, "server")?;
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|it| it.with_client_cert_verifier(verifier).with_single_cert(chain, key))
            .map_err(unusable(dir))?;
        Ok(Self(Arc::new(config)))
    }

    /// Wraps `socket`. The handshake is part of the first read.
    pub fn accept<S: Read + Write>(
        &self,
        socket: S,
    ) -> io::Result<StreamOwned<ServerConnection, S>> {
        let connection = ServerConnection::new(self.0.clone()).map_err(io::Error::other)?;
        Ok(StreamOwned::new(connection, socket))
    }
}

#[derive(Debug, Clone)]
pub struct Client(Arc<ClientConfig>);

impl Client {
    /// Reads `ca.crt`, `client.crt` and `client.key`.
    pub fn load(dir: &Path) -> Result<Self> {
        let (authority, (chain, key)) = (authority(dir)?, identity(dir, "client")?);
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|it| it.with_root_certificates(authority).with_client_auth_cert(chain, key))
            .map_err(unusable(dir))?;
        Ok(Self(Arc::new(config)))
    }

    /// Wraps `socket`, whose other end must prove to be `host`.
    pub fn connect<S: Read + Write>(
        &self,
        host: &str,
        socket: S,
    ) -> io::Result<StreamOwned<ClientConnection, S>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let connection = ClientConnection::new(self.0.clone(), name).map_err(io::Error::other)?;
        Ok(StreamOwned::new(connection, socket))
    }
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is small and needs no CMake"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn authority(dir: &Path) -> Result<Arc<RootCertStore>> {
    let (path, mut roots) = (dir.join(AUTHORITY), RootCertStore::empty());
    for certificate in read_all(&path)? {
        roots.add(certificate).map_err(unusable(&path))?;
    }
    Ok(Arc::new(roots))
}

fn identity(
    dir: &Path,
    role: &str,
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let (chain, key) = (dir.join(format!("{role}.crt")), dir.join(format!("{role}.key")));
    Ok((read_all(&chain)?, PrivateKeyDer::from_pem_file(&key).map_err(unusable(&key))?))
}

/// Fails on a file that holds none, since an empty list of revocations would let everyone in.
fn read_all<T: PemObject>(path: &Path) -> Result<Vec<T>> {
    let items: Vec<T> =
        T::pem_file_iter(path).and_then(Iterator::collect).map_err(unusable(path))?;
    if items.is_empty() { Err(unusable(path)("no items found")) } else { Ok(items) }
}

fn unusable<E: Display>(path: &Path) -> impl Fn(E) -> Unusable {
    move |error| {
        Unusable(format!(
            "cannot use {}: {error}; give PEM files whose keys have no password, or make a set with `dyn-prof certs`",
            path.display()
        ))
    }
}
