//! The usage ledger in Redis. It is in one slot, so that it has one sequence.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use redis::FromRedisValue;
use uuid::Uuid;

use super::RedisStore;
use super::codec::{bound, garbled};
use super::script::{self, Call, Script};
use crate::store::batch::PART;
use crate::store::ledger::*;
use crate::store::{BatchId, Millis, Result};
use crate::util::millis::duration_to_millis;

/// About how many fields one script reads.
const FIELDS: usize = 2 * PART;
const TENANTS: usize = PART / 4;

/// Whoever has edited the ledger by hand may have left anything in it.
type Text = Vec<u8>;

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// The number that a value starts with, or 0.
fn amount(value: &[u8]) -> u64 {
    let digits = value.split(|&byte| byte == b' ').next().unwrap_or_default();
    text(digits).parse().ok().filter(|&amount| amount <= MAX_AMOUNT).unwrap_or(0)
}

impl RedisStore {
    /// Runs a script that only reads, or is safe to repeat.
    fn on_ledger<T: FromRedisValue>(
        &self,
        script: &'static Script,
        args: impl FnOnce(Call) -> Call,
    ) -> Result<T> {
        let mut session = self.0.lock();
        let call = args(Call::new(script, session.ledger_key()));
        session.run(call)
    }

    /// Runs a script once, however often it is sent.
    fn change_ledger<T: FromRedisValue>(
        &self,
        script: &'static Script,
        id: Option<BatchId>,
        args: impl FnOnce(Call) -> Call,
    ) -> Result<T> {
        let mut session = self.0.lock();
        let call = Call::new(script, session.ledger_key());
        let call = args(session.numbered(call, id.map(|id| (id, 0))));
        session.run(call)
    }
}

impl Ledger for RedisStore {
    fn post(
        &self,
        batch: &[Posting<'_>],
        limits: LedgerLimits,
        id: BatchId,
    ) -> Result<Vec<(usize, PostingOutcome)>> {
        let add = |call: Call, posting: &Posting<'_>| {
            let Posting { tenant, resource, meter, is_stock, amount, at } = *posting;
            call.arg(&[tenant, resource, meter]).arg(is_stock).arg(amount).arg(bound(at))
        };
        let answer: Vec<(usize, usize)> = self.change_ledger(&script::POST, Some(id), |call| {
            batch.iter().fold(call.arg(limits.tenants).arg(limits.resources), add)
        })?;
        let remarks = [PostingOutcome::OverLimit, PostingOutcome::Refused, PostingOutcome::NewResource];
        answer.into_iter().map(|(place, code)| Ok((place, *remarks.get(code).ok_or_else(garbled)?))).collect()
    }

    fn set_instance(&self, name: &str, flushed: Option<(Uuid, Millis)>) -> Result<()> {
        self.change_ledger(&script::NOTE_INSTANCE, None, |call| {
            let call = call.arg(Uuid::now_v7().to_string()).arg(name);
            flushed.into_iter().fold(call, |call, (zone, time)| call.arg(bound(time)).arg(zone.to_string()))
        })
    }

    fn head(&self) -> Result<LedgerHead> {
        let (origin, sequence, tenants, place, instances): (Text, Text, u64, Text, Vec<(Text, Text)>) =
            self.on_ledger(&script::HEAD, |call| call)?;
        let instance = |(name, time): &(Text, Text)| (text(name), Millis(text(time).parse().unwrap_or(0)));
        Ok(LedgerHead {
            epoch: xxhash_rust::xxh3::xxh3_64(&origin) as u32,
            sequence: amount(&sequence),
            tenants,
            last_reconciled: text(&place),
            instances: instances.iter().map(instance).collect(),
        })
    }

    fn tenant_names(&self, after: &str, limit: usize) -> Result<Vec<String>> {
        let mut names: Vec<String> = Vec::new();
        loop {
            let (after, wanted) = (names.last().map_or(after, |last| last), (limit - names.len()).min(PART));
            let page: Vec<String> = self.on_ledger(&script::NAMES, |call| call.arg(after).arg(wanted))?;
            let is_last = page.len() < PART;
            names.extend(page);
            if is_last || names.len() >= limit {
                return Ok(names);
            }
        }
    }

