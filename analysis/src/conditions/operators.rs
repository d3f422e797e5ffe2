//! Which of a module's operators made a NaN or an infinity, and whether it may have meant to.

/// These only move values about, or keep finite ones finite.
const HARMLESS: &str = "abs alias as_strided clone embedding expand flip gather index index_select \
    neg permute relu repeat reshape_alias select sigmoid slice split split_with_sizes squeeze t tanh \
    transpose unbind unsafe_view unsqueeze view";
/// These need no huge value to make one.
const WITH_POLES: &str = "acos acosh asin atan2 atanh div exp expm1 log log10 log1p log2 logit pow \
    reciprocal rsqrt sqrt std";
/// These compute each value, where a mask is put in place.
const ARITHMETIC: &str = "add addmm bmm convolution cumprod cumsum mean mm mul mv prod sub sum";

/// An operator that may have made it, as autograd knows it.
#[derive(Debug, Clone, Default)]
pub struct GraphNode {
    /// The name of its node, such as `LogBackward0`.
    pub node: String,
    /// Whether it takes something from outside the graph that is not known to be finite.
    pub takes_constant: bool,
    /// Whether it divides by zero or the like, if that can be told.
    pub is_at_pole: Option<bool>,
    /// Whether it may work in float16.
    pub is_half: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Operator {
    /// Such as `log`.
    pub name: String,
    /// Whether no other can be, even by overflowing.
    pub is_certain: bool,
}

impl GraphNode {
    fn name(&self) -> String {
        let own = self.node.rsplit("::").next().unwrap_or_default();
        let own = own.rsplit_once("Backward").map_or(own, |it| it.0);
        // Torch's own are numbered. Any other has the name of a class.
        if !self.node.ends_with(|it: char| it.is_ascii_digit()) {
            return own.to_owned();
        }
        let mut name = String::new();
        for letter in own.chars() {
            name.extend((letter.is_uppercase() && !name.is_empty()).then_some('_'));
            name.push(letter.to_ascii_lowercase());
        }
        name
    }

    fn is_in(&self, names: &str) -> bool {
        let own = self.name();
        names.split(' ').any(|name| name == own)
    }
}

/// The one of `nodes` that stands out, if any does.
pub fn likeliest(nodes: &[GraphNode]) -> Option<Operator> {
    let able: Vec<_> = nodes.iter().filter(|it| !it.is_in(HARMLESS)).collect();
    let has_pole = |it: &&&GraphNode| it.is_in(WITH_POLES) && it.is_at_pole != Some(false);
    let mut likely = able.iter().filter(has_pole);
    match (&able[..], likely.next()) {
        ([only], _) => Some(Operator { name: only.name(), is_certain: !only.takes_constant }),
        (_, Some(first)) if likely.all(|it| it.node == first.node) => {
            Some(Operator { name: first.name(), is_certain: false })
        }
        _ => None,
    }
}

/// Whether a call may have put -Inf in its result on purpose, as a mask.
///
/// `class` is that of its module, and `operators` are those it is known to have run.
pub fn may_make_mask(class: &str, operators: &[GraphNode], takes_infinity: bool) -> bool {
    !is_arithmetic(class) && (takes_infinity || !only_compute(operators))
}

/// Whether none of `nodes` can have put a mask's -Inf in place.
fn only_compute(nodes: &[GraphNode]) -> bool {
    let computes = |it: &GraphNode| {
        it.is_in(HARMLESS) || !it.takes_constant && (it.is_in(WITH_POLES) || it.is_in(ARITHMETIC))
    };
    nodes.iter().all(computes) && nodes.iter().any(|it| !it.is_in(HARMLESS))
}

/// Whether a module of this class is known to make no mask and to take none.
fn is_arithmetic(class: &str) -> bool {
    let class = class.trim_end_matches(['d', 'D']).trim_end_matches(['1', '2', '3']);
    ["Linear", "Bilinear", "Conv", "ConvTranspose"].contains(&class)
        || ["ParallelLinear", "Norm", "Loss"].iter().any(|it| class.ends_with(it))
}
