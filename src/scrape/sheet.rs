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
use crate::format::catalogue::CatalogueEntry;
use crate::format::value::{Total, first_float};

/// A metric of up to this many series is sorted, for the people who read it. Prometheus does not care.
const SORTED: u64 = 1000;

/// What a sheet does with the series of the current walk.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The scrape has not picked it.
    Counting,
    Filling,
    PutOff,
    Done,
}

pub(super) struct Sheet {
    kind: Kind,
    /// With no metrics, unless one stands in for the series that it lacks.
    pub(super) family: Family,
    format: Format,
    messages: Messages,
    exemplars: Gathered,
    lines: Lines,
    stage: Stage,
    pub(super) series: u64,
    text: Vec<u8>,
    /// Where the first series lie in `text`.
    spans: Vec<Range<usize>>,
    scratch: Vec<u8>,
}

impl Sheet {
    pub(super) fn new(metric: &CatalogueEntry) -> Sheet {
        Sheet {
            kind: metric.shape.kind,
            family: Family::new(&metric.shape.name, &metric.help, metric.shape.kind.into(), Vec::new()),
            format: Format::Text,
            messages: Messages::new(&metric.shape),
            exemplars: Gathered::default(),
            lines: Lines::new(&metric.shape),
            stage: Stage::Done,
            series: 0,
            text: Vec::new(),
            spans: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub(super) fn start(&mut self, picked: bool, format: Format, exemplars: Gathered, names: &Names) {
        let has_none =
            format == Format::OpenMetrics && family::in_open_metrics(&self.family, names).1 == Type::Untyped;
        (self.format, self.exemplars) = (format, if has_none { Gathered::default() } else { exemplars });
        self.family.metrics.clear();
        self.clear(if picked && self.kind != Kind::Event { Stage::Filling } else { Stage::Counting });
        self.series = 0;
    }

    fn clear(&mut self, stage: Stage) {
        (self.text, self.spans, self.scratch, self.stage) = (Vec::new(), Vec::new(), Vec::new(), stage);
    }

    pub(super) fn is_filling(&self) -> bool {
        self.stage == Stage::Filling
    }

    /// Whether a metric of this many series can be written as they are met.
    pub(super) fn can_stream(&self, series: u32) -> bool {
        u64::from(series) > SORTED && self.format != Format::Protobuf
    }

    pub(super) fn len(&self) -> usize {
        self.text.len()
    }

    /// Drops what it has, and waits for the next walk.
    pub(super) fn put_off(&mut self) {
        self.clear(Stage::PutOff);
        self.series = 0;
    }

    /// Ends a walk, and says whether it needs another.
    pub(super) fn resume(&mut self) -> bool {
        self.clear(if self.stage == Stage::PutOff { Stage::Filling } else { Stage::Done });
        if !self.is_filling() {
            self.exemplars = Gathered::default();
        }
        self.is_filling()
    }

    #[inline]
    pub(super) fn add(&mut self, entry: Entry<'_>, overflow: bool, holds: &Holds) {
        self.series += u64::from(matches!(self.stage, Stage::Counting | Stage::Filling));
        if !self.is_filling() {
            return;
        }
        if self.format == Format::Protobuf {
            let metric = self.messages.metric(entry, overflow, holds, self.exemplars.of(entry, overflow));
            return prost::encoding::message::encode(METRICS_TAG, &metric, &mut self.text);
        }
        let (start, out) = (self.text.len(), &mut self.text);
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

    pub(super) fn write_head(&mut self, out: &mut dyn Write, names: &Names) -> io::Result<()> {
        self.scratch.clear();
        family::write(&mut self.scratch, &self.family, self.text.len(), self.format, names);
        out.write_all(&self.scratch)
    }

    /// Writes the series that it has, as they are, and makes room for more.
    pub(super) fn drain(&mut self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(&self.text)?;
        self.text.clear();
        self.spans.clear();
        Ok(())
    }

    /// Writes the whole metric.
    pub(super) fn write(&mut self, out: &mut dyn Write, names: &Names) -> io::Result<()> {
        self.write_head(out, names)?;
        if self.series <= SORTED && self.format != Format::Protobuf {
            self.spans.sort_unstable_by_key(|span| &self.text[span.clone()]);
            let sorted: Vec<&[u8]> = self.spans.iter().map(|span| &self.text[span.clone()]).collect();
            self.text = sorted.concat();
        }
        self.drain(out)
    }
}
