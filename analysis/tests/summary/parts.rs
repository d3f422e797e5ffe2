//! A file that is read in parts gives what it gives when read whole.

use std::io::Write;

use dyn_prof_analysis::summary::{summarise, summarise_in_parts};
use dyn_prof_analysis::trace::read_in_parts;
use serde_json::json;

use crate::{event, steps, with_args};

#[test]
fn any_number_of_parts_gives_the_same_summary() {
    let edge =
        |phase, ms: u64| json!({"ph": phase, "cat": "cpu_op", "name": "long", "ts": ms * 1000});
    // These look like events from the middle of the file.
    let decoys = json!({"list": vec![event("cpu_op", "decoy", 1, 0, 1); 3]});
    let events = steps(40, |step, at| {
        let own =
            with_args(event("cpu_op", &format!("op {}", step % 7), 1, at, step), decoys.clone());
        vec![own, edge(if step < 20 { "B" } else { "E" }, at)]
    });
    let whole = json!({"traceEvents": events, "distributedInfo": {"rank": 3}});
    let pretty = format!("{whole:#}");
    let broken = pretty.replace("long", "lo\"ng");
    for text in
        [&whole.to_string(), &json!(events).to_string(), &broken, &pretty[..pretty.len() / 2]]
    {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        let expected = summarise(text.as_bytes(), file.path()).unwrap();
        for count in [2, 3, 8, 50] {
            assert_eq!(summarise_in_parts(file.path(), count).unwrap(), expected, "{count}");
        }
        let (parts, _) = read_in_parts(file.as_file(), 50, |count: &mut usize, _| *count += 1);
        assert!((2..50).contains(&parts.len()), "some guesses are right, and some wrong");
    }
}
