//! The reference that is a `dyn-prof reference` somewhere else.

use std::sync::Arc;
use std::time::Duration;

use dyn_prof::Error;
use dyn_prof::embed::{Reference, ReportSink};
use dyn_prof_analysis::crosscheck::Call;
use dyn_prof_protocol::request::CrosscheckOptions;
use dyn_prof_transport::{Address, Client, ClientOptions};

struct Remote {
    client: Client,
    reports: Arc<ReportSink>,
}

pub fn connect(
    options: &CrosscheckOptions,
    max_bytes: usize,
    reports: Arc<ReportSink>,
) -> Result<Arc<dyn Reference>, Error> {
    let address = Address::parse(options.reference.as_deref().unwrap_or_default())?;
    let options =
        ClientOptions { rank: reports.rank(), certs_dir: options.certs_dir.clone(), max_bytes };
    let theirs = reports.clone();
    let client = Client::start(address, options, move |number, outcome| {
        let unreadable =
            |_| "the reference's answer is unreadable; run the same version there".to_owned();
        theirs.deliver(
            number,
            outcome.and_then(|report| serde_json::from_slice(&report).map_err(unreadable)),
        );
    })?;
    Ok(Arc::new(Remote { client, reports }))
}

impl Reference for Remote {
    fn submit(&self, number: u64, step: u64, call: Arc<Call>) {
        match call.encode() {
            Ok(payload) => {
                self.client.send_within(number, step, payload, || self.reports.max_wait())
            }
            Err(why) => self.reports.deliver(number, Err(why)),
        }
    }

    fn close(&self, max_wait: Duration) {
        self.client.close_within(max_wait);
    }
}
