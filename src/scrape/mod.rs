//! Rendering a zone for Prometheus.
//!
//! The zone is walked once, in hash order, and each series is written to its metric's sheet. The
//! sheets go out only when the walk is over, so a slow destination never holds up reclaim.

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
use shmeter_shm::View;

use self::exemplars::Gathered;
use self::family::Names;
pub use self::format::Format;
use self::model::{Family, Label, Metric, Type};
use self::sheet::Sheet;
use crate::Error;
use crate::catalogue::Catalogue;
use crate::metrics::own;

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
    /// What else each scrape has.
    others: Vec<Box<dyn Fn() -> Vec<Family> + Send>>,
}

impl Scraper {
    pub(crate) fn new(view: View) -> Scraper {
        Scraper {
            view,
            catalogue: Catalogue::default(),
            sheets: Vec::new(),
            names: Names::default(),
            others: Vec::new(),
        }
    }

    /// Opens the zone at `path` read-only, whether or not it is in use.
    pub fn open(path: impl AsRef<Path>) -> Result<Scraper, Error> {
        Ok(Scraper::new(View::open(path)?))
    }

    /// Writes one scrape to `out`. It shows every write that finished before this call.
    pub fn write(&mut self, scrape: &Scrape, mut out: impl Write) -> Result<(), Error> {
        self.fill_sheets(scrape)?;
        if !scrape.gzip {
            return Ok(self.write_sheets(scrape, &mut out)?);
        }
        let mut encoder = GzEncoder::new(out, Compression::fast());
        self.write_sheets(scrape, &mut encoder)?;
        Ok(encoder.try_finish()?)
    }

    fn fill_sheets(&mut self, scrape: &Scrape) -> Result<(), Error> {
        let Scraper { view, catalogue, sheets, names, .. } = self;
        if catalogue.refresh(view)? {
            *sheets = catalogue.metrics.iter().map(Sheet::new).collect();
            let own = own::OF_THE_ZONE.iter().map(|own| own.name(&catalogue.prefix));
            *names = catalogue.metrics.iter().flat_map(|listed| listed.shape.names()).chain(own).collect();
        }
        let mut exemplars =
            if scrape.format == Format::Text { Default::default() } else { Gathered::all(view, catalogue)? };
        for (index, (sheet, listed)) in sheets.iter_mut().zip(&catalogue.metrics).enumerate() {
            sheet.clear(
                scrape.picks(listed.shape.names()),
                scrape.format,
                exemplars.remove(&index).unwrap_or_default(),
                names,
            );
        }
        let holds = view.holds()?;
        Ok(view.for_each(|entry| {
            if let Some(place) = catalogue.place(entry.table()) {
                sheets[place.metric].add(entry, place.overflow, &holds);
            }
        })?)
    }

    fn write_sheets(&mut self, scrape: &Scrape, out: &mut dyn Write) -> io::Result<()> {
        let errors = own::ERRORS.name(&self.catalogue.prefix);
        for sheet in &mut self.sheets {
            // An alert can then tell "no errors" from "no such metric".
            if sheet.series == 0 && sheet.family.name == errors {
                sheet.family.metrics.push(Metric { counter: Some(0.0.into()), ..Metric::default() });
            }
            sheet.write(out, &self.names)?;
        }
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
            (own::SERIES, series.collect()),
            (own::ZONE_SIZE, vec![level(Vec::new(), usage.size)]),
            (own::ZONE_STALLED, vec![level(Vec::new(), usage.stalled)]),
            (own::ZONE_USED, vec![level(Vec::new(), usage.taken())]),
        ]
        .map(|(own, metrics)| Family::new(own.name(&self.catalogue.prefix), own.help, Type::Gauge, metrics))
    }
}
