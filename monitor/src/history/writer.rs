//! Appends the batches of a host's recorders to its file.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use dyn_prof_analysis::history::{Encoder, History};
use dyn_prof_os::host;

use super::{file_name, retention};
use crate::control::{ControlDir, HISTORY};
use crate::segment::{Member, Segment};
use crate::settings::Settings;

/// Recorders hand over at each multiple of this on the host's monotonic clock.
pub const PERIOD: Duration = Duration::from_secs(3);
/// The writer comes this much later, to find the batches of all.
const DELAY: Duration = Duration::from_millis(300);

/// For each rank. A file is closed at the larger size, or at the smaller one with enough steps.
const FILE_BYTES: (u64, u64) = (64 << 10, 1 << 20);
const FILE_STEPS: u64 = 2_500;
/// The encoder holds these in memory.
const FILE_STACKS: usize = 10_000;

#[derive(Default)]
pub struct Writer {
    file: Option<OpenFile>,
}

struct OpenFile {
    number: u64,
    encoder: Encoder,
    /// The file's size after this writer's last block.
    size: u64,
    /// Of all ranks together.
    steps: u64,
}

impl Writer {
    /// Writes what is not in a file yet. Returns whether that filled the file.
    pub fn write(&mut self, control: &ControlDir, segment: &Segment) -> io::Result<bool> {
        let (queue, mut is_full) = (segment.history(), false);
        queue.drain(|batches| -> io::Result<()> {
            // After an error, the file may lack symbols that the encoder counts on.
            let (known, number) = (self.file.take(), queue.file());
            let mut file = open_to_append(control, number)?;
            let size = file.metadata()?.len();
            let mut open =
                known.filter(|it| it.number == number && it.size <= size).unwrap_or_else(|| {
                    OpenFile { number, encoder: Encoder::new(host::unique()), size, steps: 0 }
                });
            let count = |batch: &History| open.steps = open.steps.saturating_add(batch.steps());
            let block = open.encoder.encode(batches.inspect(count))?;
            file.write_all(&block)?;
            open.size = size + block.len() as u64;
            is_full = open.is_full(segment.ranks().len().max(1) as u64);
            self.file = Some(open);
            Ok(())
        })?;
        if is_full {
            self.file = None;
            queue.begin_file();
        }
        Ok(is_full)
    }

    /// Adds a batch to this host's file with that `number`, for a process that has left the job.
    pub fn append(control: &ControlDir, number: u64, batch: History) -> io::Result<()> {
        let block = Encoder::new(host::unique()).encode(std::iter::once(batch))?;
        open_to_append(control, number)?.write_all(&block)
    }
}

fn open_to_append(control: &ControlDir, number: u64) -> io::Result<File> {
    let name = file_name(host::name(), &format!("{number:016x}"));
    control.open()?.make_child(HISTORY)?.open_to_append(&name)
}

impl OpenFile {
    fn is_full(&self, ranks: u64) -> bool {
        let limit = if self.steps / ranks >= FILE_STEPS { FILE_BYTES.0 } else { FILE_BYTES.1 };
        self.size / ranks >= limit || self.encoder.stack_count() > FILE_STACKS
    }
}

/// The monitor's thread for that, so that a slow disk delays nothing else. It ends once this is
/// dropped, and nobody waits for that.
pub struct WriterThread(Arc<AtomicBool>);

impl WriterThread {
    pub fn spawn(member: Arc<Member>, settings: &Settings) -> io::Result<Self> {
        let (is_stopped, settings) = (Arc::new(AtomicBool::new(false)), settings.clone());
        let this = Self(is_stopped.clone());
        host::spawn("dyn-prof-history", move || run(member.segment(), &settings, &is_stopped))?;
        Ok(this)
    }
}

impl Drop for WriterThread {
    fn drop(&mut self) {
        self.0.store(true, Release);
    }
}

fn run(segment: &Segment, Settings { control, logger, .. }: &Settings, is_stopped: &AtomicBool) {
    let (mut writer, mut is_failing) = (Writer::default(), false);
    // Also at first, since a job that keeps restarting may never fill a file.
    let mut needs_room = true;
    let period_ns = PERIOD.as_nanos() as u64;
    let mut due_ns = 0;
    while !is_stopped.load(Acquire) {
        let now_ns = host::now_ns();
        if segment.history().take_hurry() {
            due_ns = due_ns.min(now_ns + DELAY.as_nanos() as u64);
        }
        if now_ns >= due_ns || segment.history().is_filling() && !is_failing {
            due_ns = (now_ns + 1).next_multiple_of(period_ns) + DELAY.as_nanos() as u64;
            let done = writer.write(control, segment).and_then(|is_full| {
                match std::mem::take(&mut needs_room) || is_full {
                    true => retention::make_room(control, segment),
                    false => Ok(()),
                }
            });
            if let (Err(error), false) = (&done, is_failing) {
                logger.warning(&format!(
                    "cannot write the job's history in {}: {error}; until it can, ranks keep theirs, rolled up",
                    control.path().display()
                ));
            }
            is_failing = done.is_err();
        }
        let rest = Duration::from_nanos(due_ns.saturating_sub(host::now_ns()));
        segment.wait(segment.generation(), rest);
    }
}
