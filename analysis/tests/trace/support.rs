//! Writes traces as Kineto does, and checks finalized ones with an independent parser.

use std::io::{Read, Seek, Write};

use dyn_prof_analysis::trace::{self, Additions, Codec, Finalized, Item, TraceError};
use serde_json::Value;

pub const CODECS: [Codec; 3] = [Codec::Plain, Codec::Gzip, Codec::Zstd];

/// The ways in which an event is laid out.
#[derive(Clone, Copy, Debug)]
pub enum Layout {
    Torch2_4,
    Torch2_16,
    OneLine,
}

pub const LAYOUTS: [Layout; 3] = [Layout::Torch2_4, Layout::Torch2_16, Layout::OneLine];

impl Layout {
    /// An operator, with `name` and `args` pasted in unescaped.
    pub fn event(self, name: &[u8], args: &[u8]) -> Vec<u8> {
        let [before, between, after] = match self {
            Self::Torch2_4 => [
                "\n  {\n    \"ph\": \"X\", \"cat\": \"cpu_op\", \"name\": \"",
                "\", \"pid\": 7, \"tid\": 8,\n    \"ts\": 1.5, \"dur\": 2,\n    \"args\": {\n      ",
                "\n    }\n  }",
            ],
            Self::Torch2_16 => [
                "\n  {\n    \"ph\": \"X\",\n    \"cat\": \"cpu_op\",\n    \"name\": \"",
                "\",\n    \"pid\": 7,\n    \"tid\": 8,\n    \"ts\": 1.5,\n    \"dur\": 2\n    ,\n    \"args\": {\n      ",
                "\n    }\n  }",
            ],
            Self::OneLine => [
                r#" {"ph": "X", "cat": "cpu_op", "name": ""#,
                r#"", "pid": 7, "tid": 8, "ts": 1.5, "dur": 2, "args": {"#,
                "}}",
            ],
        };
        [before.as_bytes(), name, between.as_bytes(), args, after.as_bytes()].concat()
    }

    /// A trace with `event` between two sound ones.
    pub fn surround(self, event: &[u8]) -> Vec<u8> {
        raw_trace("", &[&self.event(b"before", b""), event, &self.event(b"after", b"")])
    }
}

/// `members` is pasted in before the events, and so must end in a comma.
pub fn raw_trace(members: &str, events: &[&[u8]]) -> Vec<u8> {
    let head = format!("\n{{\n  \"schemaVersion\": 1,\n  {members}\n  \"traceEvents\": [");
    [head.as_bytes(), &events.join(&b','), b"\n  ],\"traceName\": \"/scratch/raw.json\" }"].concat()
}

pub struct Output {
    pub finalized: Finalized,
    pub text: String,
    pub json: Value,
}

impl Output {
    pub fn events(&self) -> &[Value] {
        self.json["traceEvents"].as_array().unwrap()
    }

    pub fn names(&self) -> Vec<&str> {
        self.events().iter().map(|event| event["name"].as_str().unwrap()).collect()
    }
}

pub fn finalize(raw: &[u8]) -> Output {
    finalize_with(Some(raw), &Additions::default(), Codec::Plain, u64::MAX).unwrap()
}

/// Finalizes, and checks that the file is strict JSON of the size and length reported.
pub fn finalize_with(
    raw: Option<&[u8]>,
    additions: &Additions,
    codec: Codec,
    max_bytes: u64,
) -> Result<Output, TraceError> {
    let mut input = tempfile::NamedTempFile::new().unwrap();
    input.write_all(raw.unwrap_or_default()).unwrap();
    let mut file = tempfile::tempfile().unwrap();
    let finalized =
        trace::finalize(raw.map(|_| input.path()), additions, codec, max_bytes, &mut file)?;
    assert_eq!(finalized.bytes, file.metadata().unwrap().len());

    file.rewind().unwrap();
    let plain: Box<dyn Read> = match codec {
        Codec::Plain => Box::new(file),
        Codec::Gzip => Box::new(flate2::read::GzDecoder::new(file)),
        Codec::Zstd => Box::new(zstd::Decoder::new(file).unwrap()),
    };
    let text = std::io::read_to_string(plain).unwrap();
    let output = Output { json: serde_json::from_str(&text).unwrap(), finalized, text };
    assert_eq!(output.finalized.events, output.events().len() as u64);
    Ok(output)
}

pub fn compress(text: &[u8], codec: Codec) -> Vec<u8> {
    match codec {
        Codec::Plain => text.to_vec(),
        Codec::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            encoder.write_all(text).unwrap();
            encoder.finish().unwrap()
        }
        Codec::Zstd => zstd::encode_all(text, 0).unwrap(),
    }
}

/// Each event's name, each member as `key=json` and each loss as `dropped`; then how it ended.
pub fn items(source: impl Read) -> (Vec<String>, Result<(), TraceError>) {
    let mut items = Vec::new();
    let end = trace::read(source, |item| {
        items.push(match item {
            Item::Event(event) => event.name().into_owned(),
            Item::Member(member) => format!("{}={}", member.key, member.json),
            Item::Dropped => "dropped".to_owned(),
        });
        Ok(())
    });
    (items, end)
}
