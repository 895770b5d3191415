//! Making the tables that a metric needs.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;
use shmeter_shm::{Create, InsertError, Priority, Table, TableId, TableOptions, Zone};

use super::exemplar::Exemplars;
use super::family::{Family, FamilyConfig};
use super::self_metrics::ErrorReason;
use crate::format::shape::Shape;
use crate::format::table_kind::TableKind;
use crate::format::tracking::FlushTracking;
use crate::{Counter, Error, Kind, Schema, Spec};

/// For what only passes through the zone: it goes once it is flushed.
const FLEETING: Option<Duration> = Some(Duration::from_millis(1));
/// Prometheus has long had an exemplar by then, and that of a deleted series must go some time.
const EXEMPLAR_EXPIRY: Duration = Duration::from_secs(3600);
const SHADOW_EXPIRY: Option<Duration> = Some(Duration::from_secs(60));

/// What one [`Metrics`](crate::Metrics) and its clones have declared.
#[derive(Debug)]
pub(super) struct Declared {
    zone: Zone,
    pub(super) schema: Schema,
    pub(super) tables: FxHashSet<TableId>,
    /// Those of them that are to be flushed.
    pub(super) flushed: FxHashSet<TableId>,
    /// The bytes of the zone's last reserve that overflow series may come to need.
    promised: u64,
}

/// The roles of a family's two tables.
type Roles = [fn(Shape) -> TableKind; 2];

impl Declared {
    pub(super) fn new(zone: Zone, schema: Schema) -> Declared {
        Declared { zone, schema, tables: FxHashSet::default(), flushed: FxHashSet::default(), promised: 0 }
    }

    pub(super) fn family(
        &mut self,
        kind: Kind,
        spec: &Spec,
        errors: Option<&Counter>,
    ) -> Result<Family, Error> {
        let (shape, is_new) = self.schema.admit(kind, spec)?;
        let errors = errors.map(|errors| errors.family.series.clone());
        let family = match kind {
            Kind::Event => self.events(shape, spec, errors),
            _ => self.series(shape, spec, is_new, errors),
        };
        family.map_err(|_| Error::NoRoom { metric: spec.name.clone() })
    }

    fn events(&mut self, shape: Shape, spec: &Spec, errors: Option<Table>) -> Result<Family, InsertError> {
        let terms = FamilyConfig { errors, ..terms(spec, shape.flush_words()) };
        let series = self.table(&TableKind::Series(shape), FLEETING)?;
        self.track(&series, spec.flush.unwrap_or_default());
        let family = Family { series, words: 0, terms: Arc::new(terms) };
        family.count_error(ErrorReason::EventLimit, 0);
        Ok(family)
    }

    fn series(
        &mut self,
        shape: Shape,
        spec: &Spec,
        is_new: bool,
        errors: Option<Table>,
    ) -> Result<Family, InsertError> {
        let labelled = !shape.labels.is_empty();
        let flush_words = spec.flush.map_or(0, |_| shape.flush_words());
        if is_new && labelled {
            let last_resort = Zone::record_size(&vec![""; shape.labels.len()], shape.words() + flush_words);
            self.promised += if flush_words > 0 { 2 * last_resort } else { last_resort };
        }
        if labelled && self.promised > self.zone.room_for(Priority::LastResort) {
            return Err(InsertError::Full);
        }

        if let Some(text) = spec.help.clone().filter(|text| !text.is_empty()) {
            self.table(&TableKind::Help { name: spec.name.clone(), text }, None)?;
        }
        let shadow = (flush_words > 0).then(|| {
            let roles: Roles = [TableKind::Shadow, TableKind::ShadowOverflow];
            self.tables(roles, &shape, spec, SHADOW_EXPIRY, terms(spec, flush_words))
        });
        let exemplars = spec.exemplar.clone().map(|label| {
            let expire = spec.expire.unwrap_or(EXEMPLAR_EXPIRY).min(EXEMPLAR_EXPIRY);
            let limit = spec.max_series.unwrap_or(u32::MAX).saturating_mul(shape.bounds.len() as u32 + 1);
            Ok(Exemplars {
                table: self.table(&TableKind::Exemplars { shape: shape.clone(), label }, Some(expire))?,
                limit,
            })
        });
        let terms = FamilyConfig {
            errors,
            exemplars: exemplars.transpose()?,
            shadow: shadow.transpose()?,
            ..terms(spec, flush_words)
        };
        let family =
            self.tables([TableKind::Series, TableKind::Overflow], &shape, spec, spec.expire, terms)?;
        family.restore_sole_series()?;

        // An alert on `increase()` would miss the first errors of a series that began above 0.
        let foreseen = [
            (ErrorReason::BadValue, !spec.essential && shape.kind != Kind::InFlight),
            (ErrorReason::SeriesLimit, labelled && spec.max_series.is_some()),
            (ErrorReason::ZoneFull, labelled && !spec.essential),
            (ErrorReason::StoreRefused, spec.flush.is_some()),
        ];
        for (reason, _) in foreseen.into_iter().filter(|&(_, possible)| possible) {
            family.count_error(reason, 0);
        }
        Ok(family)
    }

    fn tables(
        &mut self,
        [series, overflow]: Roles,
        shape: &Shape,
        spec: &Spec,
        expire: Option<Duration>,
        terms: FamilyConfig,
    ) -> Result<Family, InsertError> {
        let overflow = (!shape.labels.is_empty()).then(|| self.table(&overflow(shape.clone()), expire));
        let overflow = overflow.transpose()?;
        let series = self.table(&series(shape.clone()), expire)?;
        if let Some(resolution) = spec.flush {
            overflow.iter().chain([&series]).for_each(|table| self.track(table, resolution));
        }
        Ok(Family {
            series,
            words: shape.words() + terms.flush_words,
            terms: Arc::new(FamilyConfig { overflow, ..terms }),
        })
    }

    pub(super) fn table(&mut self, role: &TableKind, expire: Option<Duration>) -> Result<Table, InsertError> {
        let table =
            self.zone.table(role.table_name(), role.words(), TableOptions::default().expire(expire))?;
        self.tables.insert(table.id());
        Ok(table)
    }

    pub(super) fn track(&mut self, table: &Table, resolution: Duration) {
        FlushTracking::begin(table, resolution);
        self.flushed.insert(table.id());
    }
}

/// The terms that follow from `spec` alone.
fn terms(spec: &Spec, flush_words: usize) -> FamilyConfig {
    let labelled = !spec.labels.is_empty();
    let priority = if spec.essential || !labelled { Priority::Essential } else { Priority::Normal };
    let limit = spec.max_series.filter(|_| labelled).unwrap_or(u32::MAX);
    FamilyConfig {
        name: spec.name.clone(),
        kept: spec.labels.iter().map(|label| spec.kept.contains(label)).collect(),
        create: Create::default().limit(limit).priority(priority).extra(flush_words),
        flush_words,
        shadow: None,
        exemplars: None,
        overflow: None,
        errors: None,
    }
}
