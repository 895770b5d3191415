//! [`FamilyBuffer`], which collects one metric's part of a scrape.
//!
//! A *walk* over the zone meets the series of all metrics in hash order, and hands each series to the buffer
//! of its metric. The buffer renders the series at once, and holds the output until the
//! [scraper](super::scraper) asks for it. A scrape takes several walks if the buffers together outgrow the
//! scraper's memory budget.

use std::io::{self, Write};
use std::ops::Range;

use shmeter_shm::{Entry, Holds};

use super::exemplars::MetricExemplars;
use super::family::{NameSet, open_metrics_identity, write_family};
use super::format::Format;
use super::model::{FAMILY_METRICS_TAG, Family, Metric, MetricType, Scalar};
use super::protobuf::MessageBuilder;
use super::text::{self, SeriesFormatter};
use crate::format::catalogue::{CatalogueEntry, SeriesKind};
use crate::format::kind::Kind;
use crate::format::value::{CounterValue, first_float};

/// The text of a metric with up to this many series is sorted, for the sake of people who read it.
/// Prometheus does not care about the order.
const MAX_SORTED_SERIES: u64 = 1000;

/// What a buffer does with the series that the current walk hands it.
#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It only counts them, because the scrape does not show the metric. The built-in metric `shmeter_series`
    /// reports the count.
    Counting,
    /// It counts and renders them.
    Collecting,
    /// It ignores them, and will collect them in the next walk.
    Deferred,
    /// It ignores them, because an earlier walk has dealt with the metric.
    Done,
}

/// One metric's part of a scrape. A buffer is reused from scrape to scrape, but frees its output after each.
pub(super) struct FamilyBuffer {
    kind: Kind,
    /// The metric's name, help text and type. It has no samples, except after
    /// [`FamilyBuffer::add_zero_counter_sample`].
    header: Family,
    text_formatter: SeriesFormatter,
    message_builder: MessageBuilder,

    // The remaining fields are for the current scrape.
    format: Format,
    exemplars: MetricExemplars,
    state: State,
    series_count: u64,
    /// The rendered series that have not been written yet.
    output: Vec<u8>,
    /// Where in `output` each of the first [`MAX_SORTED_SERIES`] series lies, so that they can be sorted.
    series_ranges: Vec<Range<usize>>,
    /// Temporary space, which is kept to save an allocation for each series.
    scratch: Vec<u8>,
}

