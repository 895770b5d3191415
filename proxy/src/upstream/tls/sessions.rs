//! The TLS sessions that one thread keeps, so that a new connection to a server can skip the full handshake.
//!
//! As in nginx, only the latest session with each server is kept.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use openssl::error::ErrorStack;
use openssl::ex_data::Index;
use openssl::ssl::{Ssl, SslContextBuilder, SslSessionCacheMode};
use parking_lot::Mutex;

use crate::upstream::pool::PoolKey;

/// The most sessions that a thread keeps. With variables in `proxy_ssl_name`, there is no other bound.
const MAX_SESSIONS: usize = 1024;

/// Where a connection keeps its [`SessionSlot`], for OpenSSL's callback to find.
static SLOT_INDEX: LazyLock<Result<Index<Ssl, SessionSlot>, ErrorStack>> = LazyLock::new(Ssl::new_ex_index);

/// A thread's sessions. A session is resumed only where its connection could have been reused, which is for
/// the same address, name and rules of verification.
#[derive(Default)]
pub(crate) struct SessionCache(Mutex<HashMap<PoolKey, SessionSlot>>);

impl SessionCache {
    /// Returns the slot for the connections that have `key`. A full cache starts afresh.
    pub(crate) fn slot(&self, key: PoolKey) -> SessionSlot {
        let mut slots = self.0.lock();
        if slots.len() >= MAX_SESSIONS && !slots.contains_key(&key) {
            slots.clear();
        }
        slots.entry(key).or_default().clone()
    }
}

/// The place for the latest session with one server, in DER. Clones share the place.
#[derive(Clone, Default)]
pub(crate) struct SessionSlot(Arc<Mutex<Option<Vec<u8>>>>);

impl SessionSlot {
    /// Makes the connections of a context save their sessions. That takes a callback, because in TLS 1.3 a
    /// server sends a session only after the handshake.
    pub(super) fn enable_saving(context: &mut SslContextBuilder) {
        context.set_session_cache_mode(SslSessionCacheMode::CLIENT | SslSessionCacheMode::NO_INTERNAL);
        context.set_new_session_callback(|ssl, session| {
            if let Ok(index) = &*SLOT_INDEX
                && let Some(slot) = ssl.ex_data(*index)
            {
                *slot.0.lock() = session.to_der().ok();
            }
        });
    }

    /// Makes a new connection offer the slot's session, and save its own sessions in the slot.
    pub(super) fn attach_to(&self, ssl: &mut Ssl) -> Result<(), ErrorStack> {
        ssl.set_ex_data(SLOT_INDEX.clone()?, self.clone());
        if let Some(session) = &*self.0.lock() {
            // Without the session, the connection does a full handshake.
            let _ = shmeter_openssl::offer_session(ssl, session);
        }
        Ok(())
    }

    /// Forgets the session.
    pub(super) fn clear(&self) {
        *self.0.lock() = None;
    }
}
