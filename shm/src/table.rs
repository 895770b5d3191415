//! Tables: reading and writing records by key.

use std::time::Duration;

use crate::pin::Generation;
use crate::raw::epoch::Shortcut;
use crate::raw::index::Blueprint;
use crate::raw::key::{Key, Parts};
use crate::raw::record::{MAX_WORDS, Record, Ref};
use crate::sync::{AtomicU64, Ordering::Relaxed, pause, prefetch};
use crate::{Entry, InsertError, Priority, TableId, TableInfo, Zone};

/// How the reclaimer treats a table. Declaring the table again replaces these.
#[derive(Clone, Copy, Debug, Default)]
pub struct TableOptions {
    ttl: Option<Duration>,
}

impl TableOptions {
    const MAX_EXPIRE: Duration = Duration::from_secs(8 * 365 * 86_400);

    /// Removes records that have not been written for this long. The default is never, and so is
    /// anything over eight years.
    #[must_use]
    pub fn expire(mut self, after: Option<Duration>) -> Self {
        self.ttl = after.filter(|&after| after <= Self::MAX_EXPIRE);
        self
    }
}

/// The terms on which [`Table::upsert`] creates a record.
#[derive(Clone, Copy, Debug)]
pub struct Create<'a> {
    initial: &'a [u64],
    extra: usize,
    limit: u32,
    priority: Priority,
}

impl Default for Create<'_> {
    fn default() -> Self {
        Create { initial: &[], extra: 0, limit: u32::MAX, priority: Priority::Normal }
    }
}

impl<'a> Create<'a> {
    /// The value's first words, in place before anyone can see it. The rest are 0.
    #[must_use]
    pub fn initial(mut self, words: &'a [u64]) -> Self {
        self.initial = words;
        self
    }

    /// Makes the value this many words longer than the table's.
    #[must_use]
    pub fn extra(mut self, words: usize) -> Self {
        self.extra = words;
        self
    }

    /// Refuses if the table has this many records, so that it never has more.
    ///
    /// Deleted records count until they are reclaimed, and so does each that is being created. Near
    /// the limit, a creator can therefore be refused because of a rival, even one with its own key.
    #[must_use]
    pub fn limit(mut self, records: u32) -> Self {
        self.limit = records;
        self
    }

    /// Lets the record reach into the zone's reserves.
    #[must_use]
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }
}

/// Records with values of at least one length, under keys that are lists of byte strings.
///
/// A value is lent to a closure, during which its record cannot be freed. Do not block in one.
#[derive(Clone, Debug)]
pub struct Table {
    zone: Zone,
    id: TableId,
    words: usize,
}

impl Zone {
    /// Declares the table called `name` whose values are `words` long, creating it if need be.
    pub fn table(
        &self,
        name: impl AsRef<[u8]>,
        words: usize,
        options: TableOptions,
    ) -> Result<Table, InsertError> {
        if words > MAX_WORDS {
            return Err(InsertError::TooLong);
        }
        let _pin = self.pin();
        let memory = self.memory();
        let (id, descriptor) = loop {
            let (id, descriptor) = memory.declare(name.as_ref(), words as u32)?;
            if descriptor.confirm(memory.control.declarations.fetch_add(1, Relaxed).wrapping_add(1)) {
                break (id, descriptor);
            }
            memory.record(id.0).map(Record::kill);
        };
        descriptor
            .ttl
            .store(options.ttl.map_or(0, |ttl| ttl.as_nanos().div_ceil(1_000_000).max(1) as u64), Relaxed);
        descriptor.declarer.fetch_max(self.0.threads.owner_id().0, Relaxed);
        Ok(Table { zone: self.clone(), id, words })
    }

    /// Opens a table that someone else has declared, as it is, unless it has been retired since.
    pub fn open_table(&self, table: &TableInfo) -> Option<Table> {
        let _pin = self.pin();
        let record = self.memory().find_table(&table.name, table.words as u32)?;
        Some(Table { zone: self.clone(), id: TableId(record.at), words: table.words })
    }
}

impl Table {
    /// The id that the table's entries carry.
    pub fn id(&self) -> TableId {
        self.id
    }

    /// The zone that the table is in.
    #[inline]
    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    /// Changes the table's tracking word atomically, unless `change` gives `None`. It starts at 0,
    /// and stays as it is when the table is declared again.
    ///
    /// While it is not 0, the zone notes which records change, and keeps each until
    /// [`Reclaimer::take_changed`](crate::Reclaimer::take_changed) has taken it, even if the table is
    /// retired. What else the word means is up to the caller.
    pub fn track(&self, change: impl FnMut(u64) -> Option<u64>) {
        if let Some(table) = self.zone.memory().descriptor(self.id) {
            let _ = table.tracked.fetch_update(Relaxed, Relaxed, change);
        }
    }

    /// Reads the value at `key`, if there is one, without putting off its expiry.
    pub fn read<R>(&self, key: &[impl AsRef<[u8]>], read: impl FnOnce(&[AtomicU64]) -> R) -> Option<R> {
        let _pin = self.zone.pin();
        self.zone.memory().find(self.id, &Parts(key)).map(|record| read(record.value))
    }

    /// Writes to the value at `key`, if there is one.
    ///
    /// This is the fast path. It makes no allocation, system call or reading of a clock, once the
    /// thread has used the zone before.
    #[inline(always)]
    pub fn update<R>(&self, key: &[impl AsRef<[u8]>], write: impl FnOnce(&[AtomicU64]) -> R) -> Option<R> {
        let memory = self.zone.memory();
        // Hashing comes first, so that it overlaps with the pin's fence.
        let head = memory.head(self.id, &Parts(key))?;
        let _pin = self.zone.pin();
        let record = memory.touch(memory.find_under(head, self.id, &Parts(key))?)?;
        Some(write(record.value))
    }

