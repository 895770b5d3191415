//! Rendering a zone for Prometheus.
//!
//! The zone is walked once, in hash order, and each series is written to its metric's sheet. The
//! sheets go out only when the walk is over, so a slow destination never holds up reclaim.

mod sheet;
pub(crate) mod text;

use std::io::{self, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use shmeter_shm::View;

use self::sheet::Sheet;
use crate::catalogue::Catalogue;
use crate::metrics::own::{self, Own};
use crate::{Error, Kind};

/// What a scrape asks for. The default is every metric, as plain Prometheus text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scrape {
    gzip: bool,
    names: Vec<String>,
}

impl Scrape {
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
        "text/plain; version=0.0.4; charset=utf-8"
    }

    fn picks(&self, mut names: impl Iterator<Item = String>) -> bool {
        self.names.is_empty() || names.any(|name| self.names.binary_search(&name).is_ok())
    }
}

/// Renders a zone while others go on writing to it. [`Metrics::scraper`](crate::Metrics::scraper)
/// gives one.
pub struct Scraper {
    view: View,
    catalogue: Catalogue,
    /// One for each metric of the catalogue.
    sheets: Vec<Sheet>,
}

impl Scraper {
    pub(crate) fn new(view: View) -> Scraper {
        Scraper { view, catalogue: Catalogue::default(), sheets: Vec::new() }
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
        let Scraper { view, catalogue, sheets } = self;
        if catalogue.refresh(view)? {
            *sheets = catalogue.metrics.iter().map(Sheet::new).collect();
        }
        for (sheet, listed) in sheets.iter_mut().zip(&catalogue.metrics) {
            sheet.clear(scrape.picks(listed.shape.names()));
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
        for (sheet, listed) in self.sheets.iter_mut().zip(&self.catalogue.metrics) {
            // An alert can then tell "no errors" from "no such metric".
            if sheet.write(out)? && sheet.series == 0 && listed.shape.name == errors {
                writeln!(out, "{errors} 0")?;
            }
        }
        out.write_all(&self.own_gauges(scrape))
    }

    fn own_gauges(&self, scrape: &Scrape) -> Vec<u8> {
        let mut out = Vec::new();
        let begin = |out: &mut Vec<u8>, gauge: &Own| {
            let name = gauge.name(&self.catalogue.prefix);
            scrape.picks([name.clone()].into_iter()).then(|| {
                text::header(out, &name, Kind::Gauge, gauge.help);
                name
            })
        };
        if let Some(name) = begin(&mut out, &own::SERIES) {
            for (sheet, listed) in self.sheets.iter().zip(&self.catalogue.metrics) {
                out.extend(format!("{name}{{metric=\"{}\"}} {}\n", listed.shape.name, sheet.series).bytes());
            }
        }
        let usage = self.view.usage();
        for (gauge, level) in [
            (own::ZONE_SIZE, usage.size),
            (own::ZONE_STALLED, usage.stalled),
            (own::ZONE_USED, usage.taken()),
        ] {
            if let Some(name) = begin(&mut out, &gauge) {
                out.extend(format!("{name} {level}\n").bytes());
            }
        }
        out
    }
}
