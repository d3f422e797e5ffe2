//! What a request from the store may ask. Without a secret, the store is the network.

use std::path::{Path, PathBuf};

use dyn_prof_protocol::id::{Id, Token};
use dyn_prof_protocol::message::{CaptureSpec, Cause, Command, Message, Origin};
use dyn_prof_protocol::query::Query;
use dyn_prof_protocol::request::{self, Request, TaskKind, path};
use serde::{Deserialize, Serialize};

use super::host_instant::HostInstant;
use super::nonces::Nonces;
use crate::config_file::ConfigFile;
use crate::control::{INBOX, RULES, STATUS, read_json};
use crate::quota::is_within;
use crate::settings::Settings;

/// All that travels. Only `Signed` has room for all that a host's own files may ask.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RemoteCommand {
    Profile {
        is_save: bool,
        trigger: Option<Cause>,
        request: serde_json::Value,
    },
    Withdraw,
    Cancel(Option<Id>),
    /// Of the hosts that have any of these processes.
    History(Vec<Token>),
    Signed(Box<SignedCommand>),
}

/// A command from a host that has the job's secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SignedCommand {
    command: Command,
    audience: Option<Vec<Token>>,
    /// The name of that host's file in `status/`.
    sender: String,
    /// Filled in as it is sent.
    pub nonces: Vec<u64>,
}

/// Whether `command` is for every host, also those that its sender could not see.
pub fn is_for_whole_job(command: &Command) -> bool {
    matches!(command, Command::Capture(_) | Command::Withdraw | Command::Cancel(_))
}

impl RemoteCommand {
    /// `message` as it travels from `sender` in a job that has a secret.
    pub fn signed(Message { command, audience, .. }: &Message, sender: &str) -> Self {
        Self::Signed(Box::new(SignedCommand {
            audience: audience.clone().filter(|_| !is_for_whole_job(command)),
            command: command.clone(),
            sender: sender.to_owned(),
            nonces: Vec::new(),
        }))
    }

    /// The same in any other job, if it travels there.
    pub fn of(Message { command, audience, .. }: &Message) -> Option<Self> {
        Some(match command {
            Command::Capture(spec) if spec.request.task == TaskKind::Profile => Self::Profile {
                is_save: spec.origin == Origin::Save,
                trigger: spec.trigger.clone(),
                request: serde_json::to_value(&spec.request).ok()?,
            },
            Command::Withdraw => Self::Withdraw,
            Command::Cancel(only) => Self::Cancel(only.clone()),
            Command::Query(Query::History { .. }) => Self::History(audience.clone()?),
            _ => return None,
        })
    }

    pub fn is_firing(&self) -> bool {
        match self {
            Self::Profile { trigger, .. } => trigger.is_some(),
            Self::Signed(it) => {
                matches!(&it.command, Command::Capture(it) if it.trigger.is_some())
            }
            _ => false,
        }
    }

    /// Whether its sender has this host's control directory, and so finds the answers there.
    pub fn is_from_near(&self, settings: &Settings) -> bool {
        let Self::Signed(signed) = self else { return false };
        settings.control.part(STATUS).and_then(|dir| dir.modified(&signed.sender)).is_ok()
    }

    /// The message for this host's ranks. `nonces` are given if its signature has been checked.
    /// Without one, it is checked as a file would be, and then confined.
    pub fn admit(
        self,
        id: Id,
        nonces: Option<&mut Nonces>,
        settings: &Settings,
    ) -> Result<Message, String> {
        let command = match self {
            Self::Signed(signed) => {
                let nonces = nonces.ok_or("without a secret, the store carries only profiles")?;
                nonces.accept(&id, &signed.nonces, HostInstant::now())?;
                return Ok(Message {
                    id,
                    audience: signed.audience,
                    ..Message::new(signed.command)
                });
            }
            _ if nonces.is_some() => return Err("it quotes no nonce".to_owned()),
            Self::History(audience) => {
                let command = Command::Query(Query::History { is_trusted: false });
                return Ok(Message { id, audience: Some(audience), ..Message::new(command) });
            }
            Self::Withdraw => Command::Withdraw,
            Self::Cancel(only) => Command::Cancel(only),
            Self::Profile { is_save, trigger, request } => {
                let parsed =
                    request::parse(request.to_string().as_bytes()).map_err(|it| it.to_string())?;
                if parsed.request.task != TaskKind::Profile {
                    return Err("the store carries only profiles".to_owned());
                }
                let origin = match trigger {
                    Some(_) => Origin::Trigger,
                    None if is_save => Origin::Save,
                    None => Origin::Command,
                };
                let mut spec = CaptureSpec { trigger, ..CaptureSpec::new(origin, parsed) };
                confine(&mut spec, &locally_asked(&id, settings), settings);
                Command::Capture(Box::new(spec))
            }
        };
        Ok(Message { id, ..Message::new(command) })
    }
}

/// The requests in this host's own files, which a shared directory makes the same as the store's.
fn locally_asked(id: &Id, settings: &Settings) -> Vec<Request> {
    let config =
        ConfigFile::read(&settings.config).ok().and_then(|file| request::parse(&file.content).ok());
    let inbox = settings.control.part(INBOX).and_then(|dir| read_json(&dir, &format!("{id}.json")));
    let command = match inbox {
        Ok(Message { command: Command::Capture(spec), .. }) => Some(spec.request),
        _ => None,
    };
    let rules = ConfigFile::read(&settings.control.path().join(RULES)).ok();
    let rules = rules.and_then(|file| request::parse_rules(&file.content).ok()).unwrap_or_default();
    let triggered = rules.triggers.into_iter().map(|trigger| trigger.request);
    config.map(|parsed| parsed.request).into_iter().chain(command).chain(triggered).collect()
}

fn confine(spec: &mut CaptureSpec, local_requests: &[Request], settings: &Settings) {
    let request = &mut spec.request;
    if local_requests.contains(request) {
        return;
    }
    if std::mem::take(&mut request.limits.delete_oldest) {
        spec.warnings
            .push("limits.delete_oldest is ignored in a request from another host".to_owned());
    }
    let Some(written) = &request.prof_dir else { return };
    let is_allowed =
        |dir: &Path| allowed_roots(settings.control.path()).any(|it| is_within(dir, &it));
    // The receipt goes back through the store, so a variable may hold only what it could name anyway.
    let variable = |name: &str| {
        std::env::var(name)
            .ok()
            .filter(|value| value.starts_with('/') && is_allowed(value.as_ref()))
    };
    if !local_requests.iter().any(|own| own.prof_dir == request.prof_dir)
        && !path::expand_with(written, variable)
            .is_ok_and(|it| is_allowed(&settings.workdir.join(it)))
    {
        spec.warnings.push(format!(
            "a request from another host may not write in {}, so the trace is beside the receipt; \
             to allow it, start the job with that directory in DYN_PROF_ALLOW_OUTPUT",
            written.display()
        ));
        request.prof_dir = None;
    }
}

fn allowed_roots(control: &Path) -> impl Iterator<Item = PathBuf> {
    let chosen =
        std::env::var_os("DYN_PROF_ALLOW_OUTPUT").map(|it| std::env::split_paths(&it).collect());
    chosen.unwrap_or_else(|| vec![std::env::temp_dir()]).into_iter().chain([control.to_owned()])
}