impl FamilyBuffer {
    pub(super) fn new(metric: &CatalogueEntry) -> FamilyBuffer {
        let shape = &metric.shape;
        FamilyBuffer {
            kind: shape.kind,
            header: Family::new(&shape.name, &metric.help, MetricType::from(shape.kind), Vec::new()),
            text_formatter: SeriesFormatter::new(shape),
            message_builder: MessageBuilder::new(shape),
            format: Format::Text,
            exemplars: MetricExemplars::default(),
            state: State::Done,
            series_count: 0,
            output: Vec::new(),
            series_ranges: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.header.name
    }

    /// Returns how many series the buffer has been handed in this scrape.
    pub(super) fn series_count(&self) -> u64 {
        self.series_count
    }

    /// Returns how many bytes of output the buffer holds.
    pub(super) fn size(&self) -> usize {
        self.output.len()
    }

    /// Returns whether the buffer renders the series that it is handed.
    pub(super) fn is_collecting(&self) -> bool {
        self.state == State::Collecting
    }

    /// Returns whether the series may be written as the walk finds them, given about how many there are.
    /// A small metric must be sorted first, and in protobuf a metric starts with its total length.
    pub(super) fn can_stream(&self, expected_series: u32) -> bool {
        u64::from(expected_series) > MAX_SORTED_SERIES && self.format != Format::Protobuf
    }

    /// Starts a scrape that does not show the metric.
    pub(super) fn start_counting(&mut self) {
        self.header.metrics.clear();
        self.exemplars = MetricExemplars::default();
        self.series_count = 0;
        self.clear_and_enter(State::Counting);
    }

    /// Starts a scrape that has selected the metric. `names` has the names of all the metrics in that scrape,
    /// because a clash of names can make a counter's type `unknown` in OpenMetrics.
    pub(super) fn start_collecting(&mut self, format: Format, exemplars: MetricExemplars, names: &NameSet) {
        self.start_counting();
        // Scrapes never show events.
        if self.kind == Kind::Event {
            return;
        }
        self.state = State::Collecting;
        self.format = format;

        // OpenMetrics allows no exemplars on a metric of the type `unknown`.
        let forbids_exemplars = format == Format::OpenMetrics
            && open_metrics_identity(&self.header, names).metric_type == MetricType::Untyped;
        if !forbids_exemplars {
            self.exemplars = exemplars;
        }
    }

    /// Discards what the buffer has collected, to bring the scrape back within its memory budget. The next
    /// walk starts the metric again.
    pub(super) fn defer(&mut self) {
        self.series_count = 0;
        self.clear_and_enter(State::Deferred);
    }

    /// Ends a walk. Afterwards the buffer [is collecting](Self::is_collecting) only if it was deferred.
    pub(super) fn finish_walk(&mut self) {
        if self.state == State::Deferred {
            self.clear_and_enter(State::Collecting);
        } else {
            self.clear_and_enter(State::Done);
            self.exemplars = MetricExemplars::default();
        }
    }

    fn clear_and_enter(&mut self, state: State) {
        // New vectors give the memory back, which `clear` would not do.
        self.output = Vec::new();
        self.series_ranges = Vec::new();
        self.scratch = Vec::new();
        self.state = state;
    }

    /// Takes one of the metric's series from the walk. `series_kind` says whether it is an ordinary series,
    /// or an overflow series, which takes the writes that could not get a series of their own.
    ///
    /// The value of an in-flight gauge is not in its `entry`. Each process counts its own open requests, so
    /// that a dead process's stop counting, and `holds` has the counts of the living processes.
    #[inline]
    pub(super) fn add_series(&mut self, entry: Entry<'_>, series_kind: SeriesKind, holds: &Holds) {
        let is_counted = matches!(self.state, State::Counting | State::Collecting);
        self.series_count += u64::from(is_counted);
        if !self.is_collecting() {
            return;
        }
        match self.format {
            Format::Protobuf => self.render_protobuf(entry, series_kind, holds),
            Format::Text | Format::OpenMetrics => self.render_text(entry, series_kind, holds),
        }
    }

    /// Appends a series as one element of the `metrics` field of the family's message.
    #[inline(always)]
    fn render_protobuf(&mut self, entry: Entry<'_>, series_kind: SeriesKind, holds: &Holds) {
        let exemplars = self.exemplars.of_series(entry, series_kind);
        let message = self.message_builder.build(entry, series_kind, holds, exemplars);
        prost::encoding::message::encode(FAMILY_METRICS_TAG, &message, &mut self.output);
    }

    #[inline(always)]
    fn render_text(&mut self, entry: Entry<'_>, series_kind: SeriesKind, holds: &Holds) {
        let formatter = &self.text_formatter;
        let exemplars = self.exemplars.of_series(entry, series_kind);
        let out = &mut self.output;
        let start = out.len();

        // A histogram or a summary repeats its labels on several lines, so those are rendered once into the
        // scratch space. Any other series is a single line, which can start in the output itself.
        self.scratch.clear();
        let has_several_lines = matches!(self.kind, Kind::Histogram | Kind::Summary);
        let destination = if has_several_lines { &mut self.scratch } else { &mut *out };
        formatter.write_name_and_labels(destination, entry.key(), series_kind);

        match self.kind {
            Kind::Counter => {
                text::end_line_with_counter(out, CounterValue::read(entry.value()));
                // A counter has no buckets, so its one exemplar is stored as that of bucket 0.
                if let Some(exemplar) = exemplars.of_bucket(0) {
                    text::append_exemplar(out, exemplar);
                }
            }
            Kind::Gauge => text::end_line_with_float(out, first_float(entry.value())),
            Kind::InFlight => text::end_line_with_integer(out, holds.on(entry)),
            Kind::Histogram => formatter.write_histogram(out, &self.scratch, entry.value(), exemplars),
            Kind::Summary => formatter.write_summary(out, &self.scratch, entry.value()),
            // A buffer never collects events.
            Kind::Event => {}
        }
        if self.series_count <= MAX_SORTED_SERIES {
            self.series_ranges.push(start..out.len());
        }
    }

    /// Gives a counter that has no series one sample, with no labels and the value 0. The scraper does this
    /// for the counter of errors, so that an alert can tell "no errors" from "no such metric".
    pub(super) fn add_zero_counter_sample(&mut self) {
        self.header.metrics.push(Metric { counter: Some(Scalar::new(0.0)), ..Metric::default() });
    }

    /// Writes what comes before the series, such as the `# HELP` and `# TYPE` lines. In protobuf that
    /// includes the metric's length, so the buffer must already hold all the series.
    pub(super) fn write_header(&mut self, out: &mut dyn Write, names: &NameSet) -> io::Result<()> {
        self.scratch.clear();
        write_family(&mut self.scratch, &self.header, self.output.len(), self.format, names);
        out.write_all(&self.scratch)
    }

    /// Writes the series that the buffer holds, in their present order, and empties it.
    pub(super) fn drain(&mut self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(&self.output)?;
        self.output.clear();
        self.series_ranges.clear();
        Ok(())
    }

    /// Writes the whole metric, after a walk in which the buffer has collected all of its series.
    pub(super) fn write_all(&mut self, out: &mut dyn Write, names: &NameSet) -> io::Result<()> {
        self.write_header(out, names)?;
        if self.series_count <= MAX_SORTED_SERIES && self.format != Format::Protobuf {
            self.sort_series();
        }
        self.drain(out)
    }

    /// Rearranges the output so that the series are in the byte order of their text.
    fn sort_series(&mut self) {
        let text_of = |range: &Range<usize>| &self.output[range.clone()];
        self.series_ranges.sort_unstable_by_key(text_of);
        let sorted: Vec<&[u8]> = self.series_ranges.iter().map(text_of).collect();
        self.output = sorted.concat();
    }
}
