//! What a store reports about data that it has lost, or may lose, without failing a call.
//!
//! The type here is `pub` only because a hidden method of `Store` returns it. This module is private to the
//! crate, so users cannot name it.

/// The findings of all the handles of one store. The counts start at 0 when the store is opened.
#[derive(Clone, Debug, Default)]
pub struct StoreHealth {
    /// How many times the store was found to have lost writes that it had acknowledged.
    pub(crate) data_losses: u64,
    /// How many keys Redis has evicted under a policy that does not spare the store's keys.
    pub(crate) evicted_keys: u64,
    /// Redis's `maxmemory-policy`, if it is one that does not spare the store's keys.
    pub(crate) unsafe_eviction_policy: Option<String>,
}
