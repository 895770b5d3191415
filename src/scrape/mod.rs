//! Rendering a zone for Prometheus.
//!
//! A scrape lists each metric's series together, and the zone has them in hash order. So a walk streams
//! the largest metric, and collects the others on a sheet each. Those that would pass the budget wait
//! for another walk. Nothing is written while a record is in use, so a slow destination never holds up reclaim.

#[cfg(feature = "prometheus")]
mod bridge;
mod exemplars;
mod family;
mod format;
mod model;
mod protobuf;
mod sheet;
pub(crate) mod text;

use std::io::{self, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use shmeter_shm::{Holds, View};

use self::exemplars::Gathered;
use self::family::Names;
pub use self::format::Format;
use self::model::{Family, Label, Metric, Type};
use self::sheet::Sheet;
use crate::format::catalogue::Catalogue;
use crate::metrics::self_metrics;
use crate::{Error, Metrics};

/// How much text the sheets of one walk may have.
const BUDGET: usize = 16 << 20;
/// After this many walks, each has twice the budget of the last.
const WALKS: u32 = 8;

/// What a scrape asks for. The default is every metric, as plain Prometheus text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scrape {
    format: Format,
    gzip: bool,
    names: Vec<String>,
}

impl Scrape {
    /// Chooses the format.
    #[must_use]
    pub fn format(self, format: Format) -> Scrape {
        Scrape { format, ..self }
    }

    /// Compresses the output.
    #[must_use]
    pub fn gzip(mut self, gzip: bool) -> Scrape {
        self.gzip = gzip;
        self
    }

    /// Picks metrics by name. The name of any of a histogram's samples picks all of it.
    #[must_use]
    pub fn only(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Scrape {
        self.names = names.into_iter().map(Into::into).collect();
        self.names.sort_unstable();
        self
    }

    /// The `Content-Type` of the output.
    pub fn content_type(&self) -> &'static str {
        self.format.content_type()
    }

    fn picks(&self, mut names: impl Iterator<Item = String>) -> bool {
        self.names.is_empty() || names.any(|name| self.names.binary_search(&name).is_ok())
    }
}

/// Renders a zone while others go on writing to it. [`Metrics::scraper`](crate::Metrics::scraper)
/// gives one.
///
/// ```
/// use shmeter::{Format, Scrape};
/// # let folder = tempfile::tempdir()?;
/// # let metrics = shmeter::Metrics::open(folder.path().join("app.zone"), 1 << 20)?;
///
/// let scrape = Scrape::default().format(Format::accepted("application/openmetrics-text"));
/// let mut body = Vec::new();
/// metrics.scraper().write(&scrape, &mut body)?;
/// assert!(scrape.content_type().starts_with("application/openmetrics-text") && body.ends_with(b"# EOF\n"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Scraper {
    view: View,
    catalogue: Catalogue,
    /// One for each metric of the catalogue.
    sheets: Vec<Sheet>,
    names: Names,
    budget: usize,
    /// What else each scrape has.
    others: Vec<Box<dyn Fn() -> Vec<Family> + Send>>,
}

impl Metrics {
    /// A scraper of the zone. Keep it between scrapes, as it remembers how each metric is written.
    pub fn scraper(&self) -> Scraper {
        Scraper::new(self.zone().view())
    }
}

impl Scraper {
    pub(crate) fn new(view: View) -> Scraper {
        Scraper {
            view,
            catalogue: Catalogue::default(),
            sheets: Vec::new(),
            names: Names::default(),
            budget: BUDGET,
            others: Vec::new(),
        }
    }

    /// Opens the zone at `path` read-only, whether or not it is in use.
    pub fn open(path: impl AsRef<Path>) -> Result<Scraper, Error> {
        Ok(Scraper::new(View::open(path)?))
    }

    /// Writes one scrape to `out`. It shows every write that finished before this call.
    ///
    /// The text is written as it is made, and about 16 MiB of it is kept at a time. Protobuf needs a
    /// metric's length first, and so keeps at least one whole metric. Exemplars are all read beforehand.
    /// After an error `out` may have part of a scrape.
    pub fn write(&mut self, scrape: &Scrape, mut out: impl Write) -> Result<(), Error> {
        if !scrape.gzip {
            return self.write_plain(scrape, &mut out);
        }
        let mut encoder = GzEncoder::new(out, Compression::fast());
        self.write_plain(scrape, &mut encoder)?;
        Ok(encoder.try_finish()?)
    }

    fn write_plain(&mut self, scrape: &Scrape, out: &mut dyn Write) -> Result<(), Error> {
        self.start_sheets(scrape)?;
        let holds = self.view.holds()?;
        for walks in 0_u32.. {
            self.walk(self.budget << walks.saturating_sub(WALKS), &holds, out)?;
            if !self.sheets.iter_mut().fold(false, |any, sheet| sheet.resume() | any) {
                break;
            }
        }
        Ok(self.write_rest(scrape, out)?)
    }

