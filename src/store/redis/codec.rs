//! The bytes of operations, cells, series and records, as the scripts read and write them.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::store::batch::Addressed;
use crate::store::{
    Address, Cell, Field, Increment, LevelMode, LevelSeries, LevelWrite, Millis, Observation, Origin, Record,
    Refusal, StoreError, SummaryStats,
};
use crate::util::millis::{MAX_TIME, duration_to_millis};

/// A bound on times, within the range in which Lua is exact, and beyond any that is stored.
pub(super) fn bound(time: Millis) -> i64 {
    time.0.clamp(-4 * MAX_TIME, 4 * MAX_TIME)
}

pub(super) fn garbled() -> StoreError {
    StoreError::Rejected("Redis holds something unexpected in this namespace".into())
}

fn put(numbers: impl IntoIterator<Item = f64>, out: &mut Vec<u8>) {
    out.extend(numbers.into_iter().flat_map(f64::to_le_bytes));
}

fn numbers<const N: usize>(bytes: &[u8]) -> Option<[f64; N]> {
    let (words, []) = bytes.as_chunks() else { return None };
    Some(<[[u8; 8]; N]>::try_from(words).ok()?.map(f64::from_le_bytes))
}

fn fold_numbers(fold: SummaryStats) -> [f64; 5] {
    [fold.last, fold.min, fold.max, fold.sum, fold.count as f64]
}

/// An operation that `draft.lua` applies.
pub(super) trait Packed: Addressed {
    /// Writes what follows the window and the resolution.
    fn pack_value(&self, out: &mut Vec<u8>);

    fn pack(&self, out: &mut Vec<u8>) {
        let Address { window, resolution, .. } = *self.at();
        put([window.0 as f64, duration_to_millis(resolution) as f64], out);
        self.pack_value(out);
    }
}

impl Packed for Increment<'_> {
    fn pack_value(&self, out: &mut Vec<u8>) {
        put([self.delta], out);
        out.push(self.integer.into());
    }
}

impl Packed for Observation<'_> {
    fn pack_value(&self, out: &mut Vec<u8>) {
        put(fold_numbers(self.fold), out);
    }
}

impl Packed for LevelWrite<'_> {
    fn pack_value(&self, out: &mut Vec<u8>) {
        put(
            [self.value, self.hold_for.map_or(f64::INFINITY, |hold_for| duration_to_millis(hold_for) as f64)],
            out,
        );
        let mode = match self.mode {
            LevelMode::Set => 0,
            LevelMode::Add => 1,
            LevelMode::Hold => 2,
        };
        out.extend([mode, self.integer.into()]);
    }
}

pub(super) fn refusal(code: i64) -> Option<Refusal> {
    [Refusal::NotFinite, Refusal::NotWhole, Refusal::WrongKind]
        .get(usize::try_from(code).ok()?.checked_sub(1)?)
        .copied()
}

const ORIGINS: [(u8, Origin); 3] = [(b'w', Origin::Written), (b'm', Origin::Moved), (b'c', Origin::Carried)];

pub(super) fn cell(bytes: &[u8]) -> Option<Cell> {
    match bytes.split_first()? {
        (b't', rest) => numbers(rest).map(|[total]| Cell::Total(total)),
        (b'f', rest) => numbers(rest).map(|[last, min, max, sum, count]| {
            Cell::Fold(SummaryStats { last, min, max, sum, count: count as u64 })
        }),
        (kind, rest) => {
            Some(Cell::Level(numbers::<1>(rest)?[0], ORIGINS.iter().find(|(letter, _)| letter == kind)?.1))
        }
    }
}

#[cfg(feature = "contract")]
pub(super) fn pack_cell(cell: Cell) -> Vec<u8> {
    let (kind, numbers) = match cell {
        Cell::Total(total) => (b't', vec![total]),
        Cell::Fold(fold) => (b'f', fold_numbers(fold).into()),
        Cell::Level(value, origin) => (ORIGINS[origin as usize].0, vec![value]),
    };
    let mut bytes = vec![kind];
    put(numbers, &mut bytes);
    bytes
}

pub(super) fn series(key: String, bytes: &[u8]) -> Option<LevelSeries> {
    let [value, written_at, held_through, carried, carried_from, _newest] = numbers(bytes)?;
    let [written_at, held_through, carried_from] =
        [written_at, held_through, carried_from].map(|time| Millis(time as i64));
    Some(LevelSeries { key, value, written_at, held_through, carried, carried_from })
}

/// A record's time, its id, and its fields in postcard's wire format.
pub(super) fn pack_record(record: &Record) -> Vec<u8> {
    let mut bytes = Vec::new();
    put([record.ts.0 as f64], &mut bytes);
    bytes.extend(record.id.as_bytes());
    // Writing these types to memory cannot fail.
    postcard::to_extend(&record.fields, bytes).unwrap_or_default()
}

/// Reads a record as it is in a queue, with its serial number in front.
pub(super) fn record(bytes: &[u8]) -> Option<Record> {
    let (head, rest) = bytes.split_at_checked(16)?;
    let ([_serial, time], (id, fields)) = (numbers(head)?, rest.split_first_chunk()?);
    let fields: BTreeMap<String, Field> = postcard::from_bytes(fields).ok()?;
    Some(Record { id: Uuid::from_bytes(*id), ts: Millis(time as i64), fields })
}
