//! The state that one handle of the Redis store keeps between its script calls.
//!
//! A *handle* is one `RedisStore` value. A session does three things on top of its `RedisRouter`, which only
//! delivers each call to the right server:
//!
//! - It gives each call the prefix of its keys, which starts with the namespace.
//! - It numbers the calls that change something, so that `scripts/lib/once.lua` can ignore a call that
//!   arrives twice or out of order.
//! - It checks that the namespace's data is in the format that this program understands.
//!
//! Each prefix contains a hash tag, in braces. Redis Cluster puts all keys with the same tag in one slot,
//! which a script needs in order to use them together.

use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use redis::{FromRedisValue, Value};
use uuid::Uuid;

use super::call::Call;
use super::errors::unexpected_data;
use super::router::RedisRouter;
use super::script::{self, Script};
use crate::error::store::StoreError;
use crate::store::batch::WRITER_TTL;
use crate::store::result::Result;
use crate::store::writes::BatchId;

/// The version of the layout of keys and values that this program reads and writes.
const FORMAT_VERSION: u32 = 1;
/// How often the namespace's format is checked again, in case a newer program has migrated it.
const FORMAT_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// How long Redis remembers the latest call of an idle handle. A resent call that arrived after Redis had
/// forgotten it would be applied twice. So this outlasts the longest retry timeout, which is 10 minutes, plus
/// any delay in the network.
const HANDLE_TTL: Duration = Duration::from_secs(3600);
/// The ASCII characters that are percent-encoded in a metric's name. A brace would end the hash tag early.
const ESCAPED_IN_HASH_TAG: &AsciiSet = &CONTROLS.add(b'%').add(b'{').add(b'}');

/// One handle's conversation with Redis.
pub(super) struct Session {
    router: RedisRouter,
    /// The text with which every key starts.
    namespace: String,
    /// Identifies this handle to Redis, as the sender of numbered calls.
    handle_id: Uuid,
    /// The sequence number of this handle's latest numbered call.
    last_sequence: u64,
    /// The latest check of the format, or `None` if there has been none or the format was wrong.
    last_format_check: Option<FormatCheck>,
}

#[derive(Clone, Copy)]
struct FormatCheck {
    at: Instant,
    /// How many connections the router had attempted at the time of the check. A new connection makes
    /// another check due, because the server's contents may be different.
    connection_attempts: u64,
}

/// Identifies one part of a batch that has a [`BatchId`]. A batch is the list of operations that is given to
/// one of the store's write methods. A long batch is sent in several parts, each as a script call.
#[derive(Clone, Copy)]
pub(super) struct BatchPart {
    pub(super) id: BatchId,
    /// Which part of the batch this is, counted from 0.
    pub(super) number: usize,
}

impl Session {
    pub(super) fn new(router: RedisRouter, namespace: String) -> Session {
        Session { router, namespace, handle_id: Uuid::now_v7(), last_sequence: 0, last_format_check: None }
    }

    /// Creates a session on the same servers and namespace, with its own connections and call numbers.
    pub(super) fn duplicate(&self) -> Session {
        Session::new(self.router.duplicate(), self.namespace.clone())
    }

    pub(super) fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Returns a count that changes whenever calls may have started to reach another server process. The
    /// cursor of a Redis scan means something only to the process that issued it, so it is not valid after
    /// such a change.
    pub(super) fn disruptions(&self) -> u64 {
        self.router.disruptions()
    }
}

/// Starting calls. The caller adds the script's own arguments, and passes the call to [`Session::run`].
impl Session {
    /// Starts a call on the keys of one metric. Each metric has its own hash tag, so that metrics spread over
    /// the nodes of a cluster.
    pub(super) fn metric_call(&self, script: &'static Script, metric: &str) -> Call {
        let escaped_metric = utf8_percent_encode(metric, ESCAPED_IN_HASH_TAG);
        Call::new(script, format!("{}:{{m:{escaped_metric}}}:", self.namespace))
    }

    /// Starts a call on the store's list of metrics, in which each host announces those that it flushes.
    pub(super) fn metric_list_call(&self, script: &'static Script) -> Call {
        Call::new(script, format!("{}:{{metrics}}:", self.namespace))
    }

    /// Starts a call on the usage ledger.
    pub(super) fn ledger_call(&self, script: &'static Script) -> Call {
        Call::new(script, format!("{}:{{usage}}:", self.namespace))
    }

