//! How to open a [`RedisStore`].

use std::time::Duration;

use super::RedisStore;
use super::dial::Dialer;
use super::link::Link;
use super::session::Session;
use super::url::Url;
use crate::store::{Result, StoreError};

/// A call that went on for much longer could outlast what Redis remembers of its handle.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// How to open a [`RedisStore`].
///
/// | URL | For |
/// |---|---|
/// | `redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE]` | one server |
/// | `redis+sentinel://[USER:PASSWORD@]HOST,HOST/NAME[/DATABASE]` | the primary that sentinels call `NAME` |
/// | `redis+cluster://[USER:PASSWORD@]HOST,HOST` | a cluster, by some of its nodes |
///
/// `rediss` in place of `redis` is TLS, and `?ca=FILE` then trusts those certificates in place of the
/// system's. Sentinels that need a login of their own take `?sentinel_user=&sentinel_password=`.
#[derive(Clone)]
pub struct RedisOptions {
    url: String,
    namespace: String,
    timeout: Duration,
    patience: Duration,
}

impl RedisOptions {
    /// Options for the Redis at `url`.
    pub fn new(url: impl Into<String>) -> RedisOptions {
        let (timeout, patience) = (Duration::from_secs(2), Duration::from_secs(5));
        RedisOptions { url: url.into(), namespace: "shmeter".into(), timeout, patience }
    }

    /// What every key starts with. It may not hold braces, and the default is `shmeter`.
    #[must_use]
    pub fn namespace(self, namespace: impl Into<String>) -> RedisOptions {
        RedisOptions { namespace: namespace.into(), ..self }
    }

    /// How long to wait for a connection or a reply before trying anew. The default is 2 seconds.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> RedisOptions {
        RedisOptions { timeout: timeout.clamp(Duration::from_millis(1), LONGEST_WAIT), ..self }
    }

    /// How long to go on trying a round trip before the call fails. The default is 5 seconds,
    /// and the most is 10 minutes.
    #[must_use]
    pub fn patience(self, patience: Duration) -> RedisOptions {
        RedisOptions { patience: patience.min(LONGEST_WAIT), ..self }
    }

    /// Checks the options. The store connects at its first call, and again whenever it needs to.
    pub fn open(&self) -> Result<RedisStore> {
        let url = Url::parse(&self.url)
            .map_err(|cause| StoreError::Invalid(format!("the Redis URL is invalid: {cause}")))?;
        if self.namespace.is_empty() || self.namespace.contains(['{', '}']) {
            return Err(StoreError::Invalid(format!(
                "the namespace {:?} must not be empty or hold braces",
                self.namespace
            )));
        }
        let link = Link::new(Dialer::new(url, self.timeout)?, self.patience);
        Ok(RedisStore(Session::new(link, self.namespace.clone()).into()))
    }
}
