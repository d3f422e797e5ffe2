//! What a request from the store may ask. The store is unauthenticated, so it is the network.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::control::{INBOX, RULES, read_json};
use crate::id::Id;
use crate::message::{Command, Message, Order, Origin};
use crate::quota::{is_within, results_root};
use crate::request::{self, Request, Task};
use crate::triggers::Cause;
use crate::watch::{ConfigFile, Settings};

/// All that travels. It has no room for what only a host's own files may ask.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    Profile { is_save: bool, trigger: Option<Cause>, request: serde_json::Value },
    Withdraw,
    Cancel(Option<Id>),
}

impl Ask {
    pub fn of(command: &Command) -> Option<Self> {
        Some(match command {
            Command::Capture(order) if order.request.task == Task::Profile => Self::Profile {
                is_save: order.origin == Origin::Save,
                trigger: order.trigger.clone(),
                request: serde_json::to_value(&order.request).ok()?,
            },
            Command::Withdraw => Self::Withdraw,
            Command::Cancel(only) => Self::Cancel(only.clone()),
            _ => return None,
        })
    }

    /// The message for this host's ranks, checked as a file would be, and then confined.
    pub fn admit(self, id: Id, settings: &Settings) -> Result<Message, String> {
        let command = match self {
            Self::Withdraw => Command::Withdraw,
            Self::Cancel(only) => Command::Cancel(only),
            Self::Profile { is_save, trigger, request } => {
                let reading =
                    request::parse(request.to_string().as_bytes()).map_err(|it| it.to_string())?;
                if reading.request.task != Task::Profile {
                    return Err("the store carries only profiles".to_owned());
                }
                let origin = match trigger {
                    Some(_) => Origin::Trigger,
                    None if is_save => Origin::Save,
                    None => Origin::Command,
                };
                let mut order = Order { trigger, ..Order::new(origin, reading) };
                confine(&mut order, &vouched_for(&id, settings), settings);
                Command::Capture(Box::new(order))
            }
        };
        Ok(Message { id, ..Message::new(command) })
    }
}

/// The requests in this host's own files, which a shared directory makes the same as the store's.
fn vouched_for(id: &Id, settings: &Settings) -> Vec<Request> {
    let config =
        ConfigFile::read(&settings.config).ok().and_then(|file| request::parse(&file.content).ok());
    let inbox = settings.control.part(INBOX).and_then(|dir| read_json(&dir, &format!("{id}.json")));
    let command = match inbox {
        Ok(Message { command: Command::Capture(order), .. }) => Some(order.request),
        _ => None,
    };
    let rules = ConfigFile::read(&settings.control.path().join(RULES)).ok();
    let rules = rules.and_then(|file| request::parse_rules(&file.content).ok()).unwrap_or_default();
    let triggered = rules.triggers.into_iter().map(|trigger| trigger.request);
    config.map(|reading| reading.request).into_iter().chain(command).chain(triggered).collect()
}

fn confine(order: &mut Order, vouched: &[Request], settings: &Settings) {
    let request = &mut order.request;
    if vouched.contains(request) {
        return;
    }
    if std::mem::take(&mut request.limits.delete_oldest) {
        order
            .warnings
            .push("limits.delete_oldest is ignored in a request from another host".to_owned());
    }
    let root = results_root(request, &settings.control, &settings.workdir);
    let is_allowed = vouched.iter().any(|own| own.prof_dir == request.prof_dir)
        || allowed_roots(settings.control.path()).any(|allowed| is_within(&root, &allowed));
    if !is_allowed && request.prof_dir.take().is_some() {
        order.warnings.push(format!(
            "a request from another host may not write in {}, so the trace is beside the receipt; \
             to allow it, start the job with that directory in DYN_PROF_ALLOW_OUTPUT",
            root.display()
        ));
    }
}

fn allowed_roots(control: &Path) -> impl Iterator<Item = PathBuf> {
    let chosen =
        std::env::var_os("DYN_PROF_ALLOW_OUTPUT").map(|it| std::env::split_paths(&it).collect());
    chosen.unwrap_or_else(|| vec![std::env::temp_dir()]).into_iter().chain([control.to_owned()])
}
