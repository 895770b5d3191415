//! The released API of `shmeter::store`.
//!
//! There is a module for each type or trait. Nothing here is run: the code uses each item as it was released,
//! so that a breaking change fails to compile. `lib.rs` explains the pattern for each kind of item.
//!
//! `Cut`, `Fold` and `Turn` are the released names of `ClaimRange`, `SummaryStats` and `Lease`. They remain
//! as deprecated aliases.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use shmeter::Error;
use shmeter::store::contract::{Subject, check};
use shmeter::store::{
    Address, Announcement, Append, BatchId, Capabilities, Cell, Claim, Clock, Cut, Field, Fold, Increment,
    LevelMode, LevelSeries, LevelWrite, Levels, LevelsVersion, MemoryStore, Millis, Observation, Origin,
    RECOVER_AFTER, Receipt, Record, Recovery, RedisOptions, RedisStore, Refusal, Row, Stamp, Store,
    StoreError, Ticket, Turn, TurnAnswer, open,
};
use shmeter::usage::Day;
use uuid::Uuid;

use crate::implements::implements;

const _: Duration = RECOVER_AFTER;

pub fn call_check(subject: &impl Subject) {
    check(subject)
}
const _: fn(&str, &str) -> shmeter::store::Result<Box<dyn Store>> = open;
const _: fn(shmeter::store::Result<u8>) -> Result<u8, StoreError> = std::convert::identity;
const _: fn(shmeter::store::Result<u8, ()>) -> Result<u8, ()> = std::convert::identity;

pub mod cell {
    use super::*;

    implements!(Cell: Clone + Copy + Debug + PartialEq + Serialize + DeserializeOwned);
    implements!(Cell: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn variants(this: Cell) {
        match this {
            Cell::Total(inner) => {
                let _: f64 = inner;
            }
            Cell::Fold(inner) => {
                let _: Fold = inner;
            }
            Cell::Level(first, second) => {
                let _: f64 = first;
                let _: Origin = second;
            }
            _ => {}
        }
    }
}

pub mod field {
    use super::*;

    implements!(Field: Clone + Debug + PartialEq + Serialize + DeserializeOwned);
    implements!(Field: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn variants(this: Field) {
        match this {
            Field::Null => {}
            Field::Bool(inner) => {
                let _: bool = inner;
            }
            Field::Number(inner) => {
                let _: f64 = inner;
            }
            Field::Text(inner) => {
                let _: String = inner;
            }
            Field::Timestamp(inner) => {
                let _: Millis = inner;
            }
            Field::List(inner) => {
                let _: Vec<Field> = inner;
            }
            Field::Map(inner) => {
                let _: BTreeMap<String, Field> = inner;
            }
            _ => {}
        }
    }
}

pub mod level_mode {
    use super::*;

    implements!(LevelMode: Clone + Copy + Debug + PartialEq + Eq);
    implements!(LevelMode: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn variants(this: LevelMode) {
        match this {
            LevelMode::Set => {}
            LevelMode::Add => {}
            LevelMode::Hold => {}
        }
    }
}

pub mod origin {
    use super::*;

    implements!(Origin: Clone + Copy + Debug + PartialEq + Eq + Serialize + DeserializeOwned);
    implements!(Origin: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn variants(this: Origin) {
        match this {
            Origin::Written => {}
            Origin::Moved => {}
            Origin::Carried => {}
        }
    }
}

pub mod refusal {
    use super::*;

    implements!(Refusal: Clone + Copy + Debug + Display + PartialEq + Eq + Serialize + DeserializeOwned + std::error::Error);
    implements!(Refusal: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn variants(this: Refusal) {
        match this {
            Refusal::NotFinite => {}
            Refusal::NotWhole => {}
            Refusal::WrongKind => {}
            Refusal::OutOfRange => {}
            _ => {}
        }
    }
}

pub mod store_error {
    use super::*;

    implements!(StoreError: Clone + Debug + Display + PartialEq + Eq + std::error::Error);
    implements!(StoreError: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);
    implements!(Error: From<StoreError>);

    pub fn variants(this: StoreError) {
        match this {
            StoreError::Refused { metric, refusal } => {
                let _: String = metric;
                let _: Refusal = refusal;
            }
            StoreError::Settled(inner) => {
                let _: Ticket = inner;
            }
            StoreError::LevelsChanged { metric } => {
                let _: String = metric;
            }
            StoreError::Unavailable(inner) => {
                let _: String = inner;
            }
            StoreError::Rejected(inner) => {
                let _: String = inner;
            }
            StoreError::Invalid(inner) => {
                let _: String = inner;
            }
            _ => {}
        }
    }
}

pub mod turn_answer {
    use super::*;