    /// Starts to fetch the first thing that a lookup of `key` reads, so that several can wait at once.
    #[inline(always)]
    pub fn prefetch(&self, key: &[impl AsRef<[u8]>]) {
        self.zone.memory().head(self.id, &Parts(key)).into_iter().for_each(prefetch);
    }

    /// Writes to the value at `key`, creating it if there is none. `write` is told whether this
    /// call created it, which of any number of racing calls exactly one does.
    pub fn upsert<R>(
        &self,
        key: &[impl AsRef<[u8]>],
        create: Create<'_>,
        write: impl FnOnce(&[AtomicU64], bool) -> R,
    ) -> Result<R, InsertError> {
        let _pin = self.zone.pin();
        let (record, created) = self.find_or_create(key, create)?;
        Ok(write(record.value, created))
    }

    fn find_or_create(
        &self,
        key: &[impl AsRef<[u8]>],
        create: Create<'_>,
    ) -> Result<(Record<'_>, bool), InsertError> {
        let Create { initial, extra, limit, priority } = create;
        self.zone.memory().upsert(
            self.id,
            &Parts(key),
            Blueprint { words: self.words.saturating_add(extra), initial, limit, priority },
        )
    }

    /// Marks the record at `key` for the reclaimer, and says whether there was one. It is gone at
    /// once as far as anyone can see, and the next write to the key starts afresh.
    pub fn delete(&self, key: &[impl AsRef<[u8]>]) -> bool {
        let _pin = self.zone.pin();
        let Some(record) = self.zone.memory().find(self.id, &Parts(key)) else { return false };
        pause("delete.found");
        let killed = record.kill();
        pause("delete.marked");
        killed
    }

    /// Deletes the entries that `doomed` picks, and counts them. This walks the whole zone.
    pub fn delete_where(&self, mut doomed: impl FnMut(Entry<'_>) -> bool) -> usize {
        let mut deleted = 0;
        self.for_each(|entry| deleted += usize::from(doomed(entry) && entry.0.kill()));
        deleted
    }

    /// Visits each entry once, in no particular order. This walks the whole zone.
    pub fn for_each(&self, mut visit: impl FnMut(Entry<'_>)) {
        self.zone.walk(self.zone.memory().sections.records(), |record| {
            if record.table() == self.id {
                visit(Entry(record));
            }
        });
    }

    /// A handle that writes to `key` without looking it up each time.
    pub fn keep(&self, key: &[impl AsRef<[u8]>]) -> RecordHandle {
        let mut words = Vec::new();
        Parts(key).spell(|word| words.push(word));
        RecordHandle {
            zone: self.zone.clone(),
            table: self.id,
            key: words.into(),
            shortcut: Shortcut::default(),
        }
    }

    /// Holds the record at `key`, creating it if there is none.
    ///
    /// A held record does not expire, and [`View::holds`](crate::View::holds) counts the holds on
    /// it. A hold ends when it is dropped or when its process dies.
    pub fn hold(&self, key: &[impl AsRef<[u8]>], create: Create<'_>) -> Result<Hold, InsertError> {
        let _pin = self.zone.pin();
        // The record comes first: once touched, it outlasts the sweep that might miss the cell.
        self.find_or_create(key, create)?;
        self.hold_touched(key, create.priority)
    }

    /// Like [`Table::hold`], but only if there is such a record, and room to note the hold.
    #[inline]
    pub fn hold_existing(&self, key: &[impl AsRef<[u8]>]) -> Option<Hold> {
        self.update(key, |_| self.hold_touched(key, Priority::Normal).ok())?
    }

    /// The caller is pinned, and has touched the record.
    #[inline]
    fn hold_touched(&self, key: &[impl AsRef<[u8]>], priority: Priority) -> Result<Hold, InsertError> {
        let memory = self.zone.memory();
        let held = memory.seed.hash(self.id, &Parts(key));
        // A record that has found room should not go without its cell.
        let priority = priority.max(Priority::Spill);
        let cell = memory.hold(self.zone.0.threads.owner_id(), self.id, held, priority)?;
        Ok(Hold { zone: self.zone.clone(), cell, generation: Generation::current() })
    }
}

/// A key that remembers where its record is. It stays right when the record is reclaimed.
pub struct RecordHandle {
    zone: Zone,
    table: TableId,
    key: Box<[u64]>,
    shortcut: Shortcut,
}

impl RecordHandle {
    /// Writes to the value, if there is one, like [`Table::update`].
    #[inline(always)]
    pub fn update<R>(&self, write: impl FnOnce(&[AtomicU64]) -> R) -> Option<R> {
        let _pin = self.zone.pin();
        let memory = self.zone.memory();
        let value = match self.shortcut.follow(memory).and_then(|record| memory.touch(record)) {
            Some(record) => record.value,
            None => self.look_up()?,
        };
        Some(write(value))
    }

    #[cold]
    fn look_up(&self) -> Option<&[AtomicU64]> {
        let memory = self.zone.memory();
        let record = self.shortcut.refresh(memory, || memory.touch(memory.find(self.table, &*self.key)?))?;
        Some(record.value)
    }
}

/// One hold on a record. See [`Table::hold`].
#[must_use = "a hold ends when it is dropped"]
pub struct Hold {
    zone: Zone,
    cell: Ref,
    generation: Generation,
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.generation == Generation::current() {
            self.zone.memory().release(self.cell);
        }
    }
}
