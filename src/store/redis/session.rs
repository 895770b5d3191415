//! The state that one handle of the Redis store keeps between its script calls.
//!
//! A *handle* is one `RedisStore` value. A session does four things on top of its `RedisRouter`, which only
//! delivers each call to the right server:
//!
//! - It gives each call the prefix of its keys, which starts with the namespace.
//! - It numbers the calls that change something, so that `scripts/lib/once.lua` can ignore a call that
//!   arrives twice or out of order.
//! - It finds out from the replies to those calls whether Redis has lost data, and tells the `Monitor`.
//! - It checks that the namespace's data is in the format that this program understands.
//!
//! Each prefix contains a hash tag, in braces. Redis Cluster puts all keys with the same tag in one slot,
//! which a script needs in order to use them together.

use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use redis::{FromRedisValue, Value};
use uuid::Uuid;

use super::acknowledged::{AcknowledgedCall, AcknowledgedCalls};
use super::call::Call;
use super::errors::unexpected_data;
use super::format_check::FormatChecker;
use super::monitor::Monitor;
use super::router::RedisRouter;
use super::script::Script;
use crate::store::batch::WRITER_TTL;
use crate::store::result::Result;
use crate::store::writes::BatchId;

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
    acknowledged: AcknowledgedCalls,
    format_checker: FormatChecker,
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
        Session {
            router,
            namespace,
            handle_id: Uuid::now_v7(),
            last_sequence: 0,
            acknowledged: AcknowledgedCalls::default(),
            format_checker: FormatChecker::default(),
        }
    }

    /// Creates a session on the same servers and namespace, with its own connections and call numbers.
    pub(super) fn duplicate(&self) -> Session {
        let session = Session::new(self.router.duplicate(), self.namespace.clone());
        Session { format_checker: self.format_checker.duplicate(), ..session }
    }

    pub(super) fn namespace(&self) -> &str {
        &self.namespace
    }

    pub(super) fn monitor(&self) -> &Monitor {
        self.router.monitor()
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
        let mut call = add_sender(call, self.handle_id, self.last_sequence, HANDLE_TTL);
        call.sequence = Some(self.last_sequence);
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
        self.format_checker.check_if_due(&mut self.router, &self.namespace)?;
        let sent_at = Instant::now();
        let replies = self.router.run(calls)?;

        let mut parsed_replies = Vec::with_capacity(replies.len());
        for (call, mut reply) in calls.iter().zip(replies) {
            if let Some(sequence) = call.sequence {
                reply = self.open_numbered_reply(&call.key, AcknowledgedCall { sequence, sent_at }, reply)?;
            }
            parsed_replies.push(parse_reply(reply)?);
        }
        Ok(parsed_replies)
    }

    /// Returns the script's own part of the reply to a numbered call. The other part is the latest number that
    /// Redis had from this handle on `prefix`, which shows whether Redis has lost data.
    fn open_numbered_reply(
        &mut self,
        prefix: &str,
        mut call: AcknowledgedCall,
        reply: Value,
    ) -> Result<Value> {
        let (stored_sequence, script_reply): (String, Value) = parse_reply(reply)?;
        let stored_sequence = u64::from_str_radix(&stored_sequence, 16).map_err(|_| unexpected_data())?;
        if let Some(forgotten) = self.acknowledged.forgotten(prefix, stored_sequence) {
            self.monitor().record_forgotten_call(&self.namespace, forgotten.sent_at);
            // The monitor takes a call that was sent before it noticed a loss to be part of that loss. This
            // call ran after the loss, so if it is forgotten too, there has been another.
            call.sent_at = Instant::now();
        }
        self.acknowledged.record(prefix, call);
        Ok(script_reply)
    }
}

fn parse_reply<T: FromRedisValue>(reply: Value) -> Result<T> {
    T::from_redis_value(reply).map_err(|_| unexpected_data())
}
