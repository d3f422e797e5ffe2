//! Where a reference is.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;

/// A socket, or a directory that both sides can write.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    /// TCP, with TLS where there are certificates.
    Socket {
        /// A name, or an IP address without brackets.
        host: String,
        /// To a listener, 0 means any that is free.
        port: u16,
    },
    /// A shared directory.
    Dir(PathBuf),
}

impl Address {
    /// Reads `host:port`, `[v6]:port`, or a directory, which is anything with a `/`. It does no I/O.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.contains('/') && !text.contains("://") {
            return Ok(Self::Dir(text.into()));
        }
        Self::socket(text).ok_or_else(|| {
            format!(
                "{text:?} is not an address; give HOST:PORT, [IPV6]:PORT, or a directory with a / in it, such as ./calls"
            )
        })
    }

    fn socket(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let is_name = |host: &&str| {
            !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let host = match host.strip_prefix('[') {
            Some(rest) => rest.strip_suffix(']').filter(|it| it.parse::<Ipv6Addr>().is_ok()),
            None => Some(host).filter(is_name),
        };
        Some(Self::Socket { host: host?.to_owned(), port: port.parse().ok()? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Socket { host, port } => write!(f, "{host}:{port}"),
            Self::Dir(path) => path.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_reads_back_as_it_was_written() {
        for text in ["gold-1.lab:9779", "127.0.0.1:0", "[::1]:80", "./calls", "/mnt/a:1"] {
            assert_eq!(Address::parse(text).unwrap().to_string(), text);
        }
        assert_eq!(Address::parse("/mnt/a:1"), Ok(Address::Dir("/mnt/a:1".into())));
    }

    #[test]
    fn what_is_no_address_is_refused_with_the_forms() {
        for text in ["", "calls", ":80", "a:", "a:65536", "::1:80", "[a]:80", "a b:1", "tcp://a:1"]
        {
            assert!(Address::parse(text).unwrap_err().contains("HOST:PORT"), "{text}");
        }
    }
}
