//! A rank's place in each process group's sequence of collectives.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::gaps::MAX_RANKS;

/// How many of a group's unfinished operations are kept, the oldest first.
const MAX_PENDING: usize = 4;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// The same on all of its members.
    pub name: String,
    /// Its ranks in their order, as runs of `[first, count, stride]`.
    members: Vec<[u32; 3]>,
    /// How many operations this rank has begun in it.
    pub issued: u64,
    /// Only torch's Flight Recorder knows these.
    pub pending: Vec<Operation>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    /// Its number among the group's collectives. A send or a receive has none.
    pub sequence: Option<u64>,
    /// Such as "all_reduce".
    pub kind: String,
    pub sizes: Vec<Vec<i64>>,
    pub dtype: Option<String>,
    /// The rank that a send or a receive is with.
    pub peer: Option<u32>,
    /// Whether the rank has lately finished one just like it.
    pub is_usual: bool,
}

/// What we use of torch's format 2.x.
#[derive(Deserialize)]
struct Dump {
    #[serde(default)]
    entries: Vec<Entry>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Entry {
    process_group: Vec<String>,
    collective_seq_id: u64,
    is_p2p: bool,
    /// Such as "gloo:all_reduce" or "nccl:recv 0<-1".
    profiling_name: String,
    input_sizes: Vec<Vec<i64>>,
    input_dtypes: Vec<String>,
    state: String,
    retired: bool,
}

impl Entry {
    fn is_finished(&self) -> bool {
        self.retired || self.state == "completed"
    }

    fn signature(&self) -> impl PartialEq {
        (&self.profiling_name, &self.input_sizes, &self.input_dtypes)
    }
}

impl Group {
    pub fn new(name: String, ranks: &[u32], issued: u64) -> Self {
        let mut members: Vec<[u32; 3]> = Vec::new();
        for &rank in ranks {
            match members.last_mut() {
                Some([first, count @ 1, stride]) if rank > *first => {
                    (*count, *stride) = (2, rank - *first)
                }
                Some([first, count, stride]) if u64::from(rank) == nth(*first, *count, *stride) => {
                    *count += 1
                }
                _ => members.push([rank, 1, 1]),
            }
        }
        Self { name, members, issued, pending: Vec::new() }
    }

    /// In the group's own order.
    pub fn members(&self) -> impl Iterator<Item = u32> {
        let run = |&[first, count, stride]: &[u32; 3]| {
            (0..count).map(move |n| nth(first, n, stride) as u32)
        };
        self.members.iter().flat_map(run).take(MAX_RANKS)
    }

    /// Adds the unfinished operations in a JSON dump of torch's Flight Recorder.
    pub fn add_pending(groups: &mut [Self], dump: &[u8]) -> serde_json::Result<()> {
        let Dump { entries } = serde_json::from_slice(dump)?;
        for group in groups {
            let own = || entries.iter().filter(|it| it.process_group.first() == Some(&group.name));
            let operation = |entry: &Entry| {
                let name =
                    entry.profiling_name.split_once(':').map_or(&*entry.profiling_name, |it| it.1);
                let (kind, ends) = name.split_once(' ').unwrap_or((name, ""));
                let peer = ends.rsplit(['>', '-']).next().and_then(|it| it.parse().ok());
                Operation {
                    sequence: (!entry.is_p2p).then_some(entry.collective_seq_id),
                    kind: kind.trim_matches('_').to_owned(),
                    sizes: entry.input_sizes.iter().take(4).cloned().collect(),
                    dtype: entry.input_dtypes.first().cloned(),
                    peer: peer
                        .filter(|_| entry.is_p2p)
                        .and_then(|index| group.members().nth(index)),
                    is_usual: own()
                        .any(|it| it.is_finished() && it.signature() == entry.signature()),
                }
            };
            let pending = Vec::from_iter(
                own().filter(|it| !it.is_finished()).take(MAX_PENDING).map(operation),
            );
            group.pending.extend(pending);
        }
        Ok(())
    }
}

fn nth(first: u32, n: u32, stride: u32) -> u64 {
    u64::from(first) + u64::from(n) * u64::from(stride)
}

impl Operation {
    /// What all ranks must agree on. Those that gather or scatter may each have a size of their own.
    pub fn signature(&self) -> (&str, &[Vec<i64>], Option<&str>) {
        const EVEN: [&str; 4] = ["reduce", "broadcast", "allgather_base", "all_gather_into_tensor"];
        match EVEN.iter().any(|it| self.kind.contains(it)) {
            true => (&self.kind, &self.sizes, self.dtype.as_deref()),
            false => (&self.kind, &[], None),
        }
    }
}

/// "all_reduce #884,102", and with `{:#}` its sizes and type too.
impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        if let Some(sequence) = self.sequence {
            write!(f, " #{}", crate::words::number(sequence))?;
        }
        match (&self.sizes[..], &self.dtype) {
            ([sizes, ..], Some(dtype)) if f.alternate() => write!(f, " of {dtype}{sizes:?}"),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_keep_their_order_in_few_runs() {
        for (ranks, runs) in [(vec![0, 1, 2, 3], 1), (vec![3, 11, 19], 1), (vec![5, 0, 1, 8, 9], 3)]
        {
            let group = Group::new("g".into(), &ranks, 0);
            assert_eq!((Vec::from_iter(group.members()), group.members.len()), (ranks, runs));
        }
    }

    #[test]
    fn a_dump_gives_each_group_its_unfinished_operations() {
        let entry = |group, name, sequence, is_retired| {
            serde_json::json!({
                "process_group": [group, "desc"], "profiling_name": name, "collective_seq_id": sequence,
                "is_p2p": sequence == 0, "input_sizes": [[5]], "input_dtypes": ["Float"],
                "state": "scheduled", "retired": is_retired,
            })
        };
        let entries = [
            entry("0", "gloo:all_reduce", 8, true),
            entry("0", "gloo:all_reduce", 9, false),
            entry("1", "gloo:recv 0<-1", 0, false),
        ];
        let mut groups = [Group::new("0".into(), &[0, 1], 9), Group::new("1".into(), &[0, 4], 1)];
        Group::add_pending(
            &mut groups,
            serde_json::json!({"entries": entries}).to_string().as_bytes(),
        )
        .unwrap();
        let pending = groups
            .iter()
            .flat_map(|it| &it.pending)
            .map(|it| (format!("{it:#}"), it.peer, it.is_usual));
        assert_eq!(
            Vec::from_iter(pending),
            [
                ("all_reduce #9 of Float[5]".to_owned(), None, true),
                ("recv of Float[5]".to_owned(), Some(4), false)
            ]
        );
    }
}
