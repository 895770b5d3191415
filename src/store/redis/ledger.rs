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

use super::call::Call;
use super::codec::clamp_time;
use super::errors::unexpected_data;
use super::script;
use super::session::BatchPart;
use super::store::RedisStore;
use crate::store::ledger::{
    CHANGES_PAGE_SIZE, Day, FlowTotals, Gap, Ledger, LedgerHead, LedgerLimits, MAX_AMOUNT, Month,
    MonthsStatus, Posting, PostingOutcome, Spans, Totals, merge_names,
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
/// What `totals.lua` returns for a known tenant: its number of resources, each requested field's value, and
/// each meter's sum over the requested months.
type TotalsReply = (u64, Vec<Option<Bytes>>, Vec<Bytes>);
/// What `breakdown.lua` returns: whether the tenant is known, its resources, its stocks, and the flows of
/// each day and each month that was read.
type BreakdownReply = (bool, Vec<Bytes>, HashEntries, Vec<HashEntries>, Vec<HashEntries>);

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
        self.list_names(None, after, limit)
    }

    fn month_tenant_names(&self, month: Month, after: &str, limit: usize) -> Result<Vec<String>> {
        // A tenant is put in its months before it is forgotten, so reading in this order cannot miss one.
        let known = self.list_names(None, after, limit)?;
        let in_month = self.list_names(Some(month), after, limit)?;
        Ok(merge_names(known, in_month, limit))
    }

    fn changed_tenants(&self, sequence: u64) -> Result<Vec<(String, u64)>> {
        let mut session = self.session.lock();
        let call = session.ledger_call(&script::LEDGER_CHANGED_TENANTS).arg(sequence).arg(CHANGES_PAGE_SIZE);
        // The sequence numbers are the scores of a sorted set, and scores are floats.
        let page: Vec<(String, f64)> = session.run(call)?;
        Ok(page.into_iter().map(|(name, score)| (name, score as u64)).collect())
    }

    fn totals(&self, tenants: &[String], spans: &Spans, meters: &[String]) -> Result<Vec<Option<Totals>>> {
        // The names do not say which meters are flows and which are stocks, so ask for both fields of each.
        let mut fields: Vec<String> = meters.iter().map(|meter| format!("stock:{meter}")).collect();
        for &day in &spans.days {
            fields.extend(flow_fields(day, meters));
        }
        let replies = self.read_totals(tenants, &fields, &spans.months, meters)?;
        Ok(replies.into_iter().map(|reply| reply.map(|reply| parse_totals(reply, meters))).collect())
    }

    fn flow_totals(&self, tenants: &[String], day: Day, flows: &[String]) -> Result<Vec<Vec<FlowTotals>>> {
        let replies = self.read_totals(tenants, &flow_fields(day, flows), &[Month::from(day)], flows)?;
        let mut all_totals = Vec::with_capacity(replies.len());
        for reply in replies {
            let (_resources, on_day, in_month) = reply.unwrap_or_default();
            let mut totals = vec![FlowTotals::default(); flows.len()];
            for (total, (on_day, in_month)) in totals.iter_mut().zip(on_day.iter().zip(&in_month)) {
                total.day = on_day.as_deref().map_or(0, parse_amount);
                total.month = parse_amount(in_month);
            }
            all_totals.push(totals);
        }
        Ok(all_totals)
    }

    fn breakdown(&self, tenant: &str, spans: &Spans) -> Result<Option<BTreeMap<String, Totals>>> {
        let mut days: Vec<i64> = spans.days.iter().map(|day| day.0).collect();
        let mut months: Vec<i64> = spans.months.iter().map(|month| month.0).collect();
        let mut rows: BTreeMap<String, Totals> = BTreeMap::new();
        let mut had_months = false;
        loop {
            let mut session = self.session.lock();
            let call = session.ledger_call(&script::LEDGER_BREAKDOWN).arg(tenant).arg(FIELDS_PER_CALL);
            let reply: BreakdownReply = session.run(with_list(with_list(call, &days), &months))?;
            let (is_known, resources, stocks, flows_by_day, flows_by_month) = reply;
            days.drain(..flows_by_day.len().min(days.len()));
            months.drain(..flows_by_month.len().min(months.len()));
            had_months |= flows_by_month.iter().any(|flows| !flows.is_empty());

            // A resource that has been removed can still have flows. It gets a row with `resources` at 0.
            for flow in flows_by_day.into_iter().chain(flows_by_month).flat_map(parse_meter_entries) {
                rows.entry(flow.resource).or_default().add_flow(&flow.meter, flow.amount);
            }
            if !days.is_empty() || !months.is_empty() {
                continue;
            }

            for resource in resources {
                rows.entry(to_text(&resource)).or_default().resources = 1;
            }
            for stock in parse_meter_entries(stocks) {
                rows.entry(stock.resource).or_default().stocks.insert(stock.meter, stock.amount);
            }
            return Ok((is_known || had_months).then_some(rows));
        }
    }

    fn update_months(&self, today: Day, first_kept_day: Day) -> Result<MonthsStatus> {
        let mut session = self.session.lock();
        let call = session.ledger_call(&script::LEDGER_UPDATE_MONTHS);
        let call = call.arg(today.0).arg(first_kept_day.0).arg(FIELDS_PER_CALL);
        let reply: (bool, Bytes, Option<i64>, Vec<(i64, i64)>) = session.run(call)?;
        let (is_up_to_date, origin, oldest_day, later_gaps) = reply;

        let mut gaps: Vec<Gap> =
            later_gaps.into_iter().map(|(first, last)| Gap { first: Day(first), last: Day(last) }).collect();
        if let Some(oldest_day) = oldest_day {
            // A ledger gets its origin at the end of the first flush, so one that has none has just been
            // begun.
            let origin = Uuid::try_parse_ascii(&origin).unwrap_or_else(|_| Uuid::now_v7());
            gaps.extend(Gap::before(Day(oldest_day), origin));
        }
        Ok(MonthsStatus { is_up_to_date, gaps })
    }

    fn expire_months(&self, first_kept: Month) -> Result<bool> {
        let mut session = self.session.lock();
        let call = session.ledger_call(&script::LEDGER_EXPIRE_MONTHS).arg(first_kept.0);
        session.run(call)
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

/// Reads that take several calls.
impl RedisStore {
    /// Returns the first `limit` names after `after`, among all tenants or among those with flows in `month`.
    fn list_names(&self, month: Option<Month>, after: &str, limit: usize) -> Result<Vec<String>> {
        let mut names: Vec<String> = Vec::new();
        loop {
            let page_after = names.last().map_or(after, String::as_str);
            let page_limit = (limit - names.len()).min(NAMES_PER_CALL);
            let mut session = self.session.lock();
            let call = session.ledger_call(&script::LEDGER_TENANT_NAMES).arg(page_after).arg(page_limit);
            let page: Vec<String> = session.run(call.arg(month.map(|month| month.0)))?;

            let is_last_page = page.len() < NAMES_PER_CALL;
            names.extend(page);
            if is_last_page || names.len() >= limit {
                return Ok(names);
            }
        }
    }

    /// Reads `fields` of each tenant's totals, and the tenant's sums of `meters` over `months`.
    fn read_totals(
        &self,
        tenants: &[String],
        fields: &[String],
        months: &[Month],
        meters: &[String],
    ) -> Result<Vec<Option<TotalsReply>>> {
        let months: Vec<i64> = months.iter().map(|month| month.0).collect();
        // Counting a tenant's resources, or finding one of its months, costs about as much as one more field.
        let fields_per_tenant = fields.len() + 1 + months.len() * (meters.len() + 1);
        let tenants_per_call = (FIELDS_PER_CALL / fields_per_tenant).clamp(1, TENANTS_PER_CALL);

        let mut replies = Vec::with_capacity(tenants.len());
        // The script may answer for only some of a chunk, and always answers for at least one tenant.
        while replies.len() < tenants.len() {
            let remaining = &tenants[replies.len()..];
            let chunk = &remaining[..remaining.len().min(tenants_per_call)];
            let mut session = self.session.lock();
            let mut call = session.ledger_call(&script::LEDGER_TOTALS).arg(FIELDS_PER_CALL);
            call = with_list(call, fields);
            call = with_list(call, &months);
            call = with_list(call, meters);
            call = with_list(call, chunk);
            replies.extend(session.run::<Vec<Option<TotalsReply>>>(call)?);
        }
        Ok(replies)
    }
}

/// Appends a list to a call's arguments, in the form that `argument_lists` in `lib/ledger.lua` reads.
fn with_list<T: redis::ToRedisArgs>(call: Call, list: &[T]) -> Call {
    call.arg(list.len()).arg(list)
}

/// Returns the fields of a tenant's totals that hold `flows` on `day`.
fn flow_fields(day: Day, flows: &[String]) -> Vec<String> {
    flows.iter().map(|flow| format!("flow:{}:{flow}", day.0)).collect()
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

/// Converts one tenant's reply. Its fields are the stock of each of `meters`, and then their flows on each
/// day.
fn parse_totals(reply: TotalsReply, meters: &[String]) -> Totals {
    let (resources, values, month_sums) = reply;
    let mut totals = Totals { resources, ..Totals::default() };
    for (index, (meter, value)) in meters.iter().cycle().zip(values).enumerate() {
        let Some(value) = value else { continue };
        if index < meters.len() {
            totals.stocks.insert(meter.clone(), parse_amount(&value));
        } else {
            totals.add_flow(meter, parse_amount(&value));
        }
    }
    for (meter, sum) in meters.iter().zip(month_sums) {
        totals.add_flow(meter, parse_amount(&sum));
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
