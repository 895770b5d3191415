//! Checks that a namespace's data is in the format that this program understands.
//!
//! The key `NAMESPACE:format` has the format's version. It is read before a store's first call, and again from
//! time to time, in case a newer program has migrated the namespace.
//!
//! In a cluster that key has a slot of its own, and trouble with that slot must not stop every metric. So there
//! the *handles* (the `RedisStore` values) of one store share their checks, and go on if the key cannot be read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::FromRedisValue;

use super::call::Call;
use super::errors::unexpected_data;
use super::router::RedisRouter;
use super::script;
use crate::error::store::StoreError;
use crate::store::result::Result;

/// The version of the layout of keys and values that this program reads and writes.
const FORMAT_VERSION: u32 = 1;
/// The time between two checks.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// For how long the first check on a cluster is retried. That is enough to find the key's node.
const CLUSTER_RETRY_TIMEOUT: Duration = Duration::from_millis(250);
/// A check on a cluster that gets no answer is repeated after this multiple of the time that it took, so that
/// a node that hangs cannot take up most of a handle's time.
const FAILED_CHECK_FACTOR: u32 = 5;

/// Decides when one handle checks the format.
#[derive(Default)]
pub(super) struct FormatChecker {
    /// Without a cluster: this handle's latest check, or `None` if there has been none or the format was wrong.
    last_check: Option<Check>,
    /// In a cluster: when one of the store's handles is to check next. With `None`, each of them must check.
    cluster_check_due: Arc<Mutex<Option<Instant>>>,
}

#[derive(Clone, Copy)]
struct Check {
    at: Instant,
    /// How many connections the router had attempted at the time of the check. A new connection makes
    /// another check due, because the server's contents may be different.
    connection_attempts: u64,
}

impl FormatChecker {
    /// Creates the checker for another handle of the same store.
    pub(super) fn duplicate(&self) -> FormatChecker {
        FormatChecker { last_check: None, cluster_check_due: self.cluster_check_due.clone() }
    }

    /// Fails if a check is due, and finds another format than this program's. An unused namespace gets this
    /// program's format.
    pub(super) fn check_if_due(&mut self, router: &mut RedisRouter, namespace: &str) -> Result<()> {
        if router.is_cluster() {
            self.check_cluster(router, namespace)
        } else {
            self.check_server(router, namespace)
        }
    }

    fn check_server(&mut self, router: &mut RedisRouter, namespace: &str) -> Result<()> {
        let result = match self.last_check {
            None => check(router, namespace, router.retry_timeout()),
            Some(last) => {
                let has_reconnected = last.connection_attempts != router.connection_attempts();
                if last.at.elapsed() < CHECK_INTERVAL && !has_reconnected {
                    return Ok(());
                }
                // If the server is unavailable, the caller's own call will retry, and report that.
                match check(router, namespace, Duration::ZERO) {
                    Err(StoreError::Unavailable(_)) => Ok(()),
                    result => result,
                }
            }
        };
        let this_check = Check { at: Instant::now(), connection_attempts: router.connection_attempts() };
        self.last_check = result.is_ok().then_some(this_check);
        result
    }

    fn check_cluster(&self, router: &mut RedisRouter, namespace: &str) -> Result<()> {
        let began = Instant::now();
        let retry_timeout = match &mut *self.cluster_check_due.lock() {
            None => CLUSTER_RETRY_TIMEOUT,
            Some(due) if began < *due => return Ok(()),
            Some(due) => {
                // This keeps the other handles from checking meanwhile.
                *due = began + CHECK_INTERVAL;
                Duration::ZERO
            }
        };
        let delay = match check(router, namespace, retry_timeout) {
            Ok(()) => CHECK_INTERVAL,
            Err(StoreError::Unavailable(_)) => {
                (began.elapsed() * FAILED_CHECK_FACTOR).clamp(CLUSTER_RETRY_TIMEOUT, CHECK_INTERVAL)
            }
            Err(error) => {
                *self.cluster_check_due.lock() = None;
                return Err(error);
            }
        };
        *self.cluster_check_due.lock() = Some(Instant::now() + delay);
        Ok(())
    }
}

/// Reads the namespace's format, and fails if it is not this program's.
fn check(router: &mut RedisRouter, namespace: &str, retry_timeout: Duration) -> Result<()> {
    let call = Call::new(&script::FORMAT, format!("{namespace}:format")).arg(FORMAT_VERSION);
    let reply = router.run_with_retry_timeout(&[call], retry_timeout)?.pop().ok_or_else(unexpected_data)?;
    let version = u32::from_redis_value(reply).map_err(|_| unexpected_data())?;
    if version != FORMAT_VERSION {
        return Err(StoreError::Rejected(format!(
            "the namespace {namespace:?} has format version {version}, \
             and this program reads version {FORMAT_VERSION}"
        )));
    }
    Ok(())
}
