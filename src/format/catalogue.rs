//! The list of the metrics in a zone, which is worked out from the names of the zone's tables.
//!
//! A *table* is a named set of records (keys with values) in the zone. Each table's name is a [`TableKind`]
//! as JSON, so even a process that has declared nothing can build the list.
//!
//! One metric has several tables: one for its series, and perhaps others for its help text, its exemplars
//! and its *overflow series*, which take the writes for which no ordinary series could be created.
//!
//! Declaring a metric again with another [`Shape`] (kind, labels or buckets) or help text creates new
//! tables, while older processes may still be writing to the old ones. Among a metric's tables for one
//! purpose, the most recently declared *supersedes* the others, and only that table is in the list.

use rustc_hash::FxHashMap;
use shmeter_shm::{TableId, TableInfo, View};

use super::shape::Shape;
use super::table_kind::TableKind;
use crate::error::Error;

/// What the names of the built-in metrics start with, unless the program chooses another prefix.
pub(crate) const DEFAULT_PREFIX: &str = "shmeter_";

/// One metric in the zone, with its current tables.
pub(crate) struct CatalogueEntry {
    pub(crate) shape: Shape,
    pub(crate) help: String,
    /// The table of the metric's ordinary series.
    pub(crate) series: TableInfo,
    /// The table of the metric's overflow series. A metric without labels has none.
    pub(crate) overflow: Option<TableInfo>,
    pub(crate) exemplars: Option<ExemplarTable>,
}

/// The table that holds a metric's exemplars.
pub(crate) struct ExemplarTable {
    pub(crate) id: TableId,
    /// The name of the exemplars' one label, such as `trace_id`.
    pub(crate) label: String,
}

/// Says which metric a table of series belongs to.
#[derive(Clone, Copy)]
pub(crate) struct TableLocation {
    /// The metric's index in [`Catalogue::metrics`].
    pub(crate) metric: usize,
    /// Whether the table holds the metric's overflow series, and not its ordinary ones.
    pub(crate) overflow: bool,
}

impl TableLocation {
    #[inline]
    pub(crate) fn series_kind(self) -> SeriesKind {
        if self.overflow { SeriesKind::Overflow } else { SeriesKind::Ordinary }
    }
}

/// Which of a metric's two tables a series is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SeriesKind {
    Ordinary,
    /// The series takes the writes for which no ordinary series could be created. Scrapes show it with the
    /// label `overflow="true"`.
    Overflow,
}

/// A table that a later declaration has replaced. A reader *retires* (removes) such a table once every
/// process that is older than the later declaration has exited. Until then, a worker from before a reload
/// could declare the old table again.
pub(crate) struct SupersededTable {
    pub(crate) table: TableInfo,
    /// The table that replaced `table`.
    pub(crate) by: TableInfo,
}

/// The metrics of a zone, as of the last [refresh](Catalogue::refresh).
#[derive(Default)]
pub(crate) struct Catalogue {
    /// What the names of the built-in metrics start with.
    pub(crate) prefix: String,
    /// The metrics, sorted by name.
    pub(crate) metrics: Vec<CatalogueEntry>,
    pub(crate) superseded: Vec<SupersededTable>,
    /// Has an entry for every table in the zone, which is `None` unless the table holds series of
    /// one of `metrics`.
    locations: FxHashMap<TableId, Option<TableLocation>>,
    /// The tables that the catalogue was built from, or `None` before the first refresh. A refresh
    /// compares them with the zone's tables, and skips the rebuild if they are the same.
    built_from: Option<Vec<TableInfo>>,
}

impl Catalogue {
    /// Lists the metrics that are in the zone now.
    pub(crate) fn read(view: &View) -> Result<Catalogue, Error> {
        let mut catalogue = Catalogue::default();
        catalogue.refresh(view)?;
        Ok(catalogue)
    }

    /// Brings the catalogue up to date. Returns `true` if the zone's list of tables has changed, in
    /// which case earlier indexes into [`Catalogue::metrics`] are no longer valid.
    pub(crate) fn refresh(&mut self, view: &View) -> Result<bool, Error> {
        let tables = view.tables()?;
        let is_unchanged = self.built_from.as_deref().is_some_and(|old| are_same_tables(old, &tables));
        if is_unchanged {
            self.update_table_details(&tables);
            return Ok(false);
        }
        *self = Catalogue::from_tables(tables);
        Ok(true)
    }

    /// Copies the details that change even while the list of tables stays the same.
    ///
    /// Scrapes need the current number of records in each table of series. A superseded table needs a current
    /// [`TableInfo`] too. `Zone::retire` does nothing if the table has been declared again since that was
    /// read, so with a stale copy the table would never be removed.
    fn update_table_details(&mut self, tables: &[TableInfo]) {
        let latest_by_id: FxHashMap<TableId, &TableInfo> =
            tables.iter().map(|table| (table.id, table)).collect();
        let series_tables = self.metrics.iter_mut().map(|metric| &mut metric.series);
        let superseded_tables = self.superseded.iter_mut().map(|superseded| &mut superseded.table);
        for table in series_tables.chain(superseded_tables) {
            if let Some(latest) = latest_by_id.get(&table.id) {
                table.clone_from(latest);
            }
        }
    }

    /// Builds the catalogue from `tables`, which are in the order of their latest declarations.
    fn from_tables(tables: Vec<TableInfo>) -> Catalogue {
        let current = CurrentTables::select(&tables);
        let prefix = current.prefix().to_owned();
        let metrics = current.metrics();
        let superseded = current.superseded;

        let mut locations: FxHashMap<TableId, Option<TableLocation>> =
            tables.iter().map(|table| (table.id, None)).collect();
        for (index, metric) in metrics.iter().enumerate() {
            locations.insert(metric.series.id, Some(TableLocation { metric: index, overflow: false }));
            if let Some(table) = &metric.overflow {
                locations.insert(table.id, Some(TableLocation { metric: index, overflow: true }));
            }
        }
        Catalogue { prefix, metrics, superseded, locations, built_from: Some(tables) }
    }

