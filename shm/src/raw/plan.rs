//! Choosing the chains that a sweep visits, so that reclaiming an idle zone takes little time however many
//! records the zone has.
//!
//! A *sweep* is the part of the reclaimer's pass that visits records (see `sweep.rs`), and a *chain* is the
//! linked list of the records in one hash bucket. Every sweep visits all the hold counters and the whole
//! catalogue. The chains of users' tables are divided into *groups*, and a sweep visits the groups that are *due*.
//!
//! In a *full* sweep every group is due. A sweep is full if there may be work in a place that the reclaimer does
//! not know:
//!
//! - A record has been deleted.
//! - A record of a tracked table has changed (see `changes.rs`).
//! - A record has been created in a table that has a time to live, or that is retired.
//! - A table has been declared or retired, or its tracking word has changed.
//! - A process has died while it was using records.
//!
//! Any other sweep is *partial*. It visits the groups in which earlier sweeps have left records that are dead or
//! can expire. It also visits a few further groups in rotation, because shmeter 0.1.0 can share the zone, and
//! deletes records without saying so.

use std::ops::Range;

use super::descriptor::Descriptor;
use super::memory::Memory;
use super::record::{Record, RecordRef};
use crate::sync::Ordering::Relaxed;

/// How many chains make a group.
const HEADS_PER_GROUP: usize = 64;
/// The most groups that one step of a sweep visits.
const GROUPS_PER_STEP: usize = 16;
/// The most chains that one step of a sweep visits.
const HEADS_PER_STEP: usize = GROUPS_PER_STEP * HEADS_PER_GROUP;
/// How many groups each partial sweep visits in rotation. They are the chains of 1 MiB of the zone. Tests use a
/// small number, so that their small zones get partial sweeps.
const ROTATING_GROUPS: usize = if cfg!(test) { 2 } else { 256 };

/// How much of the zone a sweep visits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Extent {
    #[default]
    Full,
    Partial,
}

/// The chains that the current sweep has yet to visit, and those that the next sweep must visit.
pub(crate) struct SweepPlan {
    /// The indexes of the heads of users' tables.
    heads: Range<usize>,
    /// A bit for each group, which is set if the group is due. A sweep goes through the groups in order, so the
    /// bits ahead of it are for this sweep, and those behind it are for the next.
    due_groups: Vec<u64>,
    /// The group at which the rotation continues.
    next_rotating_group: usize,
    /// The tables as they were when the latest sweep started.
    tables: Vec<TableSummary>,
}

/// The facts about a table whose change calls for a full sweep.
#[derive(PartialEq, Eq)]
struct TableSummary {
    location: RecordRef,
    last_declaration: u64,
    ttl_millis: u64,
    tracking: u64,
    is_retired: bool,
    /// The number of attempts to create a record, or `None` if the table's new records need no sweep.
    attempts: Option<u32>,
}

impl TableSummary {
    /// Reads a record of the catalogue. Returns `None` if the record is damaged.
    fn read(record: Record<'_>) -> Option<TableSummary> {
        let descriptor = Descriptor::from_record(record)?;
        let ttl_millis = descriptor.ttl_millis.load(Relaxed);
        let is_retired = record.state().is_dead();
        Some(TableSummary {
            location: record.location,
            last_declaration: descriptor.last_declaration.load(Relaxed),
            ttl_millis,
            tracking: descriptor.tracking.load(Relaxed),
            is_retired,
            attempts: (ttl_millis != 0 || is_retired).then(|| descriptor.counts().attempts),
        })
    }
}

impl SweepPlan {
    pub(crate) fn new(memory: &Memory<'_>) -> SweepPlan {
        let heads = memory.sections.records();
        let due_groups = vec![0; heads.len().div_ceil(HEADS_PER_GROUP).div_ceil(64)];
        SweepPlan { heads, due_groups, next_rotating_group: 0, tables: Vec::new() }
    }

