//! What the job gives its monitor.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use dyn_prof_protocol::id::Ticket;
use dyn_prof_protocol::message::{Command, Message};

use crate::admission::Admission;
use crate::control::ControlDir;
use crate::saves::Stamp;
use crate::segment::Member;
use crate::store::Connector;

/// How long a monitor or a relay waits for earlier captures to be measured. Then the ranks do.
const QUOTA_TIMEOUT: Duration = Duration::from_secs(2);

pub trait Logger: Send + Sync {
    /// Something that may explain a surprise.
    fn note(&self, text: &str);
    fn warning(&self, text: &str);
    /// Something that the user asked for did not happen.
    fn error(&self, text: &str);
}

#[derive(Clone)]
pub struct Settings {
    pub control: ControlDir,
    /// The working directory at `init`.
    pub workdir: PathBuf,
    /// What a request must pass.
    pub admission: Arc<Admission>,
    pub config: PathBuf,
    /// That file as it was at `init`, which is no new save.
    pub config_at_init: Option<Stamp>,
    /// Whether to use file events as well as polling.
    pub use_events: bool,
    pub connector: Arc<dyn Connector>,
    pub logger: Arc<dyn Logger>,
}

impl Settings {
    /// Hands `message` to the ranks of the host whose monitor is `member`.
    pub(crate) fn post(&self, member: &Member, mut message: Message) -> io::Result<Ticket> {
        self.admission.check(&mut message, QUOTA_TIMEOUT, &|| _ = member.keep_leading());
        let segment = member.segment();
        let posted = segment.post(&message);
        match (posted, &mut message.command) {
            // Without its bulk it still reaches the ranks, which owe it an answer.
            (Err(error), Command::Capture(spec)) => {
                spec.request.metadata.clear();
                spec.refusal = Some(error.to_string());
                segment.post(&message)
            }
            (posted, _) => posted,
        }
    }
}
