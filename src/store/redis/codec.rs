//! The binary forms of the operations that the Redis store's scripts receive, and of the cells, series and
//! records that they keep in Redis.
//!
//! - A *cell* is what one series holds in one window: a *total* (a counter's sum), a *fold* (a summary's
//!   `SummaryStats`) or a *level* (a gauge's value).
//! - A *level series* is the state that one series of a gauge keeps between windows.
//! - A *record* is an event.
//!
//! Every number is a little-endian f64, even a time or a count, because that is Lua's only type of number.
//! Binary f64s keep every bit, which Redis's own decimal arithmetic (`HINCRBYFLOAT`) would not.
//!
//! The layouts of stored values are part of the format of a namespace, and must not change. Each decoding
//! function returns `None` for bytes that do not have the expected layout.

use uuid::Uuid;

use crate::error::store::Refusal;
use crate::store::data::{Cell, LevelSeries, Origin, Record, SummaryStats};
use crate::store::operation::Operation;
use crate::store::writes::{Address, Increment, LevelMode, LevelWrite, Observation};
use crate::util::millis::{MAX_TIME, Millis, duration_to_millis};

// The first byte of a stored cell, which gives its kind. `scripts/lib/cells.lua` has the same letters. A
// level is *written* if a write was aimed at its window, *moved* if a write was aimed at an earlier window
// that shipping had already closed, and *carried* if it was copied into a window that had no write.
const TOTAL_TAG: u8 = b't';
const FOLD_TAG: u8 = b'f';
const WRITTEN_LEVEL_TAG: u8 = b'w';
const MOVED_LEVEL_TAG: u8 = b'm';
const CARRIED_LEVEL_TAG: u8 = b'c';

/// Converts a time that may be extreme, such as [`Millis::MAX`] at the end of a range, into a script's
/// argument. The time is clamped to a limit that is small enough to be exact in Lua, and still lies beyond
/// every stored time.
///
/// A write's time is at most `MAX_TIME` (2^50), and a write to a window that is closed for shipping moves to
/// a later window. That can add a window's length, which is also at most `MAX_TIME`. Four times `MAX_TIME`
/// leaves a margin, and is still below 2^53, up to which Lua's integers are exact.
pub(super) fn clamp_time(time: Millis) -> i64 {
    time.0.clamp(-4 * MAX_TIME, 4 * MAX_TIME)
}

/// An operation on a cell, which `scripts/lib/draft.lua` applies.
pub(super) trait CellOperation: Operation {
    fn address(&self) -> &Address<'_>;

    /// Appends the part of the encoding that is particular to this kind of operation.
    fn encode_payload(&self, out: &mut Vec<u8>);

    /// Appends the operation's window, its resolution (the window's length) and its payload. The series key
    /// is sent separately.
    fn encode(&self, out: &mut Vec<u8>) {
        let address = self.address();
        write_f64s([address.window.0 as f64, duration_to_millis(address.resolution) as f64], out);
        self.encode_payload(out);
    }
}

impl CellOperation for Increment<'_> {
    fn address(&self) -> &Address<'_> {
        &self.at
    }

    /// Appends what `scripts/increment.lua` reads.
    fn encode_payload(&self, out: &mut Vec<u8>) {
        write_f64s([self.delta], out);
        out.push(u8::from(self.integer));
    }
}

impl CellOperation for Observation<'_> {
    fn address(&self) -> &Address<'_> {
        &self.at
    }

    /// Appends what `scripts/observe.lua` reads.
    fn encode_payload(&self, out: &mut Vec<u8>) {
        write_fold(self.fold, out);
    }
}

impl CellOperation for LevelWrite<'_> {
    fn address(&self) -> &Address<'_> {
        &self.at
    }

    /// Appends what `scripts/set_level.lua` reads.
    fn encode_payload(&self, out: &mut Vec<u8>) {
        let hold_for = match self.hold_for {
            Some(duration) => duration_to_millis(duration) as f64,
            None => f64::INFINITY,
        };
        let mode = match self.mode {
            LevelMode::Set => 0,
            LevelMode::Add => 1,
            LevelMode::Hold => 2,
        };
        write_f64s([self.value, hold_for], out);
        out.extend([mode, u8::from(self.integer)]);
    }
}