    /// Returns which metric's series `table` holds, or `None` if it holds no series of a listed metric.
    #[inline]
    pub(crate) fn locate(&self, table: TableId) -> Option<TableLocation> {
        self.locations.get(&table).copied().flatten()
    }

    /// Returns whether `table` existed at the last refresh, whatever its kind.
    pub(crate) fn has_seen(&self, table: TableId) -> bool {
        self.locations.contains_key(&table)
    }

    /// Returns the metric called `name`, if there is one.
    pub(crate) fn find(&self, name: &str) -> Option<&CatalogueEntry> {
        match self.metrics.binary_search_by(|metric| metric.shape.name.as_str().cmp(name)) {
            Ok(index) => self.metrics.get(index),
            Err(_) => None,
        }
    }
}

/// Returns whether two listings have the same tables in the same order, with the same ones retired.
fn are_same_tables(old_tables: &[TableInfo], new_tables: &[TableInfo]) -> bool {
    if old_tables.len() != new_tables.len() {
        return false;
    }
    let mut pairs = old_tables.iter().zip(new_tables);
    pairs.all(|(old, new)| old.id == new.id && old.retired == new.retired && old.name == new.name)
}

/// The purpose of a table. Of several tables with the same role, the newest supersedes the others. Each
/// `String` is the name of a metric.
#[derive(PartialEq, Eq, Hash)]
enum Role {
    Series(String),
    Overflow(String),
    Help(String),
    Exemplars(String),
    Prefix,
}

impl Role {
    /// Returns the role of a table of `kind`, or `None` for the kinds that the catalogue leaves out.
    fn of(kind: &TableKind) -> Option<Role> {
        match kind {
            TableKind::Series(shape) => Some(Role::Series(shape.name.clone())),
            TableKind::Overflow(shape) => Some(Role::Overflow(shape.name.clone())),
            TableKind::Help { name, .. } => Some(Role::Help(name.clone())),
            TableKind::Exemplars { shape, .. } => Some(Role::Exemplars(shape.name.clone())),
            TableKind::Prefix(_) => Some(Role::Prefix),
            _ => None,
        }
    }
}

/// A table together with its parsed name.
struct ParsedTable<'a> {
    kind: TableKind,
    info: &'a TableInfo,
}

/// The most recently declared table in each role, and the tables that those supersede.
#[derive(Default)]
struct CurrentTables<'a> {
    by_role: FxHashMap<Role, ParsedTable<'a>>,
    superseded: Vec<SupersededTable>,
}

impl<'a> CurrentTables<'a> {
    /// Picks the table for each role from `tables`, which are in the order of their latest declarations.
    fn select(tables: &'a [TableInfo]) -> CurrentTables<'a> {
        let mut current = CurrentTables::default();
        let newest_first = tables.iter().rev().filter(|table| !table.retired);
        for table in newest_first {
            let Some(kind) = TableKind::from_table(table) else {
                continue;
            };
            let Some(role) = Role::of(&kind) else {
                continue;
            };
            let newest = current.by_role.entry(role).or_insert(ParsedTable { kind, info: table });
            if newest.info.id != table.id {
                current.superseded.push(SupersededTable { table: table.clone(), by: newest.info.clone() });
            }
        }
        current
    }

    fn prefix(&self) -> &str {
        match self.by_role.get(&Role::Prefix) {
            Some(ParsedTable { kind: TableKind::Prefix(prefix), .. }) => prefix,
            _ => DEFAULT_PREFIX,
        }
    }

    /// Returns a metric for each table of series, sorted by name.
    fn metrics(&self) -> Vec<CatalogueEntry> {
        let mut metrics = Vec::new();
        for table in self.by_role.values() {
            if let TableKind::Series(shape) = &table.kind {
                metrics.push(CatalogueEntry {
                    shape: shape.clone(),
                    help: self.help_text(&shape.name),
                    series: table.info.clone(),
                    overflow: self.overflow_table(shape),
                    exemplars: self.exemplar_table(shape),
                });
            }
        }
        metrics.sort_unstable_by(|left, right| left.shape.name.cmp(&right.shape.name));
        metrics
    }

    fn help_text(&self, metric: &str) -> String {
        match self.by_role.get(&Role::Help(metric.to_owned())) {
            Some(ParsedTable { kind: TableKind::Help { text, .. }, .. }) => text.clone(),
            // Prometheus's linter wants a help line on every metric, so one is made from the name.
            _ => metric.replace('_', " "),
        }
    }

    /// Returns the metric's overflow table, unless that table is left over from another shape.
    fn overflow_table(&self, metric: &Shape) -> Option<TableInfo> {
        let table = self.by_role.get(&Role::Overflow(metric.name.clone()))?;
        match &table.kind {
            TableKind::Overflow(shape) if shape == metric => Some(table.info.clone()),
            _ => None,
        }
    }

    /// Returns the metric's exemplar table, unless that table is left over from another shape.
    fn exemplar_table(&self, metric: &Shape) -> Option<ExemplarTable> {
        let table = self.by_role.get(&Role::Exemplars(metric.name.clone()))?;
        match &table.kind {
            TableKind::Exemplars { shape, label } if shape == metric => {
                Some(ExemplarTable { id: table.info.id, label: label.clone() })
            }
            _ => None,
        }
    }
}
