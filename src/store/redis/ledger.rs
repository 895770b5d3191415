//! The Redis store's implementation of the [`Ledger`] trait, whose documentation specifies each method.
//!
//! The usage ledger records what each tenant has used. Its logic is in `scripts/ledger/`, where each file's
//! header describes the arguments and the reply. In a cluster, all of the ledger's keys are in one hash slot,
//! so that one counter can number the changes to all tenants. A *poller*, such as a billing system, asks for
//! the tenants that have changed since a given number.
//!
//! An operator may have edited the ledger by hand. So values are read as bytes and parsed leniently, and one
//! damaged value does not make a whole read fail.
//!
//! - A *resource* is a part of a tenant's usage that is counted separately, such as one bucket of files.
//! - A *meter* is one flow or stock.
//! - A *posting* is one update to one meter of one resource.
//!
//! A *call* is one run of a script, and one method may make several. A call whose reply is lost is sent
//! again, for as long as `RedisOptions::patience` allows. A *numbered* call carries a serial number by which
//! Redis recognises the repeat, so it takes effect once. Those numbers are unrelated to the numbers of
//! changes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use super::codec::clamp_time;
use super::errors::unexpected_data;
use super::script;
use super::session::BatchPart;
use super::store::RedisStore;
use crate::store::ledger::{
    CHANGES_PAGE_SIZE, Day, Ledger, LedgerHead, LedgerLimits, MAX_AMOUNT, Posting, PostingOutcome, Totals,
};
use crate::store::result::Result;
use crate::store::writes::BatchId;
use crate::util::millis::{Millis, duration_to_millis};

// Redis serves no other client while a script runs, so these limits keep each call short.
/// About how many hash fields one call reads.
const FIELDS_PER_CALL: usize = 2000;
/// The maximum number of tenants whose meters one call reads or audits.
const TENANTS_PER_CALL: usize = 250;
/// The maximum number of tenants' names that one call lists.
const NAMES_PER_CALL: usize = 1000;

/// A stored name or value, which may not be valid UTF-8.
type Bytes = Vec<u8>;
/// The fields of a Redis hash, each with its value.
type HashEntries = Vec<(Bytes, Bytes)>;
/// What `totals.lua` returns for a known tenant: its number of resources, and each requested field's value.
type TotalsReply = (u64, Vec<Option<Bytes>>);

