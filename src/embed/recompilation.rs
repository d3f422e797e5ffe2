//! Dynamo's reason for compiling again, as history may keep it.
//!
//! A failed guard shows values and source text. All that is taken from it is the variable's name,
//! and only from a place at its start where Dynamo puts one. The rest of a reason is fixed text.

/// What comes before the variable, what comes after it, and what has then changed. The first
/// that fits is right.
const GUARDS: &[(&str, &str, &str)] = &[
    ("tensor '", "' size mismatch", "the shape of {} changed"),
    ("tensor '", "' rank mismatch", "the shape of {} changed"),
    ("tensor '", "' stride mismatch", "the strides of {} changed"),
    ("tensor '", "' dtype mismatch", "the dtype of {} changed"),
    ("tensor '", "' requires_grad mismatch", "requires_grad of {} changed"),
    ("tensor '", "' dispatch key set mismatch", "the device or dispatch keys of {} changed"),
    ("tensor '", "'", "the tensor {} changed"),
    ("expected type of '", "'", "the type of {} changed"),
    ("___check_type_id(", ",", "the type of {} changed"),
    ("type(", ")", "the type of {} changed"),
    ("___check_obj_id(", ",", "{} is another object"),
    ("Cache line invalidated because ", " got deallocated", "{} is another object"),
    ("len(", ")", "the length of {} changed"),
    ("KeyError on ", "", "{} is missing"),
    ("list(dict.keys(", ")", "the keys of {} changed"),
    ("hasattr(", ",", "the attributes of {} changed"),
    ("___as_tensor(", ")", "the value of {} changed"),
    ("", ".size()", "the shape of {} changed"),
    ("", ".stride()", "the strides of {} changed"),
    ("", " == ", "the value of {} changed"),
    ("", " != ", "the value of {} changed"),
    ("", " is ", "the value of {} changed"),
    ("", " <", "the value of {} changed"),
    ("", " >", "the value of {} changed"),
    ("", "  ", "the value of {} changed"),
];

/// How the guards begin that have no variable.
const STATES: &[(&str, &str)] = &[
    ("GLOBAL_STATE changed: grad_mode", "gradients were turned on or off"),
    ("GLOBAL_STATE changed: autocast", "autocast changed"),
    ("GLOBAL_STATE", "one of torch's global settings changed"),
    ("___check_global_state", "one of torch's global settings changed"),
    ("utils_device.CURRENT_DEVICE", "the default device changed"),
    ("BACKEND_MATCH", "its backend changed"),
    ("___check_current_backend", "its backend changed"),
    ("Duplicate tensor", "two of its tensors are now the same one"),
];

const OTHER: &str = "one of its guards failed";
/// Dynamo reaches a module's attributes through these, so their keys are names.
const TABLES: [&str; 4] = ["._modules", "._parameters", "._buffers", ".__dict__"];
const MAX_NAME_CHARS: usize = 100;

/// Words that follow "compiling f again, because".
pub fn reason(failure: &str) -> String {
    let guard = without_preamble(failure);
    let by_state = STATES.iter().find(|it| guard.starts_with(it.0)).map(|it| it.1.to_owned());
    let by_variable = |&(before, after, what): &(&str, &str, &str)| {
        let (name, rest) = variable(guard.strip_prefix(before)?)?;
        rest.starts_with(after).then(|| what.replace("{}", &name))
    };
    by_state.or_else(|| GUARDS.iter().find_map(by_variable)).unwrap_or_else(|| OTHER.to_owned())
}

/// The job's own name for a function. Dynamo makes a new one of what follows each graph break.
pub fn function(name: &str) -> &str {
    let resumed =
        name.strip_prefix("torch_dynamo_resume_in_").and_then(|it| it.rsplit_once("_at_"));
    resumed.map_or(name, |it| function(it.0))
}

/// Without the compilation's id, a lower bound or a negation: `0/1: 2 <= x.size()[0]`.
fn without_preamble(failure: &str) -> &str {
    let guard = failure.trim_start_matches(|it: char| it.is_ascii_digit() || "!/_:".contains(it));
    let guard = if guard.starts_with(' ') { guard } else { failure };
    let guard = guard.trim_start_matches(|it: char| it.is_ascii_digit() || " (<=-".contains(it));
    guard.strip_prefix("not ").unwrap_or(guard)
}

