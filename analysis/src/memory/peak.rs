//! The moment at which the tensors take most, and what they are then.

use std::cmp::Reverse;
use std::collections::{BTreeMap, TryReserveError};

use serde::{Deserialize, Serialize};

use super::Reserved;
use super::blocks::{Block, Replay};
use super::log::{Log, Use};
use crate::finding::Frame;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Peak {
    /// `cpu`, or such as `cuda:0`.
    pub device: String,
    #[serde(flatten)]
    pub parts: Parts,
    pub step: Option<u64>,
    pub ms_into_step: f64,
    /// `forward` within a module, `backward`, or neither.
    pub pass: Option<String>,
    /// What made the allocation that reached it.
    pub frame: Option<Frame>,
    pub module: Option<String>,
    pub modules: Vec<InModule>,
    /// Only what was allocated during the capture has a line.
    pub lines: Vec<OnLine>,
    pub reserved: Option<Reserved>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parts {
    /// The sum of the others.
    pub bytes: u64,
    pub parameters_bytes: u64,
    pub gradients_bytes: u64,
    pub optimizer_state_bytes: u64,
    pub activations_bytes: u64,
    pub temporaries_bytes: u64,
    pub other_bytes: u64,
}

/// A module's own, without those in it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InModule {
    pub name: String,
    #[serde(flatten)]
    pub parts: Parts,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OnLine {
    #[serde(flatten)]
    pub frame: Frame,
    #[serde(flatten)]
    pub parts: Parts,
}

impl Parts {
    /// What to call each of [`Self::each`].
    pub const NAMES: [&str; 6] =
        ["parameters", "gradients", "optimizer state", "activations", "temporaries", "other"];

    pub fn each(&self) -> [u64; 6] {
        [
            self.parameters_bytes,
            self.gradients_bytes,
            self.optimizer_state_bytes,
            self.activations_bytes,
            self.temporaries_bytes,
            self.other_bytes,
        ]
    }

    fn add(&mut self, used_as: Use, bytes: u64) {
        self.bytes += bytes;
        *match used_as {
            Use::Parameter => &mut self.parameters_bytes,
            Use::Gradient => &mut self.gradients_bytes,
            Use::OptimizerState => &mut self.optimizer_state_bytes,
            Use::Activation => &mut self.activations_bytes,
            Use::Temporary => &mut self.temporaries_bytes,
            Use::Other => &mut self.other_bytes,
        } += bytes;
    }
}

pub(super) fn find(
    log: &Log,
    Replay { blocks, steps, .. }: &Replay,
) -> Result<Option<Peak>, TryReserveError> {
    let blocks = blocks.iter().filter(|it| it.is_on_device == log.device.is_some());
    let Some(&Block { birth, .. }) = highest(blocks.clone())? else { return Ok(None) };
    let at = birth.map_or(0, |it| it.at);
    let is_live = |it: &&Block| {
        it.birth.is_none_or(|it| it.at <= at) && it.freed_at.is_none_or(|freed| freed > at)
    };

    let mut parts = Parts::default();
    let (mut modules, mut lines) = (BTreeMap::<_, Parts>::new(), BTreeMap::<_, Parts>::new());
    for block in blocks.filter(is_live) {
        let is_left_over = block.birth.map(|it| it.step) < birth.map(|it| it.step);
        let used_as =
            if is_left_over && !block.used_as.is_models_own() { Use::Other } else { block.used_as };
        parts.add(used_as, block.bytes);
        modules.entry(block.module).or_default().add(used_as, block.bytes);
        if let Some(birth) = block.birth {
            lines.entry(birth.site.line).or_default().add(used_as, block.bytes);
        }
    }
    let modules = modules
        .into_iter()
        .filter_map(|(id, parts)| Some(InModule { name: log.module(id)?, parts }));
    let lines = lines.into_iter().map(|(id, parts)| OnLine { frame: log.frame(id), parts });
    let (mut modules, mut lines) = (Vec::from_iter(modules), Vec::from_iter(lines));
    modules.sort_by_key(|it| Reverse(it.parts.bytes));
    lines.sort_by_key(|it| Reverse(it.parts.bytes));

    let step = birth.and_then(|it| steps.get(it.step));
    let pass = birth.and_then(|it| {
        if it.is_in_backward { Some("backward") } else { it.module.map(|_| "forward") }
    });
    Ok(Some(Peak {
        device: log.device.as_ref().map_or("cpu", |it| &it.0).to_owned(),
        parts,
        step: step.map(|it| it.0),
        ms_into_step: step.map_or(0.0, |it| log.events[at].0.saturating_sub(it.1) as f64 / 1e6),
        pass: pass.map(str::to_owned),
        frame: birth.filter(|it| it.site.line.is_some()).map(|it| log.frame(it.site.line)),
        module: birth.and_then(|it| log.module(it.module)),
        modules,
        lines,
        reserved: log.device.as_ref().map(|it| it.1),
    }))
}

/// The block whose allocation first reaches the peak.
fn highest<'a>(
    blocks: impl Iterator<Item = &'a Block> + Clone,
) -> Result<Option<&'a Block>, TryReserveError> {
    let mut changes = Vec::new();
    changes.try_reserve_exact(2 * blocks.clone().count())?;
    changes.extend(blocks.flat_map(|block| {
        let allocated = (block.birth.map(|it| it.at), i128::from(block.bytes), block);
        [allocated].into_iter().chain(block.freed_at.map(|at| (Some(at), -allocated.1, block)))
    }));
    changes.sort_unstable_by_key(|&(at, bytes, _)| (at, bytes));
    let levels = changes.into_iter().scan(0, |level, (_, bytes, block)| {
        *level += bytes;
        Some((*level, block))
    });
    Ok(levels.min_by_key(|&(level, _)| Reverse(level)).map(|(_, block)| block))
}