    /// Plans the sweep that is about to start. `needs_full_sweep` says that the caller has its own reason for a
    /// full sweep.
    pub(crate) fn start_sweep(&mut self, memory: &Memory<'_>, needs_full_sweep: bool) -> Extent {
        let is_small_zone = self.group_count() <= ROTATING_GROUPS;
        if is_small_zone || self.notice_new_work(memory) || needs_full_sweep {
            self.due_groups.fill(u64::MAX);
            return Extent::Full;
        }
        for _ in 0..ROTATING_GROUPS {
            self.set_due(self.next_rotating_group);
            self.next_rotating_group = (self.next_rotating_group + 1) % self.group_count();
        }
        Extent::Partial
    }

    /// Returns whether anything has happened since the previous call that only a full sweep can deal with.
    fn notice_new_work(&mut self, memory: &Memory<'_>) -> bool {
        let has_deletions = memory.control.take_deletion_notice();
        let tables: Vec<TableSummary> =
            memory.records(memory.sections.catalogue()).filter_map(TableSummary::read).collect();
        let have_tables_changed = tables != self.tables;
        self.tables = tables;
        if has_deletions || have_tables_changed || memory.control.is_audit_requested() {
            return true;
        }
        let is_any_table_tracked = self.tables.iter().any(|table| table.tracking != 0);
        is_any_table_tracked && memory.is_any_marked_changed()
    }

    /// Returns the heads that the next step visits, given that the sweep has dealt with all the heads before
    /// `first_head`.
    ///
    /// A step visits its chains in no fixed order, so it never crosses from one section of the heads into the
    /// next. That way the three kinds of record are swept in the order that `retention.rs` requires: first the
    /// hold counters, which keep a record from expiring while a process has, say, a request in flight on it, then
    /// the records of users' tables, and last the catalogue records, which describe the tables.
    pub(crate) fn take_step(&mut self, memory: &Memory<'_>, first_head: usize) -> Range<usize> {
        if self.heads.contains(&first_head) {
            return self.take_due_groups(self.group_of(first_head));
        }
        let section_end = if first_head < self.heads.start { self.heads.start } else { memory.heads.len() };
        first_head..section_end.min(first_head + HEADS_PER_STEP)
    }

    /// Returns the heads of the first run of due groups from `first_group` on, and makes those groups not due.
    /// If no group is due, the range is empty, and starts after the last group.
    fn take_due_groups(&mut self, first_group: usize) -> Range<usize> {
        let group_count = self.group_count();
        let start = (first_group..group_count).find(|&group| self.is_due(group)).unwrap_or(group_count);
        let mut end = start;
        while end < group_count.min(start + GROUPS_PER_STEP) && self.is_due(end) {
            self.due_groups[end / 64] &= !(1 << (end % 64));
            end += 1;
        }
        self.first_head_of(start)..self.first_head_of(end)
    }

    /// Has the next sweep visit the chain at `head_index`, which the current step is visiting.
    #[inline]
    pub(crate) fn revisit(&mut self, head_index: usize) {
        // Only damage can put a record of a user's table in a chain of another section.
        if self.heads.contains(&head_index) {
            self.set_due(self.group_of(head_index));
        }
    }

    fn group_count(&self) -> usize {
        self.heads.len().div_ceil(HEADS_PER_GROUP)
    }

    #[inline]
    fn group_of(&self, head_index: usize) -> usize {
        (head_index - self.heads.start) / HEADS_PER_GROUP
    }

    fn first_head_of(&self, group: usize) -> usize {
        self.heads.end.min(self.heads.start + group * HEADS_PER_GROUP)
    }

    fn is_due(&self, group: usize) -> bool {
        self.due_groups[group / 64] & (1 << (group % 64)) != 0
    }

    #[inline]
    fn set_due(&mut self, group: usize) {
        self.due_groups[group / 64] |= 1 << (group % 64);
    }
}
