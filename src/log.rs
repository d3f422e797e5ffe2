//! One bounded log per process, written by a thread of its own so that no disk holds the job.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use dyn_prof_monitor::control::{ControlDir, LOG};
use dyn_prof_monitor::settings::Logger;
use dyn_prof_os::host;
use dyn_prof_protocol::text::{printable, shortened};
use parking_lot::Mutex;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

use crate::stderr;

/// A full file becomes `<name>.1`, in place of the last one.
const FILE_BYTES: u64 = 512 << 10;
const LINE_BYTES: usize = 4096;
/// Lines beyond these are dropped while the disk is stuck.
const QUEUED_LINES: usize = 512;

/// How much a line matters. All but `Info` go to standard error too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    /// What happened.
    Info,
    /// What the user should know.
    Warning,
    /// What did not work.
    Error,
}

fn line(level: Level, text: &str) -> String {
    format!("{level}: {}\n", printable(&shortened(text, LINE_BYTES)))
}

fn stamped(level: Level, text: &str) -> String {
    format!("{:.3} {}", jiff::Timestamp::now(), line(level, text))
}

/// Reports on a process that has no log.
pub fn to_stderr(level: Level, text: &str) {
    echo(&line(level, text));
}

fn echo(line: &str) {
    if !line.starts_with("info") {
        stderr::write(&format!("dyn_prof {line}"));
    }
}

#[derive(Default)]
struct Lines {
    queued: AtomicUsize,
    /// Those that the file lacks, and has yet to tell of.
    dropped: AtomicUsize,
}

pub struct Log {
    queue: NonBlocking,
    lines: Arc<Lines>,
    worker: Mutex<Option<WorkerGuard>>,
}

impl Log {
    pub fn open(control: ControlDir, rank: u32, is_provisional: bool) -> io::Result<Self> {
        let name = format!("rank{rank}-{}-{}", host::name(), std::process::id());
        // One place is kept for the empty line below, and one for the order to stop. Without that,
        // `close` would print on the job's standard output, and wait for it.
        let builder = NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES + 2);
        let builder = builder.thread_name("dyn-prof-log");
        let file = LogFile { is_provisional, ..LogFile::new(control, name) };
        let lines = file.lines.clone();
        let (queue, worker) = host::until_started(|starting| {
            let (mut queue, worker) = builder.finish(LogFile { starting: Some(starting), ..file });
            // It writes nothing, and has the thread call `flush`.
            let _ = queue.write(&[]);
            (queue, worker)
        })?;
        Ok(Self { queue, lines, worker: Mutex::new(Some(worker)) })
    }

    pub fn write(&self, level: Level, text: &str) {
        let one_more = |lines| (lines < QUEUED_LINES).then_some(lines + 1);
        if self.lines.queued.fetch_update(Relaxed, Relaxed, one_more).is_ok() {
            let _ = self.queue.clone().write(stamped(level, text).as_bytes());
        } else {
            self.lines.dropped.fetch_add(1, Relaxed);
        }
    }

    pub fn info(&self, text: impl AsRef<str>) {
        self.write(Level::Info, text.as_ref());
    }

    pub fn warn(&self, text: impl AsRef<str>) {
        self.write(Level::Warning, text.as_ref());
    }

    pub fn error(&self, text: impl AsRef<str>) {
        self.write(Level::Error, text.as_ref());
    }

    /// Writes what is queued, waiting about a second at most.
    pub fn close(&self) {
        drop(self.worker.lock().take());
    }
}

impl Logger for Log {
    fn note(&self, text: &str) {
        self.write(Level::Info, text);
    }

    fn warning(&self, text: &str) {
        self.write(Level::Warning, text);
    }

    fn error(&self, text: &str) {
        self.write(Level::Error, text);
    }
}

/// The process whose provisional rank has begun the file that its real one goes on with.
static BEGUN_BY: AtomicU32 = AtomicU32::new(0);

struct LogFile {
    is_provisional: bool,
    control: ControlDir,
    name: String,
    open: Option<(String, File)>,
    lines: Arc<Lines>,
    /// How many lines are in the open file, in the one before it, and in neither any longer.
    counts: [usize; 3],
    starting: Option<host::Starting>,
}

