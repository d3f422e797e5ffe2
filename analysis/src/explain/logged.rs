//! The numbers that a job has logged, which no rule needs and a plot does.

use std::collections::BTreeMap;

use crate::history::History;

/// One name's values in one process.
#[derive(Debug)]
pub struct Logged {
    pub(super) token: u64,
    pub(super) name: String,
    pub(super) values: Vec<Value>,
}

#[derive(Debug)]
pub(super) struct Value {
    pub step: u64,
    /// From the start of the process, which tells the attempts of one process apart.
    pub at_ms: f64,
    pub value: f32,
}

impl Logged {
    /// Of each name, only what the host's lowest rank to log it has, so that a large job's fit.
    pub fn all_in(History { symbols, processes }: &History) -> Vec<Self> {
        let mut by_rank = Vec::from_iter(processes.iter().filter(|it| it.is_rank()));
        by_rank.sort_by_key(|it| it.identity.rank);
        let (mut lowest, mut all) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for process in by_rank {
            let (rank, token) = (process.identity.rank, process.identity.token);
            for span in &process.spans {
                let at_ms = span.start_us as f64 / 1e3;
                for it in &span.numbers {
                    if *lowest.entry(it.name).or_insert(rank) == rank {
                        let value = Value { step: it.step, at_ms, value: it.value as f32 };
                        all.entry((token, it.name)).or_default().push(value);
                    }
                }
            }
        }
        let named =
            |((token, name), values)| Self { token, name: symbols.text(name).into(), values };
        all.into_iter().map(named).collect()
    }
}
