//! The model as a screen. The ranks get their room first, and text from outside is escaped.

use std::time::Duration;

use dyn_prof_analysis::finding::Kind;
use dyn_prof_client::overview::{Overview, RecentCapture};
use dyn_prof_client::recorded::Latest;
use dyn_prof_client::words;
use dyn_prof_protocol::receipt::Outcome;
use dyn_prof_protocol::status::{JobStatus, RankStatus, State, millis};
use dyn_prof_protocol::text::printable;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Row, Table};
use unicode_width::UnicodeWidthStr;

use super::model::Model;
use crate::view;

const KEYS: &str = "q quit  p profile  ↑↓ scroll";
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The ranks that keep their rows, whatever else there is to show.
const FEW_RANKS: usize = 4;
const NEWEST_FINDINGS: usize = 3;
const LONGEST_HOST: usize = 20;
const GAP: usize = 2;
/// Columns that show only in a job that has such figures.
const AS_OF: &str = "AS OF";
const MEMORY: &str = "MEMORY";
const ON_DEVICE: &str = "ON DEVICE";

/// Each column's heading, whether it is a number, and the width of screen that it shows from.
const COLUMNS: [(&str, bool, u16); 9] = [
    ("RANK", true, 0),
    ("HOST", false, 80),
    ("STATUS", false, 0),
    ("STEP", true, 0),
    (AS_OF, true, 0),
    ("MEDIAN", true, 36),
    ("P99", true, 56),
    (MEMORY, true, 68),
    (ON_DEVICE, true, 90),
];

pub fn draw(frame: &mut Frame, model: &mut Model) {
    let (mut heading, mut recent) =
        (heading(&model.overview.job), recent(model, frame.area().width));
    let (height, ranks) = (usize::from(frame.area().height), model.overview.job.ranks.len());
    // The title, the table's heading and the keys take a line each.
    let spare = height.saturating_sub(3 + ranks.min(FEW_RANKS));
    heading.truncate(1 + spare);
    recent.truncate(spare + 1 - heading.len());
    if recent.len() <= 2 {
        recent.clear();
    }
    let room = height.saturating_sub(heading.len() + recent.len() + 2);
    model.fit(room);

    let rows = [heading.len(), 1 + room.min(ranks), recent.len()].map(|it| Length(it as u16));
    let [top, table, below, _, bottom] =
        Layout::vertical(rows.into_iter().chain([Fill(1), Length(1)])).areas(frame.area());
    frame.render_widget(Text::from(heading), top);
    frame.render_widget(rank_table(model, table), table);
    frame.render_widget(Text::from(recent), below);
    frame.render_widget(footer(model, room), bottom);
}

fn line(text: impl AsRef<str>) -> Line<'static> {
    Line::from(printable(text.as_ref()))
}

fn heading(job: &JobStatus) -> Vec<Line<'static>> {
    // The size comes first, since a long path may run off the screen.
    let size = if job.ranks.is_empty() { "no live rank".into() } else { view::job::size(job) };
    let title = line(format!("{size} in {}", job.dir.display())).bold();
    let ended = job.ranks.is_empty().then_some("the job has ended; it shows again if it restarts");
    let problems = ended.map(String::from).into_iter().chain(view::job::problems(job));
    [title].into_iter().chain(problems.map(|it| line(it).red())).collect()
}