    fn changed_tenants(&self, sequence: u64) -> Result<Vec<(String, u64)>> {
        let page: Vec<(String, f64)> =
            self.on_ledger(&script::CHANGED, |call| call.arg(sequence).arg(CHANGES_PAGE_SIZE))?;
        Ok(page.into_iter().map(|(name, sequence)| (name, sequence as u64)).collect())
    }

    fn totals(&self, tenants: &[String], day: Day, meters: &[String]) -> Result<Vec<Option<Totals>>> {
        let fields =
            meters.iter().flat_map(|meter| [format!("flow:{}:{meter}", day.0), format!("stock:{meter}")]);
        let (fields, mut all): (Vec<String>, _) = (fields.collect(), Vec::with_capacity(tenants.len()));
        for tenants in tenants.chunks((FIELDS / (fields.len() + 1)).clamp(1, TENANTS)) {
            let page: Vec<Option<(u64, Vec<Option<Text>>)>> =
                self.on_ledger(&script::TOTALS, |call| call.arg(fields.len()).arg(&fields).arg(tenants))?;
            all.extend(page.into_iter().map(|found| {
                let (resources, values) = found?;
                let amounts = |first: usize| {
                    let values = values.iter().skip(first).step_by(2);
                    meters
                        .iter()
                        .zip(values)
                        .filter_map(|(meter, value)| Some((meter.clone(), amount(value.as_ref()?))))
                        .collect()
                };
                Some(Totals { resources, flows: amounts(0), stocks: amounts(1) })
            }));
        }
        Ok(all)
    }

    fn breakdown(&self, tenant: &str, day: Day) -> Result<Option<BTreeMap<String, Totals>>> {
        type Fields = Vec<(Text, Text)>;
        let found: Option<(Vec<Text>, Fields, Fields)> =
            self.on_ledger(&script::BREAKDOWN, |call| call.arg(tenant).arg(day.0))?;
        let Some((resources, flows, stocks)) = found else { return Ok(None) };
        let row = |name: &Text| (text(name), Totals { resources: 1, ..Totals::default() });
        let mut rows: BTreeMap<String, Totals> = resources.iter().map(row).collect();
        for (fields, is_stock) in [(flows, false), (stocks, true)] {
            for (field, value) in fields {
                let field = text(&field);
                let Some((meter, resource)) = field.split_once(':') else { continue };
                let row = rows.entry(resource.into()).or_default();
                (if is_stock { &mut row.stocks } else { &mut row.flows })
                    .insert(meter.into(), amount(&value));
            }
        }
        Ok(Some(rows))
    }

    fn audit(&self, mut tenants: &[String], today: Day, oldest: Millis) -> Result<u64> {
        let (mut drifted, mut from_day): (BTreeSet<&String>, String) = Default::default();
        while !tenants.is_empty() {
            let (finished, corrected): (usize, Vec<usize>);
            (finished, from_day, corrected) = self.change_ledger(&script::AUDIT, None, |call| {
                let call = call.arg(today.0).arg(bound(oldest)).arg(&from_day).arg(FIELDS);
                call.arg(&tenants[..tenants.len().min(TENANTS)])
            })?;
            drifted.extend(corrected.iter().filter_map(|&place| tenants.get(place)));
            tenants = tenants.get(finished..).ok_or_else(garbled)?;
        }
        Ok(drifted.len() as u64)
    }

    fn set_last_reconciled(&self, tenant: &str) -> Result<()> {
        self.on_ledger(&script::SET_PLACE, |call| call.arg(tenant))
    }

    fn remove(&self, tenant: &str, resource: Option<&str>) -> Result<bool> {
        self.change_ledger(&script::REMOVE, None, |call| call.arg(tenant).arg(resource))
    }

    fn lease(&self, subject: &str, holder: Uuid, length: Duration) -> Result<bool> {
        self.change_ledger(&script::LEASE, None, |call| {
            call.arg(subject).arg(holder.to_string()).arg(duration_to_millis(length))
        })
    }
}
