//! Who may use the page: whoever has its token, from a page of its own.

use std::io;

use rustix::rand::{GetRandomFlags, getrandom};

/// The port is not checked, since a tunnel may have another.
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

pub struct Guard {
    pub token: String,
    /// The names of proxies in front of it.
    pub hosts: Vec<String>,
}

/// 128 random bits, in hexadecimal.
pub fn secret() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

impl Guard {
    /// Says why a request is refused, if it is.
    pub fn check(&self, token: &str, host: &str, origin: Option<&str>) -> Result<(), &'static str> {
        let is_proxy = |it| self.hosts.iter().any(|own| own.eq_ignore_ascii_case(without_port(it)));
        // Another name may be one that a foreign site has pointed at this machine.
        if !LOOPBACK.contains(&without_port(host)) && !is_proxy(host) {
            return Err(
                "This host name is not allowed. Behind a proxy, give it with --allow-host.",
            );
        }
        let sender = origin.map(|it| it.split_once("://").map_or("", |(_, rest)| rest));
        if sender.is_some_and(|it| it != host && !is_proxy(it)) {
            return Err("Another site sent this. Behind a proxy, give its name with --allow-host.");
        }
        // Its time says nothing of how much was right.
        let difference = token.bytes().zip(self.token.bytes()).fold(0, |all, (a, b)| all | (a ^ b));
        if token.len() != self.token.len() || difference != 0 {
            return Err("The token is missing or wrong. Open the URL that dyn-prof view printed.");
        }
        Ok(())
    }
}

fn without_port(host: &str) -> &str {
    host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |it| it.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_the_token_a_known_host_and_its_own_origin() {
        let guard = Guard { token: "abc".into(), hosts: vec!["hub.example".into()] };
        for (token, host, origin, is_allowed) in [
            ("abc", "127.0.0.1:80", None, true),
            ("abc", "localhost:9", Some("http://localhost:9"), true),
            ("abc", "[::1]:9", None, true),
            ("abc", "HUB.example", Some("https://hub.example"), true),
            ("abc", "localhost:9", Some("https://hub.example:8443"), true),
            ("ab", "localhost", None, false),
            ("abd", "localhost", None, false),
            ("", "localhost", None, false),
            ("abc", "", None, false),
            ("abc", "localhost.example", None, false),
            ("abc", "localhost:9", Some("http://localhost:10"), false),
            ("abc", "localhost:9", Some("null"), false),
        ] {
            assert_eq!(guard.check(token, host, origin).is_ok(), is_allowed, "{host} {origin:?}");
        }
    }
}