fn rank_table(model: &Model, area: Rect) -> Table<'static> {
    let Overview { job, step_times, .. } = &model.overview;
    let times = |rank: &RankStatus| step_times.get(&rank.token).map_or(&[][..], Vec::as_slice);
    let ranks = job.ranks.iter().skip(model.scroll).take(area.height.saturating_sub(1).into());
    let ranks: Vec<_> = ranks.map(|rank| (rank, cells(rank, times(rank)))).collect();

    let has = |heading, rank: &RankStatus| match heading {
        AS_OF => rank.age_ms > 0.0,
        MEMORY => rank.memory.resident_bytes.is_some(),
        _ => rank.memory.device_allocated_bytes.is_some(),
    };
    let is_shown = |(heading, _, from)| {
        let is_optional = [AS_OF, MEMORY, ON_DEVICE].contains(&heading);
        area.width >= from && (!is_optional || job.ranks.iter().any(|rank| has(heading, rank)))
    };
    let shown: Vec<_> = (0..COLUMNS.len()).filter(|&it| is_shown(COLUMNS[it])).collect();
    let width = |column: usize| {
        let cells = ranks.iter().map(|(_, cells)| line(&cells[column]).width());
        cells.fold(COLUMNS[column].0.len(), usize::max)
    };
    let used: usize = shown.iter().map(|&column| width(column) + GAP).sum();
    let bars = usize::from(area.width).saturating_sub(used);
    let row = |cells: [&str; 9], last: String| {
        let cell = |&column: &usize| match COLUMNS[column] {
            (_, true, _) => line(cells[column]).right_aligned(),
            (_, false, _) => line(cells[column]),
        };
        Row::new(shown.iter().map(cell).chain([line(last)]))
    };
    let rows = ranks.iter().map(|(rank, cells)| {
        row(cells.each_ref().map(String::as_str), sparkline(times(rank), bars)).style(style(rank))
    });
    let widths = shown.iter().map(|&column| width(column)).chain([bars]);
    Table::new(rows, widths.map(|width| Length(width as u16)))
        .column_spacing(GAP as u16)
        .header(row(COLUMNS.map(|column| column.0), "STEP TIMES".into()).reversed())
}

fn cells(rank: &RankStatus, times: &[Duration]) -> [String; 9] {
    let [on_host, on_device] = view::job::memory(rank).map(|it| it.unwrap_or("-".into()));
    let time = |ms: Option<f64>| ms.map_or("-".into(), words::millis);
    [
        rank.record.rank.to_string(),
        rank.host.chars().take(LONGEST_HOST).collect(),
        view::job::state(rank),
        rank.step.to_string(),
        view::job::age(rank).unwrap_or("now".into()),
        time(rank.step_ms),
        time(p99(times).map(millis)),
        on_host,
        on_device,
    ]
}

fn style(rank: &RankStatus) -> Style {
    match rank.record.status {
        _ if rank.overdue => Style::new().red().bold(),
        State::Running => Style::new().green(),
        State::Ready => Style::new().yellow(),
        State::Paused => Style::new().cyan().bold(),
        _ => Style::new(),
    }
}

/// By nearest rank, so it is always a time that some step took.
fn p99(times: &[Duration]) -> Option<Duration> {
    let mut sorted = times.to_vec();
    sorted.sort_unstable();
    sorted.get((times.len() * 99).div_ceil(100).checked_sub(1)?).copied()
}

/// The latest `width` of `times`. Bars start at zero, and the scale ends no lower than twice the
/// shortest, so that a steady job looks flat and a slow step stands above it.
fn sparkline(times: &[Duration], width: usize) -> String {
    let times = &times[times.len().saturating_sub(width)..];
    let nanos = || times.iter().map(Duration::as_nanos);
    let top = nanos().max().max(nanos().min().map(|it| it * 2)).unwrap_or(0).max(1);
    nanos().map(|time| BARS[(time * (BARS.len() as u128 - 1) / top) as usize]).collect()
}

/// The hits come first, as what follows them may be cut off.
fn recent(Model { overview, latest, .. }: &Model, width: u16) -> Vec<Line<'static>> {
    let section = |title, lines: Vec<_>| {
        let heading = [Line::default(), line(title).bold()];
        if lines.is_empty() { lines } else { heading.into_iter().chain(lines).collect() }
    };
    let hits = overview.hits.iter().map(|hit| line(hit.to_string()).red()).collect();
    let captures = overview.captures.iter().map(|it| capture(it, &overview.job)).collect();
    let findings = latest.as_ref().map(|it| findings(it, width.into())).unwrap_or_default();
    let (hits, captures) = (section("RECENT HITS", hits), section("RECENT CAPTURES", captures));
    [hits, section("NEWEST FINDINGS", findings), captures].concat()
}

