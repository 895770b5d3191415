//! The released API of `shmeter-shm`, the shared dictionary.
//!
//! There is a module for each type or trait. Nothing here is run: the code uses each item as it was released,
//! so that a breaking change fails to compile. `lib.rs` explains the pattern for each kind of item.
//!
//! The names are the released ones. `Kept` has since been renamed to `RecordHandle`, and `Refusal` to
//! `InsertError`, but the old names must still compile.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::os::fd::{AsFd, OwnedFd};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use shmeter_shm::{
    Create, Dict, Entry, Error, Hold, Holds, Kept, KeyPart, KeyParts, OpenOptions, Origin, Priority,
    Progress, Reclaimer, Refusal, Report, Stride, Table, TableId, TableInfo, TableOptions, Usage, View, Zone,
    verify,
};
use uuid::Uuid;

use crate::implements::implements;

pub fn call_verify(path: impl AsRef<Path>) -> Result<Report, Error> {
    verify(path)
}

pub mod error {
    use super::*;

    implements!(Error: Debug + Display + std::error::Error);
    implements!(Error: Send + Sync + Unpin);

    pub fn variants(this: Error) {
        match this {
            Error::Io { path, cause, .. } => {
                let _: PathBuf = path;
                let _: std::io::Error = cause;
            }
            Error::Size { size, .. } => {
                let _: u64 = size;
            }
            Error::NoSpace { path, size, available, .. } => {
                let _: PathBuf = path;
                let _: u64 = size;
                let _: u64 = available;
            }
            Error::Foreign { path, reason, .. } => {
                let _: PathBuf = path;
                let _: &'static str = reason;
            }
            Error::Version { path, version, .. } => {
                let _: PathBuf = path;
                let _: u64 = version;
            }
            Error::Damaged { path, damage, .. } => {
                let _: PathBuf = path;
                let _: String = damage;
            }
            Error::Instance { path, pid, .. } => {
                let _: PathBuf = path;
                let _: u32 = pid;
            }
            Error::InUse { path, .. } => {
                let _: PathBuf = path;
            }
            Error::InUseAtSize { path, actual, size, .. } => {
                let _: PathBuf = path;
                let _: u64 = actual;
                let _: u64 = size;
            }
            Error::DoesNotFit { path, used, size, .. } => {
                let _: PathBuf = path;
                let _: u64 = used;
                let _: u64 = size;
            }
            Error::NoSlot { path, slots, .. } => {
                let _: PathBuf = path;
                let _: usize = slots;
            }
            _ => {}
        }
    }
}

pub mod origin {
    use super::*;

    implements!(Origin: Clone + Debug + PartialEq + Eq);
    implements!(Origin: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn variants(this: Origin) {
        match this {
            Origin::Created => {}
            Origin::Existing => {}
            Origin::Resized { from, .. } => {
                let _: u64 = from;
            }
            Origin::Replaced { damage, set_aside, .. } => {
                let _: String = damage;
                let _: PathBuf = set_aside;
            }
            _ => {}
        }
    }
}

pub mod priority {
    use super::*;

    implements!(Priority: Clone + Copy + Debug + Default + PartialEq + Eq + PartialOrd + Ord);
    implements!(Priority: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn variants(this: Priority) {
        match this {
            Priority::Normal => {}
            Priority::Spill => {}
            Priority::Essential => {}
            Priority::LastResort => {}
            _ => {}
        }
    }
}

pub mod progress {
    use super::*;

    implements!(Progress: Clone + Copy + Debug + PartialEq + Eq);
    implements!(Progress: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn variants(this: Progress) {
        match this {
            Progress::More => {}
            Progress::Waiting => {}
            Progress::Done => {}
            _ => {}
        }
    }
}

pub mod refusal {
    use super::*;

    implements!(Refusal: Clone + Copy + Debug + Display + PartialEq + Eq + std::error::Error);
    implements!(Refusal: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn variants(this: Refusal) {
        match this {
            Refusal::Limit => {}
            Refusal::Full => {}
            Refusal::TooLong => {}
            _ => {}
        }
    }
}

pub mod create {
    use super::*;

