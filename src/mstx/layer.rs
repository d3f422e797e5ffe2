//! `tracing` spans as ranges.

use std::cell::RefCell;

use tracing_core::Subscriber;
use tracing_core::span::Id;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use super::{Domain, Range};

thread_local! {
    static ENTERED: RefCell<Vec<(Id, Range)>> = const { RefCell::new(Vec::new()) };
}

/// Records each entry into a `tracing` span as a range, with the span's target as its domain.
///
/// ```
/// use tracing_subscriber::layer::SubscriberExt;
///
/// let subscriber = tracing_subscriber::registry().with(dyn_prof::mstx::TracingLayer::default());
/// ```
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct TracingLayer;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TracingLayer {
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if let Some(span) = super::recorder().and_then(|_| context.metadata(id)) {
            let range = Domain::new(span.target()).range(span.name());
            let _ = ENTERED.try_with(|entered| entered.borrow_mut().push((id.clone(), range)));
        }
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        let _ = ENTERED.try_with(|entered| {
            let mut entered = entered.borrow_mut();
            entered.iter().rposition(|(open, _)| open == id).map(|index| entered.remove(index))
        });
    }
}
