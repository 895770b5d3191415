//! The calls of one handle that Redis has acknowledged, by which the handle finds out that Redis has lost data.
//!
//! A *handle* is one `RedisStore` value. It numbers each call that changes something. For each key prefix, Redis
//! keeps the handle's latest number, and returns it to the next call. So a number that is missing, or lower
//! than one that Redis has acknowledged, proves a loss.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// How long an acknowledged call is remembered. Redis rightly forgets a call after an hour (`HANDLE_TTL` in
/// `session.rs`), so this must be well below that.
const MEMORY: Duration = Duration::from_secs(1800);

/// A numbered call that Redis has answered.
#[derive(Clone, Copy)]
pub(super) struct AcknowledgedCall {
    pub(super) sequence: u64,
    pub(super) sent_at: Instant,
}

/// The latest acknowledged call on each key prefix.
#[derive(Default)]
pub(super) struct AcknowledgedCalls {
    latest: HashMap<String, AcknowledgedCall>,
}

impl AcknowledgedCalls {
    /// Returns the call on `prefix` that Redis has forgotten, if any. `stored_sequence` is the latest number that
    /// Redis has on that prefix, or 0 if it has none.
    pub(super) fn forgotten(&self, prefix: &str, stored_sequence: u64) -> Option<AcknowledgedCall> {
        let call = self.latest.get(prefix).copied()?;
        let should_be_stored = call.sent_at.elapsed() < MEMORY;
        (should_be_stored && stored_sequence < call.sequence).then_some(call)
    }

    pub(super) fn record(&mut self, prefix: &str, call: AcknowledgedCall) {
        if let Some(latest) = self.latest.get_mut(prefix) {
            *latest = call;
            return;
        }
        // Dropping the old calls just before the map would grow bounds its size, at little cost.
        if self.latest.len() == self.latest.capacity() {
            self.latest.retain(|_, call| call.sent_at.elapsed() < MEMORY);
        }
        self.latest.insert(prefix.to_owned(), call);
    }
}
