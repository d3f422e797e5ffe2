//! What holds for every request and every file. The seed is fixed, so a failure repeats.

use dyn_prof_protocol::request::{MAX_STEP, Request, TEMPLATE, parse};
use proptest::collection::{btree_map, btree_set, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn any_text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..8).prop_map(String::from_iter)
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        any_text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(any_text(), inner, 0..4).prop_map(|object| json!(object)),
        ]
    })
}

prop_compose! {
    fn any_request()(
        (start_step, warmup, active) in (-1..3_i64, 0..=MAX_STEP, 1..=MAX_STEP),
        duration_ms in option::of(1..u64::from(u32::MAX)),
        ranks in btree_set(any::<u32>(), 0..4),
        activities in option::of(subsequence(&["CPU", "CUDA", "NPU", "XPU"], 1..=4)),
        prof_dir in option::of("[a-z/][a-z/ #'\"\\\\é训]{0,8}[a-z]"),
        flags in any::<[bool; 9]>(),
        limits in [1e-9..1e12, 1e-9..1e12, 1e-9..1e12, 1e-9..1e12],
        compression in select(&["none", "gzip", "zstd"]),
        export in select(&["background", "plain"]),
        domains in vec(any_text(), 0..3),
        metadata in btree_map(any_text(), any_json(), 0..4),
    ) -> Value {
        json!({
            "task": "profile", "start_step": start_step, "warmup": warmup, "active": active,
            "duration_ms": duration_ms, "is_rank": !ranks.is_empty(), "rank_list": ranks,
            "activities": activities, "prof_dir": prof_dir, "metadata": metadata,
            "record_shapes": flags[0], "profile_memory": flags[1], "with_stack": flags[2],
            "with_flops": flags[3], "with_modules": flags[4], "analyse": flags[5],
            "async_mode": flags[6], "compression": compression, "export": export,
            "experimental_config": {"l2_cache": flags[7], "mstx_domain_include": domains},
            "limits": {
                "max_seconds": limits[0], "max_memory_mb": limits[1], "max_disk_mb": limits[2],
                "max_total_mb": limits[3], "delete_oldest": flags[8],
            },
        })
    }
}

/// Random bytes seldom get past the first character, so most files are a valid one, damaged.
fn any_file() -> impl Strategy<Value = Vec<u8>> {
    let pieces = [
        "{", "}", "[", "(", ",", ":", "\"", "'", "“", "\\", "\\u", "\\ud83d", "/*", "#", "\r",
        "\0", "-", "_", "9e99", "训", "\u{1B}", "\u{2028}",
    ];
    let edits = vec((any::<Index>(), 0..4_usize, select(pieces.to_vec())), 1..4);
    let damaged = edits.prop_map(|edits| {
        let mut file = TEMPLATE.as_bytes().to_vec();
        for (at, removed, piece) in edits {
            let at = at.index(file.len() - removed);
            file.splice(at..at + removed, piece.bytes());
        }
        file
    });
    prop_oneof![1 => vec(any::<u8>(), 0..64), 4 => damaged]
}

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_written_request_reads_back(plain in any_request()) {
        let request: Request = serde_json::from_value(plain).unwrap();
        let parsed = parse(&serde_json::to_vec_pretty(&request).unwrap()).unwrap();
        prop_assert_eq!(parsed.request, request);
        prop_assert_eq!(parsed.warnings, Vec::<String>::new());
    }

    #[test]
    fn a_file_caught_while_being_written_is_refused(plain in any_request(), cut in any::<Index>()) {
        let file = plain.to_string().into_bytes();
        prop_assert!(parse(&file[..cut.index(file.len())]).is_err());
    }
}

proptest! {
    #![proptest_config(seeded(4096))]

    #[test]
    fn any_bytes_give_printable_lines_and_no_panic(file in any_file()) {
        let lines = parse(&file).map_or_else(|error| vec![error.to_string()], |read| read.warnings);
        for line in lines {
            prop_assert!(!line.contains(char::is_control), "{line:?}");
        }
    }
}