    implements!(Create<'_>: Clone + Copy + Debug + Default);
    implements!(Create<'_>: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn initial<'a>(this: Create<'a>, words: &'a [u64]) -> Create<'a> {
        Create::initial(this, words)
    }

    pub fn extra<'a>(this: Create<'a>, words: usize) -> Create<'a> {
        Create::extra(this, words)
    }

    pub fn limit<'a>(this: Create<'a>, records: u32) -> Create<'a> {
        Create::limit(this, records)
    }

    pub fn priority<'a>(this: Create<'a>, priority: Priority) -> Create<'a> {
        Create::priority(this, priority)
    }
}

pub mod dict {
    use super::*;

    implements!(Dict: Clone + Debug);
    implements!(Dict: Send + Sync + Unpin);

    const _: fn(&Zone, &str, Option<Duration>) -> Result<Dict, Refusal> = Dict::open;

    pub fn get(this: &Dict, key: impl AsRef<[u8]>) -> Option<i64> {
        Dict::get(this, key)
    }

    pub fn add(this: &Dict, key: impl AsRef<[u8]>, value: i64) -> Result<bool, Refusal> {
        Dict::add(this, key, value)
    }

    pub fn set(this: &Dict, key: impl AsRef<[u8]>, value: i64) -> Result<(), Refusal> {
        Dict::set(this, key, value)
    }

    pub fn incr(this: &Dict, key: impl AsRef<[u8]>, delta: i64) -> Result<i64, Refusal> {
        Dict::incr(this, key, delta)
    }

    pub fn delete(this: &Dict, key: impl AsRef<[u8]>) -> bool {
        Dict::delete(this, key)
    }

    pub fn entries(this: &Dict) -> Vec<(Vec<u8>, i64)> {
        Dict::entries(this)
    }
}

pub mod entry {
    use super::*;

    implements!(Entry<'_>: Clone + Copy);
    implements!(Entry<'_>: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn table(this: &Entry<'_>) -> TableId {
        Entry::table(this)
    }

    pub fn key<'a>(this: &Entry<'a>) -> KeyParts<'a> {
        Entry::key(this)
    }

    pub fn is_deleted(this: &Entry<'_>) -> bool {
        Entry::is_deleted(this)
    }

    pub fn value<'a>(this: &Entry<'a>) -> &'a [AtomicU64] {
        Entry::value(this)
    }
}

pub mod hold {
    use super::*;

    implements!(Hold: Send + Sync + Unpin);
}

pub mod holds {
    use super::*;

