use std::io::Cursor;

use dyn_prof_analysis::history::{Encoder, History, State};

use crate::simulation::{Job, work};

/// A rank's batches, each with a name that the others lack.
fn batches() -> Vec<History> {
    let mut job = Job::new(1, 0, 0);
    let name = |step: u64| format!("part_{}", step / 100);
    job.run(500, |_, step| Some(work(10, State::Sleep, &name(step))));
    job.finish();
    job.ranks.remove(0).batches
}

fn blocks(writer: u64, batches: &[History]) -> Vec<Vec<u8>> {
    let mut encoder = Encoder::new(writer);
    batches.iter().map(|it| encoder.encode([it.clone()]).unwrap()).collect()
}

fn read(bytes: &[u8]) -> (History, usize) {
    let mut history = History::default();
    let damaged = history.read(Cursor::new(bytes), |_| true).unwrap();
    (history, damaged)
}

fn joined(batches: &[History]) -> History {
    let mut history = History::default();
    batches.iter().for_each(|it| history.absorb(it.clone()));
    history
}

#[test]
fn a_file_cut_anywhere_gives_its_whole_blocks_and_no_complaint() {
    let batches = batches();
    let blocks = blocks(1, &batches);
    let file = blocks.concat();
    for length in (0..file.len()).step_by(7).chain([file.len()]) {
        let whole = (0..=blocks.len()).rfind(|&it| blocks[..it].concat().len() <= length).unwrap();
        assert_eq!(read(&file[..length]), (joined(&batches[..whole]), 0), "{length}");
    }
}

#[test]
fn a_writer_that_takes_over_may_repeat_what_the_last_one_wrote_or_tore() {
    let batches = batches();
    let (first, second) = (blocks(1, &batches[..3]), blocks(2, &batches[1..]));
    let file = [&first[0][..], &first[1], &first[2][..40], &second.concat()].concat();
    assert_eq!(read(&file), (joined(&batches), 1));
}

#[test]
fn after_a_damaged_block_the_times_are_right_and_no_stack_is_wrong() {
    let batches = batches();
    let mut blocks = blocks(1, &batches);
    blocks[1][30] ^= 1;
    let (history, damaged) = read(&blocks.concat());
    assert!(damaged > 0);
    assert_eq!(history.steps(), 500 - batches[1].steps());
    for span in &history.processes[0].spans {
        for sample in &span.samples {
            let step = span.first_step + u64::from(sample.offset.unwrap());
            let name = history
                .symbols
                .calls(sample.stack)
                .next()
                .map(|it| history.symbols.text(it.function));
            let part = name.and_then(|it| it.strip_prefix("part_"));
            assert!(part.is_none_or(|it| it == (step / 100).to_string()), "{name:?} in {step}");
        }
    }
}

#[test]
fn a_later_format_is_refused_with_its_remedy() {
    let mut block = blocks(1, &batches()).remove(0);
    block[7] += 1;
    let error = History::default().read(Cursor::new(block), |_| true).unwrap_err();
    assert!(error.to_string().contains("newer dyn_prof"), "{error}");
}
