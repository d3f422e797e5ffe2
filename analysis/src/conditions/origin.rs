//! Where a NaN or an infinity began, from the modules of a step in order of completion.

use super::operators::{self, Operator};
use super::{Moment, Observation, ObservedTensor};

/// How far from finite some tensors are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Taint {
    #[default]
    Finite,
    /// Only 0 and -Inf, which is an attention mask.
    Mask,
    /// -Inf among other values: masked scores, or the logarithm of 0. What follows will tell.
    NegativeInfinity,
    Broken,
}

#[derive(Debug, Clone)]
pub struct Blame {
    /// It has only the tensor that shows the fault.
    pub observation: Observation,
    pub why: &'static str,
    /// Whether its weights were broken already, as all are after a step with broken gradients.
    pub has_broken_weights: bool,
    /// Whether another rank had sent this one a NaN or an infinity before it made any.
    pub is_received: bool,
    /// The operator, if one stands out.
    pub operator: Option<Operator>,
}

/// One step's search. It blames once, since all that follows a NaN is NaN.
#[derive(Debug, Default)]
pub struct OriginSearch {
    has_blamed: bool,
    /// The latest module to make -Inf, with how many.
    tentative: Option<(Blame, u64)>,
    /// How many -Inf the latest module returned, if they may be a mask.
    masked: Option<u64>,
    /// The first module to pass on what was broken when it got it.
    victim: Option<Blame>,
    /// The first exchange with other ranks that was not finite: `Sent` or `Delivered`.
    exchange: Option<Moment>,
}

impl OriginSearch {
    /// Takes the next module to complete, forward or backward, or a gradient seen between two.
    pub fn follow(&mut self, observation: &Observation) -> Option<Blame> {
        if observation.moment.is_exchange() {
            if !self.is_broken() && observation.tensors.iter().any(|it| taint(it) > Taint::Mask) {
                self.exchange.get_or_insert(observation.moment);
            }
            return None;
        }
        // A backward pass that is given its gradients may start from any part of a masked output.
        let is_masked_output = |it| taint(it) < Taint::Broken && Some(neg_infs(it)) <= self.masked;
        if observation.moment == Moment::Loss && observation.tensors.iter().all(is_masked_output) {
            return None;
        }
        let taint = |tensor: &ObservedTensor| match taint(tensor) {
            Taint::Finite => Taint::Finite,
            found if may_hold_mask(observation) => found,
            _ => Taint::Broken,
        };
        let worst_of =
            |tensors: &[ObservedTensor]| tensors.iter().map(taint).max().unwrap_or_default();
        let (made, worst) =
            observation.tensors.iter().rev().map(|it| (taint(it), it)).max_by_key(|it| it.0)?;
        let count = neg_infs(worst);
        self.masked = matches!(made, Taint::Mask | Taint::NegativeInfinity).then_some(count);
        if self.has_blamed || made <= Taint::Mask {
            // The job has gone on unharmed, so that -Inf was meant.
            self.tentative = None;
            return None;
        }
        let has_broken_weights = worst_of(&observation.weights) == Taint::Broken;
        let given = worst_of(&observation.inputs);
        let has_sound_sources = given <= Taint::Mask && !has_broken_weights;
        let is_all_seen =
            observation.inputs.iter().chain(&observation.weights).all(|it| it.stats.is_some());
        let buffer =
            observation.buffers.iter().find(|it| has_sound_sources && it.is_broken_buffer());
        let is_own = has_sound_sources && buffer.is_none();
        // What other ranks sent earlier in the step cannot have reached such a call.
        let is_received = self.has_received() && !(is_own && is_all_seen && observation.is_local);
        let blame = |why| {
            let shown = buffer.unwrap_or(worst);
            let (name, stats) = (shown.name.clone(), shown.stats);
            let Observation { moment, module, entry, stack, scaling, .. } = observation;
            Blame {
                observation: Observation {
                    tensors: vec![ObservedTensor { name, stats, ..ObservedTensor::default() }],
                    moment: *moment,
                    module: module.clone(),
                    entry: entry.clone(),
                    stack: stack.clone(),
                    scaling: *scaling,
                    ..Observation::default()
                },
                why,
                has_broken_weights,
                is_received,
                operator: operators::likeliest(&observation.graph_nodes)
                    .filter(|_| is_own && !is_received),
            }
        };
        let found = match (given, made) {
            // What was taken for a mask has done harm before any module went on unharmed.
            (Taint::Broken, _) if self.tentative.is_some() => self.tentative.take()?.0,
            _ if observation.moment == Moment::ReceivedGradient => blame(
                "it was given this, so it began outside the watched modules or between them: in \
                 the loss, or in other code that uses this module's output",
            ),
            _ if observation.moment == Moment::Loss => self.tentative.take().map_or_else(
                || blame("it began outside the modules: in the loss's own code, or its targets"),
                |it| it.0,
            ),
            _ if observation.moment == Moment::Gradient => {
                blame("the gradients that were seen before it are finite")
            }
            (Taint::Broken, _) => {
                let why =
                    "what it was given was not finite, so this began outside the watched modules";
                self.victim.get_or_insert_with(|| blame(why));
                return None;
            }
            (Taint::NegativeInfinity, Taint::Broken) => {
                self.tentative.take().map_or_else(|| blame("it was given -Inf"), |it| it.0)
            }
            (_, Taint::Broken) if has_broken_weights => {
                blame("its inputs are finite, and its weights are not")
            }
            _ if buffer.is_some() => blame("its module's inputs are finite, and its output is not"),
            (_, Taint::Broken) if !is_all_seen => {
                blame("some of what it was given could not be seen, so it may have begun earlier")
            }
            (Taint::Mask, Taint::Broken) => blame("its inputs are finite, but for a mask"),
            (_, Taint::Broken) => blame("its inputs are finite"),
            (Taint::NegativeInfinity, _) => return None,
            _ => {
                // A parent returns what its last child made.
                if self.tentative.as_ref().is_none_or(|it| it.1 != count) {
                    self.tentative = Some((
                        blame("its inputs are finite, and its -Inf later became NaN or +Inf"),
                        count,
                    ));
                }
                return None;
            }
        };
        self.has_blamed = true;
        Some(found)
    }