    implements!(TurnAnswer: Clone + Debug + PartialEq + Eq);
    implements!(TurnAnswer: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn variants(this: TurnAnswer) {
        match this {
            TurnAnswer::Granted(inner) => {
                let _: Turn = inner;
            }
            TurnAnswer::Refused(inner) => {
                let _: Millis = inner;
            }
        }
    }
}

pub mod address {
    use super::*;

    implements!(Address<'_>: Clone + Copy + Debug + PartialEq + Eq);
    implements!(Address<'_>: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Address<'_>) {
        let Address { metric, window, resolution, key, .. } = this;
        let _: &str = metric;
        let _: Millis = window;
        let _: Duration = resolution;
        let _: &str = key;
    }

    pub fn new<'a>(metric: &'a str, window: Millis, resolution: Duration, key: &'a str) -> Address<'a> {
        Address::new(metric, window, resolution, key)
    }
}

pub mod announcement {
    use super::*;

    implements!(Announcement: Clone + Debug + PartialEq + Eq + Serialize + DeserializeOwned);
    implements!(Announcement: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Announcement) {
        let Announcement { metric, description, at } = this;
        let _: String = metric;
        let _: String = description;
        let _: Millis = at;
    }
}

pub mod append {
    use super::*;

    implements!(Append<'_>: Clone + Copy + Debug + PartialEq);
    implements!(Append<'_>: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Append<'_>) {
        let Append { metric, record, .. } = this;
        let _: &str = metric;
        let _: &Record = record;
    }

    pub fn new<'a>(metric: &'a str, record: &'a Record) -> Append<'a> {
        Append::new(metric, record)
    }
}

pub mod batch_id {
    use super::*;

    implements!(BatchId: Clone + Copy + Debug + PartialEq + Eq);
    implements!(BatchId: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: BatchId) {
        let BatchId { writer, sequence } = this;
        let _: Uuid = writer;
        let _: u64 = sequence;
    }
}

pub mod capabilities {
    use super::*;

    implements!(Capabilities: Clone + Copy + Debug + PartialEq + Eq);
    implements!(Capabilities: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Capabilities) {
        let Capabilities { durable, shared, atomic_merge, .. } = this;
        let _: bool = durable;
        let _: bool = shared;
        let _: bool = atomic_merge;
    }

    pub const fn new(durable: bool, shared: bool, atomic_merge: bool) -> Capabilities {
        Capabilities::new(durable, shared, atomic_merge)
    }
}

pub mod claim {
    use super::*;

    implements!(Claim: Clone + Debug + PartialEq);
    implements!(Claim: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Claim) {
        let Claim { ticket, at, rows, records, .. } = this;
        let _: Ticket = ticket;
        let _: Millis = at;
        let _: Vec<Row> = rows;
        let _: Vec<Record> = records;
    }

    const _: fn(Ticket, Millis, Vec<Row>, Vec<Record>) -> Claim = Claim::new;
}

pub mod clock {
    use super::*;

    implements!(Clock: Clone + Debug + Default);
    implements!(Clock: Send + Sync + Unpin);

    const _: fn(&Clock) -> Millis = Clock::now;

    pub fn new(now: impl Fn() -> Millis + Send + Sync + 'static) -> Clock {
        Clock::new(now)
    }
}

pub mod cut {
    use super::*;

    implements!(Cut: Clone + Copy + Debug + PartialEq + Eq);
    implements!(Cut: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Cut) {
        let Cut { up_to, ahead_from, levels_as_of, .. } = this;
        let _: Millis = up_to;
        let _: Option<Millis> = ahead_from;
        let _: Option<LevelsVersion> = levels_as_of;
    }

    const _: fn(Millis) -> Cut = Cut::up_to;
    const _: fn(Cut, LevelsVersion) -> Cut = Cut::levels_as_of;

    pub fn ahead_from(this: Cut, start: impl Into<Option<Millis>>) -> Cut {
        Cut::ahead_from(this, start)
    }
}

pub mod fold {
    use super::*;

    implements!(Fold: Clone + Copy + Debug + PartialEq + Serialize + DeserializeOwned);
    implements!(Fold: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);
    implements!(Fold: From<f64>);

