//! The zone's exemplars, gathered before a scrape so that each series can find its own.

use rustc_hash::FxHashMap;
use shmeter_shm::{Entry, KeyPart, View};

use super::model::{self, Label, Timestamp};
use crate::Error;
use crate::format::catalogue::Catalogue;
use crate::format::exemplar::Exemplar;

/// One metric's, by their series' labels, each with its bucket.
#[derive(Default)]
pub(super) struct Gathered(FxHashMap<Vec<Vec<u8>>, Vec<(u8, model::Exemplar)>>);

#[derive(Clone, Copy, Default)]
pub(super) struct OfSeries<'a>(&'a [(u8, model::Exemplar)]);

impl<'a> OfSeries<'a> {
    #[inline]
    pub(super) fn get(self, bucket: usize) -> Option<&'a model::Exemplar> {
        self.0.iter().find(|(own, _)| usize::from(*own) == bucket).map(|(_, exemplar)| exemplar)
    }
}

fn key_of(entry: Entry<'_>) -> Vec<Vec<u8>> {
    entry.key().map(KeyPart::to_vec).collect()
}

impl Gathered {
    /// By the place of their metric in `catalogue`. This walks the whole zone, if any metric has them.
    pub(super) fn all(view: &View, catalogue: &Catalogue) -> Result<FxHashMap<usize, Gathered>, Error> {
        let tables = catalogue.metrics.iter().enumerate().filter_map(|(metric, listed)| {
            listed.exemplars.as_ref().map(|(table, label)| (table.id, (metric, label)))
        });
        let (tables, mut all): (FxHashMap<_, _>, FxHashMap<usize, Gathered>) =
            (tables.collect(), FxHashMap::default());
        let mut gather = |entry: Entry<'_>| {
            let (&(metric, label), mut key) =
                tables.get(&entry.table()).map(|found| (found, key_of(entry)))?;
            let (bucket, Exemplar { value, time, text }) =
                (*key.pop()?.first()?, Exemplar::read(entry.value())?);
            let time = Timestamp {
                seconds: time.0.div_euclid(1000),
                nanos: time.0.rem_euclid(1000) as i32 * 1_000_000,
            };
            let exemplar = model::Exemplar { label: Label::new(label, text), value, time };
            all.entry(metric).or_default().0.entry(key).or_default().push((bucket, exemplar));
            Some(())
        };
        if !tables.is_empty() {
            view.for_each(|entry| _ = gather(entry))?;
        }
        Ok(all)
    }

    #[inline]
    pub(super) fn of(&self, series: Entry<'_>, overflow: bool) -> OfSeries<'_> {
        if self.0.is_empty() || overflow {
            return OfSeries::default();
        }
        OfSeries(self.0.get(&key_of(series)).map_or(&[], Vec::as_slice))
    }
}
