//! File events, which make the monitor look sooner. Polling finds whatever they miss.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::SyncSender;

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Config, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::control::RULES;
use crate::saves::Writer;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hint {
    /// Someone is writing the config file, or is done.
    Config(Writer),
    /// Something else may have changed.
    Look,
    /// A watched directory is gone, and its watch with it.
    WatchLost,
    /// The monitor's process is leaving the job.
    Stop,
}

/// What to watch. Directories are watched, since a watch on a file ends at its first rename.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Targets {
    /// The config's path, and where that leads if it is a link.
    configs: Vec<PathBuf>,
    /// With their inodes, so that a replaced directory makes a different value.
    dirs: Vec<(PathBuf, u64)>,
}

impl Targets {
    pub fn find(config: &Path, inbox: &Path) -> Self {
        let mut configs = vec![config.to_owned()];
        configs.extend(config.canonicalize().ok().filter(|target| target != config));
        let dirs = configs.iter().filter_map(|config| config.parent()).chain([inbox]);
        let dirs = dirs.filter_map(|dir| Some((dir.to_owned(), dir.metadata().ok()?.ino())));
        Self { dirs: dirs.collect(), configs }
    }

    /// Sends hints for as long as the returned watcher lives.
    pub fn watch(&self, hints: SyncSender<Hint>) -> notify::Result<RecommendedWatcher> {
        let targets = self.clone();
        let forward = move |event: notify::Result<notify::Event>| {
            if let Some(hint) = event.map_or(Some(Hint::Look), |event| targets.hint(&event)) {
                let _ = hints.try_send(hint);
            }
        };
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let mut watcher =
            RecommendedWatcher::new(forward, Config::default().with_event_kinds(kinds))?;
        for (dir, _) in &self.dirs {
            watcher.watch(dir, RecursiveMode::NonRecursive)?;
        }
        Ok(watcher)
    }

    fn hint(&self, event: &notify::Event) -> Option<Hint> {
        let is_config = event.paths.last().is_some_and(|path| self.configs.contains(path));
        let is_watched = |path| self.dirs.iter().any(|(dir, _)| dir == path);
        match event.kind {
            EventKind::Modify(ModifyKind::Data(_)) => {
                is_config.then_some(Hint::Config(Writer::Writing))
            }
            EventKind::Access(AccessKind::Close(AccessMode::Write)) => {
                let is_rules = event.paths.iter().any(|path| path.ends_with(RULES));
                is_config
                    .then_some(Hint::Config(Writer::Finished))
                    .or(is_rules.then_some(Hint::Look))
            }
            EventKind::Modify(ModifyKind::Name(_)) if is_config => {
                Some(Hint::Config(Writer::Finished))
            }
            EventKind::Modify(ModifyKind::Metadata(_)) => is_config.then_some(Hint::Look),
            EventKind::Remove(_) => event.paths.iter().any(is_watched).then_some(Hint::WatchLost),
            // Any new name may be a message, or the link that a mounted config is swapped behind.
            _ => Some(Hint::Look),
        }
    }
}