    pub fn fields(this: Fold) {
        let Fold { last, min, max, sum, count } = this;
        let _: f64 = last;
        let _: f64 = min;
        let _: f64 = max;
        let _: f64 = sum;
        let _: u64 = count;
    }
}

pub mod increment {
    use super::*;

    implements!(Increment<'_>: Clone + Copy + Debug + PartialEq);
    implements!(Increment<'_>: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Increment<'_>) {
        let Increment { at, delta, integer, .. } = this;
        let _: Address<'_> = at;
        let _: f64 = delta;
        let _: bool = integer;
    }

    pub fn new<'a>(at: Address<'a>, delta: f64) -> Increment<'a> {
        Increment::new(at, delta)
    }

    pub fn integer<'a>(this: Increment<'a>, integer: bool) -> Increment<'a> {
        Increment::integer(this, integer)
    }
}

pub mod level_series {
    use super::*;

    implements!(LevelSeries: Clone + Debug + PartialEq + Serialize + DeserializeOwned);
    implements!(LevelSeries: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: LevelSeries) {
        let LevelSeries { key, value, written_at, held_through, carried, carried_from } = this;
        let _: String = key;
        let _: f64 = value;
        let _: Millis = written_at;
        let _: Millis = held_through;
        let _: f64 = carried;
        let _: Millis = carried_from;
    }
}

pub mod level_write {
    use super::*;

    implements!(LevelWrite<'_>: Clone + Copy + Debug + PartialEq);
    implements!(LevelWrite<'_>: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: LevelWrite<'_>) {
        let LevelWrite { at, mode, value, integer, hold_for, .. } = this;
        let _: Address<'_> = at;
        let _: LevelMode = mode;
        let _: f64 = value;
        let _: bool = integer;
        let _: Option<Duration> = hold_for;
    }

    pub fn new<'a>(at: Address<'a>, mode: LevelMode, value: f64) -> LevelWrite<'a> {
        LevelWrite::new(at, mode, value)
    }

    pub fn integer<'a>(this: LevelWrite<'a>, integer: bool) -> LevelWrite<'a> {
        LevelWrite::integer(this, integer)
    }

    pub fn hold_for<'a>(this: LevelWrite<'a>, hold_for: impl Into<Option<Duration>>) -> LevelWrite<'a> {
        LevelWrite::hold_for(this, hold_for)
    }
}

pub mod levels {
    use super::*;

    implements!(Levels: Clone + Debug + Default + PartialEq);
    implements!(Levels: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Levels) {
        let Levels { series, version } = this;
        let _: Vec<LevelSeries> = series;
        let _: LevelsVersion = version;
    }
}

pub mod levels_version {
    use super::*;

    implements!(LevelsVersion: Clone + Copy + Debug + Default + PartialEq + Eq + PartialOrd + Ord + Serialize + DeserializeOwned);
    implements!(LevelsVersion: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: LevelsVersion) {
        let LevelsVersion(inner) = this;
        let _: u64 = inner;
    }
}

pub mod memory_store {
    use super::*;

    implements!(MemoryStore: Clone + Default + Store);
    implements!(MemoryStore: Send + Sync + Unpin);

    const _: fn() -> MemoryStore = MemoryStore::new;
    const _: fn(Clock) -> MemoryStore = MemoryStore::with_clock;
    const _: fn(&MemoryStore, &str, &Row) = MemoryStore::plant;
}

pub mod millis {
    use super::*;

    implements!(Millis: Clone + Copy + Debug + Default + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize + DeserializeOwned);
    implements!(Millis: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);
    implements!(Day: From<Millis>);

    pub fn fields(this: Millis) {
        let Millis(inner) = this;
        let _: i64 = inner;
    }

    const _: Range<Millis> = Millis::ALL;
    const _: Millis = Millis::MAX;
    const _: Millis = Millis::MIN;
}

pub mod observation {
    use super::*;

    implements!(Observation<'_>: Clone + Copy + Debug + PartialEq);
    implements!(Observation<'_>: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Observation<'_>) {
        let Observation { at, fold, .. } = this;
        let _: Address<'_> = at;
        let _: Fold = fold;
    }

    pub fn new<'a>(at: Address<'a>, observed: impl Into<Fold>) -> Observation<'a> {
        Observation::new(at, observed)
    }
}

pub mod receipt {
    use super::*;

    implements!(Receipt: Clone + Debug + Default + PartialEq + Eq);
    implements!(Receipt: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Receipt) {
        let Receipt { skipped, .. } = this;
        let _: Vec<(usize, Refusal)> = skipped;
    }
}

pub mod record {
    use super::*;