    /// Whether a module's -Inf awaits a verdict, which finite tensors may give.
    pub fn is_undecided(&self) -> bool {
        self.tentative.is_some() || self.masked.is_some()
    }

    /// Whether the step has had a NaN or an infinity so far.
    pub fn is_broken(&self) -> bool {
        self.has_blamed || self.victim.is_some()
    }

    /// Whether another rank has sent this one a NaN or an infinity, before it had any of its own.
    pub fn has_received(&self) -> bool {
        self.exchange == Some(Moment::Delivered)
    }

    /// Forgets what was exchanged, since that has turned out to be harmless.
    pub fn forget_exchanges(&mut self) {
        self.exchange = None;
    }

    /// Takes the end of a pass, after which no enclosing module can turn out to be the origin.
    pub fn end_pass(&mut self) -> Option<Blame> {
        let victim = self.victim.take().filter(|_| !self.has_blamed);
        self.has_blamed |= victim.is_some();
        victim
    }
}

/// No gradient or loss is a mask, and nor is what only arithmetic has made.
fn may_hold_mask(observation: &Observation) -> bool {
    let takes_infinity = observation.inputs.iter().any(ObservedTensor::is_non_finite);
    observation.moment == Moment::Output
        && operators::may_make_mask(observation.class(), &observation.graph_nodes, takes_infinity)
}

fn neg_infs(tensor: &ObservedTensor) -> u64 {
    tensor.stats.map_or(0, |it| it.neg_inf_count)
}

/// Whether `tensor`, seen at `moment`, cannot be healthy.
pub(super) fn is_broken(tensor: &ObservedTensor, moment: Moment) -> bool {
    taint(tensor) > if moment == Moment::Output { Taint::Mask } else { Taint::Finite }
}

fn taint(tensor: &ObservedTensor) -> Taint {
    match tensor.stats {
        Some(it) if it.nan_count + it.pos_inf_count > 0 => Taint::Broken,
        Some(it) if it.neg_inf_count == 0 => Taint::Finite,
        // A mask leaves something, but a loss of -Inf does not.
        Some(it) if it.neg_inf_count == it.count => Taint::Broken,
        Some(it) if it.neg_inf_count + it.zero_count == it.count => Taint::Mask,
        Some(_) => Taint::NegativeInfinity,
        None => Taint::Finite,
    }
}
