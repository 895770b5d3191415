//! Asking the name servers of the `resolver` directive for a host's addresses, while a request waits.
//!
//! A client may be able to choose the names, so the cache has a fixed size. No lookup blocks its thread.

mod error;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod lookup;
mod message;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use self::error::ResolveError;
pub(crate) use self::lookup::NameServers;

/// The most names that one resolver remembers in each writer.
const MAX_CACHED_NAMES: usize = 4096;
/// The bounds on how long an answer is kept. The shortest spares the name server a query for each request.
const MIN_LIFETIME: Duration = Duration::from_secs(1);
const MAX_LIFETIME: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// One `resolver` directive, shared by the threads of a writer.
pub(crate) struct Resolver {
    servers: NameServers,
    /// How long every answer is kept. With `None`, each answer says that itself.
    valid: Option<Duration>,
    cache: Mutex<HashMap<Box<str>, Arc<Lookup>>>,
}

/// A lookup, which is empty until it has ended. The requests that need one name at once share one lookup.
type Lookup = OnceCell<Result<CachedAnswer, ResolveError>>;

struct CachedAnswer {
    /// There is at least one address.
    addresses: Vec<IpAddr>,
    expires: Instant,
    /// How many requests have used the answer. Each starts at the next address.
    uses: AtomicUsize,
}

impl Resolver {
    pub(crate) fn new(servers: NameServers, valid: Option<Duration>) -> Resolver {
        Resolver { servers, valid, cache: Mutex::default() }
    }

    /// Returns the addresses of `host`, in the order in which one request should try them.
    pub(crate) async fn resolve(&self, host: &str, timeout: Duration) -> Result<Vec<IpAddr>, ResolveError> {
        let name = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
        let lookup = self.find_or_add(&name);
        let answer =
            lookup.get_or_init(|| self.look_up(&name, timeout)).await.as_ref().map_err(|error| *error)?;
        let mut addresses = answer.addresses.clone();
        addresses.rotate_left(answer.uses.fetch_add(1, Relaxed) % answer.addresses.len());
        Ok(addresses)
    }

    fn find_or_add(&self, name: &str) -> Arc<Lookup> {
        let now = Instant::now();
        let mut cache = self.cache.lock();
        if let Some(lookup) = cache.get(name).filter(|lookup| is_current(lookup, now)) {
            return lookup.clone();
        }
        if cache.len() >= MAX_CACHED_NAMES {
            cache.retain(|_, lookup| is_current(lookup, now));
            // Making room for many names at once keeps a flood of new names from walking the cache each time.
            if cache.len() >= MAX_CACHED_NAMES / 2 {
                cache.clear();
            }
        }
        let lookup = Arc::new(Lookup::new());
        cache.insert(name.into(), lookup.clone());
        lookup
    }

    async fn look_up(&self, name: &str, timeout: Duration) -> Result<CachedAnswer, ResolveError> {
        let found = self.servers.find_addresses(name, timeout).await?;
        let lifetime = self.valid.unwrap_or(found.lifetime).clamp(MIN_LIFETIME, MAX_LIFETIME);
        Ok(CachedAnswer {
            addresses: found.addresses,
            expires: Instant::now() + lifetime,
            uses: AtomicUsize::new(0),
        })
    }
}

/// Returns whether a new request may use `lookup`. As in nginx, a failure is not remembered.
fn is_current(lookup: &Lookup, now: Instant) -> bool {
    match lookup.get() {
        None => true,
        Some(Ok(answer)) => now < answer.expires,
        Some(Err(_)) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_stays_within_its_size() {
        let servers = NameServers { addresses: Vec::new(), wants_ipv4: true, wants_ipv6: true };
        let resolver = Resolver::new(servers, None);
        for number in 0..3 * MAX_CACHED_NAMES {
            let lookup = resolver.find_or_add(&number.to_string());
            assert!(Arc::ptr_eq(&lookup, &resolver.find_or_add(&number.to_string())));
            assert!(resolver.cache.lock().len() <= MAX_CACHED_NAMES);
        }
    }
}
