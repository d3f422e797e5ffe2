use dyn_prof_analysis::finding::Frame;
use dyn_prof_analysis::history::{
    Boundary, BoundaryKind, Identity, RECENT_STEPS, Reading, Recording, Span, State, Usage,
};
use dyn_prof_protocol::status::RankRecord;

use super::*;
use crate::control::{ControlDir, HISTORY};
use crate::segment::{HistoryQueue, Member};

/// One rank, whose steps take a second, and each 1,000th a minute.
struct Host {
    _root: tempfile::TempDir,
    control: ControlDir,
    member: Member,
    writer: Writer,
}

impl Host {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let control = ControlDir::make(&root.path().join("prof")).unwrap();
        let member = Member::join(&control, RankRecord::default()).unwrap();
        Self { _root: root, control, member, writer: Writer::default() }
    }

    fn run(&mut self, token: u64, steps: u64) {
        let (mut recording, mut at_us) = (Recording::new(0, 0), 0);
        for step in 1..=steps {
            at_us += if step % 1000 == 0 { 60_000_000 } else { 1_000_000 };
            let frames = vec![Frame {
                function: "f".into(),
                file: "f.py".into(),
                line: Some(step as u32 % 50),
            }];
            let reading = Reading {
                at_us: at_us + 1,
                state: State::Running,
                frames,
                usage: Usage::default(),
            };
            recording.advance([Boundary { step, at_us, kind: BoundaryKind::Step }], &reading);
            if step % 100 == 0 {
                let (segment, identity) =
                    (self.member.segment(), Identity { token, ..Identity::default() });
                let post = |batch: &[u8]| segment.history().post(batch);
                recording.hand_over(identity, false, HistoryQueue::MAX_BATCH_BYTES, post);
                if self.writer.write(&self.control, segment).unwrap_or(false) {
                    retention::make_room(&self.control, segment).unwrap();
                }
            }
        }
    }

    /// What is on the disk, and its size.
    fn read(&self) -> (History, u64) {
        let (dir, mut history) = (self.control.part(HISTORY).unwrap(), History::default());
        for files in HostFiles::all_in(&dir).unwrap() {
            assert_eq!(files.read_into(&mut history), [""; 0]);
        }
        (history, dir.names().unwrap().iter().map(|it| dir.size(it).unwrap()).sum())
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.member.leave();
    }
}

#[test]
fn a_long_job_keeps_its_recent_and_its_unusual_steps_within_a_size() {
    let mut host = Host::new();
    host.run(1, 100_000);
    let (history, bytes) = host.read();
    let timed = history.processes[0].spans.iter().flat_map(Span::step_times).map(|it| it.0);
    let timed = std::collections::BTreeSet::from_iter(timed);
    assert_eq!(history.steps(), 100_000);
    assert!(
        (100_000 - RECENT_STEPS..100_000)
            .chain((999..100_000).step_by(1000))
            .all(|it| timed.contains(&it))
    );
    assert!(timed.len() < 20_000 && bytes < 300_000, "{} steps in {bytes} bytes", timed.len());
}

#[test]
fn a_job_that_keeps_restarting_remembers_its_latest_attempts() {
    let mut host = Host::new();
    for token in 1..=180 {
        host.run(token, 100);
        host.member.segment().history().begin_file();
        if token % 30 == 0 {
            retention::make_room(&host.control, host.member.segment()).unwrap();
        }
    }
    let tokens = host.read().0.processes.into_iter().map(|it| it.identity.token);
    assert_eq!(Vec::from_iter(tokens), Vec::from_iter(17..=180));
}

#[test]
fn nothing_is_lost_while_the_disk_fails_and_a_removed_file_is_begun_whole() {
    let mut host = Host::new();
    let path = host.control.path().join(HISTORY);
    std::fs::write(&path, "").unwrap();
    host.run(1, 1000);
    std::fs::remove_file(&path).unwrap();
    host.run(2, 100);
    assert_eq!(host.read().0.steps(), 1100);

    std::fs::remove_dir_all(&path).unwrap();
    host.run(3, 100);
    assert_eq!(host.read().0.steps(), 100);
}
