//! [`ReplacedTables`], which decides between two declarations of one metric when no master process does.
//!
//! A *table* is a named set of records in the zone. Declaring a metric with another kind, other labels or other
//! buckets creates new tables, which *supersede* the old ones: scrapes show only the latest declaration.
//!
//! After a reload, shmeter's own master removes the tables that lost. nginx's master knows nothing of the zone,
//! and its workers start and stop in any order. So each worker looks after its own tables, by this rule: of two
//! tables for the same purpose, the one whose processes have exited loses.

use shmeter_shm::TableOptions;

use super::registry::Metrics;
use crate::error::Error;
use crate::format::catalogue::{Catalogue, SupersededTable};

/// Settles which of a metric's declarations stays, in favour of this process, once the other's processes have
/// exited.
///
/// This type is for shmeter's own crates, and is not part of the public API.
pub struct ReplacedTables {
    metrics: Metrics,
    /// The list of the zone's metrics, which is kept because it is quicker to refresh than to read.
    catalogue: Catalogue,
}

impl ReplacedTables {
    /// Prepares to look after the tables that are declared through `metrics`.
    pub fn new(metrics: &Metrics) -> ReplacedTables {
        ReplacedTables { metrics: metrics.clone(), catalogue: Catalogue::default() }
    }

    /// Applies the rule to each pair of tables. Call this from time to time.
    pub fn settle(&mut self) -> Result<(), Error> {
        let zone = self.metrics.zone();
        self.catalogue.refresh(&zone.view())?;
        let has_work = !self.catalogue.superseded.is_empty();
        if !has_work {
            return Ok(());
        }
        // A refresh does not notice that another process has declared a superseding table again.
        self.catalogue = Catalogue::read(&zone.view())?;

        let declarations = self.metrics.declarations.lock();
        for SupersededTable { table: older, by: newer } in &self.catalogue.superseded {
            if declarations.tables.contains(&newer.id) {
                // The usual case: the workers from before a reload have exited.
                if !zone.is_declarer_alive(older) {
                    zone.retire(older);
                }
            } else if declarations.tables.contains(&older.id) && !zone.is_declarer_alive(newer) {
                // An upgrade has been rolled back, or a worker made an old declaration just before it exited.
                // Declaring a table that exists needs no room, so this cannot fail.
                let _ = zone.table(&older.name, older.words, TableOptions::default().expire(older.expire));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Spec;

    fn open_with_label(folder: &tempfile::TempDir, label: &str) -> Metrics {
        let metrics = Metrics::open(folder.path().join("zone"), 1 << 20).unwrap();
        metrics.counter(Spec::new("jobs_total").labels([label])).unwrap();
        metrics
    }

    /// Settles once for `metrics`. Returns the label that scrapes then show, and whether any table is superseded.
    fn settle(metrics: &Metrics) -> (String, bool) {
        ReplacedTables::new(metrics).settle().unwrap();
        let catalogue = Catalogue::read(&metrics.zone().view()).unwrap();
        (catalogue.find("jobs_total").unwrap().shape.labels[0].clone(), !catalogue.superseded.is_empty())
    }

    #[test]
    fn a_superseded_table_is_removed_once_its_process_has_gone() {
        let folder = tempfile::tempdir().unwrap();
        let old = open_with_label(&folder, "old");
        let new = open_with_label(&folder, "new");
        assert_eq!(settle(&old), ("new".into(), true));
        assert_eq!(settle(&new), ("new".into(), true));
        drop(old);
        assert_eq!(settle(&new), ("new".into(), false));
    }

    #[test]
    fn a_superseded_table_comes_back_if_its_process_outlives_the_newer_one() {
        let folder = tempfile::tempdir().unwrap();
        let old = open_with_label(&folder, "old");
        drop(open_with_label(&folder, "new"));
        assert_eq!(settle(&old), ("old".into(), true));
        assert_eq!(settle(&old), ("old".into(), false));
    }
}