impl LogFile {
    fn new(control: ControlDir, name: String) -> Self {
        Self {
            is_provisional: false,
            control,
            name,
            open: None,
            lines: Arc::default(),
            counts: [0; 3],
            starting: None,
        }
    }

    /// Adds `line`, and before it how many are missing, if that is news.
    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        self.file()?;
        let (dropped, mut notes) = (self.lines.dropped.load(Relaxed), String::new());
        if let [0, _, removed] = self.counts
            && removed > 0
        {
            let text = format!("{removed} earlier lines of this log are no longer kept");
            notes += &stamped(Level::Info, &text);
        }
        if dropped > 0 {
            let text = format!("{dropped} lines were dropped, as the disk was slow or failed");
            notes += &stamped(Level::Warning, &text);
        }
        self.file()?.write_all(&[notes.as_bytes(), line].concat())?;
        self.lines.dropped.fetch_sub(dropped, Relaxed);
        self.counts[0] += 1;
        Ok(())
    }

    /// The file, made anew if it is full or was removed.
    fn file(&mut self) -> io::Result<&File> {
        let has_room =
            |file: &File| file.metadata().is_ok_and(|it| it.nlink() > 0 && it.len() < FILE_BYTES);
        let open = match self.open.take() {
            Some((name, file)) if has_room(&file) => (name, file),
            old => {
                let is_first = old.is_none();
                let root = self.control.open()?;
                let dir = if is_first { root.make_child(LOG) } else { root.child(LOG) }?;
                if let Some((name, _)) = old {
                    let _ = dir.rename(&name, &format!("{name}.1"));
                    let [latest, earlier, removed] = self.counts;
                    self.counts = [0, latest, removed + earlier];
                }
                let create = |name: String| dir.create(&name).map(|file| (name, file));
                // In a container, a restarted job may well get the same pid.
                let (name, pid) = (format!("{}.log", self.name), std::process::id());
                let is_begun = BEGUN_BY.swap(0, Relaxed) == pid;
                let opened = match is_begun {
                    true => dir.open_to_append(&name).map(|file| (name, file)),
                    false => create(name),
                };
                if opened.is_ok() && self.is_provisional {
                    BEGUN_BY.store(pid, Relaxed);
                }
                match opened {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                        self.name = format!("{}-{:x}", self.name, host::unique() as u16);
                        create(format!("{}.log", self.name))
                    }
                    created => created,
                }?
            }
        };
        Ok(&self.open.insert(open).1)
    }
}

impl Write for LogFile {
    /// Takes one whole line. It is never an error that it could not be kept.
    fn write(&mut self, stamped: &[u8]) -> io::Result<usize> {
        if let Some((_time, line)) = String::from_utf8_lossy(stamped).split_once(' ') {
            echo(line);
        }
        if self.append(stamped).is_err() {
            self.lines.dropped.fetch_add(1, Relaxed);
        }
        self.lines.queued.fetch_sub(1, Relaxed);
        Ok(stamped.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some(_starting) = self.starting.take() {
            // The thread's first wait for a line would otherwise need memory.
            let (_sender, receiver) = crossbeam_channel::bounded::<()>(0);
            let _ = receiver.recv_timeout(Duration::ZERO);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_keeps_its_latest_lines_in_two_files_and_counts_the_rest() {
        let root = tempfile::tempdir().unwrap();
        let control = ControlDir::make(root.path()).unwrap();
        let mut log = LogFile::new(control.clone(), "rank0".to_owned());
        for number in 0..1000 {
            log.lines.dropped.store(if number == 999 { 7 } else { 0 }, Relaxed);
            log.write_all(format!("now info: {number:>4000}\n").as_bytes()).unwrap();
        }
        let dir = control.part(LOG).unwrap();
        assert_eq!(dir.names().unwrap(), ["rank0.log", "rank0.log.1"]);
        let most = FILE_BYTES as usize + LINE_BYTES;
        let read = |name| String::from_utf8(dir.read(name, most).unwrap()).unwrap();
        let (earlier, latest) = (read("rank0.log.1"), read("rank0.log"));
        let removed = 1000 - (earlier + &latest).matches("now info").count();
        assert!(latest.contains(&format!(" {removed} earlier lines")));
        assert!(latest.contains(" 7 lines were dropped") && latest.ends_with(" 999\n"));
    }
}
