//! `dyn-prof watch recheck`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::{Args, ValueHint};
use dyn_prof_analysis::compare::replay;
use dyn_prof_protocol::watchpoint::{self, Hit, Judge, WatchQuery, Watchpoint};
use serde_json::json;

use super::flags::WatchpointFlags;
use crate::answer::Answer;
use crate::exchange::watchpoints::{Roll, ask};
use crate::failure::{Failure, Result};
use crate::jobs::JobChoice;
use crate::view::{self, Page, words};

/// Test the watchpoints against a paused job's tensors, or against a saved dump
#[derive(Debug, Args)]
pub struct Recheck {
    #[command(flatten)]
    job: JobChoice,
    /// A dump to test instead, with the watchpoint that the flags give or else the job's
    #[arg(long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    dump: Option<PathBuf>,
    #[command(flatten)]
    watchpoint: WatchpointFlags,
}

impl Recheck {
    pub fn run(self) -> Result<Answer> {
        let mut watchpoints = self.watchpoint.read(&json!({}))?;
        if self.dump.is_none() && !watchpoints.is_empty() {
            return Err(Failure::bad_input(
                "a paused job is tested with its own watchpoints; `dyn-prof watch add` it, or give --dump",
            ));
        }
        if watchpoints.is_empty() {
            let roll = Roll::call(&self.job.one()?, WatchQuery::List)?;
            watchpoints.extend(roll.watchpoints.into_iter().map(|it| it.watchpoint));
            if watchpoints.is_empty() {
                let none =
                    || Failure::bad_answer("there is no watchpoint; `dyn-prof watch add` one");
                return Err(roll.failure.unwrap_or_else(none));
            }
        }
        let (found, failure) = match &self.dump {
            Some(dump) => (in_dump(dump, watchpoints)?, None),
            None => self.in_paused_job()?,
        };

        let mut page = Page::default();
        view::watchpoints::hits(&mut page, &found.hits);
        if found.hits.is_empty() && failure.is_none() {
            page.line("no hits");
        }
        page.warnings(&found.warnings);
        let answer =
            Answer::new(page).with("hits", found.hits)?.with("warnings", found.warnings)?;
        Ok(answer.failing(failure))
    }

    fn in_paused_job(&self) -> Result<(watchpoint::Recheck, Option<Failure>)> {
        let job = self.job.one()?;
        let (answers, failure) = ask::<watchpoint::Recheck>(&job, WatchQuery::Recheck, None)?;
        let said = answers
            .iter()
            .flat_map(|(rank, it)| it.warnings.iter().map(|text| (*rank, text.as_str())));
        let mut warnings = words::by_ranks(said);
        // After a hit, only its own rank is paused.
        warnings.extend(failure.iter().filter(|_| !answers.is_empty()).map(ToString::to_string));
        let failure = failure.filter(|_| answers.is_empty());
        let hits = answers.into_iter().flat_map(|(_, it)| it.hits).collect();
        Ok((watchpoint::Recheck { hits, warnings }, failure))
    }
}

fn in_dump(path: &Path, watchpoints: Vec<Watchpoint>) -> Result<watchpoint::Recheck> {
    let mut model = Judge::default();
    model.add(watchpoints).map_err(Failure::bad_input)?;
    // Each rank's judge, and the step that it is in.
    let mut ranks: BTreeMap<u32, (Judge, Option<u64>)> = BTreeMap::new();
    let mut hits = Vec::new();
    let mut warnings = replay(path, |step, rank, observer| {
        let (judge, current) = ranks.entry(rank).or_insert_with(|| (model.afresh(), None));
        let mut findings = Vec::new();
        for observation in observer {
            if current.replace(step) != Some(step) {
                judge.end_step();
                judge.begin_step(step);
            }
            findings.extend(judge.look(&observation));
        }
        findings.extend(judge.end_pass());
        hits.extend(findings.into_iter().map(|it| Hit { rank, ..it.hit }));
    })
    .map_err(Failure::bad_input)?;

    let said = ranks.iter_mut().flat_map(|(rank, (judge, _))| {
        judge.end_step();
        judge.fresh_warnings().into_iter().map(|text| (*rank, text))
    });
    let said: Vec<_> = said.collect();
    warnings.extend(words::by_ranks(said.iter().map(|(rank, text)| (*rank, text.as_str()))));
    hits.sort_by_key(|hit| (hit.step, hit.rank));
    Ok(watchpoint::Recheck { hits, warnings })
}