    implements!(Record: Clone + Debug + PartialEq + Serialize + DeserializeOwned);
    implements!(Record: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Record) {
        let Record { id, ts, fields } = this;
        let _: Uuid = id;
        let _: Millis = ts;
        let _: BTreeMap<String, Field> = fields;
    }
}

pub mod recovery {
    use super::*;

    implements!(Recovery: Clone + Copy + Debug + Default + PartialEq + Eq);
    implements!(Recovery: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Recovery) {
        let Recovery { claims, windows, records, oldest, .. } = this;
        let _: u64 = claims;
        let _: u64 = windows;
        let _: u64 = records;
        let _: Option<Millis> = oldest;
    }
}

pub mod redis_options {
    use super::*;

    implements!(RedisOptions: Clone);
    implements!(RedisOptions: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    const _: fn(RedisOptions, Duration) -> RedisOptions = RedisOptions::timeout;
    const _: fn(RedisOptions, Duration) -> RedisOptions = RedisOptions::patience;
    const _: fn(&RedisOptions) -> shmeter::store::Result<RedisStore> = RedisOptions::open;

    pub fn new(url: impl Into<String>) -> RedisOptions {
        RedisOptions::new(url)
    }

    pub fn namespace(this: RedisOptions, namespace: impl Into<String>) -> RedisOptions {
        RedisOptions::namespace(this, namespace)
    }
}

pub mod redis_store {
    use super::*;

    implements!(RedisStore: Store);
    implements!(RedisStore: Send + Sync + Unpin);

    const _: fn(&RedisStore, &str, &Row) -> shmeter::store::Result<()> = RedisStore::plant;
}

pub mod row {
    use super::*;

    implements!(Row: Clone + Debug + PartialEq);
    implements!(Row: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Row) {
        let Row { window, key, cell } = this;
        let _: Millis = window;
        let _: String = key;
        let _: Cell = cell;
    }
}

pub mod stamp {
    use super::*;

    implements!(Stamp: Clone + Copy + Debug + PartialEq + Eq + Serialize + DeserializeOwned);
    implements!(Stamp: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Stamp) {
        let Stamp { at, token } = this;
        let _: Millis = at;
        let _: Uuid = token;
    }
}

pub mod ticket {
    use super::*;

    implements!(Ticket: Clone + Debug + PartialEq + Eq);
    implements!(Ticket: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Ticket) {
        let Ticket { metric, id } = this;
        let _: String = metric;
        let _: Uuid = id;
    }

    const _: fn(&str) -> Ticket = Ticket::new;
}

pub mod turn {
    use super::*;

    implements!(Turn: Clone + Debug + PartialEq + Eq);
    implements!(Turn: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Turn) {
        let Turn { metric, stamp, replaced } = this;
        let _: String = metric;
        let _: Stamp = stamp;
        let _: Option<Stamp> = replaced;
    }
}

pub mod store_trait {
    use super::*;

    /// Implements only the methods that the release required, by forwarding each call.
    pub struct Minimal<T>(pub T);

    impl<T: Store> Store for Minimal<T> {
        fn capabilities(&self) -> Capabilities {
            T::capabilities(&self.0)
        }

        fn handle(&self) -> Box<dyn Store> {
            T::handle(&self.0)
        }

        fn identity(&self) -> String {
            T::identity(&self.0)
        }

        fn now(&self) -> shmeter::store::Result<Millis> {
            T::now(&self.0)
        }

