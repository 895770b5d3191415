//! One metric's part of a scrape.

use std::io::{self, Write};
use std::ops::Range;

use shmeter_shm::{Entry, Holds};

use super::text::{self, Lines};
use crate::Kind;
use crate::catalogue::Listed;
use crate::value::{Total, first_float};

/// A metric of up to this many series is sorted, for the people who read it. Prometheus does not care.
const SORTED: u64 = 1000;

pub(super) struct Sheet {
    kind: Kind,
    header: Vec<u8>,
    lines: Lines,
    picked: bool,
    pub(super) series: u64,
    text: Vec<u8>,
    /// Where the first series lie in `text`.
    spans: Vec<Range<usize>>,
    scratch: Vec<u8>,
}

impl Sheet {
    pub(super) fn new(metric: &Listed) -> Sheet {
        let mut header = Vec::new();
        text::header(&mut header, &metric.shape.name, metric.shape.kind, &metric.help);
        Sheet {
            kind: metric.shape.kind,
            header,
            lines: Lines::new(&metric.shape),
            picked: false,
            series: 0,
            text: Vec::new(),
            spans: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// Starts a scrape. A sheet that is not picked only counts its series.
    pub(super) fn clear(&mut self, picked: bool) {
        // Memory that a burst of series needed goes back once they have expired.
        if self.picked && self.text.capacity() > 4 * self.text.len() {
            self.text.shrink_to(2 * self.text.len());
        }
        self.text.clear();
        self.spans.clear();
        (self.picked, self.series) = (picked && self.kind != Kind::Event, 0);
    }

    #[inline]
    pub(super) fn add(&mut self, entry: Entry<'_>, overflow: bool, holds: &Holds) {
        self.series += 1;
        if !self.picked {
            return;
        }
        let (out, start) = (&mut self.text, self.spans.last().map_or(0, |span| span.end));
        self.scratch.clear();
        let has_lines = matches!(self.kind, Kind::Histogram | Kind::Summary);
        let name_to = if has_lines { &mut self.scratch } else { &mut *out };
        self.lines.series(name_to, entry.key(), overflow);
        match self.kind {
            Kind::Counter => text::total_line(out, Total::read(entry.value())),
            Kind::Gauge => text::float_line(out, first_float(entry.value())),
            Kind::InFlight => text::whole_line(out, holds.on(entry)),
            Kind::Histogram => self.lines.histogram(out, &self.scratch, entry.value()),
            Kind::Summary => self.lines.summary(out, &self.scratch, entry.value()),
            Kind::Event => {}
        }
        if self.series <= SORTED {
            self.spans.push(start..out.len());
        }
    }

    /// Writes the metric if it was picked, and says whether it was.
    pub(super) fn write(&mut self, out: &mut dyn Write) -> io::Result<bool> {
        if !self.picked {
            return Ok(false);
        }
        out.write_all(&self.header)?;
        if self.series > SORTED {
            out.write_all(&self.text)?;
            return Ok(true);
        }
        self.spans.sort_unstable_by_key(|span| &self.text[span.clone()]);
        self.scratch.clear();
        for span in &self.spans {
            self.scratch.extend_from_slice(&self.text[span.clone()]);
        }
        out.write_all(&self.scratch)?;
        Ok(true)
    }
}