/// The name of the variable with which `text` begins, and what follows it.
fn variable(text: &str) -> Option<(String, &str)> {
    let in_scope = text.strip_prefix(['L', 'G']).and_then(quoted_name);
    let (root, mut rest) = in_scope.or_else(|| identifier(text))?;
    let mut name = root.to_owned();
    loop {
        let entry = TABLES.iter().find_map(|table| quoted_name(rest.strip_prefix(table)?));
        let keyword = || quoted_name(rest).filter(|_| name == "kwargs");
        let attribute = || identifier(rest.strip_prefix('.')?).filter(|it| !it.1.starts_with('('));
        if let Some((part, after)) = entry.or_else(keyword).or_else(attribute) {
            (name, rest) = (format!("{name}.{part}"), after);
        } else if let Some(after) = subscript(rest) {
            (name, rest) = (format!("{name}[…]"), after);
        } else {
            return Some((name.chars().take(MAX_NAME_CHARS).collect(), rest));
        }
    }
}

fn identifier(text: &str) -> Option<(&str, &str)> {
    word(text).filter(|it| !it.0.starts_with(char::is_numeric))
}

fn word(text: &str) -> Option<(&str, &str)> {
    let end = text.find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(text.len());
    (end > 0).then(|| text.split_at(end))
}

/// `['name']`.
fn quoted_name(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = word(text.strip_prefix("['")?)?;
    Some((name, rest.strip_prefix("']")?))
}

/// What follows `[3]` or `['key']`. A key is a value, and one with escapes has no sure end.
fn subscript(text: &str) -> Option<&str> {
    let text = text.strip_prefix('[')?;
    match text.strip_prefix('\'') {
        Some(quoted) => quoted.split_once('\'').filter(|it| !it.0.contains('\\'))?.1,
        None => word(text)?.1,
    }
    .strip_prefix(']')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_guard_is_reduced_to_its_kind_and_its_variable() {
        for (failure, expected) in [
            ("0/0: tensor 'x' size mismatch at index 0. expected 4", "the shape of x changed"),
            ("tensor 'L['x']' dtype mismatch. expected Float", "the dtype of x changed"),
            ("0/1: 2 <= x.size()[0]  # return x * 2  # a.py:3", "the shape of x changed"),
            ("3/0: tensor 'batch['ids']' rank mismatch", "the shape of batch[…] changed"),
            ("0/0: kwargs['mask'] is None", "the value of kwargs.mask changed"),
            ("0/0: G['LIMIT'] == 7   # if LIMIT:", "the value of LIMIT changed"),
            ("0/0: self._modules['0'].p == 0.5", "the value of self.0.p changed"),
            ("___check_obj_id(L['self'].training, 94)", "self.training is another object"),
            ("0/0: ___check_type_id(n, 94), type=<class 'int'>", "the type of n changed"),
            ("0/0: len(items) == 2", "the length of items changed"),
            ("0/0: not items      # for it in items:", "the value of items changed"),
            ("0/0: GLOBAL_STATE changed: grad_mode ", "gradients were turned on or off"),
            ("0/0: not ___dict_contains('key', table)", OTHER),
            ("Unable to find recompilation reasons", OTHER),
            ("", OTHER),
        ] {
            assert_eq!(reason(failure), expected, "{failure}");
        }
    }

    #[test]
    fn the_rest_of_a_function_has_that_functions_name() {
        assert_eq!(function("torch_dynamo_resume_in_look_at_me_at_12"), "look_at_me");
        assert_eq!(function("look_at_12"), "look_at_12");
    }

    proptest! {
        #[test]
        fn no_value_key_or_comment_is_kept(value in r"([\]\['.\\ =#(),]|SECRET|\._modules){0,12}") {
            let quoted = format!("'{}'", value.replace('\\', r"\\").replace('\'', r"\'"));
            for failure in [
                format!("0/0: x == {quoted}"),
                format!("0/0: x[{quoted}] == 1"),
                format!("0/0: {quoted} == x"),
                format!("0/0: KeyError on x[{quoted}]"),
                format!("0/0: tensor 'x[{quoted}]' size mismatch"),
                format!("0/0: x is None  # {value}"),
            ] {
                prop_assert!(!reason(&failure).contains("SECRET"), "{failure}");
            }
        }
    }
}
