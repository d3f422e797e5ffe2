//! One bounded log per process, written by a thread of its own so that no disk holds the job.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use dyn_prof_monitor::control::{ControlDir, LOG};
use dyn_prof_monitor::host;
use dyn_prof_monitor::text::{printable, shortened};
use dyn_prof_monitor::watch::Complaints;
use parking_lot::Mutex;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

use crate::stderr;

/// A full file becomes `<name>.1`, in place of the last one.
const FILE_BYTES: u64 = 512 << 10;
const LINE_BYTES: usize = 4096;
/// Lines beyond these are dropped while the disk is stuck.
const QUEUED_LINES: usize = 512;

/// How much a line matters. All but `Info` go to standard error too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Level {
    /// What happened.
    Info,
    /// What the user should know.
    Warning,
    /// What did not work.
    Error,
}

fn line(level: Level, text: &str) -> String {
    let level = match level {
        Level::Info => "info",
        Level::Warning => "warning",
        Level::Error => "error",
    };
    format!("{level}: {}\n", printable(&shortened(text, LINE_BYTES)))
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

pub struct Log {
    queue: NonBlocking,
    /// The lines that are queued.
    backlog: Arc<AtomicUsize>,
    worker: Mutex<Option<WorkerGuard>>,
}

impl Log {
    pub fn open(control: ControlDir, rank: u32) -> Self {
        let name = format!("rank{rank}-{}-{}", host::name(), std::process::id());
        // One place is kept for the order to stop. Without it, `close` would print on the job's
        // standard output, and wait for that.
        let builder = NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES + 1);
        let builder = builder.thread_name("dyn-prof-log");
        let backlog = Arc::<AtomicUsize>::default();
        let file = LogFile { control, name, open: None, backlog: backlog.clone() };
        let (queue, worker) = host::without_signals(|| builder.finish(file));
        Self { queue, backlog, worker: Mutex::new(Some(worker)) }
    }

    pub fn write(&self, level: Level, text: &str) {
        let stamped = format!("{:.3} {}", jiff::Timestamp::now(), line(level, text));
        let one_more = |lines| (lines < QUEUED_LINES).then_some(lines + 1);
        if self.backlog.fetch_update(Relaxed, Relaxed, one_more).is_ok() {
            let _ = self.queue.clone().write(stamped.as_bytes());
        }
    }

    /// Writes what is queued, waiting about a second at most.
    pub fn close(&self) {
        drop(self.worker.lock().take());
    }
}

impl Complaints for Log {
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

struct LogFile {
    control: ControlDir,
    name: String,
    open: Option<(String, File)>,
    backlog: Arc<AtomicUsize>,
}

impl LogFile {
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
                }
                let create = |name: String| dir.create(&name).map(|file| (name, file));
                // In a container, a restarted job may well get the same pid.
                match create(format!("{}.log", self.name)) {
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
        let _ = self.file().and_then(|mut file| file.write_all(stamped));
        self.backlog.fetch_sub(1, Relaxed);
        Ok(stamped.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_keeps_its_latest_lines_in_two_files() {
        let root = tempfile::tempdir().unwrap();
        let control = ControlDir::make(root.path()).unwrap();
        let (name, backlog) = ("rank0".to_owned(), Arc::new(1000.into()));
        let mut log = LogFile { control: control.clone(), name, open: None, backlog };
        for number in 0..1000 {
            log.write_all(format!("now info: {number:>4000}\n").as_bytes()).unwrap();
        }
        let dir = control.part(LOG).unwrap();
        assert_eq!(dir.names().unwrap(), ["rank0.log", "rank0.log.1"]);
        let most = FILE_BYTES as usize + LINE_BYTES;
        assert!(dir.read("rank0.log", most).unwrap().ends_with(b" 999\n"));
        assert!(dir.read("rank0.log.1", most).is_ok());
    }
}
