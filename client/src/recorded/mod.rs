//! A job's history, as a person asks for it: explained, or as it stands.

mod fate;
mod follow;
mod last_reports;
mod latest;
mod news;
mod pace;
mod reading;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use dyn_prof_analysis::excerpt::{Calls, Excerpt, Track};
use dyn_prof_analysis::explain::{Explanation, Selection};
use dyn_prof_analysis::history;

pub use self::fate::Fate;
pub use self::follow::{Event, Follower};
pub use self::latest::Latest;
pub use self::news::Item;
pub use self::reading::Reading;
use crate::failure::{Failure, Result};
use crate::history::{Read, Sources};
use crate::{jobs, words};

pub struct Recorded {
    /// It is not empty.
    dirs: Vec<PathBuf>,
    sources: Sources,
}

impl Recorded {
    /// The history in `dirs`; else that of the user's only live job on this host.
    pub fn find(mut dirs: Vec<PathBuf>) -> Result<Self> {
        if dirs.is_empty() {
            dirs.push(jobs::control(None)?.path().to_owned());
        }
        Ok(Self { sources: Sources::find(&dirs, true)?, dirs })
    }

    pub fn explain(&self, selection: &Selection) -> Result<Explanation> {
        Some(self.explain_any(selection))
            .filter(|it| !it.attempts.is_empty())
            .ok_or_else(|| self.why_nothing(None))
    }

    /// It has no attempts if nothing is selected.
    fn explain_any(&self, selection: &Selection) -> Explanation {
        let first = for_shell(&self.dirs[0]);
        let mut explanation = self.sources.explain(selection, &first);
        // Of the commands that advice names, only this one takes several directories.
        let [one, all] = [first, self.named()].map(|dirs| format!("dyn-prof history {dirs}"));
        for advice in explanation.findings.iter_mut().filter_map(|it| it.advice.as_mut()) {
            *advice = advice.replace(&one, &all);
        }
        explanation
    }

    /// The selected steps of `ranks`, or of all, and what the history lacks.
    pub fn excerpt(
        &self,
        selection: &Selection,
        ranks: Option<&BTreeSet<u32>>,
    ) -> Result<(Excerpt, Vec<String>)> {
        let (tracks, mut unseen) = self.tracks(ranks);
        let absent = absent_ranks(&tracks, ranks);
        let excerpt = Excerpt::new(tracks, selection);
        if excerpt.tracks.is_empty() {
            return Err(self.why_nothing(ranks));
        }
        unseen.extend(history::unseen(absent, excerpt.tracks.iter().map(|it| &it.identity)));
        Ok((excerpt, unseen))
    }

    /// The samples of `excerpt`. They are read again, as all hosts' would not fit in memory.
    pub fn calls(&self, excerpt: &Excerpt) -> Result<Calls> {
        let windows = Vec::from_iter(excerpt.tracks.iter().map(Track::window));
        self.sources.calls(&[windows]).pop().filter(|it| !it.is_empty()).ok_or_else(|| {
            Failure::bad_answer(
                "no sample fell in those steps, as an ordinary step has few; give a wider --steps",
            )
        })
    }

    fn tracks(&self, ranks: Option<&BTreeSet<u32>>) -> (Vec<Track>, Vec<String>) {
        let is_wanted = |rank| ranks.is_none_or(|it| it.contains(&rank));
        let Read { hosts, unseen } = self.sources.read(|it| Track::all_in(it, is_wanted));
        (hosts.into_iter().flatten().collect(), unseen)
    }

    /// Why nothing was selected, and what there is instead.
    fn why_nothing(&self, ranks: Option<&BTreeSet<u32>>) -> Failure {
        let (tracks, unseen) = self.tracks(Some(&BTreeSet::new()));
        let recorded = BTreeSet::from_iter(tracks.iter().map(Track::rank));
        if recorded.is_empty() {
            let why = unseen.first().map_or(
                "wait if the job is still starting, or give the directory that it passed to \
                 `dyn-prof run --dir` or dyn_prof.init. A job leaves none if \
                 DYN_PROF_RECORDER or rules.json turns the recorder off, if it is killed as it \
                 starts, or if its dyn_prof is older than the recorder",
                String::as_str,
            );
            return Failure::bad_answer(format!("no history in {}; {why}", self.named()));
        }
        if ranks.is_some_and(|it| it.is_disjoint(&recorded)) {
            let recorded = words::ranks(recorded);
            return Failure::bad_input(format!(
                "the rank list selects no recorded rank; choose among {recorded}"
            ));
        }
        let remedy = match Track::steps_of_all(&tracks) {
            Some(all) => format!("the history has {}", words::steps(all.start, all.end - 1)),
            None => "no step has ended yet".to_owned(),
        };
        Failure::bad_input(format!(
            "no recorded step is selected: {remedy}; change or leave out --steps and --since"
        ))
    }

    fn named(&self) -> String {
        Vec::from_iter(self.dirs.iter().map(|it| for_shell(it))).join(" ")
    }
}

/// Those of `asked`, or of the job's latest size, that have no track.
fn absent_ranks(tracks: &[Track], asked: Option<&BTreeSet<u32>>) -> BTreeSet<u32> {
    let latest = tracks.iter().max_by_key(|it| it.unix_us().start);
    let size = latest.and_then(|it| it.identity.world_size).unwrap_or(0);
    let expected = asked.cloned().unwrap_or_else(|| history::ranks_of(size as usize).collect());
    &expected - &tracks.iter().map(Track::rank).collect()
}

/// `dir` as an operand of a command line.
pub fn for_shell(dir: &Path) -> String {
    let dir = dir.to_string_lossy();
    let dir = format!("{}{dir}", if dir.starts_with('-') { "./" } else { "" });
    shlex::try_quote(&dir).map_or_else(|_| "DIR".to_owned(), String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_is_one_operand() {
        for (dir, word) in [("run/prof", "run/prof"), ("a b;$c", "'a b;$c'"), ("-x", "./-x")] {
            assert_eq!(for_shell(Path::new(dir)), word);
        }
    }
}
