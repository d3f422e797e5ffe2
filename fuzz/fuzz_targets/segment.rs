//! Whatever is written over a segment, no call on it panics or hangs, and its rank can mend it.
//!
//! Random offsets would all but never hit anything, so damage is aimed at the words and frames
//! that a busy segment is seen to use. That needs no copy of the layout.

#![no_main]

use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::time::Duration;

use arbitrary::Arbitrary;
use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::segment::{JobRecord, Member, Question};
use dyn_prof_os::host;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::Message;
use dyn_prof_protocol::request;
use dyn_prof_protocol::status::{JobStatus, RankRecord};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

const WORD: usize = 8;
const FRAME_HEADER: usize = 2 * WORD;

#[derive(Debug, Arbitrary)]
enum Damage<'a> {
    /// Raw bytes, from a word that is in use.
    Bytes { word: u8, bytes: &'a [u8] },
    /// A frame with a true checksum and any content.
    Frame { frame: u8, content: &'a [u8] },
    /// A frame's own JSON with one value replaced, which gets furthest into the readers.
    Field { frame: u8, path: [u8; 6], value: Json<'a> },
}

#[derive(Debug, Arbitrary)]
enum Json<'a> {
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Text(&'a str),
    Source(&'a [u8]),
}

libfuzzer_sys::fuzz_target!(|damage: Vec<Damage<'_>>| {
    let [monitor, rank] = busy_job();
    let file = File::options().write(true).open(rank.segment().name().path()).unwrap();
    for (offset, bytes) in damage.iter().map(Damage::aim) {
        let fitting = bytes.len().min(MAP.size - offset);
        file.write_all_at(&bytes[..fitting], offset as u64).unwrap();
    }
    use_everything(&rank);
    monitor.keep_leading();
    assert_eq!([monitor.leave(), rank.leave()], [false, true]);
});

fn message() -> Message {
    let file = br#"{"start_step": -1, "is_rank": true, "rank_list": [0], "duration_ms": 5}"#;
    Message::of_save(Id::of_save(0, 0), request::parse(file).unwrap())
}

/// A new segment, with something in each of its parts.
fn busy_job() -> [Member; 2] {
    // A segment takes only its name from the directory, which need not exist.
    let dir = ControlDir::recorded(format!("/fuzz/{}", host::unique()).into());
    let message = message();
    let members = [0, 1].map(|rank| {
        let record =
            RankRecord { rank, pending: vec![message.id.clone()], ..RankRecord::default() };
        let member = Member::join(&dir, record).unwrap();
        member.reach(1, host::now_ns(), 1000);
        member.segment().post(&message).unwrap();
        member
    });
    assert!(members[0].try_lead());
    members[0].publish_job(&JobRecord::default());
    members[0].segment().ballot(&message.id, Question::Start).open();
    members
}

fn use_everything(member: &Member) {
    let (segment, message) = (member.segment(), message());
    let host = segment.host_status();
    serde_json::to_vec(&JobStatus::new("job".into(), std::slice::from_ref(&host), vec![])).unwrap();
    for rank in &host.ranks {
        black_box(segment.step_times(rank.token));
    }
    for (_, heard) in segment.messages(member.joined_at(), segment.generation()) {
        black_box(heard.binds(member.token()));
    }
    for question in [Question::Start, Question::Stop] {
        let ballot = segment.ballot(&message.id, question);
        black_box(ballot.tally());
        let agreed = ballot.vote(member.step(), || host.ranks.iter().map(|it| it.step).max());
        assert_eq!(ballot.settle(0), agreed);
    }
    black_box((segment.job(), member.in_step(), member.step_time(), member.is_intact()));
    segment.wait(segment.generation(), Duration::ZERO);
    assert!(!member.try_lead() || member.keep_leading());

    member.publish(&RankRecord::default());
    assert!(member.is_intact());
    let ticket = segment.post(&message).unwrap();
    let heard: Vec<_> = segment.messages(ticket, segment.generation()).collect();
    assert_eq!(heard, [(ticket, message)]);
}

/// Where [`busy_job`] puts things.
struct Map {
    size: usize,
    /// The offsets of the words in use, but for the frames' content.
    words: Vec<usize>,
    frames: Vec<(usize, Value)>,
}

static MAP: LazyLock<Map> = LazyLock::new(|| {
    let members = busy_job();
    let image = std::fs::read(members[0].segment().name().path()).unwrap();
    members.iter().for_each(|member| _ = member.leave());

    let mut map = Map { size: image.len(), words: Vec::new(), frames: Vec::new() };
    let mut offset = 0;
    while let Some(word) = image[offset..].first_chunk() {
        let value = u64::from_le_bytes(*word) as usize;
        if value != 0 {
            map.words.push(offset);
            let content = image.get(offset + FRAME_HEADER..).and_then(|rest| rest.get(..value));
            if let Some(content) = content.filter(|it| image[offset..].starts_with(&framed(it))) {
                map.frames.push((offset, serde_json::from_slice(content).unwrap()));
                offset += WORD + content.len().next_multiple_of(WORD);
            }
        }
        offset += WORD;
    }
    assert_eq!(map.frames.len(), 5, "two messages, two ranks and the job");
    map
});

fn framed(content: &[u8]) -> Vec<u8> {
    [&(content.len() as u64).to_le_bytes(), &xxh3_64(content).to_le_bytes(), content].concat()
}

impl Damage<'_> {
    /// Where to write, and what.
    fn aim(&self) -> (usize, Vec<u8>) {
        match self {
            Self::Bytes { word, bytes } => (*pick(&MAP.words, *word), bytes.to_vec()),
            Self::Frame { frame, content } => (pick(&MAP.frames, *frame).0, framed(content)),
            Self::Field { frame, path, value } => {
                let (offset, mut json) = pick(&MAP.frames, *frame).clone();
                replace(&mut json, path, value.to_value());
                (offset, framed(json.to_string().as_bytes()))
            }
        }
    }
}

impl Json<'_> {
    fn to_value(&self) -> Value {
        match *self {
            Self::Unsigned(number) => number.into(),
            Self::Signed(number) => number.into(),
            Self::Float(number) => number.into(),
            Self::Text(text) => text.into(),
            Self::Source(source) => serde_json::from_slice(source).unwrap_or_default(),
        }
    }
}

fn pick<T>(choices: &[T], index: u8) -> &T {
    &choices[usize::from(index) % choices.len()]
}

/// Replaces what `path` leads to. One index in each object or list stands for the whole of it.
fn replace(json: &mut Value, path: &[u8], new: Value) {
    let mut children: Vec<_> = match json {
        Value::Object(members) => members.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    let index = path.first().map(|&index| usize::from(index) % (children.len() + 1));
    match index.and_then(|index| children.get_mut(index)) {
        Some(child) => replace(child, &path[1..], new),
        None => *json = new,
    }
}
