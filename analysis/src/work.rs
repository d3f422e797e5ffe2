//! A sample in the job's own terms: its own calls, and the work that the innermost had under way.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::activity::{Activity, KnownFiles, Setting};
use crate::finding::{Cause, Frame};
use crate::history::State;
use crate::ownership::{is_generated, is_plain_package};

/// The category of the events that a profile makes of such samples.
pub const CATEGORY: &str = "python_sample";
const MAX_FRAMES: usize = 32;

/// Traces have these by name.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Work {
    /// The job's own code, and the native functions that it calls itself.
    Python,
    Library,
    /// Torch, or a trainer.
    Framework,
    Sleep,
    Files,
    Network,
    Loader,
    Gc,
    Compile,
    /// For a lock, the GIL, or another thread or process of the job's.
    Wait,
    Paging,
    Collective,
    Device,
    /// A server waits for requests.
    Idle,
    DynProf,
    /// Operators that start a device's kernels. No sample says this; the trace does.
    Launches,
    #[default]
    Unseen,
}

impl Work {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Its event is the innermost of a sample's.
    pub fn event_name(self) -> String {
        format!("({})", self.name())
    }

    pub fn from_event_name(name: &str) -> Option<Self> {
        let name = name.strip_prefix('(')?.strip_suffix(')')?;
        Self::VARIANTS.iter().copied().find(|it| it.name() == name)
    }

    /// Whether the line that it happens on has chosen it, and so could do without.
    pub fn is_lines_own(self) -> bool {
        !matches!(
            self,
            Self::Framework
                | Self::Collective
                | Self::Device
                | Self::Idle
                | Self::DynProf
                | Self::Launches
                | Self::Unseen
        )
    }

    pub fn cause(self) -> Cause {
        match self {
            Self::Python | Self::Library | Self::Framework | Self::Launches => Cause::Code,
            Self::Sleep | Self::Wait => Cause::Code,
            Self::Files | Self::Network => Cause::Io,
            Self::Loader => Cause::Data,
            Self::Gc => Cause::Gc,
            Self::Compile => Cause::Compile,
            Self::Paging => Cause::Memory,
            Self::Collective => Cause::Communication,
            Self::Device => Cause::Device,
            Self::DynProf => Cause::DynProf,
            Self::Idle | Self::Unseen => Cause::Unknown,
        }
    }
}

/// Folds libraries' frames into the job's own that called them.
#[derive(Default)]
pub struct Folder {
    files: KnownFiles,
    setting: Setting,
    /// By how many the samples with a frame of the job's own outnumber those without. An installed
    /// job has none, and any job has a few samples that lost their outer frames as they were read.
    own_lead: i64,
}

impl Folder {
    pub fn new(has_peers: bool) -> Self {
        // A trace shows the waits for a device better than a sample can.
        Self { setting: Setting { has_peers, has_device: false }, ..Self::default() }
    }

    /// Both lists of frames have the innermost first.
    pub fn fold(&mut self, frames: &[Frame], state: State) -> (Vec<Frame>, Work) {
        let facts = self.files.facts_of(frames);
        let work = match facts.activity(state, self.setting) {
            Activity::Computing | Activity::Native if facts.is_own => Work::Python,
            Activity::Computing | Activity::Native | Activity::Locked if facts.is_in_framework => {
                Work::Framework
            }
            Activity::Computing | Activity::Native => Work::Library,
            Activity::Sleeping | Activity::Napping => Work::Sleep,
            Activity::Joining | Activity::Contending | Activity::Locked => Work::Wait,
            Activity::Loading => Work::Loader,
            Activity::Files => Work::Files,
            Activity::Network | Activity::Polling => Work::Network,
            Activity::Collecting => Work::Gc,
            Activity::Compiling => Work::Compile,
            Activity::Paging => Work::Paging,
            Activity::Ours => Work::DynProf,
            Activity::Collective => Work::Collective,
            Activity::Device => Work::Device,
            Activity::Serving => Work::Idle,
            Activity::WithoutCore | Activity::Stopped | Activity::Unknown => Work::Unseen,
        };
        let those = |is_kept: &mut dyn FnMut(&str) -> bool| {
            let kept = frames.iter().filter(|it| is_kept(&it.file) && !is_generated(it));
            Vec::from_iter(kept.take(MAX_FRAMES).cloned())
        };
        let own = those(&mut |file| self.files.is_jobs_own(file));
        self.own_lead += if own.is_empty() { -1 } else { 1 };
        (if self.own_lead < 0 && own.is_empty() { those(&mut is_plain_package) } else { own }, work)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_folded_into_their_caller_and_say_what_it_was_doing() {
        const TORCH: &str = "/env/site-packages/torch/nn/modules/module.py";
        const JSON: &str = "/usr/lib/python3.11/json/encoder.py";
        for (files, state, own, work) in [
            (&["model.py", TORCH, "train.py"][..], State::Running, 2, Work::Python),
            (&[JSON, "model.py", TORCH, "train.py"], State::Running, 2, Work::Library),
            (&[JSON, TORCH, "train.py"], State::Running, 1, Work::Framework),
            (&["/env/site-packages/job/a.py", "/env/bin/job"], State::Sleep, 1, Work::Sleep),
            (&[JSON, "train.py"], State::File, 1, Work::Files),
            (&[TORCH, "train.py"], State::Collecting, 1, Work::Gc),
        ] {
            let frame =
                |file: &&str| Frame { function: "f".into(), file: (*file).into(), line: None };
            let folded = Folder::new(false).fold(&Vec::from_iter(files.iter().map(frame)), state);
            assert_eq!((folded.0.len(), folded.1), (own, work), "{files:?}");
            assert_eq!(Work::from_event_name(&work.event_name()), Some(work));
        }
    }
}
