//! What a self-test's measurements mean. There is no I/O here.

use dyn_prof_client::doctor::{Check, Level, note, ok, problem};
use dyn_prof_client::words::millis;
use dyn_prof_protocol::text::counted;

use super::NamedCheck;
use super::facts::{Facts, JobEnd, Round, Trial};
use super::trials::TRIALS;

const REPORT: &str = "do not use this on a job that matters, and report it with this output";
/// A profile may hold a step for this long. One that does not clears the others, since the first
/// loads the profiler, and a busy machine can hold any.
const PROFILE_STALL_MS: f64 = 1_000.0;
/// No request may hold a step for this long.
const ANY_STALL_MS: f64 = 15_000.0;
/// Slower than a busy machine explains.
const SLOWER: f64 = 1.5;
/// As much slower as CUPTI is known to make a job.
const SLOWER_ON_CUDA: f64 = 1.1;

pub fn judge(facts: &Facts, end: JobEnd) -> Vec<NamedCheck> {
    let mut names: Vec<_> = TRIALS.iter().map(|(name, _)| *name).collect();
    names.dedup();
    let of_requests = names.into_iter().map(|name| (name, of_request(name, facts)));
    let of_all = [
        ("kernels", of_kernels(facts)),
        ("weights", of_weights(facts)),
        ("stall", of_stall(facts)),
        ("speed", of_speed(facts)),
    ];
    let all = [("job", Some(of_job(facts, end)))].into_iter().chain(of_requests).chain(of_all);
    all.map(|(check, result)| {
        let result = result.unwrap_or_else(|| skipped("the job did not get that far"));
        let text = format!("{check}: {}", result.text);
        NamedCheck { check, result: Check { text, ..result } }
    })
    .collect()
}

fn skipped(why: &str) -> Check {
    Check { level: Level::Note, text: format!("skipped, as {why}"), remedy: None }
}

fn of_job(facts: &Facts, end: JobEnd) -> Check {
    let (when, remedy) = match (&facts.before, facts.under_way) {
        (None, _) => (
            "before anything was asked of it".to_owned(),
            "see its output below, and check that torch can train on this machine",
        ),
        (_, Some(name)) => (format!("during a {name}"), REPORT),
        _ => ("after the last request".to_owned(), REPORT),
    };
    match end {
        JobEnd::Exited(status) if status.success() && !facts.after.is_empty() => {
            ok("it lived through every request, and exited cleanly".to_owned())
        }
        JobEnd::Exited(status) => problem(format!("it ended {when}, with {status}"), remedy),
        JobEnd::TimedOut(limit) => problem(
            format!("it had not finished in {limit:?}, and was killed {when}"),
            &format!("on a slow or busy machine, give a longer --timeout; otherwise {remedy}"),
        ),
        JobEnd::Interrupted => problem(format!("it was interrupted {when}"), "run this again"),
    }
}

fn trials_named<'a>(name: &str, facts: &'a Facts) -> Option<Vec<&'a Trial>> {
    let trials: Vec<_> = facts.trials.iter().filter(|it| it.name == name).collect();
    (trials.len() == TRIALS.iter().filter(|it| it.0 == name).count()).then_some(trials)
}

fn all_trials(facts: &Facts) -> Option<&[Trial]> {
    (facts.trials.len() == TRIALS.len()).then_some(&facts.trials)
}

fn of_request(name: &str, facts: &Facts) -> Option<Check> {
    let items = trials_named(name, facts)?.into_iter().map(|it| match &it.result {
        Ok(recorded) if recorded.items == 0 => Err("it recorded nothing"),
        Ok(recorded) => Ok(recorded.items),
        Err(error) => Err(error.as_str()),
    });
    Some(match items.sum::<Result<u64, _>>() {
        Ok(items) => ok(format!("done, with {}", counted(items as usize, "record"))),
        Err(error) => problem(error.to_owned(), REPORT),
    })
}

fn of_kernels(facts: &Facts) -> Option<Check> {
    if facts.setup.as_ref()?.device == "cpu" {
        return Some(skipped("torch finds no GPU here"));
    }
    let kernels = |it: &Trial| it.result.as_ref().ok().and_then(|it| it.kernels).unwrap_or(0);
    let counts: Vec<_> = trials_named("profile", facts)?.into_iter().map(kernels).collect();
    let text = format!("captures in a row held {counts:?}");
    // They record as many steps each, and only the step that begins a run has other kernels.
    let (least, most) = (counts.iter().min()?, counts.iter().max()?);
    Some(if *most == 0 {
        problem(text, "check that no other tool, such as Nsight or DCGM, is profiling the GPU")
    } else if least * 2 < *most {
        problem(text, "unset TEARDOWN_CUPTI if it is set; otherwise report this output")
    } else {
        ok(text)
    })
}

fn of_weights(facts: &Facts) -> Option<Check> {
    if !facts.before.as_ref()?.is_repeatable {
        return Some(skipped("two undisturbed runs already differ on this machine"));
    }
    if let Some(first) = facts.trials.iter().find(|it| it.impact.changed_runs > 0) {
        return Some(problem(format!("a {} changed the job's results", first.name), REPORT));
    }
    let runs: u64 = all_trials(facts)?.iter().map(|it| it.impact.runs).sum();
    Some(ok(format!("bit-identical to an undisturbed run's, in {runs} runs")))
}

