//! Short ways to call a store. Unless a test says otherwise, there is one metric and one key, and
//! windows are 10 milliseconds long.

use std::ops::Deref;
use std::time::Duration;

pub(super) use crate::store::*;

pub(super) const M: &str = "m";
pub(super) const K: &str = "k";
pub(super) const MAX_WHOLE: f64 = 9_007_199_254_740_991.0;

pub(super) struct Probe<'a> {
    pub(super) store: &'a dyn Store,
    /// Another handle if the store is shared, and otherwise the same.
    pub(super) other: &'a dyn Store,
    pub(super) plant: &'a dyn Fn(&str, &Row),
}

impl Deref for Probe<'_> {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        self.store
    }
}

pub(super) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(super) fn at(window: i64) -> Address<'static> {
    keyed(window, K)
}

pub(super) fn keyed(window: i64, key: &str) -> Address<'_> {
    Address::new(M, Millis(window), ms(10), key)
}

pub(super) fn row(window: i64, key: &str, cell: Cell) -> Row {
    Row { window: Millis(window), key: key.into(), cell }
}

pub(super) fn record(ts: i64) -> Record {
    Record { id: Uuid::nil(), ts: Millis(ts), fields: Default::default() }
}

pub(super) fn times(records: &[Record]) -> Vec<i64> {
    records.iter().map(|record| record.ts.0).collect()
}

pub(super) fn windows(rows: &[Row]) -> Vec<i64> {
    rows.iter().map(|row| row.window.0).collect()
}

pub(super) fn batch_id(writer: u128, sequence: u64) -> Option<BatchId> {
    Some(BatchId { writer: Uuid::from_u128(writer), sequence })
}

#[track_caller]
pub(super) fn refusal<T: std::fmt::Debug>(result: Result<T>) -> Refusal {
    match result {
        Err(StoreError::Refused { metric, refusal }) if metric == M => refusal,
        other => panic!("expected a refusal that names the metric, and got {other:?}"),
    }
}

impl Probe<'_> {
    pub(super) fn try_inc(&self, window: i64, delta: f64) -> Result<Receipt> {
        self.increment(&[Increment::new(at(window), delta)], None)
    }

    #[track_caller]
    pub(super) fn inc(&self, window: i64, delta: f64) {
        self.try_inc(window, delta).unwrap();
    }

    pub(super) fn try_observe(&self, window: i64, observed: impl Into<SummaryStats>) -> Result<Receipt> {
        self.observe(&[Observation::new(at(window), observed)], None)
    }

    pub(super) fn try_level(&self, mode: LevelMode, window: i64, value: f64) -> Result<Receipt> {
        self.set_level(&[LevelWrite::new(at(window), mode, value)], None)
    }

    /// Applies level operations that are written like `set 10 5, add 20 -1 30, hold 20 0`: a mode,
    /// a window, a value, and perhaps `hold_for`.
    #[track_caller]
    pub(super) fn play(&self, script: &str) {
        for step in script.split(", ") {
            let words: Vec<&str> = step.split(' ').collect();
            let mode = match words[0] {
                "set" => LevelMode::Set,
                "add" => LevelMode::Add,
                _ => LevelMode::Hold,
            };
            let write = LevelWrite::new(at(words[1].parse().unwrap()), mode, words[2].parse().unwrap());
            self.set_level(&[write.hold_for(words.get(3).map(|millis| ms(millis.parse().unwrap())))], None)
                .unwrap();
        }
    }

    #[track_caller]
    pub(super) fn push(&self, times: impl IntoIterator<Item = i64>) {
        let records: Vec<Record> = times.into_iter().map(record).collect();
        self.append(&records.iter().map(|record| Append::new(M, record)).collect::<Vec<_>>(), None).unwrap();
    }

    #[track_caller]
    pub(super) fn take(&self, up_to: i64) -> Claim {
        self.claim(M, ClaimRange::up_to(Millis(up_to))).unwrap()
    }

    /// Raises the watermark to `window`, by claiming what is below it.
    #[track_caller]
    pub(super) fn close_below(&self, window: i64) {
        (self.plant)(M, &row(window - 1, "filler", Cell::Total(0.0)));
        self.ack(&self.take(window).ticket).unwrap();
    }

    #[track_caller]
    pub(super) fn watermark(&self) -> i64 {
        self.landing(M, Millis(0), ms(1)).unwrap().0
    }

    #[track_caller]
    pub(super) fn rows(&self) -> Vec<Row> {
        self.read_windows(M, Millis::ALL, None).unwrap()
    }

    #[track_caller]
    pub(super) fn pending(&self) -> Vec<i64> {
        times(&self.read_pending(M, Millis::ALL, None).unwrap())
    }

    /// The unclaimed cells, like `10:5 20:7w`. A level has the first letter of its origin.
    #[track_caller]
    pub(super) fn cells(&self) -> String {
        let show = |row: Row| match row.cell {
            Cell::Total(total) => format!("{}:{total}", row.window.0),
            Cell::Fold(SummaryStats { last, min, max, sum, count }) => {
                format!("{}:{last},{min},{max},{sum},{count}", row.window.0)
            }
            Cell::Level(value, origin) => {
                format!("{}:{value}{}", row.window.0, format!("{origin:?}").to_lowercase().remove(0))
            }
        };
        self.rows().into_iter().map(show).collect::<Vec<String>>().join(" ")
    }

    /// Checks the cells, and the series: its value and `written_at`, then `carried` and the pointer,
    /// then `carried_from`, like `7@20 5@10 from 10`.
    #[track_caller]
    pub(super) fn expect(&self, cells: &str, series: &str) {
        let show = |LevelSeries { value, written_at, held_through, carried, carried_from, .. }| {
            format!("{value}@{} {carried}@{} from {}", written_at.0, held_through.0, carried_from.0)
        };
        assert_eq!(
            (&*self.cells(), &*self.read_level(M, K).unwrap().map(show).unwrap_or_default()),
            (cells, series)
        );
    }
}