impl Ledger for RedisStore {
    fn post(
        &self,
        batch: &[Posting<'_>],
        limits: LedgerLimits,
        id: BatchId,
    ) -> Result<Vec<(usize, PostingOutcome)>> {
        let mut session = self.session.lock();
        let call = session.ledger_call(&script::LEDGER_POST);
        // The store's other batches may take several calls, called parts. A batch of postings always goes in
        // one call, which is part 0.
        let call = session.number_call(call, Some(BatchPart { id, number: 0 }));
        let mut call = call.arg(limits.tenants).arg(limits.resources);
        for posting in batch {
            call = call.arg(posting.tenant).arg(posting.resource).arg(posting.meter);
            call = call.arg(posting.is_stock).arg(posting.amount).arg(clamp_time(posting.at));
        }
        let reply: Vec<(usize, usize)> = session.run(call)?;

        let mut outcomes = Vec::with_capacity(reply.len());
        for (index, code) in reply {
            outcomes.push((index, decode_outcome(code)?));
        }
        Ok(outcomes)
    }

    fn set_instance(&self, name: &str, flushed: Option<(Uuid, Millis)>) -> Result<()> {
        // The script stores this UUID only if the ledger is new or has been emptied. `head` hashes the stored
        // UUID into the ledger's epoch, and a new epoch tells a poller that the numbers of changes which it
        // has seen are no longer valid.
        let new_origin = Uuid::now_v7().to_string();
        let mut session = self.session.lock();
        let mut call = session.numbered_ledger_call(&script::LEDGER_SET_INSTANCE).arg(new_origin).arg(name);
        if let Some((zone, flushed_through)) = flushed {
            call = call.arg(clamp_time(flushed_through)).arg(zone.to_string());
        }
        session.run(call)
    }

    fn head(&self) -> Result<LedgerHead> {
        let mut session = self.session.lock();
        let call = session.ledger_call(&script::LEDGER_HEAD);
        let reply: (Bytes, Bytes, u64, Bytes, HashEntries) = session.run(call)?;
        let (history_id, sequence, tenants, last_reconciled, instance_entries) = reply;

        let mut instances = BTreeMap::new();
        for (name, flushed_through) in instance_entries {
            let flushed_through = to_text(&flushed_through).parse().unwrap_or(0);
            instances.insert(to_text(&name), Millis(flushed_through));
        }
        Ok(LedgerHead {
            epoch: xxh3_64(&history_id) as u32,
            sequence: parse_amount(&sequence),
            tenants,
            last_reconciled: to_text(&last_reconciled),
            instances,
        })
    }

    fn tenant_names(&self, after: &str, limit: usize) -> Result<Vec<String>> {
        let mut names: Vec<String> = Vec::new();
        loop {
            let page_after = names.last().map_or(after, String::as_str);
            let page_limit = (limit - names.len()).min(NAMES_PER_CALL);
            let mut session = self.session.lock();
            let call = session.ledger_call(&script::LEDGER_TENANT_NAMES).arg(page_after).arg(page_limit);
            let page: Vec<String> = session.run(call)?;

            let is_last_page = page.len() < NAMES_PER_CALL;
            names.extend(page);
            if is_last_page || names.len() >= limit {
                return Ok(names);
            }
        }
    }

    fn changed_tenants(&self, sequence: u64) -> Result<Vec<(String, u64)>> {
        let mut session = self.session.lock();
        let call = session.ledger_call(&script::LEDGER_CHANGED_TENANTS).arg(sequence).arg(CHANGES_PAGE_SIZE);
        // The sequence numbers are the scores of a sorted set, and scores are floats.
        let page: Vec<(String, f64)> = session.run(call)?;
        Ok(page.into_iter().map(|(name, score)| (name, score as u64)).collect())
    }

    fn totals(&self, tenants: &[String], day: Day, meters: &[String]) -> Result<Vec<Option<Totals>>> {
        // The names do not say which meters are flows and which are stocks, so ask for both fields of each.
        let mut fields = Vec::new();
        for meter in meters {
            fields.push(format!("flow:{}:{meter}", day.0));
            fields.push(format!("stock:{meter}"));
        }
        // Counting a tenant's resources costs about as much as one more field.
        let tenants_per_call = (FIELDS_PER_CALL / (fields.len() + 1)).clamp(1, TENANTS_PER_CALL);

        let mut all_totals = Vec::with_capacity(tenants.len());
        for chunk in tenants.chunks(tenants_per_call) {
            let mut session = self.session.lock();
            let call = session.ledger_call(&script::LEDGER_TOTALS).arg(fields.len()).arg(&fields).arg(chunk);
            let replies: Vec<Option<TotalsReply>> = session.run(call)?;
            for reply in replies {
                all_totals.push(reply.map(|reply| parse_totals(reply, meters)));
            }
        }
        Ok(all_totals)
    }

    fn breakdown(&self, tenant: &str, day: Day) -> Result<Option<BTreeMap<String, Totals>>> {
        let mut session = self.session.lock();
        let call = session.ledger_call(&script::LEDGER_BREAKDOWN).arg(tenant).arg(day.0);
        let reply: Option<(Vec<Bytes>, HashEntries, HashEntries)> = session.run(call)?;
        let Some((resources, flows, stocks)) = reply else {
            return Ok(None);
        };

        let mut rows = BTreeMap::new();
        for resource in resources {
            rows.insert(to_text(&resource), Totals { resources: 1, ..Totals::default() });
        }
        // A resource that has been removed can still have flows. It gets a row with `resources` at 0.
        for flow in parse_meter_entries(flows) {
            rows.entry(flow.resource).or_default().flows.insert(flow.meter, flow.amount);
        }
        for stock in parse_meter_entries(stocks) {
            rows.entry(stock.resource).or_default().stocks.insert(stock.meter, stock.amount);
        }
        Ok(Some(rows))
    }

    fn audit(&self, tenants: &[String], today: Day, keep_from: Millis) -> Result<u64> {
        // A tenant has drifted if its totals differ from the sums over its resources. A large tenant takes
        // several calls, and more than one call may report its drift, so a set keeps it from being counted
        // twice.
        let mut drifted_tenants: BTreeSet<&String> = BTreeSet::new();
        let mut remaining = tenants;
        // The day at which to go on with the first remaining tenant, or empty to audit it from the start.
        let mut resume_day = String::new();
        while !remaining.is_empty() {
            let chunk = &remaining[..remaining.len().min(TENANTS_PER_CALL)];
            let mut session = self.session.lock();
            let call = session
                .numbered_ledger_call(&script::LEDGER_AUDIT)
                .arg(today.0)
                .arg(clamp_time(keep_from))
                .arg(&resume_day)
                .arg(FIELDS_PER_CALL)
                .arg(chunk);
            let reply: (usize, String, Vec<usize>) = session.run(call)?;
            let (finished_count, next_resume_day, drifted_indexes) = reply;

            drifted_tenants.extend(drifted_indexes.iter().filter_map(|&index| remaining.get(index)));
            remaining = remaining.get(finished_count..).ok_or_else(unexpected_data)?;
            resume_day = next_resume_day;
        }
        Ok(drifted_tenants.len() as u64)
    }

    fn set_last_reconciled(&self, tenant: &str) -> Result<()> {
        // Storing the same name twice is harmless, so this need not be a numbered call.
        let mut session = self.session.lock();
        let call = session.ledger_call(&script::LEDGER_SET_LAST_RECONCILED).arg(tenant);
        session.run(call)
    }

    fn remove(&self, tenant: &str, resource: Option<&str>) -> Result<bool> {
        let mut session = self.session.lock();
        let call = session.numbered_ledger_call(&script::LEDGER_REMOVE).arg(tenant).arg(resource);
        session.run(call)
    }

    fn lease(&self, subject: &str, holder: Uuid, duration: Duration) -> Result<bool> {
        let mut session = self.session.lock();
        let call = session
            .numbered_ledger_call(&script::LEDGER_LEASE)
            .arg(subject)
            .arg(holder.to_string())
            .arg(duration_to_millis(duration));
        session.run(call)
    }
}

/// Decodes one of the outcome codes that `post.lua` defines.
fn decode_outcome(code: usize) -> Result<PostingOutcome> {
    match code {
        0 => Ok(PostingOutcome::OverLimit),
        1 => Ok(PostingOutcome::Refused),
        2 => Ok(PostingOutcome::NewResource),
        _ => Err(unexpected_data()),
    }
}

/// Converts one tenant's reply, which has a flow's value and then a stock's value for each of `meters`.
fn parse_totals(reply: TotalsReply, meters: &[String]) -> Totals {
    let (resources, values) = reply;
    let mut totals = Totals { resources, ..Totals::default() };
    let (value_pairs, _) = values.as_chunks::<2>();
    for (meter, [flow, stock]) in meters.iter().zip(value_pairs) {
        if let Some(flow) = flow {
            totals.flows.insert(meter.clone(), parse_amount(flow));
        }
        if let Some(stock) = stock {
            totals.stocks.insert(meter.clone(), parse_amount(stock));
        }
    }
    totals
}

/// The amount of one meter of one resource.
struct MeterEntry {
    meter: String,
    resource: String,
    amount: u64,
}

/// Parses a hash whose fields are `METER:RESOURCE`. A field without a colon is left out.
fn parse_meter_entries(entries: HashEntries) -> Vec<MeterEntry> {
    let mut parsed = Vec::with_capacity(entries.len());
    for (field, value) in entries {
        if let Some((meter, resource)) = to_text(&field).split_once(':') {
            parsed.push(MeterEntry {
                meter: meter.into(),
                resource: resource.into(),
                amount: parse_amount(&value),
            });
        }
    }
    parsed
}

/// Returns the amount at the start of a value, up to the first space. In a stock's value, the time of the
/// amount follows that space. Anything invalid reads as 0.
fn parse_amount(value: &[u8]) -> u64 {
    let digits = value.split(|&byte| byte == b' ').next().unwrap_or_default();
    match to_text(digits).parse() {
        Ok(amount) if amount <= MAX_AMOUNT => amount,
        _ => 0,
    }
}

fn to_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
