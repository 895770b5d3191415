//! The zone's note of each metric that the journal speaks of, which outlasts the metric's own tables.
//!
//! A gauge's note also names the instance. So when its flush ends, or it gets another shape or
//! instance, the note that is left over tells which levels in the store are to end.

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use shmeter_shm::{TableInfo, TableOptions};

use super::change::{Change, Delta};
use super::shared::Shared;
use super::stored::{Fingerprint, Stored};
use crate::Kind;
use crate::catalogue::Role;
use crate::store::Millis;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    pub(super) stored: Stored,
    instance: Option<String>,
}

type Identity = (Fingerprint, Option<String>);

impl Description {
    pub(super) fn new(stored: &Stored, instance: &str) -> Description {
        Description {
            stored: stored.clone(),
            instance: (stored.shape.kind == Kind::Gauge).then(|| instance.into()),
        }
    }

    pub(super) fn of(table: &TableInfo) -> Option<Description> {
        match table.name.starts_with(b"{\"stored\"").then(|| Role::of(table))?? {
            Role::Stored(description) => Some(description),
            _ => None,
        }
    }

    /// Says whether there was room.
    pub(super) fn write(self, shared: &Shared) -> bool {
        shared.metrics.zone().table(Role::Stored(self).table_name(), 0, TableOptions::default()).is_ok()
    }

    fn identity(&self) -> Identity {
        (self.stored.fingerprint(), self.instance.clone())
    }
}

#[derive(Default)]
pub(super) struct Descriptions {
    /// Those whose levels the journal already says to end.
    ended: FxHashSet<Identity>,
}

impl Descriptions {
    /// Whether this host's levels of a gauge have been flushed before, and have not been ended.
    pub(super) fn has(&self, tables: &[TableInfo], gauge: &Description) -> bool {
        let mut all = tables.iter().filter(|table| !table.retired).filter_map(Description::of);
        !self.ended.contains(&gauge.identity()) && all.any(|other| other.identity() == gauge.identity())
    }

    /// Ends the levels of those that are not `used`, and removes them once the journal is empty.
    pub(super) fn tidy(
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
            .filter_map(|table| Some((table, Description::of(table)?)))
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
