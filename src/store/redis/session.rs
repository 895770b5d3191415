//! One handle's conversation with Redis: naming keys, numbering calls, and checking the format.

use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use redis::FromRedisValue;
use uuid::Uuid;

use super::codec::{self, garbled};
use super::link::Link;
use super::script::{self, Call, Script};
use crate::store::batch::{self, Group, Operation, Refusals, WRITER_MEMORY};
use crate::store::{BatchId, Receipt, Result, StoreError};

const FORMAT: u32 = 1;
/// How often the format is looked at again, in case a newer host has migrated the namespace.
const FORMAT_CHECK: Duration = Duration::from_secs(10);
/// How long Redis remembers an idle handle. It outlasts the longest patience, and any delay on the way.
const HANDLE_MEMORY: Duration = Duration::from_secs(3600);
/// Braces would end the hash tag that keeps a metric's keys together.
const IN_TAG: &AsciiSet = &CONTROLS.add(b'%').add(b'{').add(b'}');

/// The first word of the answer of a script that works in steps. See `claims.lua`.
pub(super) mod status {
    pub(in super::super) const DONE: i64 = 0;
    pub(in super::super) const MORE: i64 = 1;
    pub(in super::super) const SETTLED: i64 = 2;
    pub(in super::super) const LEVELS_CHANGED: i64 = 3;
    pub(in super::super) const REFUSED: i64 = 4;
}

pub(super) struct Session {
    link: Link,
    pub(super) namespace: String,
    /// This handle's latest call.
    latest: BatchId,
    /// When the format was last found right, and how many connections had been made by then.
    checked: Option<(Instant, u64)>,
}

impl Session {
    pub(super) fn new(link: Link, namespace: String) -> Session {
        Session { link, namespace, latest: BatchId { writer: Uuid::now_v7(), sequence: 0 }, checked: None }
    }

    /// A session with the same Redis, and connections of its own.
    pub(super) fn another(&self) -> Session {
        Session::new(self.link.another(), self.namespace.clone())
    }

    /// Starts a call that only reads.
    pub(super) fn reading(&self, script: &'static Script, metric: &str) -> Call {
        Call::new(script, format!("{}:{{m:{}}}:", self.namespace, utf8_percent_encode(metric, IN_TAG)))
    }

    /// Starts a call that changes something, after all that this handle has started before.
    pub(super) fn changing(&mut self, script: &'static Script, metric: &str) -> Call {
        self.numbered(self.reading(script, metric), None)
    }

    pub(super) fn ledger_key(&self) -> String {
        format!("{}:{{usage}}:", self.namespace)
    }

    /// Makes a call take effect once, and also once as a part of a named batch if it is one.
    pub(super) fn numbered(&mut self, call: Call, named: Option<(BatchId, usize)>) -> Call {
        let identify = |call: Call, id: BatchId, memory: Duration| {
            call.arg(id.writer.to_string()).arg(format!("{:016x}", id.sequence)).arg(memory.as_secs())
        };
        self.latest.sequence += 1;
        let call = identify(call, self.latest, HANDLE_MEMORY);
        match named {
            Some((id, part)) => identify(call, id, WRITER_MEMORY).arg(part),
            None => call.arg(&[""; 4]),
        }
    }

    /// Runs a call that goes on from a scan's `cursor`. `None` if it may have reached another server
    /// than the one that gave the cursor, where that would mean another place.
    pub(super) fn run_scan<T: FromRedisValue>(&mut self, call: Call, cursor: &str) -> Result<Option<T>> {
        let before = self.link.upsets;
        Ok(Some(self.run(call)?).filter(|_| cursor == "0" || self.link.upsets == before))
    }

    pub(super) fn run<T: FromRedisValue>(&mut self, call: Call) -> Result<T> {
        self.run_all(&[call])?.pop().ok_or_else(garbled)
    }

    fn run_all<T: FromRedisValue>(&mut self, calls: &[Call]) -> Result<Vec<T>> {
        if self
            .checked
            .is_none_or(|(at, connects)| at.elapsed() > FORMAT_CHECK || connects != self.link.connects)
        {
            self.check_format()?;
        }
        self.link
            .run(calls)?
            .into_iter()
            .map(|answer| T::from_redis_value(answer).map_err(|_| garbled()))
            .collect()
    }

    fn check_format(&mut self) -> Result<()> {
        let call = Call::new(&script::FORMAT, format!("{}:format", self.namespace)).arg(FORMAT);
        // In a cluster this key has a slot of its own, whose trouble must not stop every metric.
        let answers = match self.checked {
            None => self.link.run(&[call]),
            Some(_) => self.link.run_within(&[call], Duration::ZERO),
        };
        let found = match answers {
            Err(StoreError::Unavailable(_)) if self.checked.is_some() => Some(FORMAT),
            answers => answers?.pop().and_then(|answer| u32::from_redis_value(answer).ok()),
        };
        match found.ok_or_else(garbled)? {
            FORMAT => self.checked = Some((Instant::now(), self.link.connects)),
            other => {
                self.checked = None;
                let namespace = &self.namespace;
                let cause = format!(
                    "the namespace {namespace:?} has format version {other}, and this program reads version {FORMAT}"
                );
                return Err(StoreError::Rejected(cause));
            }
        }
        Ok(())
    }

    /// Sends a batch. `finish` adds a group's own arguments to its call.
    pub(super) fn write<T: Operation>(
        &mut self,
        script: &'static Script,
        batch: &[T],
        id: Option<BatchId>,
        finish: impl Fn(Call, &Group<'_, T>) -> Call,
    ) -> Result<Receipt> {
        batch::apply_in_parts(batch, id.is_some(), |part, groups| {
            let named = id.map(|id| (id, part));
            let calls: Vec<Call> = groups
                .iter()
                .map(|group| finish(self.numbered(self.reading(script, group.metric), named), group))
                .collect();
            let answers: Vec<Vec<(usize, i64)>> = self.run_all(&calls)?;
            let refused = groups.iter().zip(answers).flat_map(|(group, answer)| {
                answer
                    .into_iter()
                    .map(|(place, code)| Some((group.operations.get(place)?.0, codec::refusal(code)?)))
            });
            refused.collect::<Option<Refusals>>().ok_or_else(garbled)
        })
    }
}
