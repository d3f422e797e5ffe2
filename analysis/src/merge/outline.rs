//! What must be known of every trace before any is copied.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::clocks::{Basis, Landmarks, Series};
use super::processes::Processes;
use crate::summary::{Header, Role, Source};
use crate::trace::choice::{Survey, time_of};
use crate::trace::{Event, Item, Member, TraceError, json};

/// On the host these only queue a collective, and so end long before it does.
const QUEUEING: &[&str] = &["nccl:", "rccl:", "hccl:", "xccl:"];

#[derive(Default)]
pub struct Outline {
    pub file: PathBuf,
    pub rank: Option<u32>,
    /// The Unix time from which its events' times count.
    pub base_ns: i128,
    pub earliest_ns: Option<i64>,
    pub processes: Processes,
    pub landmarks: Landmarks,
    pub warnings: Vec<String>,
}

impl Outline {
    pub fn read(file: &Path) -> Result<Self, TraceError> {
        let mut source = File::open(file).map_err(TraceError::Read)?;
        let mut outline = Self { file: file.to_owned(), ..Self::default() };
        let mut collectives = Vec::new();
        let survey = Survey::of(&mut source, |item| match item {
            Item::Event(event) => {
                outline.add_event(event);
                collectives.extend(Collective::of(event));
            }
            Item::Member(member) => outline.add_member(member),
            Item::Dropped => {}
        })?;
        if !survey.is_whole() && outline.earliest_ns.is_none() {
            return Err(TraceError::CutShort);
        }
        let landmarks = landmarks(collectives, &survey, outline.base_ns);
        Ok(Self { landmarks, warnings: survey.warnings(), ..outline })
    }

    fn add_event(&mut self, event: &Event<'_>) {
        self.processes.add(event);
        if event.phase() != Some(b'M') {
            self.earliest_ns = self.earliest_ns.into_iter().chain(event.start_ns()).min();
        }
    }

    fn add_member(&mut self, member: Member<'_>) {
        match member.key {
            "distributedInfo" => self.rank = Header::of(member).rank,
            "baseTimeNanoseconds" => {
                let base = json::parse::<u64>(json::unquote(member.json.as_bytes()));
                self.base_ns = base.unwrap_or(0).into();
            }
            _ => {}
        }
    }
}

/// One that ends on all its ranks together.
struct Collective {
    /// Its series, but for the step.
    series: Series,
    time: Range<i64>,
    correlation: Option<u64>,
}

impl Collective {
    fn of(event: &Event<'_>) -> Option<Self> {
        let source = Source::of(event.raw_category()).filter(|_| event.phase() == Some(b'X'))?;
        let name = event.name();
        let only_queues = QUEUEING.iter().any(|prefix| name.starts_with(prefix));
        if only_queues || Role::of(source, &name) != Role::Collective {
            return None;
        }
        let basis = if source.is_device() { Basis::Kernels } else { Basis::Collectives };
        let group = ["Process Group Name", "Process Group Ranks"].map(|key| event.arg(key));
        let group = group.map(Option::unwrap_or_default).concat();
        let series = Series { basis, step: None, name: name.into_owned(), group };
        Some(Self { series, time: time_of(event)?, correlation: event.correlation() })
    }

    /// Ranks launch collectives in the same order and step, however late their devices run them.
    fn launch(&self, survey: &Survey) -> i64 {
        self.correlation.and_then(|id| survey.launch(id)).unwrap_or(self.time.start)
    }
}

fn landmarks(mut collectives: Vec<Collective>, survey: &Survey, base_ns: i128) -> Landmarks {
    let mut landmarks = Landmarks::new();
    let mut add =
        |series, at: i64| landmarks.entry(series).or_default().push(base_ns + i128::from(at));
    let mut steps_by_start = BTreeMap::new();
    for (&step, time) in survey.steps() {
        steps_by_start.insert(time.start, (step, time.end));
        let (name, group) = Default::default();
        add(Series { basis: Basis::Steps, step: Some(step), name, group }, time.end);
    }
    collectives.sort_by_key(|collective| collective.launch(survey));
    for collective in collectives {
        let launch = collective.launch(survey);
        let latest = steps_by_start.range(..=launch).next_back();
        let step = latest.and_then(|(_, &(step, end))| (launch < end).then_some(step));
        if step.is_some() || steps_by_start.is_empty() {
            add(Series { step, ..collective.series }, collective.time.end);
        }
    }
    landmarks
}
