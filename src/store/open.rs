//! Chooses an implementation of the window store from a URL, such as one that a configuration file gives.

use super::interface::Store;
use super::memory::MemoryStore;
use super::result::Result;

/// Opens the store that `url` names: `memory`, or one of the Redis URLs that `RedisOptions` accepts.
///
/// `namespace` is the prefix of every Redis key, and the memory store ignores it. This function makes no
/// connection, so it succeeds even while Redis is down.
pub fn open(url: &str, namespace: &str) -> Result<Box<dyn Store>> {
    if url == "memory" {
        return Ok(Box::new(MemoryStore::new()));
    }
    open_redis(url, namespace)
}

#[cfg(feature = "redis")]
fn open_redis(url: &str, namespace: &str) -> Result<Box<dyn Store>> {
    let store = super::redis::RedisOptions::new(url).namespace(namespace).open()?;
    Ok(Box::new(store))
}

/// Fails, because this build has no Redis support. The error leaves the URL out,
/// because a URL may contain a password.
#[cfg(not(feature = "redis"))]
fn open_redis(_url: &str, namespace: &str) -> Result<Box<dyn Store>> {
    Err(crate::error::store::StoreError::Invalid(format!(
        "the store {namespace:?} must be \"memory\", as this build has no Redis support"
    )))
}