        fn increment(&self, batch: &[Increment<'_>], id: Option<BatchId>) -> shmeter::store::Result<Receipt> {
            T::increment(&self.0, batch, id)
        }

        fn observe(&self, batch: &[Observation<'_>], id: Option<BatchId>) -> shmeter::store::Result<Receipt> {
            T::observe(&self.0, batch, id)
        }

        fn set_level(
            &self,
            batch: &[LevelWrite<'_>],
            id: Option<BatchId>,
        ) -> shmeter::store::Result<Receipt> {
            T::set_level(&self.0, batch, id)
        }

        fn append(&self, batch: &[Append<'_>], id: Option<BatchId>) -> shmeter::store::Result<Receipt> {
            T::append(&self.0, batch, id)
        }

        fn read_windows(
            &self,
            metric: &str,
            windows: Range<Millis>,
            key: Option<&str>,
        ) -> shmeter::store::Result<Vec<Row>> {
            T::read_windows(&self.0, metric, windows, key)
        }

        fn list_windows(
            &self,
            metric: &str,
            windows: Range<Millis>,
            limit: usize,
        ) -> shmeter::store::Result<Vec<Millis>> {
            T::list_windows(&self.0, metric, windows, limit)
        }

        fn is_empty(&self, metric: &str) -> shmeter::store::Result<bool> {
            T::is_empty(&self.0, metric)
        }

        fn read_pending(
            &self,
            metric: &str,
            times: Range<Millis>,
            limit: Option<usize>,
        ) -> shmeter::store::Result<Vec<Record>> {
            T::read_pending(&self.0, metric, times, limit)
        }

        fn count_pending(&self, metric: &str) -> shmeter::store::Result<u64> {
            T::count_pending(&self.0, metric)
        }

        fn read_levels(&self, metric: &str) -> shmeter::store::Result<Levels> {
            T::read_levels(&self.0, metric)
        }

        fn claim(&self, metric: &str, cut: Cut) -> shmeter::store::Result<Claim> {
            T::claim(&self.0, metric, cut)
        }

        fn claim_records(&self, metric: &str, limit: Option<usize>) -> shmeter::store::Result<Claim> {
            T::claim_records(&self.0, metric, limit)
        }

        fn ack(&self, ticket: &Ticket) -> shmeter::store::Result<()> {
            T::ack(&self.0, ticket)
        }

        fn release(&self, ticket: &Ticket) -> shmeter::store::Result<()> {
            T::release(&self.0, ticket)
        }

        fn recover(&self, metric: &str, older_than: Duration) -> shmeter::store::Result<Recovery> {
            T::recover(&self.0, metric, older_than)
        }

        fn drop_levels(
            &self,
            metric: &str,
            keys: &[&str],
            written_before: Option<Millis>,
        ) -> shmeter::store::Result<()> {
            T::drop_levels(&self.0, metric, keys, written_before)
        }

        fn take_turn(&self, metric: &str, now: Millis, gap: Duration) -> shmeter::store::Result<TurnAnswer> {
            T::take_turn(&self.0, metric, now, gap)
        }

        fn return_turn(&self, turn: &Turn) -> shmeter::store::Result<()> {
            T::return_turn(&self.0, turn)
        }

        fn announce(&self, metric: &str, description: &str) -> shmeter::store::Result<()> {
            T::announce(&self.0, metric, description)
        }

        fn announcements(&self) -> shmeter::store::Result<Vec<Announcement>> {
            T::announcements(&self.0)
        }

        fn withdraw(&self, announcement: &Announcement) -> shmeter::store::Result<()> {
            T::withdraw(&self.0, announcement)
        }
    }

    // The methods that have a default implementation.
    pub fn read_level<T: Store>(
        this: &T,
        metric: &str,
        key: &str,
    ) -> shmeter::store::Result<Option<LevelSeries>> {
        T::read_level(this, metric, key)
    }

    pub fn sum_windows<T: Store>(
        this: &T,
        metric: &str,
        windows: Range<Millis>,
    ) -> shmeter::store::Result<Option<f64>> {
        T::sum_windows(this, metric, windows)
    }

    pub fn landing<T: Store>(
        this: &T,
        metric: &str,
        window: Millis,
        resolution: Duration,
    ) -> shmeter::store::Result<Millis> {
        T::landing(this, metric, window, resolution)
    }

    pub fn supertraits(this: impl Store) -> impl Any + Send + Sync {
        this
    }
}

pub mod subject {
    use super::*;

    /// Implements only the methods that the release required, by forwarding each call.
    pub struct Minimal<T>(pub T);

    impl<T: Subject> Subject for Minimal<T> {
        type Store = T::Store;

        fn fresh(&self) -> Self::Store {
            T::fresh(&self.0)
        }

        fn plant(&self, store: &Self::Store, metric: &str, row: &Row) {
            T::plant(&self.0, store, metric, row)
        }
    }

    // The methods that have a default implementation.
    pub fn sibling<T: Subject>(this: &T, store: &T::Store) -> Option<T::Store> {
        T::sibling(this, store)
    }
}

/// `store::Uuid` is the type of the crate `uuid`.
const _: fn(shmeter::store::Uuid) -> Uuid = std::convert::identity;

/// A store can be used as a trait object, and downcast to its own type.
pub fn downcast(store: &dyn Store) -> Option<&MemoryStore> {
    let store: &dyn Any = store;
    store.downcast_ref()
}

/// The associated type `Subject::Store` must keep its bound, the trait `Store`.
pub fn store_of(subject: &impl Subject) -> impl Store {
    subject.fresh()
}
