//! The job's secret, and a store whose values prove that one of its holders wrote them.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use dyn_prof_os::dir::read_bounded;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::Store;

/// Whoever reads the store can try guesses at leisure.
const SHORTEST_SECRET: usize = 32;
/// A signed value is this, the tag, and the content.
const MARK: &[u8] = b"\0signed\0";
const TAG_BYTES: usize = 32;

/// It has no `Debug`, so that nothing can print it.
#[derive(Clone)]
pub struct Secret(Hmac<Sha256>);

impl Secret {
    /// The secret that the job was given, if any.
    pub fn from_environment() -> Result<Option<Self>, String> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        Self::given(variable("DYN_PROF_SECRET"), variable("DYN_PROF_SECRET_FILE"))
    }

    fn given(text: Option<OsString>, file: Option<OsString>) -> Result<Option<Self>, String> {
        let bytes = match (text, file) {
            (None, None) => return Ok(None),
            (Some(text), None) => text.into_vec(),
            // The path is left out, in case it is the secret in the wrong variable.
            (None, Some(path)) => read(path.as_ref())
                .map_err(|error| format!("cannot read DYN_PROF_SECRET_FILE: {error}"))?,
            (Some(_), Some(_)) => {
                return Err("set DYN_PROF_SECRET or DYN_PROF_SECRET_FILE, not both".to_owned());
            }
        };
        let key = Some(bytes.trim_ascii()).filter(|key| key.len() >= SHORTEST_SECRET);
        let mac = key.and_then(|key| Hmac::new_from_slice(key).ok()).ok_or(format!(
            "the secret is shorter than {SHORTEST_SECRET} bytes; make one with `openssl rand -hex 32`"
        ))?;
        Ok(Some(Self(mac)))
    }

    /// It covers `key`, so that a value means nothing under another.
    fn mac(&self, key: &str, content: &[u8]) -> Hmac<Sha256> {
        let length = (key.len() as u64).to_le_bytes();
        self.0
            .clone()
            .chain_update(MARK)
            .chain_update(length)
            .chain_update(key)
            .chain_update(content)
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    read_bounded(&File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?, 1 << 20)
}

/// What a key held.
#[derive(Debug, PartialEq, Eq)]
pub enum Opened {
    /// Its writer has the same secret as we do, or like us has none.
    Ours(Vec<u8>),
    /// Its writer does not. It is good for a warning and nothing else.
    Foreign(Vec<u8>),
}

fn signing(secret: Option<&Secret>, key: &str, content: &[u8]) -> Vec<u8> {
    match secret {
        Some(secret) if !content.is_empty() => {
            [MARK, &secret.mac(key, content).finalize().into_bytes(), content].concat()
        }
        _ => content.to_vec(),
    }
}

fn open(secret: Option<&Secret>, key: &str, value: Vec<u8>) -> Opened {
    let parts = value.strip_prefix(MARK).and_then(|rest| rest.split_at_checked(TAG_BYTES));
    match (secret, parts) {
        (None, None) => Opened::Ours(value),
        (Some(_), None) => Opened::Foreign(value),
        // This comparison takes the same time wherever the tags differ.
        (Some(secret), Some((tag, content)))
            if secret.mac(key, content).verify_slice(tag).is_ok() =>
        {
            Opened::Ours(content.to_vec())
        }
        (_, Some((_, content))) => Opened::Foreign(content.to_vec()),
    }
}

/// A store in which foreign values read as empty. Counters have no signature, so they decide nothing.
pub struct SignedStore {
    store: Box<dyn Store>,
    secret: Option<Secret>,
    /// How many foreign values have been read as empty.
    pub refused: usize,
}

impl SignedStore {
    pub fn new(store: Box<dyn Store>, secret: Option<Secret>) -> Self {
        Self { store, secret, refused: 0 }
    }

    pub fn has_secret(&self) -> bool {
        self.secret.is_some()
    }

    /// Like [`Store::get`], but it shows foreign values too.
    pub fn open_all(&mut self, keys: &[String]) -> io::Result<Vec<Option<Opened>>> {
        let values = keys.iter().zip(self.store.get(keys)?);
        Ok(values.map(|(key, value)| Some(open(self.secret.as_ref(), key, value?))).collect())
    }

    fn admit(&mut self, value: Opened) -> Vec<u8> {
        match value {
            Opened::Ours(content) => content,
            Opened::Foreign(_) => {
                self.refused += 1;
                Vec::new()
            }
        }
    }
}

impl Store for SignedStore {
    fn address(&self) -> Option<SocketAddr> {
        self.store.address()
    }

    fn add(&mut self, key: &str, amount: i64) -> io::Result<i64> {
        self.store.add(key, amount)
    }

    fn set(&mut self, key: &str, value: &[u8]) -> io::Result<()> {
        self.store.set(key, &signing(self.secret.as_ref(), key, value))
    }

    fn get(&mut self, keys: &[String]) -> io::Result<Vec<Option<Vec<u8>>>> {
        Ok(self.open_all(keys)?.into_iter().map(|value| Some(self.admit(value?))).collect())
    }

    fn compare_set(&mut self, key: &str, expected: &[u8], value: &[u8]) -> io::Result<Vec<u8>> {
        let [expected, value] = [expected, value].map(|it| signing(self.secret.as_ref(), key, it));
        let held = self.store.compare_set(key, &expected, &value)?;
        Ok(self.admit(open(self.secret.as_ref(), key, held)))
    }

    fn delete(&mut self, key: &str) -> io::Result<()> {
        self.store.delete(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(letter: &str) -> Option<Secret> {
        Secret::given(Some(letter.repeat(SHORTEST_SECRET).into()), None).unwrap()
    }

    #[test]
    fn a_value_opens_only_unchanged_under_its_key_and_with_its_secret() {
        let (ours, other) = (secret("a"), secret("b"));
        let is_ours = |secret: &Option<Secret>, key, value: &[u8]| {
            matches!(open(secret.as_ref(), key, value.to_vec()), Opened::Ours(_))
        };
        let signed = signing(ours.as_ref(), "step/1", b"42");
        assert_eq!(open(ours.as_ref(), "step/1", signed.clone()), Opened::Ours(b"42".to_vec()));
        assert!(!is_ours(&ours, "step/2", &signed) && !is_ours(&ours, "step/1", b"42"));
        assert!(!is_ours(&other, "step/1", &signed) && !is_ours(&None, "step/1", &signed));
        for index in 0..signed.len() {
            let mut changed = signed.clone();
            changed[index] ^= 1;
            assert!(
                !is_ours(&ours, "step/1", &changed) && !is_ours(&ours, "step/1", &signed[..index])
            );
        }
    }

    #[test]
    fn a_file_holds_the_same_secret_and_no_refusal_shows_one() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "a".repeat(SHORTEST_SECRET) + "\n").unwrap();
        let read = Secret::given(None, Some(file.path().into())).unwrap();
        assert_eq!(signing(read.as_ref(), "k", b"v"), signing(secret("a").as_ref(), "k", b"v"));

        let short = || Some(OsString::from("hunter2"));
        for (text, file) in [(short(), None), (None, short()), (short(), short())] {
            assert!(!Secret::given(text, file).err().unwrap().contains("hunter2"));
        }
    }
}
