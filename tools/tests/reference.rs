//! `dyn-prof reference`, with an engine that stands in for torch.

use std::ffi::OsString;
use std::sync::mpsc;
use std::time::Duration;

use dyn_prof_tools::{Checker, Engine, Setup, run_with};
use dyn_prof_transport::{Address, Client, ClientOptions, Timeouts};

/// Answers with its setup and the call.
struct Echo(String);

impl Engine for Echo {
    fn python(&self) -> Result<std::path::PathBuf, String> {
        Err("it has none".into())
    }

    fn modules(&self) -> Result<std::collections::BTreeMap<String, std::path::PathBuf>, String> {
        Err("it has none".into())
    }

    fn start(&self, setup: &Setup) -> Result<Box<dyn Checker>, String> {
        let Setup { device, imports, max_output_bytes } = setup;
        if device == "none" {
            return Err("there is no such device".into());
        }
        Ok(Box::new(Self(format!("{device} {imports:?} {max_output_bytes} "))))
    }
}

impl Checker for Echo {
    fn check(&self, payload: &[u8]) -> Vec<u8> {
        [self.0.as_bytes(), payload].concat()
    }

    fn replay(&self, payload: &[u8]) -> Vec<u8> {
        self.check(payload)
    }
}

fn reference(flags: &str) -> u8 {
    let line = format!("dyn-prof reference {flags}");
    run_with(line.split(' ').map(OsString::from), Some(&Echo(String::new())))
}

#[test]
fn it_serves_with_its_flags_until_it_is_told_to_end() {
    let dir = tempfile::tempdir().unwrap();
    let flags = "--device xpu --import a --import b --max-output-mb 2 --max-frame-mb 1";
    let flags = format!("--listen {} {flags}", dir.path().display());
    let serving = std::thread::spawn(move || reference(&flags));

    let (sender, outcomes) = mpsc::channel();
    let options = ClientOptions { rank: 0, certs_dir: None, max_bytes: 4 << 20 };
    let timeouts = Timeouts { absence: Duration::from_secs(60), ..Timeouts::default() };
    let report = move |_, outcome| sender.send(outcome).unwrap();
    let client = Client::start_with(Address::Dir(dir.path().into()), options, timeouts, report);
    let client = client.unwrap();
    client.send(0, 0, "call".into());
    assert_eq!(outcomes.recv().unwrap().unwrap(), br#"xpu ["a", "b"] 2097152 call"#);
    client.send(1, 0, vec![0; (1 << 20) + 1]);
    assert!(outcomes.recv().unwrap().unwrap_err().contains("--max-frame-mb"));
    client.close();

    signal_hook::low_level::raise(signal_hook::consts::SIGTERM).unwrap();
    assert_eq!(serving.join().unwrap(), 0);
}

#[test]
fn what_cannot_be_served_is_bad_input() {
    for flags in ["--listen 0.0.0.0:0", "--listen calls", "--listen 127.0.0.1:0 --device none"] {
        assert_eq!(reference(flags), 2, "{flags}");
    }
    assert_eq!(dyn_prof_tools::run(["dyn-prof", "reference"].map(OsString::from)), 2);
}
