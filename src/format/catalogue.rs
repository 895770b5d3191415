//! Which metrics a zone holds, as told by the names of its tables.
//!
//! A table's name is a [`TableKind`] in JSON, so a process that has declared nothing can still scrape.
//! A metric of another shape has other tables, and the newest declaration of a name hides the rest.

use rustc_hash::FxHashMap;
use shmeter_shm::{TableId, TableInfo, View};

use super::shape::Shape;
use super::table_kind::TableKind;
use crate::error::Error;

pub(crate) const DEFAULT_PREFIX: &str = "shmeter_";

/// What a table stands for. Of the tables with one subject, only the newest counts.
#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Series(String),
    Overflow(String),
    Help(String),
    Exemplars(String),
    Prefix,
}

/// A metric that scrapes show.
pub(crate) struct CatalogueEntry {
    pub(crate) shape: Shape,
    pub(crate) help: String,
    pub(crate) series: TableInfo,
    pub(crate) overflow: Option<TableInfo>,
    /// With the name of their label.
    pub(crate) exemplars: Option<(TableInfo, String)>,
}

/// Which of the listed metrics a table belongs to.
#[derive(Clone, Copy)]
pub(crate) struct TableLocation {
    pub(crate) metric: usize,
    pub(crate) overflow: bool,
}

/// A table that a later declaration hides.
pub(crate) struct SupersededTable {
    pub(crate) table: TableInfo,
    pub(crate) by: TableInfo,
}

/// The metrics of a zone at one time.
#[derive(Default)]
pub(crate) struct Catalogue {
    pub(crate) prefix: String,
    /// In order of name.
    pub(crate) metrics: Vec<CatalogueEntry>,
    pub(crate) superseded: Vec<SupersededTable>,
    /// Has every table, with `None` for those that scrapes do not show.
    places: FxHashMap<TableId, Option<TableLocation>>,
    source: Option<Vec<TableInfo>>,
}

impl Catalogue {
    pub(crate) fn read(view: &View) -> Result<Catalogue, Error> {
        let mut catalogue = Catalogue::default();
        catalogue.refresh(view)?;
        Ok(catalogue)
    }

    /// Catches up with the zone, and says whether there was any change.
    pub(crate) fn refresh(&mut self, view: &View) -> Result<bool, Error> {
        let tables = view.tables()?;
        let same = |old: &[TableInfo]| {
            let alike =
                |(a, b): (&TableInfo, &TableInfo)| (a.id, a.retired, &a.name) == (b.id, b.retired, &b.name);
            old.len() == tables.len() && old.iter().zip(&tables).all(alike)
        };
        if self.source.as_deref().is_some_and(same) {
            // Their counts move on, and only a table as it was last declared can be retired.
            let latest: FxHashMap<TableId, &TableInfo> =
                tables.iter().map(|table| (table.id, table)).collect();
            let series = self.metrics.iter_mut().map(|listed| &mut listed.series);
            for table in series.chain(self.superseded.iter_mut().map(|hidden| &mut hidden.table)) {
                latest.get(&table.id).into_iter().for_each(|latest| table.clone_from(latest));
            }
            return Ok(false);
        }
        *self = Catalogue::of(tables);
        Ok(true)
    }

    fn of(tables: Vec<TableInfo>) -> Catalogue {
        let mut newest: FxHashMap<Subject, (TableKind, &TableInfo)> = FxHashMap::default();
        let mut hidden = Vec::new();
        let live = tables.iter().filter(|table| !table.retired);
        for (role, table) in live.rev().filter_map(|table| Some((TableKind::from_table(table)?, table))) {
            let subject = match &role {
                TableKind::Series(shape) => Subject::Series(shape.name.clone()),
                TableKind::Overflow(shape) => Subject::Overflow(shape.name.clone()),
                TableKind::Help { name, .. } => Subject::Help(name.clone()),
                TableKind::Exemplars { shape, .. } => Subject::Exemplars(shape.name.clone()),
                TableKind::Prefix(_) => Subject::Prefix,
                _ => continue,
            };
            let (_, by) = newest.entry(subject).or_insert((role, table));
            if by.id != table.id {
                hidden.push(SupersededTable { table: table.clone(), by: by.clone() });
            }
        }

        let (mut prefix, mut metrics) = (DEFAULT_PREFIX.to_owned(), Vec::new());
        for (role, table) in newest.values() {
            match role {
                TableKind::Series(shape) => metrics.push(CatalogueEntry {
                    shape: shape.clone(),
                    series: (*table).clone(),
                    overflow: match newest.get(&Subject::Overflow(shape.name.clone())) {
                        Some((TableKind::Overflow(own), table)) if own == shape => Some((*table).clone()),
                        _ => None,
                    },
                    exemplars: match newest.get(&Subject::Exemplars(shape.name.clone())) {
                        Some((TableKind::Exemplars { shape: own, label }, table)) if own == shape => {
                            Some(((*table).clone(), label.clone()))
                        }
                        _ => None,
                    },
                    help: match newest.get(&Subject::Help(shape.name.clone())) {
                        Some((TableKind::Help { text, .. }, _)) => text.clone(),
                        // Prometheus's linter wants a help line on every metric.
                        _ => shape.name.replace('_', " "),
                    },
                }),
                TableKind::Prefix(text) => prefix.clone_from(text),
                _ => {}
            }
        }
        metrics.sort_unstable_by(|a, b| a.shape.name.cmp(&b.shape.name));

        let mut places: FxHashMap<TableId, Option<TableLocation>> =
            tables.iter().map(|table| (table.id, None)).collect();
        for (metric, listed) in metrics.iter().enumerate() {
            places.insert(listed.series.id, Some(TableLocation { metric, overflow: false }));
            places.extend(
                listed
                    .overflow
                    .iter()
                    .map(|table| (table.id, Some(TableLocation { metric, overflow: true }))),
            );
        }
        Catalogue { prefix, metrics, superseded: hidden, places, source: Some(tables) }
    }

    #[inline]
    pub(crate) fn locate(&self, table: TableId) -> Option<TableLocation> {
        *self.places.get(&table)?
    }

    pub(crate) fn has_seen(&self, table: TableId) -> bool {
        self.places.contains_key(&table)
    }

    pub(crate) fn find(&self, name: &str) -> Option<&CatalogueEntry> {
        let index = self.metrics.binary_search_by(|listed| listed.shape.name.as_str().cmp(name)).ok()?;
        self.metrics.get(index)
    }
}
