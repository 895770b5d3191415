//! A batch of changes, as calls to the store. The same batch must always give the same calls.

use std::borrow::Cow;

use uuid::Uuid;

use super::change::{Change, Delta};
use crate::flush::levels;
use crate::flush::stored::SUM;
use crate::format::store_schema::StoreSchema;
use crate::store::ledger::Posting;
use crate::store::{
    self, Address, Append, BatchId, Increment, LevelMode, LevelWrite, Millis, Observation, Receipt, Record,
    Result, Store,
};
use crate::util::crash;

/// What one metric may have in a batch. It is one atomic step in the store, so a histogram's cells
/// land in the same window, and it holds Redis for a few milliseconds at most.
pub(crate) const WEIGHT: usize = 500;

/// A metric that the journal speaks of.
pub(crate) struct Target {
    pub(crate) stored: StoreSchema,
    /// Its name in the store.
    pub(crate) name: String,
    pub(crate) is_announced: bool,
}

/// About how much work a change is for the store, in increments.
pub(crate) fn weight_of(delta: &Delta) -> usize {
    match delta {
        Delta::Total(_, None) => 1,
        Delta::Buckets(_, counts) => 1 + counts.iter().filter(|&&count| count > 0).count(),
        Delta::Flow { .. } | Delta::Stock { .. } => 8,
        // Alone, so that it keeps its place among the writes to its levels.
        Delta::AllEnded => WEIGHT,
        _ => 2,
    }
}

/// A cell and what to write to it.
struct Write<'a, T> {
    target: &'a Target,
    window: Millis,
    key: Cow<'a, str>,
    value: T,
}

impl<T> Write<'_, T> {
    fn at(&self) -> Address<'_> {
        Address::new(&self.target.name, self.window, self.target.stored.resolution(), &self.key)
    }
}

/// A batch, sorted by the call that takes each write.
#[derive(Default)]
pub(crate) struct Writes<'a> {
    totals: Vec<Write<'a, f64>>,
    folds: Vec<Write<'a, store::SummaryStats>>,
    levels: Vec<Write<'a, f64>>,
    /// Each says whether its key is an instance, all of whose series end.
    ended: Vec<Write<'a, bool>>,
    records: Vec<Write<'a, Record>>,
}

type Refused<'a> = Vec<(&'a Target, String, store::Refusal)>;

impl<'a> Writes<'a> {
    pub(crate) fn add(&mut self, target: &'a Target, change: &'a Change) {
        fn write<'a, T>(target: &'a Target, change: &'a Change, suffix: &str, value: T) -> Write<'a, T> {
            let key = if suffix.is_empty() {
                change.key.as_str().into()
            } else {
                (change.key.clone() + suffix).into()
            };
            Write { target, window: target.stored.window_start(change.at), key, value }
        }
        match &change.delta {
            &Delta::Total(whole, rest) => {
                let amounts = [(whole > 0).then_some(whole as f64), rest].into_iter().flatten();
                self.totals.extend(amounts.map(|amount| write(target, change, "", amount)));
            }
            Delta::Buckets(sum, counts) => {
                self.totals.push(write(target, change, SUM, *sum));
                for (bucket, &count) in counts.iter().enumerate().filter(|&(_, &count)| count > 0) {
                    self.totals.push(write(target, change, itoa::Buffer::new().format(bucket), count as f64));
                }
            }
            &Delta::Fold(fold) => self.folds.push(write(target, change, "", fold)),
            &Delta::Level(level) => {
                self.ended.retain(|ended| ended.target.name != target.name || ended.key != change.key);
                self.levels.push(write(target, change, "", level));
            }
            Delta::Flow { .. } | Delta::Stock { .. } => {}
            Delta::Ended => self.ended.push(write(target, change, "", false)),
            Delta::AllEnded => self.ended.push(write(target, change, "", true)),
            &Delta::Event(id) => {
                let fields =
                    target.stored.named(&change.key).map(|(name, text)| (name, store::Field::Text(text)));
                let record = Record { id, ts: time_of(id), fields: fields.collect() };
                self.records.push(write(target, change, "", record));
            }
        }
    }

    pub(crate) fn apply(mut self, store: &dyn Store, id: BatchId) -> Result<Refused<'a>> {
        fn refused<'a, T>(writes: &[Write<'a, T>], receipt: Receipt) -> Refused<'a> {
            let name = |(place, refusal)| {
                writes.get(place).map(|write: &Write<'a, T>| (write.target, write.key.to_string(), refusal))
            };
            receipt.skipped.into_iter().filter_map(name).collect()
        }
        // Events are cut in the order in which they lie in the zone.
        self.records.sort_by_key(|write| write.value.id);
        let Writes { totals, folds, levels, ended, records } = &self;

        let batch: Vec<_> = totals.iter().map(|write| Increment::new(write.at(), write.value)).collect();
        let mut all = refused(totals, store.increment(&batch, Some(id))?);
        crash::point("send.half_applied");
        let batch: Vec<_> = folds.iter().map(|write| Observation::new(write.at(), write.value)).collect();
        all.extend(refused(folds, store.observe(&batch, Some(id))?));
        let batch: Vec<_> =
            levels.iter().map(|write| LevelWrite::new(write.at(), LevelMode::Set, write.value)).collect();
        all.extend(refused(levels, store.set_level(&batch, Some(id))?));
        let batch: Vec<_> =
            records.iter().map(|write| Append::new(&write.target.name, &write.value)).collect();
        all.extend(refused(records, store.append(&batch, Some(id))?));
        for write in ended {
            let end = if write.value { levels::end_instance } else { levels::end };
            end(store, &write.target.stored, &write.key, write.window)?;
        }
        Ok(all)
    }
}

/// A change that is for the ledger.
pub(crate) fn posting(change: &Change) -> Option<Posting<'_>> {
    let (Delta::Flow { resource, meter, amount } | Delta::Stock { resource, meter, amount }) = &change.delta
    else {
        return None;
    };
    let is_stock = matches!(change.delta, Delta::Stock { .. });
    Some(Posting { tenant: &change.key, resource, meter, is_stock, amount: *amount, at: change.at })
}

fn time_of(id: Uuid) -> Millis {
    Millis((id.as_u128() >> 80) as i64)
}