fn of_stall(facts: &Facts) -> Option<Check> {
    let stall = |trial: &&Trial| trial.impact.longest_step_ms;
    let worst = all_trials(facts)?.iter().max_by(|a, b| stall(a).total_cmp(&stall(b)))?;
    let of_profile = trials_named("profile", facts)?.iter().map(stall).reduce(f64::min)?;
    let text = format!(
        "the longest step took {} in the best of the profiles, and {} at worst, in a {}",
        millis(of_profile),
        millis(stall(&worst)),
        worst.name
    );
    Some(if of_profile > PROFILE_STALL_MS || stall(&worst) > ANY_STALL_MS {
        problem(text, "check that TMPDIR is a local disk; otherwise report this output")
    } else {
        ok(text)
    })
}

/// Other work on the machine only ever adds time. So the best round afterwards is held against the
/// middle one before, and must be slower both by the clock and by the calibration.
fn of_speed(facts: &Facts) -> Option<Check> {
    let before_and_after = |figure: fn(&Round) -> Option<f64>| {
        let before = quantile(facts.before.as_ref()?.rounds.iter().filter_map(figure), 0.5)?;
        Some((before, quantile(facts.after.iter().filter_map(figure), 0.0)?))
    };
    let (before, after) = before_and_after(|it| quiet(&it.steps_ms))?;
    let relative = before_and_after(|it| Some(quiet(&it.steps_ms)? / quiet(&it.calibrations_ms)?))?;
    let slowdown = (after / before).min(relative.1 / relative.0);
    let text = format!(
        "a step took {} before and {} afterwards, or {slowdown:.2} times as long with the machine's load taken out",
        millis(before),
        millis(after)
    );
    let is_cuda = facts.setup.as_ref()?.device == "cuda";
    let detach = "CUPTI stays attached after a profile, which slows short kernels; if that matters to your job, put \"detach_cupti\": true in the request";
    Some(match slowdown {
        SLOWER.. => problem(text, if is_cuda { detach } else { REPORT }),
        SLOWER_ON_CUDA.. if is_cuda => note(text, detach),
        _ => ok(text),
    })
}

/// The time that is taken when nothing interrupts.
fn quiet(times: &[f64]) -> Option<f64> {
    quantile(times.iter().copied(), 0.1)
}

fn quantile(values: impl Iterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get((values.len() as f64 * share) as usize).copied()
}

#[cfg(test)]
mod tests {
    use std::process::ExitStatus;

    use super::super::facts::{Baseline, Impact, Recorded, Setup};
    use super::*;

    fn rounds(step_ms: f64, calibration_ms: f64) -> Vec<Round> {
        vec![Round { steps_ms: vec![step_ms; 40], calibrations_ms: vec![calibration_ms; 40] }; 5]
    }

    /// The checks that are not ok, once `change` is made to a healthy job on `device`.
    fn checks(device: &str, change: impl FnOnce(&mut Facts)) -> Vec<(&'static str, Level)> {
        let trial = |&(name, _)| Trial {
            name,
            result: Ok(Recorded { items: 9, kernels: Some(90) }),
            impact: Impact { longest_step_ms: 30.0, runs: 5, changed_runs: 0 },
        };
        let mut facts = Facts {
            setup: Some(Setup { device: device.into(), versions: Default::default() }),
            before: Some(Baseline { is_repeatable: true, rounds: rounds(1.0, 0.1) }),
            trials: TRIALS.iter().map(trial).collect(),
            after: rounds(1.0, 0.1),
            under_way: None,
        };
        change(&mut facts);
        let checks = judge(&facts, JobEnd::Exited(ExitStatus::default())).into_iter();
        checks.map(|it| (it.check, it.result.level)).filter(|it| it.1 != Level::Ok).collect()
    }

    #[test]
    fn a_busy_machine_is_not_taken_for_harm() {
        assert_eq!(checks("cuda", |it| it.after = rounds(2.0, 0.2)), []);
        assert_eq!(checks("cuda", |it| it.after = rounds(1.0, 0.05)), []);
        assert_eq!(checks("cuda", |it| it.after[1..].clone_from_slice(&rounds(9.0, 0.1)[1..])), []);
        let often = |it: &mut Facts| it.after.iter_mut().for_each(|it| it.steps_ms[8..].fill(50.0));
        assert_eq!(checks("cuda", often), []);
        assert_eq!(checks("cuda", |it| it.trials[0].impact.longest_step_ms = 4e3), []);
    }

    #[test]
    fn a_little_slower_is_worth_a_note_only_where_cupti_explains_it() {
        let by = |ratio| move |it: &mut Facts| it.after = rounds(ratio, 0.1);
        assert_eq!(checks("xpu", by(1.2)), []);
        assert_eq!(checks("cuda", by(1.2)), [("speed", Level::Note)]);
        assert_eq!(checks("xpu", by(1.6)), [("speed", Level::Problem)]);
    }

    #[test]
    fn one_bad_trial_fails_its_check() {
        let got = |items, kernels| Ok(Recorded { items, kernels });
        let problem = |check| [(check, Level::Problem)];
        assert_eq!(checks("cuda", |it| it.trials[1].result = got(9, Some(1))), problem("kernels"));
        assert_eq!(checks("cuda", |it| it.trials[4].result = got(0, None)), problem("dump"));
        assert_eq!(checks("cuda", |it| it.trials[4].impact.changed_runs = 1), problem("weights"));
        assert_eq!(
            checks("cuda", |it| it.trials[4].impact.longest_step_ms = 2e4),
            problem("stall")
        );
    }

    #[test]
    fn what_cannot_be_checked_is_not_called_fine() {
        assert_eq!(checks("cpu", |_| ()), [("kernels", Level::Note)]);
        let varies = |it: &mut Facts| it.before.as_mut().unwrap().is_repeatable = false;
        assert_eq!(checks("cuda", varies), [("weights", Level::Note)]);
    }
}
