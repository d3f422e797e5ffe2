//! The page as one file.

use dyn_prof_client::Result;
use dyn_prof_protocol::receipt::Receipt;
use serde_json::Map;

use super::document::{Content, document};
use super::route::{ALL_STEPS, Route};
use super::site::Site;
use super::views;
use crate::view::summary::{self, Report};

/// These keep the file small enough to attach. The latest, or the costliest, are kept.
const MAX_ATTEMPTS: usize = 8;
const MAX_FLAMES: usize = 10;
const MAX_CAPTURES: usize = 5;
const MAX_STACKS: usize = 5;

pub fn of_job(site: &Site) -> Result<String> {
    let reading = site.reading()?;
    let mut routes =
        vec![Route::Overview, Route::Timeline(0), Route::Captures, Route::LastStacks(0)];
    for it in reading.explanation.attempts.iter().rev().take(MAX_ATTEMPTS) {
        routes.extend([Route::Timeline(it.attempt), Route::Plot(it.attempt, ALL_STEPS)]);
        routes.push(Route::LastStacks(it.attempt));
    }
    routes.extend(site.captures().into_iter().take(MAX_CAPTURES).map(|it| Route::Capture(it.id)));
    routes.extend(site.stack_ids().into_iter().take(MAX_STACKS).map(Route::Stacks));
    let choices = reading.explanation.findings.iter().filter_map(views::choice_of);
    let choices = Vec::from_iter(choices.take(MAX_FLAMES));
    routes.extend(choices.iter().map(|it| Route::Plot(it.attempt, it.around())));

    let mut parts = Map::new();
    for route in routes {
        let part = site.part(&route).unwrap_or_else(|it| views::notice(&it.to_string()));
        parts.insert(route.to_string(), part.into());
    }
    for (flame, choice) in views::flames(&reading, &choices).into_iter().zip(choices) {
        parts.insert(Route::Flame(choice).to_string(), flame.into());
    }
    let saved_at = jiff::Timestamp::now().strftime("%F %R UTC");
    document(&site.title(), &format!("Saved at {saved_at}"), Content::Saved(parts))
}

pub fn of_summary(report: Report<'_>) -> Result<String> {
    document(&summary::scope(report.summary), "", Content::Single(summary::html(report)))
}

pub fn of_memory(receipts: &[Receipt]) -> Result<String> {
    document("memory", "", Content::Single(views::memory(receipts)))
}
