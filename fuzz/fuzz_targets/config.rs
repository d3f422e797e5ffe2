//! Any file is refused in one line, or is a request that reaches the ranks unchanged.

#![no_main]

use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::Message;
use dyn_prof_protocol::request;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    match request::parse_rules(file) {
        Err(error) => assert_one_line(&error.to_string()),
        Ok(rules) => rules.warnings.iter().for_each(|warning| assert_one_line(warning)),
    }
    match request::parse(file) {
        Err(error) => assert_one_line(&error.to_string()),
        Ok(parsed) => {
            parsed.warnings.iter().for_each(|warning| assert_one_line(warning));
            let sent = Message::of_save(Id::of_save(0, 0), parsed);
            let bytes = serde_json::to_vec(&sent).expect("the monitor can post it");
            let heard: Message = serde_json::from_slice(&bytes).expect("a rank can read it");
            assert_eq!(heard, sent);
        }
    }
});

fn assert_one_line(text: &str) {
    assert!(!text.is_empty() && !text.contains(char::is_control), "{text:?}");
}
