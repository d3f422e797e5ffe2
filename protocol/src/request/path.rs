//! A directory as people write it: with `~`, `$NAME` or `${NAME}`, and `$$` for a dollar sign.
//!
//! It travels as written, and each rank fills it in from its own environment. No message here
//! quotes a variable's value.

use std::io;
use std::path::{Path, PathBuf};

use super::report::quote;

/// A variable with one of these words in its name would put a secret in receipts and logs.
const SECRET_WORDS: [&str; 8] =
    ["SECRET", "TOKEN", "PASSWORD", "PASSWD", "KEY", "APIKEY", "CREDENTIAL", "CREDENTIALS"];

/// Fails if no environment could make a directory of `written`.
pub fn check(written: &Path) -> Result<(), String> {
    expand_with(written, |_| Some("/".to_owned())).map(drop)
}

/// What `written` means in this process.
pub fn expand(written: &Path) -> Result<PathBuf, String> {
    expand_with(written, |name| std::env::var(name).ok())
}

/// What `written` means where `variable` gives the values.
pub fn expand_with(
    written: &Path,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<PathBuf, String> {
    let Some(text) = written.to_str() else { return Ok(written.to_owned()) };
    if text.matches('`').count() > 1 {
        return Err(format!("{} needs a shell; write the path out, or use $NAME", quote(text)));
    }
    let filled = fill(text, variable)?;
    if is_url(&filled) {
        return Err(format!(
            "{} is a URL or a remote path, and only files can be written; \
             give a local or mounted directory, and upload from there",
            quote(text)
        ));
    }
    match filled.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            Ok(home()?.join(rest.trim_start_matches('/')))
        }
        Some(_) => Err(format!("{} starts with ~USER; write that home's full path", quote(text))),
        None => Ok(filled.into()),
    }
}

/// `written` with this process's home or working directory in front, where it starts at one.
/// Its variables are left for the job.
pub fn anchor(written: &Path) -> io::Result<PathBuf> {
    let text = written.to_string_lossy();
    let (start, rest) = match written.strip_prefix("~") {
        Ok(rest) => (home().map_err(io::Error::other)?, rest),
        _ if text.starts_with(['/', '$', '~']) || is_url(&text) => return Ok(written.to_owned()),
        _ => (std::env::current_dir()?, written),
    };
    let start = start.to_str().ok_or(io::Error::other("the path to it is not UTF-8"))?;
    Ok(Path::new(&start.replace('$', "$$")).join(rest).components().collect())
}

fn home() -> Result<PathBuf, String> {
    std::env::home_dir().ok_or("there is no home for ~; write the full path".to_owned())
}

/// One slash is enough, since Python's `Path` makes `s3:/bucket` of `s3://bucket`.
fn is_url(text: &str) -> bool {
    text.split_once('/').is_some_and(|(first, _)| first.len() > 1 && first.ends_with(':'))
}

fn fill(mut rest: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut filled = String::new();
    while let Some((before, after)) = rest.split_once('$') {
        filled += before;
        let name;
        (name, rest) = split_name(after)?;
        let is_secret = |word: &str| SECRET_WORDS.iter().any(|it| it.eq_ignore_ascii_case(word));
        if name.is_empty() {
            filled.push('$');
        } else if name.split('_').any(is_secret) {
            return Err(format!(
                "{} looks like a secret, and paths are shown; use another variable",
                shown(name)
            ));
        } else {
            filled += &variable(name).filter(|value| !value.is_empty()).ok_or_else(|| {
                format!("{} is not set in the job's environment; write the path out, or $$ for a dollar sign", shown(name))
            })?;
        }
    }
    Ok(filled + rest)
}

/// The name that starts `text`, which follows a `$`, and the rest. It is empty for a plain `$`.
fn split_name(text: &str) -> Result<(&str, &str), String> {
    let length = |text: &str| match text.starts_with(|c: char| c.is_ascii_digit()) {
        true => 0,
        false => text.bytes().take_while(|&it| it.is_ascii_alphanumeric() || it == b'_').count(),
    };
    if let Some(rest) = text.strip_prefix('$') {
        return Ok(("", rest));
    }
    if !text.starts_with(['{', '(']) {
        return Ok(text.split_at(length(text)));
    }
    let braced = text.strip_prefix('{').and_then(|inside| inside.split_once('}'));
    braced.filter(|(name, _)| !name.is_empty() && length(name) == name.len()).ok_or_else(|| {
        format!("{} needs a shell; write $NAME or ${{NAME}}, or $$ for a dollar sign", shown(text))
    })
}

fn shown(after_dollar: &str) -> String {
    quote(&format!("${after_dollar}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(written: &str) -> Result<PathBuf, String> {
        let values = [
            ("S", "/scratch"),
            ("RANK", "3"),
            ("OUT", "s3://private"),
            ("EMPTY", ""),
            ("TILDE", "~/t"),
        ];
        let value = |name: &str| values.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        expand_with(written.as_ref(), value)
    }

    #[test]
    fn variables_and_the_home_are_filled_in() {
        let home = home().unwrap();
        for (written, meant) in [
            ("$S/prof", "/scratch/prof".into()),
            ("${S}2/r$RANK.x", "/scratch2/r3.x".into()),
            ("a$$S/pc$/$5/~/12:30/x", "a$S/pc$/$5/~/12:30/x".into()),
            ("~", home.clone()),
            ("~//r$RANK", home.join("r3")),
            ("$TILDE", home.join("t")),
        ] {
            assert_eq!(read(written), Ok(meant), "{written}");
        }
    }

    #[test]
    fn what_cannot_be_meant_as_written_is_refused_without_any_value() {
        for (written, reason) in [
            ("$UNSET/x", "\"$UNSET\" is not set"),
            ("$EMPTY/x", "not set"),
            ("s3://bucket/x", "URL"),
            ("gs:/bucket", "URL"),
            ("file:///tmp/x", "URL"),
            ("me@node:/tmp", "remote"),
            ("$OUT/x", "URL"),
            ("~ann/x", "full path"),
            ("${S:-/tmp}", "needs a shell"),
            ("/tmp/$(hostname)", "needs a shell"),
            ("/tmp/`hostname`", "needs a shell"),
            ("${S", "needs a shell"),
            ("/tmp/$DYN_PROF_SECRET", "secret"),
            ("/tmp/${hf_token}", "secret"),
        ] {
            let error = read(written).unwrap_err();
            assert!(error.contains(reason) && !error.contains("private"), "{written}: {error}");
        }
    }

    #[test]
    fn only_a_start_at_the_home_or_the_working_directory_is_anchored() {
        let anchored = |written: &str| anchor(written.as_ref()).unwrap();
        assert_eq!(anchored("./r$RANK"), std::env::current_dir().unwrap().join("r$RANK"));
        assert_eq!(anchored("~/x"), home().unwrap().join("x"));
        for written in ["$S/x", "/x", "s3://bucket", "~ann"] {
            assert_eq!(anchored(written).to_str(), Some(written));
        }
    }
}
