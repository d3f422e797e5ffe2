//! Replays a log, to give each tensor's memory its life and its use.

use std::collections::{HashMap, TryReserveError};

use super::log::{Event, Log, ModuleId, Place, Site, Use};

#[derive(Debug, Clone, Copy)]
pub struct Block {
    pub bytes: u64,
    pub is_on_device: bool,
    pub used_as: Use,
    pub module: Option<ModuleId>,
    /// `None` if it is older than the log.
    pub birth: Option<Birth>,
    /// The index of the event that freed it.
    pub freed_at: Option<usize>,
}

#[derive(Debug, Clone, Copy)]
pub struct Birth {
    /// The index of its event, and that of its step.
    pub at: usize,
    pub step: usize,
    pub site: Site,
    pub module: Option<ModuleId>,
    pub is_in_backward: bool,
}

#[derive(Debug, Default)]
pub struct Replay {
    pub blocks: Vec<Block>,
    /// Each step's number, and when it began.
    pub steps: Vec<(u64, u64)>,
    /// When a module was first called after each backward pass.
    pub forward_passes_ns: Vec<u64>,
}

impl Replay {
    pub fn of(log: &Log) -> Result<Self, TryReserveError> {
        let (mut blocks, mut steps, mut forward_passes_ns) =
            (Vec::<Block>::new(), Vec::new(), Vec::new());
        let mut live = HashMap::<Place, usize>::new();
        let (mut module, mut is_in_backward, mut is_after_backward) = (None, false, false);
        // Those from here on were made since the last backward pass, and in this step.
        let mut first_forward = 0;
        for (at, &(at_ns, event)) in log.events.iter().enumerate() {
            blocks.try_reserve(1)?;
            live.try_reserve(1)?;
            let older = |Place { is_on_device, .. }, bytes| Block {
                bytes,
                is_on_device,
                used_as: Use::Other,
                module: None,
                birth: None,
                freed_at: None,
            };
            match event {
                Event::Step(step) => {
                    steps.push((step, at_ns));
                    first_forward = blocks.len();
                }
                Event::Module(innermost) => {
                    module = innermost;
                    forward_passes_ns
                        .extend(std::mem::take(&mut is_after_backward).then_some(at_ns));
                }
                Event::Backward(begins) => {
                    let saved = blocks[first_forward..].iter_mut().filter(|_| begins);
                    let saved =
                        saved.filter(|it| it.used_as == Use::Temporary && it.freed_at.is_none());
                    saved.for_each(|it| it.used_as = Use::Activation);
                    (is_in_backward, is_after_backward) = (begins, !begins);
                    first_forward = blocks.len();
                }
                Event::Allocated { place, bytes, site } => {
                    let step = steps.len().saturating_sub(1);
                    let birth = Some(Birth { at, step, site, module, is_in_backward });
                    let is_repeated = is_in_backward && module.is_some();
                    let used_as = if is_repeated { Use::Activation } else { Use::Temporary };
                    if let Some(missed) = live.insert(place, blocks.len()) {
                        blocks[missed].freed_at = Some(at);
                    }
                    blocks.push(Block { used_as, module, birth, ..older(place, bytes) });
                }
                Event::Freed { place, bytes } => match live.remove(&place) {
                    Some(index) => blocks[index].freed_at = Some(at),
                    None if bytes > 0 => {
                        blocks.push(Block { freed_at: Some(at), ..older(place, bytes) })
                    }
                    None => {}
                },
                Event::Labelled { place, bytes, used_as, module } => {
                    let index = *live.entry(place).or_insert_with(|| {
                        blocks.push(older(place, bytes));
                        blocks.len() - 1
                    });
                    // Tied weights keep their first name.
                    if used_as.is_models_own() && !blocks[index].used_as.is_models_own() {
                        (blocks[index].used_as, blocks[index].module) = (used_as, module);
                    }
                }
            }
        }
        Ok(Self { blocks, steps, forward_passes_ns })
    }
}
