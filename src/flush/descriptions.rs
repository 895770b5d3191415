//! The zone's note of each metric that the journal speaks of, which outlasts the metric's own tables.
//!
//! A gauge's note also names the instance. So when its flush ends, or it gets another shape or
//! instance, the note that is left over tells which levels in the store are to end.

use rustc_hash::FxHashSet;
use shmeter_shm::{TableInfo, TableOptions};

use super::change::{Change, Delta};
use super::shared::Shared;
use crate::format::description::Description;
use crate::format::store_schema::Fingerprint;
use crate::format::table_kind::TableKind;
use crate::store::Millis;

type Identity = (Fingerprint, Option<String>);

impl Description {
    /// Says whether there was room.
    pub(crate) fn write(self, shared: &Shared) -> bool {
        shared
            .metrics
            .zone()
            .table(TableKind::Description(self).table_name(), 0, TableOptions::default())
            .is_ok()
    }

    fn identity(&self) -> Identity {
        (self.schema.fingerprint(), self.instance.clone())
    }
}

#[derive(Default)]
pub(crate) struct Descriptions {
    /// Those whose levels the journal already says to end.
    ended: FxHashSet<Identity>,
}

impl Descriptions {
    /// Whether this host's levels of a gauge have been flushed before, and have not been ended.
    pub(crate) fn has(&self, tables: &[TableInfo], gauge: &Description) -> bool {
        let mut all = tables.iter().filter(|table| !table.retired).filter_map(TableKind::description_of);
        !self.ended.contains(&gauge.identity()) && all.any(|other| other.identity() == gauge.identity())
    }

    /// Ends the levels of those that are not `used`, and removes them once the journal is empty.
    pub(crate) fn tidy(
        &mut self,
        shared: &Shared,
        tables: &[TableInfo],
        used: &FxHashSet<Fingerprint>,
        now: Millis,
    ) {
        let mut ended = FxHashSet::default();
        for (table, description) in tables
            .iter()
            .filter(|table| !table.retired)
            .filter_map(|table| Some((table, TableKind::description_of(table)?)))
        {
            let identity @ (metric, instance) = &description.identity();
            if used.contains(metric) && instance.as_ref().is_none_or(|name| *name == shared.settings.instance)
            {
                continue;
            }
            let end = |key: &String| {
                let change = Change { metric: *metric, at: now, key: key.clone(), delta: Delta::AllEnded };
                shared.journal.append(&change, &[], &[], &mut Vec::new()).is_ok()
            };
            if self.ended.contains(identity) || instance.as_ref().is_none_or(end) {
                ended.insert(identity.clone());
                if shared.journal.backlog() == 0 {
                    shared.metrics.zone().retire(table);
                }
            }
        }
        self.ended = ended;
    }
}
