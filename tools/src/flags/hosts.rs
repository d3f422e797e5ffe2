//! The flags that send a command through daemons, and Slurm's lists of hosts.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueHint};
use dyn_prof_client::Result;
use dyn_prof_client::rpc::{self, Address, Daemons};
use dyn_prof_protocol::text::range;
use dyn_prof_transport::tls;

use super::values;

/// Keeps a slip of the finger from filling memory.
const MAX_HOSTS: usize = 1 << 16;
const ADVICE: &str = "write names and ranges, such as n1,n2:1779 or n[01-16,20]";

/// Under another name, a `Vec` is one value to clap instead of a repeated flag.
pub type HostList = Vec<Address>;

#[derive(Debug, Args)]
#[command(next_help_heading = "Through daemons")]
pub struct HostFlags {
    /// Ask the daemons on these hosts, such as n1,n2:1779 or n[01-16]
    #[arg(long, value_name = "LIST", value_parser = parse)]
    hosts: Option<HostList>,
    /// The daemons' port
    #[arg(long, default_value_t = rpc::PORT)]
    port: u16,
    /// Use mutual TLS, with ca.crt, client.crt and client.key from here
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    certs_dir: Option<PathBuf>,
    /// How long a daemon may take to answer
    #[arg(long, value_name = "TIME", value_parser = values::timeout, default_value = "10s")]
    host_timeout: Duration,
}

impl HostFlags {
    pub fn are_given(&self) -> bool {
        self.hosts.is_some()
    }

    /// Those of `--hosts`, else this host's.
    pub fn daemons(&self) -> Result<Daemons> {
        let local = || vec![Address { host: "localhost".into(), port: None }];
        Ok(Daemons {
            addresses: self.hosts.clone().unwrap_or_else(local),
            port: self.port,
            tls: self.certs_dir.as_deref().map(tls::Client::load).transpose()?,
            timeout: self.host_timeout,
        })
    }
}

/// The hosts of a list, each once. An error is the remedy.
pub fn parse(text: &str) -> Result<HostList, String> {
    let mut in_brackets = false;
    let patterns = text.split(|c| {
        in_brackets = c == '[' || in_brackets && c != ']';
        c == ',' && !in_brackets
    });
    let (mut hosts, mut seen) = (Vec::new(), HashSet::new());
    for pattern in patterns {
        for name in expand(pattern.trim()).ok_or(ADVICE)? {
            let address = address(&name).ok_or(ADVICE)?;
            if seen.insert(address.clone()) {
                hosts.push(address);
            }
        }
        if hosts.len() > MAX_HOSTS {
            return Err(format!("list at most {MAX_HOSTS} hosts"));
        }
    }
    Ok(hosts)
}

/// The names that `pattern` stands for. Of too many, it gives one more than is allowed.
fn expand(pattern: &str) -> Option<Vec<String>> {
    let Some((prefix, rest)) = pattern.split_once('[') else { return Some(vec![pattern.into()]) };
    let (ranges, suffix) = rest.split_once(']')?;
    if ranges.contains(':') {
        // These brackets hold an IPv6 address.
        return Some(vec![pattern.into()]);
    }
    let numbers = |text: &str| {
        let width = text.bytes().take_while(u8::is_ascii_digit).count().min(32);
        Some(range(text, |it| it.parse::<u32>().ok())?.map(move |it| format!("{it:0width$}")))
    };
    let ranges: Vec<_> = ranges.split(',').map(numbers).collect::<Option<_>>()?;
    let endings = expand(suffix)?;
    let names = ranges
        .into_iter()
        .flatten()
        .flat_map(|number| endings.iter().map(move |ending| format!("{prefix}{number}{ending}")));
    Some(names.take(MAX_HOSTS + 1).collect())
}

fn address(name: &str) -> Option<Address> {
    let (host, port) = match name.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            (host, Some(port.parse().ok()?))
        }
        _ => (name, None),
    };
    let host = host.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(host);
    let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c));
    (is_name && !host.is_empty()).then(|| Address { host: host.into(), port })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_as_slurm_expands_them() {
        for (text, expected) in [
            ("a, b:7,a", "a b:7"),
            ("n[08-10,3],x", "n08 n09 n10 n3 x"),
            ("r[1-2]n[9-10].dc:7", "r1n9.dc:7 r1n10.dc:7 r2n9.dc:7 r2n10.dc:7"),
            ("::1,[fe80::1]:7,[::2]", "::1 [fe80::1]:7 ::2"),
        ] {
            let hosts: Vec<_> = parse(text).unwrap().iter().map(ToString::to_string).collect();
            assert_eq!(hosts.join(" "), expected);
        }
        for text in
            ["", "a,", "n[1", "n1]", "n[]", "n[3-1]", "n[a]", "a b", "a:x", "n[0-999][0-99999]"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