    /// Starts a call on one metric, of a script that uses `scripts/lib/once.lua`.
    pub(super) fn numbered_metric_call(&mut self, script: &'static Script, metric: &str) -> Call {
        let call = self.metric_call(script, metric);
        self.number_call(call, None)
    }

    /// Starts a call on the usage ledger, of a script that uses `scripts/lib/once.lua`.
    pub(super) fn numbered_ledger_call(&mut self, script: &'static Script) -> Call {
        let call = self.ledger_call(script);
        self.number_call(call, None)
    }

    /// Adds the seven arguments that `scripts/lib/once.lua` reads, to a call that has no arguments yet.
    ///
    /// The call then takes effect at most once, and never after a later call of this handle on the same keys.
    /// With a `batch_part`, it also does nothing if any other handle has applied that part, as when a new
    /// reader resends the batch of one that crashed.
    pub(super) fn number_call(&mut self, call: Call, batch_part: Option<BatchPart>) -> Call {
        self.last_sequence += 1;
        let call = add_sender(call, self.handle_id, self.last_sequence, HANDLE_TTL);
        match batch_part {
            Some(BatchPart { id, number }) => {
                add_sender(call, id.writer, id.sequence, WRITER_TTL).arg(number)
            }
            // The script still expects the four arguments that would describe the batch.
            None => call.arg(&[""; 4]),
        }
    }
}

/// Adds the three arguments that identify a call's sender and its place in the sender's sequence. A sender is
/// either this handle, or the `writer` of a [`BatchId`]. That `writer` is not a worker process: for a flush,
/// it is the zone's UUID.
fn add_sender(call: Call, sender: Uuid, sequence: u64, ttl: Duration) -> Call {
    call.arg(sender.to_string()).arg(format!("{sequence:016x}")).arg(ttl.as_secs())
}

/// Running calls.
impl Session {
    /// Runs one call, and converts its reply to `T`.
    pub(super) fn run<T: FromRedisValue>(&mut self, call: Call) -> Result<T> {
        let mut replies = self.run_pipeline(&[call])?;
        replies.pop().ok_or_else(unexpected_data)
    }

    /// Runs `calls` in one round trip per server, and converts each reply to `T`. The calls must all have
    /// different keys, because a retried call runs after the later ones, and so two calls on one key could
    /// swap places.
    pub(super) fn run_pipeline<T: FromRedisValue>(&mut self, calls: &[Call]) -> Result<Vec<T>> {
        if self.is_format_check_due() {
            self.check_format()?;
        }
        let replies = self.router.run(calls)?;
        replies.into_iter().map(parse_reply).collect()
    }

    fn is_format_check_due(&self) -> bool {
        let Some(check) = self.last_format_check else {
            return true;
        };
        let has_reconnected = check.connection_attempts != self.router.connection_attempts();
        check.at.elapsed() > FORMAT_CHECK_INTERVAL || has_reconnected
    }

    /// Fails if the namespace has another format than this program's. An unused namespace gets this format.
    fn check_format(&mut self) -> Result<()> {
        let version = self.read_format_version()?;
        if version != FORMAT_VERSION {
            self.last_format_check = None;
            let namespace = &self.namespace;
            return Err(StoreError::Rejected(format!(
                "the namespace {namespace:?} has format version {version}, \
                 and this program reads version {FORMAT_VERSION}"
            )));
        }
        self.last_format_check =
            Some(FormatCheck { at: Instant::now(), connection_attempts: self.router.connection_attempts() });
        Ok(())
    }

    fn read_format_version(&mut self) -> Result<u32> {
        let call = Call::new(&script::FORMAT, format!("{}:format", self.namespace)).arg(FORMAT_VERSION);
        let mut replies = if self.last_format_check.is_none() {
            self.router.run(&[call])?
        } else {
            // In a cluster the format key has a slot of its own, and trouble with that slot must not stop
            // every metric. So a repeated check does not retry. If the slot is unavailable, it assumes that
            // the format has not changed.
            match self.router.run_with_retry_timeout(&[call], Duration::ZERO) {
                Err(StoreError::Unavailable(_)) => return Ok(FORMAT_VERSION),
                result => result?,
            }
        };
        parse_reply(replies.pop().ok_or_else(unexpected_data)?)
    }
}

fn parse_reply<T: FromRedisValue>(reply: Value) -> Result<T> {
    T::from_redis_value(reply).map_err(|_| unexpected_data())
}
