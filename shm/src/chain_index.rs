//! [`ChainIndex`], with which a few small tables can be listed repeatedly without walking the whole zone.
//!
//! The records of all tables share the zone's *chains*, the linked lists that start at its hash buckets
//! (*heads*). So listing even a small table means walking every chain. An index remembers the chains in which a
//! walk has found the tables' records. The zone counts each table's records, and for as long as the remembered
//! chains have that many, no other chain needs to be walked.

use rustc_hash::FxHashSet;

use crate::entry::Entry;
use crate::raw::descriptor::{Descriptor, TableCounts};
use crate::raw::record::{Record, TableId};
use crate::zone::Zone;

/// An index lists at most one of this many chains. A walk of the whole zone prefetches its records, so it is as
/// quick as a longer index would be.
const HEADS_PER_INDEXED_HEAD: usize = 32;

/// The chains in which [`Zone::for_each_in`] last found records.
///
/// This type is for shmeter's own crates, and is not part of the public API.
#[derive(Debug, Default)]
pub struct ChainIndex {
    /// The indexes of the chains' heads, each listed once.
    heads: Vec<usize>,
}

impl Zone {
    /// Visits the records of `tables`, as [`Table::for_each`](crate::Table::for_each) does for one table.
    ///
    /// Pass the same `index` to each call. The call then walks the whole zone only if the tables have new records,
    /// or very many.
    ///
    /// This method is for shmeter's own crates, and is not part of the public API.
    #[doc(hidden)]
    pub fn for_each_in(&self, tables: &[TableId], index: &mut ChainIndex, mut visit: impl FnMut(Entry<'_>)) {
        let tables: FxHashSet<TableId> = tables.iter().copied().collect();
        let visit_if_live = |record: Record<'_>| {
            if !record.state().is_dead() {
                visit(Entry { record });
            }
        };
        if index.is_complete(self, &tables) {
            index.walk(self, &tables, visit_if_live);
        } else {
            index.rebuild(self, &tables, visit_if_live);
        }
    }
}

impl ChainIndex {
    /// Returns whether the indexed chains have all the records of `tables`.
    fn is_complete(&self, zone: &Zone, tables: &FxHashSet<TableId>) -> bool {
        let read_counts = || -> Vec<TableCounts> {
            let descriptors = tables.iter().filter_map(|&table| zone.memory().descriptor(table));
            descriptors.map(Descriptor::counts).collect()
        };
        let counts = read_counts();
        let expected: u64 = counts.iter().map(|counts| u64::from(counts.records)).sum();
        let mut found = 0;
        self.walk(zone, tables, |_| found += 1);
        // A record that was created during the walk could make up for one that is in another chain.
        found == expected && read_counts() == counts
    }

    /// Visits the records of `tables` in the indexed chains, including dead (deleted or expired) records.
    fn walk(&self, zone: &Zone, tables: &FxHashSet<TableId>, mut visit: impl FnMut(Record<'_>)) {
        for &head_index in &self.heads {
            let _pin = zone.pin();
            for record in zone.memory().records(head_index..head_index + 1) {
                if tables.contains(&record.table()) {
                    visit(record);
                }
            }
        }
    }

    /// Walks the whole zone, visits the records of `tables`, including dead records, and indexes their chains.
    fn rebuild(&mut self, zone: &Zone, tables: &FxHashSet<TableId>, mut visit: impl FnMut(Record<'_>)) {
        let memory = zone.memory();
        let max_heads = memory.sections.records().len() / HEADS_PER_INDEXED_HEAD;
        self.heads.clear();
        zone.walk(memory.sections.records(), |record| {
            let table = record.table();
            if !tables.contains(&table) {
                return;
            }
            if self.heads.len() <= max_heads {
                self.heads.push(memory.head_index(table, memory.seed.hash(table, record.key)));
            }
            visit(record);
        });
        if self.heads.len() > max_heads {
            self.heads = Vec::new();
        }
        self.heads.sort_unstable();
        self.heads.dedup();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::time::Duration;

    use super::*;
    use crate::{Create, TableOptions};

    #[test]
    fn a_listing_has_exactly_the_live_records_and_the_next_needs_no_walk_of_the_zone() {
        let folder = tempfile::tempdir().unwrap();
        let zone = Zone::open(folder.path().join("zone"), 1 << 20).unwrap();
        let [listed, other] =
            ["listed", "other"].map(|name| zone.table(name, 0, TableOptions::default()).unwrap());
        let mut reclaimer = zone.reclaimer().unwrap().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut index = ChainIndex::default();
        let mut expected = BTreeSet::new();

        for round in 0..300 {
            other.upsert(&[round.to_string()], Create::default(), |_, _| ()).unwrap();
            for _ in 0..random.usize(..4) {
                let key = vec![random.u8(..40)];
                if expected.remove(&key) {
                    listed.delete(&[&key]);
                } else {
                    listed.upsert(&[&key], Create::default(), |_, _| ()).unwrap();
                    expected.insert(key);
                }
            }
            if random.bool() {
                assert!(reclaimer.pass(Duration::from_secs(30), |_| ()));
            }

            let mut found = Vec::new();
            zone.for_each_in(&[listed.id()], &mut index, |entry| {
                found.extend(entry.key().map(|part| part.to_vec()))
            });
            found.sort();
            assert!(found.iter().eq(&expected), "round {round}: {found:?}");
            assert!(index.is_complete(&zone, &FxHashSet::from_iter([listed.id()])));
        }
    }
}
