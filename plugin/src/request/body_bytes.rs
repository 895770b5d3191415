//! How much of an open request's bodies is in the built-in byte counters already.

/// Sizes of a request's own body and of its response's body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct BodyBytes {
    pub(crate) received: u64,
    pub(crate) sent: u64,
}

impl BodyBytes {
    /// Raises these sizes to `totals`, and returns by how much they have risen.
    pub(crate) fn advance_to(&mut self, totals: BodyBytes) -> BodyBytes {
        let received = totals.received.saturating_sub(self.received);
        let sent = totals.sent.saturating_sub(self.sent);
        self.received += received;
        self.sent += sent;
        BodyBytes { received, sent }
    }
}