/// A finding's rank and cause come late in its text, so it may take more lines than one.
fn findings(latest: &Latest, width: usize) -> Vec<Line<'static>> {
    let partial = "some ranks' history is out of sight; `dyn-prof explain` looks further";
    let lines = latest.findings.iter().take(NEWEST_FINDINGS).flat_map(|finding| {
        let is_grave = matches!(finding.kind, Kind::Hang | Kind::Death);
        let texts = wrapped(printable(&finding.text), width, if is_grave { 4 } else { 2 });
        texts.into_iter().map(move |it| if is_grave { line(it).red() } else { line(it).yellow() })
    });
    latest.is_partial.then(|| line(partial).dim()).into_iter().chain(lines).collect()
}

/// In at most `max` lines, of which the last may be too long.
fn wrapped(text: String, width: usize, max: usize) -> Vec<String> {
    let spaces = text.match_indices(' ').map(|it| it.0).filter(|&at| at > 1);
    let fitting = spaces.take_while(|&at| text[..at].width() <= width).last();
    match fitting.filter(|_| text.width() > width && max > 1) {
        Some(at) => {
            [vec![text[..at].to_owned()], wrapped(format!(" {}", &text[at..]), width, max - 1)]
                .concat()
        }
        None => vec![text],
    }
}

fn capture(capture: &RecentCapture, job: &JobStatus) -> Line<'static> {
    let RecentCapture { id, outcomes, steps, reason } = capture;
    let unanswered = job.ranks.iter().filter(|rank| rank.record.pending.contains(id));
    let unanswered: Vec<_> = unanswered.map(|rank| rank.record.rank).collect();
    let worst_first = outcomes.iter().rev().map(|(outcome, ranks)| (outcome.to_string(), ranks));
    let groups =
        worst_first.chain([("pending".to_owned(), &unanswered)]).filter(|it| !it.1.is_empty());
    let groups = groups.map(|(what, ranks)| format!("{what} on {}", words::ranks(ranks.clone())));
    let steps = steps.map(|(first, last)| words::steps(first, last));
    let parts: Vec<_> = groups.chain(steps).chain(reason.clone()).collect();
    let text = line(format!("{id}  {}", parts.join("; ")));
    if outcomes.keys().all(|it| *it == Outcome::Done) { text } else { text.yellow() }
}

fn footer(model: &Model, room: usize) -> Line<'static> {
    let (ranks, first) = (model.overview.job.ranks.len(), model.scroll + 1);
    let place =
        (ranks > room).then(|| format!("  rows {first}-{} of {ranks}", model.scroll + room));
    match model.notice.as_str() {
        "" => line(format!("{KEYS}{}", place.unwrap_or_default())).dim(),
        notice => line(format!("q quit  {notice}")),
    }
}

#[cfg(test)]
mod tests {
    use dyn_prof_protocol::id::Id;
    use dyn_prof_protocol::status::RankRecord;
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;
    use ratatui::crossterm::event::KeyCode;

    use super::super::model::Update;
    use super::*;

    /// Rank 0 had one slow step, rank 1 is overdue, and the others are on hosts out of sight.
    fn model(size: u32) -> Model {
        let rank = |rank: u32| RankStatus {
            record: RankRecord { rank, status: State::Idle, ..RankRecord::default() },
            host: "n1".into(),
            step: 40,
            step_ms: Some(10.0),
            in_step_ms: 12_000.0,
            overdue: rank == 1,
            token: rank.into(),
            ..RankStatus::default()
        };
        let ranks = (0..size).map(rank).collect();
        let job = JobStatus { dir: "/run/\x1b".into(), ranks, ..JobStatus::default() };
        let times = [(0, [10, 10, 70, 10]), (1, [10; 4])];
        let step_times = times.map(|(it, ms)| (it, ms.map(Duration::from_millis).to_vec())).into();
        let capture = RecentCapture {
            id: "20260314-091500-123-5f3a9c1e".parse::<Id>().unwrap(),
            outcomes: [(Outcome::Done, vec![0]), (Outcome::Failed, vec![1])].into(),
            steps: Some((7, 9)),
            reason: Some("full\n".into()),
        };
        Model::new(Overview { job, step_times, captures: vec![capture], hits: Vec::new() })
    }

