//! A trace's processes, and the numbers and names that they get in a merge.

use indexmap::IndexMap;
use serde_json::json;

use crate::trace::{Event, json};

/// The processes by their `pid`, which may be a number, a name or absent.
#[derive(Default)]
pub struct Processes(IndexMap<Vec<u8>, Process>);

#[derive(Default)]
struct Process {
    name: Option<String>,
    /// Kineto gives every process the program's name, and says here which GPU it is.
    labels: Option<String>,
    sort_index: Option<i64>,
    /// Kineto describes eight GPUs, however many it used.
    has_events: bool,
    is_device: bool,
}

/// A process's place in the merged trace.
pub struct Track {
    pub pid: usize,
    name: String,
}

/// Tracks by the `pid` that they had.
pub type Tracks = IndexMap<Vec<u8>, Track>;

impl Processes {
    pub fn add(&mut self, event: &Event<'_>) {
        let (pid, _) = event.track();
        let process = match self.0.get_mut(pid) {
            Some(process) => process,
            None => self.0.entry(pid.to_owned()).or_default(),
        };
        let text = |key| Some(json::decode(json::unquote(event.arg(key)?)).into_owned());
        match (event.phase(), event.raw_name()) {
            (Some(b'M'), b"process_name") => process.name = text("name"),
            (Some(b'M'), b"process_labels") => process.labels = text("labels"),
            (Some(b'M'), b"process_sort_index") => {
                process.sort_index = event.arg("sort_index").and_then(json::parse);
            }
            (Some(b'M'), _) => {}
            _ => {
                process.has_events = true;
                process.is_device |= event.is_on_device();
            }
        }
    }

    /// Numbers those that have events from `first_pid`, in the order in which they are shown.
    pub fn tracks(&self, label: &str, first_pid: usize) -> Tracks {
        let mut used: Vec<_> = self.0.iter().filter(|(_, it)| it.has_events).collect();
        used.sort_by_key(|(_, it)| (it.sort_index.is_none(), it.sort_index, it.is_device));
        let tracks = used.into_iter().zip(first_pid..).map(|((old_pid, process), pid)| {
            (old_pid.clone(), Track { pid, name: process.title(label, old_pid) })
        });
        tracks.collect()
    }
}

impl Process {
    fn title(&self, label: &str, pid: &[u8]) -> String {
        let name = self.name.clone().unwrap_or_else(|| json::decode(pid).into_owned());
        match &self.labels {
            Some(labels) => format!("{label}: {name} ({labels})"),
            None if name.is_empty() => label.to_owned(),
            None => format!("{label}: {name}"),
        }
    }
}

impl Track {
    /// The events that name it and give it its place.
    pub fn headings(&self) -> [String; 2] {
        let heading = |name, args| {
            json!({"ph": "M", "name": name, "pid": self.pid, "tid": 0, "ts": 0, "args": args})
                .to_string()
        };
        [
            heading("process_name", json!({"name": self.name})),
            heading("process_sort_index", json!({"sort_index": self.pid})),
        ]
    }
}

/// Whether [`Track::headings`] take the place of `event`.
pub fn is_heading(event: &Event<'_>) -> bool {
    event.phase() == Some(b'M')
        && matches!(event.raw_name(), b"process_name" | b"process_labels" | b"process_sort_index")
}
