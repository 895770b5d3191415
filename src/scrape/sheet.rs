//! One metric's part of a scrape.

use std::io::{self, Write};
use std::ops::Range;

use shmeter_shm::{Entry, Holds};

use super::Format;
use super::exemplars::Gathered;
use super::family::{self, Names};
use super::model::{Family, METRICS_TAG, Type};
use super::protobuf::Messages;
use super::text::{self, Lines};
use crate::Kind;
use crate::catalogue::Listed;
use crate::value::{Total, first_float};

/// A metric of up to this many series is sorted, for the people who read it. Prometheus does not care.
const SORTED: u64 = 1000;

pub(super) struct Sheet {
    kind: Kind,
    /// With no metrics, unless one stands in for the series that it lacks.
    pub(super) family: Family,
    format: Format,
    messages: Messages,
    exemplars: Gathered,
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
        Sheet {
            kind: metric.shape.kind,
            family: Family::new(&metric.shape.name, &metric.help, metric.shape.kind.into(), Vec::new()),
            format: Format::Text,
            messages: Messages::new(&metric.shape),
            exemplars: Gathered::default(),
            lines: Lines::new(&metric.shape),
            picked: false,
            series: 0,
            text: Vec::new(),
            spans: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// Starts a scrape. A sheet that is not picked only counts its series.
    pub(super) fn clear(&mut self, picked: bool, format: Format, exemplars: Gathered, names: &Names) {
        let has_none =
            format == Format::OpenMetrics && family::in_open_metrics(&self.family, names).1 == Type::Untyped;
        (self.format, self.exemplars) = (format, if has_none { Gathered::default() } else { exemplars });
        self.family.metrics.clear();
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
        if self.format == Format::Protobuf {
            let metric = self.messages.metric(entry, overflow, holds, self.exemplars.of(entry, overflow));
            return prost::encoding::message::encode(METRICS_TAG, &metric, &mut self.text);
        }
        let (out, start) = (&mut self.text, self.spans.last().map_or(0, |span| span.end));
        let exemplars = self.exemplars.of(entry, overflow);
        self.scratch.clear();
        let has_lines = matches!(self.kind, Kind::Histogram | Kind::Summary);
        let name_to = if has_lines { &mut self.scratch } else { &mut *out };
        self.lines.series(name_to, entry.key(), overflow);
        match self.kind {
            Kind::Counter => {
                text::total_line(out, Total::read(entry.value()));
                exemplars.get(0).into_iter().for_each(|found| text::exemplar(out, found));
            }
            Kind::Gauge => text::float_line(out, first_float(entry.value())),
            Kind::InFlight => text::whole_line(out, holds.on(entry)),
            Kind::Histogram => self.lines.histogram(out, &self.scratch, entry.value(), exemplars),
            Kind::Summary => self.lines.summary(out, &self.scratch, entry.value()),
            Kind::Event => {}
        }
        if self.series <= SORTED {
            self.spans.push(start..out.len());
        }
    }

    /// Writes the metric if it was picked.
    pub(super) fn write(&mut self, out: &mut dyn Write, names: &Names) -> io::Result<()> {
        if !self.picked {
            return Ok(());
        }
        self.scratch.clear();
        family::write(&mut self.scratch, &self.family, self.text.len(), self.format, names);
        if self.series > SORTED || self.format == Format::Protobuf {
            out.write_all(&self.scratch)?;
            return out.write_all(&self.text);
        }
        self.spans.sort_unstable_by_key(|span| &self.text[span.clone()]);
        for span in &self.spans {
            self.scratch.extend_from_slice(&self.text[span.clone()]);
        }
        out.write_all(&self.scratch)
    }
}