    fn screen(model: &mut Model, width: u16, height: u16) -> Vec<String> {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| draw(frame, model)).unwrap();
        let rows = terminal.backend().buffer().content.chunks(width.max(1).into());
        let rows = rows.map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>());
        rows.map(|row| row.trim_end().to_owned()).collect()
    }

    #[test]
    fn shows_ranks_step_times_the_overdue_and_captures() {
        let expected = [
            "3 ranks in /run/\\u{1b}",
            "overdue: rank 1, in step 40 for 12.0 s; `dyn-prof stacks` shows where",
            "RANK  HOST  STATUS         STEP   MEDIAN      P99  STEP TIMES",
            "   0  n1    IDLE             40  10.0 ms  70.0 ms  ▂▂█▂",
            "   1  n1    IDLE, overdue    40  10.0 ms  10.0 ms  ▄▄▄▄",
            "   2  n1    IDLE             40  10.0 ms        -",
            "",
            "RECENT CAPTURES",
            "20260314-091500-123-5f3a9c1e  failed on rank 1; done on rank 0; steps 7-9; full\\n",
            "",
            KEYS,
        ];
        assert_eq!(screen(&mut model(3), 90, 11), expected);
    }

    #[test]
    fn a_long_finding_takes_a_second_line() {
        let finding = serde_json::json!({
            "kind": "slow_step", "ranks": [1], "cause": "gc", "lost_ms": 8800.0,
            "text": "Step 4,310 took 9.2 s. Rank 1 spent 8.8 s in \x1b.",
            "evidence": {"figures": {}, "frames": []},
        });
        let (findings, now) =
            (vec![serde_json::from_value(finding).unwrap()], std::time::Instant::now());
        let latest =
            Latest { findings, goodput: None, is_partial: false, seen_at: now, due_at: now };
        let mut model = model(1);
        model.take(Update::Findings(Box::new(latest)));
        let rows = screen(&mut model, 30, 20);
        let expected =
            ["NEWEST FINDINGS", "Step 4,310 took 9.2 s. Rank 1", "  spent 8.8 s in \\u{1b}."];
        assert_eq!(rows[4..7], expected);
    }

    #[test]
    fn an_old_figure_shows_its_age() {
        let mut model = model(3);
        model.overview.job.ranks[2].age_ms = 1840.0;
        let rows = screen(&mut model, 54, 11);
        assert_eq!(rows[5], "   2  IDLE             40  1.8 s ago  10.0 ms");
        assert!(rows[3].starts_with("   0  IDLE             40        now"), "{rows:#?}");
    }

    #[test]
    fn a_small_screen_scrolls_through_many_ranks() {
        let mut model = model(4096);
        let mut press = |key: KeyCode| {
            model.take(Update::Key(key.into()));
            screen(&mut model, 54, 6)
        };
        assert_eq!(press(KeyCode::Up)[3], "   1  IDLE, overdue    40  10.0 ms  ▄▄▄▄");
        assert_eq!(press(KeyCode::PageDown)[2], "   3  IDLE      40  10.0 ms");
        press(KeyCode::End);
        let end = press(KeyCode::Down);
        assert!(end[4].starts_with("4095") && end[5].ends_with("4094-4096 of 4096"), "{end:?}");
    }

    #[test]
    fn a_job_that_has_ended_keeps_its_captures() {
        let text = screen(&mut model(0), 80, 24).join("\n");
        assert!(text.contains("the job has ended") && text.contains("done on rank 0"), "{text}");
    }

    #[test]
    fn no_size_is_too_small() {
        for (width, height) in (0..60).step_by(3).flat_map(|it| (0..12).map(move |h| (it, h))) {
            let rows = screen(&mut model(9), width, height);
            let shows_a_rank = rows.iter().any(|row| row.starts_with("   0  IDLE"));
            assert!(shows_a_rank || width < 27 || height < 4, "{rows:#?}");
        }
    }

    #[test]
    fn p99_passes_over_one_step_in_a_hundred() {
        let times: Vec<_> = (1..=128).rev().map(Duration::from_secs).collect();
        assert_eq!(p99(&times), Some(Duration::from_secs(127)));
    }
}
