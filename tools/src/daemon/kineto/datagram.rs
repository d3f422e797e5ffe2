//! Kineto's datagrams: a `u64` length, a type in 32 bytes, and a payload, all in host order.

const TYPE_BYTES: usize = 32;
const POLL: &[u8] = b"req\0";
/// The bit of a poll's mask that says it can take a trace request.
const ACTIVITIES: i32 = 2;
/// Kineto sends at most 11.
const MAX_PIDS: usize = 64;

/// A process asking for work.
#[derive(Debug, Clone, PartialEq)]
pub struct Poll {
    /// Whether it would act on a config. One that is tracing drops it.
    pub is_free: bool,
    pub job_id: u64,
    /// Its pid, then its ancestors', as its own namespace numbers them. Never empty.
    pub lineage: Vec<u32>,
}

impl Poll {
    /// `None` for anything else, which needs no answer.
    pub fn parse(datagram: &[u8]) -> Option<Self> {
        let (length, rest) = datagram.split_first_chunk()?;
        let (kind, payload) = rest.split_first_chunk::<TYPE_BYTES>()?;
        let (mask, rest) = payload.split_first_chunk()?;
        let (count, rest) = rest.split_first_chunk()?;
        let (job_id, rest) = rest.split_first_chunk()?;
        let count = u32::from_ne_bytes(*count) as usize;
        let is_sound = kind.starts_with(POLL)
            && u64::from_ne_bytes(*length) == payload.len() as u64
            && (1..=MAX_PIDS).contains(&count);
        let pids = rest.as_chunks().0.get(..count).filter(|_| is_sound)?;
        Some(Self {
            is_free: i32::from_ne_bytes(*mask) & ACTIVITIES != 0,
            job_id: u64::from_ne_bytes(*job_id),
            lineage: pids.iter().copied().map(u32::from_ne_bytes).collect(),
        })
    }
}

/// The answer to a poll.
pub fn reply(config: &str) -> Vec<u8> {
    let length = (config.len() as u64).to_ne_bytes();
    [&length, POLL, &[0; TYPE_BYTES - POLL.len()], config.as_bytes()].concat()
}

/// Takes `bytes` as a datagram.
pub fn fuzz(bytes: &[u8]) {
    assert!(Poll::parse(bytes).is_none_or(|poll| (1..=MAX_PIDS).contains(&poll.lineage.len())));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As torch 2.16 sent it.
    fn captured() -> Vec<u8> {
        let words: [u32; 20] = [
            40, 0, 0x71_65_72, 0, 0, 0, 0, 0, 0, 0, 2, 6, 4242, 0, 7447, 7310, 7296, 7295, 3195,
            3194,
        ];
        words.into_iter().flat_map(u32::to_le_bytes).collect()
    }

    #[test]
    fn a_captured_poll_is_read() {
        let lineage = vec![7447, 7310, 7296, 7295, 3195, 3194];
        assert_eq!(Poll::parse(&captured()), Some(Poll { is_free: true, job_id: 4242, lineage }));
    }

    #[test]
    fn a_cut_or_lying_datagram_is_no_poll() {
        assert!((0..80).all(|length| Poll::parse(&captured()[..length]).is_none()));
        for (offset, byte) in [(0, 41), (8, b'c'), (11, b'x'), (44, 0), (44, 7), (47, 0xff)] {
            let mut datagram = captured();
            datagram[offset] = byte;
            assert_eq!(Poll::parse(&datagram), None, "{offset}");
        }
    }
}
