//! Which metrics a zone holds, as told by the names of its tables.
//!
//! A table's name is a [`Role`] in JSON, so a process that has declared nothing can still scrape.
//! A metric of another shape has other tables, and the newest declaration of a name hides the rest.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use shmeter_shm::{TableId, TableInfo, View};

use crate::flush::descriptions::Description;
use crate::flush::journal;
use crate::metrics::exemplar;
use crate::metrics::native::NativeSchema;
use crate::metrics::schema::DEFAULT_PREFIX;
use crate::usage::meters::Meter;
use crate::{Error, Kind};

/// What must stay the same for a metric to keep its values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) labels: Vec<String>,
    /// A histogram's bounds, as its `le` label spells them.
    pub(crate) bounds: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) native: Option<NativeSchema>,
}

impl Shape {
    /// The metric's name, then those of its samples if they differ.
    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        let suffixes: &[&str] = match self.kind {
            Kind::Histogram => &["", "_bucket", "_sum", "_count"],
            Kind::Summary => &["", "_sum", "_count"],
            _ => &[""],
        };
        suffixes.iter().map(|suffix| format!("{}{suffix}", self.name))
    }

    /// A histogram's bounds as numbers, without the infinite one.
    pub(crate) fn finite_bounds(&self) -> impl Iterator<Item = f64> {
        self.bounds.iter().filter_map(|bound| bound.parse().ok())
    }
}

/// What a table is for. This is part of the zone's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    /// A metric's series, keyed by their label values.
    Series(Shape),
    /// The series that take a metric's overflow. Labels that are not kept are empty in the key.
    Overflow(Shape),
    /// An empty table that carries a help line.
    Help { name: String, text: String },
    /// An empty table that carries the start of the built-in names.
    Prefix(String),
    /// The latest exemplars of a metric's series, and the name of their label.
    Exemplars { shape: Shape, label: String },
    /// Series that are only flushed. Each repeats the writes to one that is older than its metric's
    /// `flush`, and so has no room to note what has been flushed.
    Shadow(Shape),
    /// The overflow of those.
    ShadowOverflow(Shape),
    /// One record, which says how the journal stands.
    Journal,
    /// The journal's contents.
    JournalPages,
    /// An empty table that describes a metric which the journal speaks of.
    Stored(Description),
    /// Usage that has yet to reach the ledger.
    Meter(Meter),
}

impl Role {
    pub(crate) fn table_name(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// `None` for a table that someone else keeps in the same zone.
    pub(crate) fn of(table: &TableInfo) -> Option<Role> {
        serde_json::from_slice(&table.name).ok().filter(|role: &Role| role.words() == table.words)
    }

    pub(crate) fn words(&self) -> usize {
        match self {
            Role::Journal => journal::HEADER_WORDS,
            Role::Meter(meter) => meter.words(),
            Role::Exemplars { .. } => exemplar::WORDS,
            Role::JournalPages => journal::PAGE_WORDS,
            _ => self.shape().map_or(0, Shape::words),
        }
    }

    /// That of the metric whose series the table has, if it has any.
    pub(crate) fn shape(&self) -> Option<&Shape> {
        match self {
            Role::Series(shape)
            | Role::Overflow(shape)
            | Role::Shadow(shape)
            | Role::ShadowOverflow(shape) => Some(shape),
            _ => None,
        }
    }
}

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
pub(crate) struct Listed {
    pub(crate) shape: Shape,
    pub(crate) help: String,
    pub(crate) series: TableInfo,
    pub(crate) overflow: Option<TableInfo>,
    /// With the name of their label.
    pub(crate) exemplars: Option<(TableInfo, String)>,
}

/// Which of the listed metrics a table belongs to.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) metric: usize,
    pub(crate) overflow: bool,
}

/// A table that a later declaration hides.
pub(crate) struct Hidden {
    pub(crate) table: TableInfo,
    pub(crate) by: TableInfo,
}

/// The metrics of a zone at one time.
#[derive(Default)]
pub(crate) struct Catalogue {
    pub(crate) prefix: String,
    /// In order of name.
    pub(crate) metrics: Vec<Listed>,
    pub(crate) hidden: Vec<Hidden>,
    /// Has every table, with `None` for those that scrapes do not show.
    places: FxHashMap<TableId, Option<Place>>,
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
            for table in series.chain(self.hidden.iter_mut().map(|hidden| &mut hidden.table)) {
                latest.get(&table.id).into_iter().for_each(|latest| table.clone_from(latest));
            }
            return Ok(false);
        }
        *self = Catalogue::of(tables);
        Ok(true)
    }

    fn of(tables: Vec<TableInfo>) -> Catalogue {
        let mut newest: FxHashMap<Subject, (Role, &TableInfo)> = FxHashMap::default();
        let mut hidden = Vec::new();
        let live = tables.iter().filter(|table| !table.retired);
        for (role, table) in live.rev().filter_map(|table| Some((Role::of(table)?, table))) {
            let subject = match &role {
                Role::Series(shape) => Subject::Series(shape.name.clone()),
                Role::Overflow(shape) => Subject::Overflow(shape.name.clone()),
                Role::Help { name, .. } => Subject::Help(name.clone()),
                Role::Exemplars { shape, .. } => Subject::Exemplars(shape.name.clone()),
                Role::Prefix(_) => Subject::Prefix,
                _ => continue,
            };
            let (_, by) = newest.entry(subject).or_insert((role, table));
            if by.id != table.id {
                hidden.push(Hidden { table: table.clone(), by: by.clone() });
            }
        }

        let (mut prefix, mut metrics) = (DEFAULT_PREFIX.to_owned(), Vec::new());
        for (role, table) in newest.values() {
            match role {
                Role::Series(shape) => metrics.push(Listed {
                    shape: shape.clone(),
                    series: (*table).clone(),
                    overflow: match newest.get(&Subject::Overflow(shape.name.clone())) {
                        Some((Role::Overflow(own), table)) if own == shape => Some((*table).clone()),
                        _ => None,
                    },
                    exemplars: match newest.get(&Subject::Exemplars(shape.name.clone())) {
                        Some((Role::Exemplars { shape: own, label }, table)) if own == shape => {
                            Some(((*table).clone(), label.clone()))
                        }
                        _ => None,
                    },
                    help: match newest.get(&Subject::Help(shape.name.clone())) {
                        Some((Role::Help { text, .. }, _)) => text.clone(),
                        // Prometheus's linter wants a help line on every metric.
                        _ => shape.name.replace('_', " "),
                    },
                }),
                Role::Prefix(text) => prefix.clone_from(text),
                _ => {}
            }
        }
        metrics.sort_unstable_by(|a, b| a.shape.name.cmp(&b.shape.name));

        let mut places: FxHashMap<TableId, Option<Place>> =
            tables.iter().map(|table| (table.id, None)).collect();
        for (metric, listed) in metrics.iter().enumerate() {
            places.insert(listed.series.id, Some(Place { metric, overflow: false }));
            places.extend(
                listed.overflow.iter().map(|table| (table.id, Some(Place { metric, overflow: true }))),
            );
        }
        Catalogue { prefix, metrics, hidden, places, source: Some(tables) }
    }

    #[inline]
    pub(crate) fn place(&self, table: TableId) -> Option<Place> {
        *self.places.get(&table)?
    }

    pub(crate) fn has_seen(&self, table: TableId) -> bool {
        self.places.contains_key(&table)
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Listed> {
        let index = self.metrics.binary_search_by(|listed| listed.shape.name.as_str().cmp(name)).ok()?;
        self.metrics.get(index)
    }
}