/// Decodes one of the refusal codes that `scripts/lib/cells.lua` defines.
pub(super) fn decode_refusal(code: i64) -> Option<Refusal> {
    match code {
        1 => Some(Refusal::NotFinite),
        2 => Some(Refusal::NotWhole),
        3 => Some(Refusal::WrongKind),
        _ => None,
    }
}

/// Decodes a cell: one byte for its kind, and then its numbers.
pub(super) fn decode_cell(bytes: &[u8]) -> Option<Cell> {
    let (&tag, numbers) = bytes.split_first()?;
    if tag == FOLD_TAG {
        let [last, min, max, sum, count] = read_f64s(numbers)?;
        return Some(Cell::Fold(SummaryStats { last, min, max, sum, count: count as u64 }));
    }
    let [number] = read_f64s(numbers)?;
    match tag {
        TOTAL_TAG => Some(Cell::Total(number)),
        WRITTEN_LEVEL_TAG => Some(Cell::Level(number, Origin::Written)),
        MOVED_LEVEL_TAG => Some(Cell::Level(number, Origin::Moved)),
        CARRIED_LEVEL_TAG => Some(Cell::Level(number, Origin::Carried)),
        _ => None,
    }
}

/// Encodes a cell. Only the tests that every store must pass (the `contract` feature) need this, because
/// otherwise the scripts build the cells.
#[cfg(feature = "contract")]
pub(super) fn encode_cell(cell: Cell) -> Vec<u8> {
    let tag = match cell {
        Cell::Total(_) => TOTAL_TAG,
        Cell::Fold(_) => FOLD_TAG,
        Cell::Level(_, Origin::Written) => WRITTEN_LEVEL_TAG,
        Cell::Level(_, Origin::Moved) => MOVED_LEVEL_TAG,
        Cell::Level(_, Origin::Carried) => CARRIED_LEVEL_TAG,
    };
    let mut bytes = vec![tag];
    match cell {
        Cell::Total(number) | Cell::Level(number, _) => write_f64s([number], &mut bytes),
        Cell::Fold(fold) => write_fold(fold, &mut bytes),
    }
    bytes
}

/// Decodes the state of a level series. Its sixth number, `newest_cell`, is left out, because only the
/// scripts use it, to shorten their searches.
pub(super) fn decode_series(key: String, bytes: &[u8]) -> Option<LevelSeries> {
    let [value, written_at, held_through, carried, carried_from, _newest_cell] = read_f64s(bytes)?;
    Some(LevelSeries {
        key,
        value,
        written_at: Millis(written_at as i64),
        held_through: Millis(held_through as i64),
        carried,
        carried_from: Millis(carried_from as i64),
    })
}

/// Encodes a record for `scripts/append.lua`: its time, the 16 bytes of its id, and its fields in postcard's
/// wire format.
pub(super) fn encode_record(record: &Record) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_f64s([record.ts.0 as f64], &mut bytes);
    bytes.extend(record.id.as_bytes());
    // Encoding these types into memory cannot fail.
    postcard::to_extend(&record.fields, bytes).unwrap_or_default()
}

/// Decodes a record as it is stored: a serial number, and then what [`encode_record`] wrote. The script adds
/// the serial number so that Redis's sorted set does not merge two equal records.
pub(super) fn decode_record(bytes: &[u8]) -> Option<Record> {
    let (numbers, rest) = bytes.split_at_checked(2 * size_of::<f64>())?;
    let [_serial, time] = read_f64s(numbers)?;
    let (id, encoded_fields) = rest.split_first_chunk()?;
    let fields = postcard::from_bytes(encoded_fields).ok()?;
    Some(Record { id: Uuid::from_bytes(*id), ts: Millis(time as i64), fields })
}

fn write_fold(fold: SummaryStats, out: &mut Vec<u8>) {
    write_f64s([fold.last, fold.min, fold.max, fold.sum, fold.count as f64], out);
}

fn write_f64s<const N: usize>(numbers: [f64; N], out: &mut Vec<u8>) {
    for number in numbers {
        out.extend_from_slice(&number.to_le_bytes());
    }
}

/// Reads `N` numbers, or returns `None` if `bytes` has any other length.
fn read_f64s<const N: usize>(bytes: &[u8]) -> Option<[f64; N]> {
    let (chunks, remainder) = bytes.as_chunks::<8>();
    if chunks.len() != N || !remainder.is_empty() {
        return None;
    }
    Some(std::array::from_fn(|index| f64::from_le_bytes(chunks[index])))
}