    fn start_sheets(&mut self, scrape: &Scrape) -> Result<(), Error> {
        let Scraper { view, catalogue, sheets, names, .. } = self;
        if catalogue.refresh(view)? {
            *sheets = catalogue.metrics.iter().map(Sheet::new).collect();
            let own = self_metrics::OF_THE_ZONE.iter().map(|own| own.name(&catalogue.prefix));
            *names = catalogue.metrics.iter().flat_map(|listed| listed.shape.names()).chain(own).collect();
        }
        let mut exemplars =
            if scrape.format == Format::Text { Default::default() } else { Gathered::all(view, catalogue)? };
        for (index, (sheet, listed)) in sheets.iter_mut().zip(&catalogue.metrics).enumerate() {
            let exemplars = exemplars.remove(&index).unwrap_or_default();
            sheet.start(scrape.picks(listed.shape.names()), scrape.format, exemplars, names);
        }
        Ok(())
    }

    /// Writes at least one of the metrics that are left, if there is one.
    fn walk(&mut self, budget: usize, holds: &Holds, out: &mut dyn Write) -> Result<(), Error> {
        let Scraper { view, catalogue, sheets, names, .. } = self;
        let records = |index: usize| catalogue.metrics[index].series.records;
        let mut filling: Vec<usize> = (0..sheets.len()).filter(|&index| sheets[index].is_filling()).collect();
        let streamed = filling.iter().copied().max_by_key(|&index| records(index));
        let streamed = streamed.filter(|&index| sheets[index].can_stream(records(index)));
        if let Some(index) = streamed {
            filling.retain(|&other| other != index);
            sheets[index].write_head(out, names)?;
        }

        let strides = view.strides();
        let count = strides.len();
        for (done, stride) in (1..).zip(strides) {
            stride.for_each(|entry| {
                if let Some(place) = catalogue.locate(entry.table()) {
                    sheets[place.metric].add(entry, place.overflow, holds);
                }
            })?;
            streamed.map_or(Ok(()), |index| sheets[index].drain(out))?;
            // Sheets grow evenly, so it soon shows which will not fit.
            let share = (budget / count * done).max(budget / 16);
            while filling.len() > usize::from(streamed.is_none())
                && filling.iter().map(|&index| sheets[index].len()).sum::<usize>() > share
            {
                filling.sort_by_key(|&index| sheets[index].len());
                filling.pop().into_iter().for_each(|index| sheets[index].put_off());
            }
        }

        filling.sort_unstable();
        let errors = self_metrics::ERRORS.name(&catalogue.prefix);
        for index in filling {
            let sheet = &mut sheets[index];
            // An alert can then tell "no errors" from "no such metric".
            if sheet.series == 0 && sheet.family.name == errors {
                sheet.family.metrics.push(Metric { counter: Some(0.0.into()), ..Metric::default() });
            }
            sheet.write(out, names)?;
        }
        Ok(())
    }

    /// Writes the metrics that are not in the zone.
    fn write_rest(&self, scrape: &Scrape, out: &mut dyn Write) -> io::Result<()> {
        let others =
            self.others.iter().flat_map(|gather| gather()).filter(|other| !self.names.contains(&other.name));
        let mut rest = Vec::new();
        for family in self.own_gauges().into_iter().chain(others) {
            if scrape.picks(
                ["", "_bucket", "_sum", "_count"].iter().map(|suffix| format!("{}{suffix}", family.name)),
            ) {
                family::write(&mut rest, &family, 0, scrape.format, &self.names);
            }
        }
        rest.extend_from_slice(if scrape.format == Format::OpenMetrics { b"# EOF\n" } else { b"" });
        out.write_all(&rest)
    }

    fn own_gauges(&self) -> [Family; 4] {
        let level =
            |labels, level: u64| Metric { labels, gauge: Some((level as f64).into()), ..Metric::default() };
        let series = self
            .sheets
            .iter()
            .map(|sheet| level(vec![Label::new("metric", &sheet.family.name)], sheet.series));
        let usage = self.view.usage();
        [
            (self_metrics::SERIES, series.collect()),
            (self_metrics::ZONE_SIZE, vec![level(Vec::new(), usage.size)]),
            (self_metrics::ZONE_STALLED, vec![level(Vec::new(), usage.stalled)]),
            (self_metrics::ZONE_USED, vec![level(Vec::new(), usage.taken())]),
        ]
        .map(|(own, metrics)| Family::new(own.name(&self.catalogue.prefix), own.help, Type::Gauge, metrics))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Spec;

    #[test]
    fn a_scrape_over_its_budget_has_the_same_metrics_each_in_one_piece() {
        let folder = tempfile::tempdir().unwrap();
        let metrics = Metrics::open(folder.path().join("zone"), 8 << 20).unwrap();
        for (number, series) in [3000, 2000, 1500, 900, 900, 10, 0].into_iter().enumerate() {
            let counter = metrics.counter(Spec::new(format!("c{number}_total")).labels(["n"])).unwrap();
            (0..series).for_each(|n: u64| counter.inc_by([n.to_string()], n));
        }
        for format in [Format::Text, Format::OpenMetrics, Format::Protobuf] {
            let [whole, cramped] = [BUDGET, 1000].map(|budget| {
                let mut out = Vec::new();
                Scraper { budget, ..metrics.scraper() }
                    .write(&Scrape::default().format(format), &mut out)
                    .unwrap();
                out
            });
            assert!(whole != cramped && whole.len() == cramped.len());
            let families = |text: &[u8]| {
                let mut families: Vec<String> =
                    String::from_utf8_lossy(text).split("# HELP").map(String::from).collect();
                families.sort();
                families
            };
            assert!(format == Format::Protobuf || families(&whole) == families(&cramped));
        }
    }
}