    implements!(Holds: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    const _: fn(&Holds, Entry<'_>) -> u64 = Holds::on;
}

pub mod kept {
    use super::*;

    implements!(Kept: Send + Sync + Unpin);

    pub fn update<R>(this: &Kept, write: impl FnOnce(&[AtomicU64]) -> R) -> Option<R> {
        Kept::update(this, write)
    }
}

pub mod key_part {
    use super::*;

    implements!(KeyPart<'_>: Clone + Copy);
    implements!(KeyPart<'_>: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn is_empty(this: &KeyPart<'_>) -> bool {
        KeyPart::is_empty(this)
    }

    pub fn words(this: &KeyPart<'_>) -> impl Iterator<Item = u64> {
        KeyPart::words(this)
    }

    pub fn append_to(this: &KeyPart<'_>, out: &mut Vec<u8>) {
        KeyPart::append_to(this, out)
    }

    pub fn to_vec(this: KeyPart<'_>) -> Vec<u8> {
        KeyPart::to_vec(this)
    }
}

pub mod key_parts {
    use super::*;

    implements!(KeyParts<'_>: Clone);
    implements!(KeyParts<'_>: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);
    implements!(KeyParts<'static>: Iterator<Item = KeyPart<'static>>);
}

pub mod open_options {
    use super::*;

    implements!(OpenOptions: Clone + Debug);
    implements!(OpenOptions: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    const _: fn(u64) -> OpenOptions = OpenOptions::new;
    const _: fn(OpenOptions, bool) -> OpenOptions = OpenOptions::instance;

    pub fn open(this: &OpenOptions, path: impl AsRef<Path>) -> Result<(Zone, Origin), Error> {
        OpenOptions::open(this, path)
    }
}

pub mod reclaimer {
    use super::*;

    implements!(Reclaimer: Send + Sync + Unpin);

    const _: fn(&Reclaimer) -> Vec<u32> = Reclaimer::stalled;
    const _: fn(&mut Reclaimer, Entry<'_>) = Reclaimer::offer_again;
    const _: fn(&Reclaimer) -> bool = Reclaimer::is_between_passes;
    const _: fn(&Reclaimer, &TableInfo) -> bool = Reclaimer::is_established;

    pub fn slice(this: &mut Reclaimer, budget: Duration, removed: impl FnMut(Entry<'_>)) -> Progress {
        Reclaimer::slice(this, budget, removed)
    }

    pub fn pass(this: &mut Reclaimer, patience: Duration, removed: impl FnMut(Entry<'_>)) -> bool {
        Reclaimer::pass(this, patience, removed)
    }

    pub fn finish(this: Reclaimer, patience: Duration, removed: impl FnMut(Entry<'_>)) {
        Reclaimer::finish(this, patience, removed)
    }

    pub fn take_changed(this: &mut Reclaimer, take: impl FnMut(Entry<'_>) -> bool) {
        Reclaimer::take_changed(this, take)
    }
}

pub mod report {
    use super::*;

    implements!(Report: Clone + Copy + Debug + Default + PartialEq + Eq);
    implements!(Report: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Report) {
        let Report { tables, records, leaked, .. } = this;
        let _: u64 = tables;
        let _: u64 = records;
        let _: u64 = leaked;
    }
}

pub mod stride {
    use super::*;

    implements!(Stride<'_>: Send + Sync + Unpin);

    pub fn for_each(this: Stride<'_>, visit: impl FnMut(Entry<'_>)) -> Result<(), Error> {
        Stride::for_each(this, visit)
    }
}

pub mod table {
    use super::*;

    implements!(Table: Clone + Debug);
    implements!(Table: Send + Sync + Unpin);

    const _: fn(&Table) -> TableId = Table::id;
    const _: fn(&Table) -> &Zone = Table::zone;

    pub fn track(this: &Table, change: impl FnMut(u64) -> Option<u64>) {
        Table::track(this, change)
    }

    pub fn read<R>(
        this: &Table,
        key: &[impl AsRef<[u8]>],
        read: impl FnOnce(&[AtomicU64]) -> R,
    ) -> Option<R> {
        Table::read(this, key, read)
    }

    pub fn update<R>(
        this: &Table,
        key: &[impl AsRef<[u8]>],
        write: impl FnOnce(&[AtomicU64]) -> R,
    ) -> Option<R> {
        Table::update(this, key, write)
    }

    pub fn prefetch(this: &Table, key: &[impl AsRef<[u8]>]) {
        Table::prefetch(this, key)
    }

    pub fn upsert<R>(
        this: &Table,
        key: &[impl AsRef<[u8]>],
        create: Create<'_>,
        write: impl FnOnce(&[AtomicU64], bool) -> R,
    ) -> Result<R, Refusal> {
        Table::upsert(this, key, create, write)
    }

    pub fn delete(this: &Table, key: &[impl AsRef<[u8]>]) -> bool {
        Table::delete(this, key)
    }

    pub fn delete_where(this: &Table, doomed: impl FnMut(Entry<'_>) -> bool) -> usize {
        Table::delete_where(this, doomed)
    }

    pub fn for_each(this: &Table, visit: impl FnMut(Entry<'_>)) {
        Table::for_each(this, visit)
    }

    pub fn keep(this: &Table, key: &[impl AsRef<[u8]>]) -> Kept {
        Table::keep(this, key)
    }

    pub fn hold(this: &Table, key: &[impl AsRef<[u8]>], create: Create<'_>) -> Result<Hold, Refusal> {
        Table::hold(this, key, create)
    }

    pub fn hold_existing(this: &Table, key: &[impl AsRef<[u8]>]) -> Option<Hold> {
        Table::hold_existing(this, key)
    }
}

pub mod table_id {
    use super::*;

    implements!(TableId: Clone + Copy + Debug + PartialEq + Eq + Hash);
    implements!(TableId: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);
}

pub mod table_info {
    use super::*;

    implements!(TableInfo: Clone + Debug);
    implements!(TableInfo: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: TableInfo) {
        let TableInfo { id, name, words, expire, records, tracking, retired, .. } = this;
        let _: TableId = id;
        let _: Vec<u8> = name;
        let _: usize = words;
        let _: Option<Duration> = expire;
        let _: u32 = records;
        let _: u64 = tracking;
        let _: bool = retired;
    }
}

pub mod table_options {
    use super::*;

    implements!(TableOptions: Clone + Copy + Debug + Default);
    implements!(TableOptions: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    const _: fn(TableOptions, Option<Duration>) -> TableOptions = TableOptions::expire;
}

pub mod usage {
    use super::*;

    implements!(Usage: Clone + Copy + Debug + PartialEq + Eq);
    implements!(Usage: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Usage) {
        let Usage { size, capacity, free, used, stalled, .. } = this;
        let _: u64 = size;
        let _: u64 = capacity;
        let _: u64 = free;
        let _: u64 = used;
        let _: u64 = stalled;
    }

    const _: fn(&Usage) -> u64 = Usage::taken;
}

pub mod view {
    use super::*;

    implements!(View: Clone);
    implements!(View: Send + Sync + Unpin);

    const _: fn(&View) -> Usage = View::usage;
    const _: fn(&View) -> Result<Vec<TableInfo>, Error> = View::tables;
    const _: fn(&View) -> Result<Holds, Error> = View::holds;

    pub fn open(path: impl AsRef<Path>) -> Result<View, Error> {
        View::open(path)
    }

    pub fn for_each(this: &View, visit: impl FnMut(Entry<'_>)) -> Result<(), Error> {
        View::for_each(this, visit)
    }

    pub fn strides(this: &View) -> impl ExactSizeIterator<Item = Stride<'_>> {
        View::strides(this)
    }
}

pub mod zone {
    use super::*;

    implements!(Zone: Clone + Debug);
    implements!(Zone: Send + Sync + Unpin);

    const _: fn(&Zone) -> Result<Option<Reclaimer>, Error> = Zone::reclaimer;
    const _: fn(&Zone, &TableInfo) -> Option<Table> = Zone::open_table;
    const _: fn(&Zone) -> View = Zone::view;
    const _: fn(&Zone) -> Result<OwnedFd, Error> = Zone::share;
    const _: fn(&Zone) -> Result<Zone, Error> = Zone::renew;
    const _: fn(Zone) -> Result<(), Error> = Zone::close;
    const _: fn(&Zone) -> &Path = Zone::path;
    const _: fn(&Zone) -> Uuid = Zone::uuid;
    const _: fn(&Zone) -> Usage = Zone::usage;
    const _: fn(&Zone, Priority) -> u64 = Zone::room_for;
    const _: fn(u64) -> Result<usize, Error> = Zone::slots;
    const _: fn(&Zone, &TableInfo) = Zone::retire;

    pub fn table(
        this: &Zone,
        name: impl AsRef<[u8]>,
        words: usize,
        options: TableOptions,
    ) -> Result<Table, Refusal> {
        Zone::table(this, name, words, options)
    }

    pub fn open(path: impl AsRef<Path>, size: u64) -> Result<Zone, Error> {
        Zone::open(path, size)
    }

    pub fn join(shared: impl AsFd, path: impl AsRef<Path>) -> Result<Zone, Error> {
        Zone::join(shared, path)
    }

    pub fn record_size(key: &[impl AsRef<[u8]>], words: usize) -> u64 {
        Zone::record_size(key, words)
    }

    pub fn batch<R>(this: &Zone, writes: impl FnOnce() -> R) -> R {
        Zone::batch(this, writes)
    }
}

/// Checks that the former name `Refusal` stays a re-export. If it became a type alias, a user's import of a
/// variant, like this one, would no longer compile.
pub use shmeter_shm::Refusal::Full;
