//! What an entry's name says.

use std::borrow::Cow;
use std::fmt;

/// When in a step an entry is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Phase {
    Forward,
    Backward,
    /// The gradients of a module's parameters, for which no inputs are recorded.
    Gradients,
}

/// Such as `Module.blocks.0.up.Linear.forward.0` or `Aten.mm.3.backward`.
#[derive(Debug, Clone)]
pub struct Name<'a>(pub Cow<'a, str>);

impl Name<'_> {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn phase(&self) -> Phase {
        self.stated_phase().unwrap_or(Phase::Forward)
    }

    /// Without the direction and the number: `Module.blocks.0.up.Linear` or `Aten.mm`.
    pub fn label(&self) -> &str {
        self.stated_phase().and(self.0.rsplitn(3, '.').nth(2)).unwrap_or(&self.0)
    }

    /// The number of a module's call.
    pub fn number(&self) -> &str {
        self.0.rsplit('.').next().unwrap_or_default()
    }

    /// A module's class, or an operator's own name.
    pub fn class(&self) -> &str {
        self.label().rsplit('.').next().unwrap_or_default()
    }

    /// A module's place in its model, such as `blocks.0.up`.
    pub fn path(&self) -> &str {
        let within = self.label().strip_prefix("Module.").unwrap_or_default();
        within.rsplit_once('.').map_or("", |(path, _)| path)
    }

    pub fn is_module(&self) -> bool {
        self.0.starts_with("Module.")
    }

    /// Whether it is what a backward pass started from.
    pub fn is_loss(&self) -> bool {
        self.0.starts_with("Loss.")
    }

    /// Whether it holds the factor that a loss was scaled by, and the least that the scaler allows.
    pub fn is_loss_scale(&self) -> bool {
        self.0.starts_with("LossScale.")
    }

    /// Whether it stands for a part of the model, and not for an operator within that.
    pub fn is_firm(&self) -> bool {
        self.is_module() || self.is_loss()
    }

    /// Whether it is a whole model's.
    pub fn is_root(&self) -> bool {
        self.is_module() && self.path().is_empty()
    }

    /// Whether it is a module's forward pass.
    pub fn is_call(&self) -> bool {
        self.is_module() && self.phase() == Phase::Forward
    }

    /// Whether it is an operator whose outputs can come from other ranks.
    pub fn is_collective(&self) -> bool {
        const WORDS: [&str; 9] = [
            "distributed.",
            "c10d",
            "allreduce",
            "allgather",
            "alltoall",
            "reducescatter",
            ".broadcast.",
            ".recv",
            ".waittensor.",
        ];
        !self.is_module() && {
            let name = self.0.to_lowercase().replace('_', "");
            WORDS.iter().any(|word| name.contains(word))
        }
    }

    fn stated_phase(&self) -> Option<Phase> {
        self.0.rsplit('.').take(2).find_map(|word| match word {
            "forward" => Some(Phase::Forward),
            "backward" => Some(Phase::Backward),
            "parameters_grad" => Some(Phase::Gradients),
            _ => None,
        })
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
