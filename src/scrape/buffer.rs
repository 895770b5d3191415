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
use super::family::{write_family, write_unknown_header};
use super::format::Format;
use super::model::{FAMILY_METRICS_TAG, Family, Metric, MetricType, Scalar};
use super::protobuf::MessageBuilder;
use super::protobuf_stream::ProtobufStream;
use super::text::{self, SeriesFormatter};
use super::typing::{Typing, is_forbidden_total};
use crate::format::catalogue::{CatalogueEntry, SeriesKind};
use crate::format::kind::Kind;
use crate::format::value::{CounterValue, first_float, summary_count};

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
    /// It adds up their size in protobuf, and will collect them in the next walk.
    Measuring,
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
    /// Whether the metric is a histogram with a negative bound, or has had a negative sum. OpenMetrics allows
    /// neither.
    has_negative_values: bool,

    // The remaining fields are for the current scrape.
    format: Format,
    typing: Typing,
    exemplars: MetricExemplars,
    state: State,
    series_count: u64,
    /// The size of all the series in protobuf, once the metric has been deferred.
    measured_bytes: Option<usize>,
    /// This is set while the metric is streamed as protobuf.
    protobuf_stream: Option<ProtobufStream>,
    /// The rendered series that have not been written yet.
    output: Vec<u8>,
    /// The `_sum` lines of a histogram or a summary of the type `unknown`. They form a metric of their own, so
    /// they are held back until all of `output` has been written.
    sum_lines: Vec<u8>,
    /// Like `sum_lines`, for `_count`.
    count_lines: Vec<u8>,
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
            has_negative_values: shape.finite_bounds().any(|bound| bound < 0.0),
            format: Format::Text,
            typing: Typing::Own,
            exemplars: MetricExemplars::default(),
            state: State::Done,
            series_count: 0,
            measured_bytes: None,
            protobuf_stream: None,
            output: Vec::new(),
            sum_lines: Vec::new(),
            count_lines: Vec::new(),
            series_ranges: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.header.name
    }

    /// Returns the metric's name, help text and type.
    pub(super) fn header(&self) -> &Family {
        &self.header
    }

    pub(super) fn format(&self) -> Format {
        self.format
    }

    /// Returns how many series the buffer has been handed in this scrape.
    pub(super) fn series_count(&self) -> u64 {
        self.series_count
    }

    /// Returns how many bytes of output the buffer holds.
    pub(super) fn size(&self) -> usize {
        self.output.len() + self.sum_lines.len() + self.count_lines.len()
    }

    /// Returns whether the buffer renders the series that it is handed.
    pub(super) fn is_collecting(&self) -> bool {
        self.state == State::Collecting
    }

    /// Returns whether the series may be written as the walk finds them, given about how many there are.
    /// A small metric must be sorted first, and in protobuf a metric starts with its total length.
    pub(super) fn can_stream(&self, expected_series: u32) -> bool {
        match self.format {
            Format::Protobuf => self.measured_bytes.is_some(),
            Format::Text | Format::OpenMetrics => u64::from(expected_series) > MAX_SORTED_SERIES,
        }
    }

    /// Starts a scrape that does not show the metric.
    pub(super) fn start_counting(&mut self) {
        self.header.metrics.clear();
        self.exemplars = MetricExemplars::default();
        self.series_count = 0;
        self.measured_bytes = None;
        self.clear_and_enter(State::Counting);
    }

    /// Starts a scrape that has selected the metric. `typing` is what the names of the other metrics allow.
    pub(super) fn start_collecting(&mut self, format: Format, exemplars: MetricExemplars, typing: Typing) {
        self.start_counting();
        // Scrapes never show events.
        if self.kind == Kind::Event {
            return;
        }
        self.state = State::Collecting;
        self.format = format;
        self.typing = typing;
        if self.has_wrong_type() {
            self.typing = Typing::Unknown;
        }
        // OpenMetrics allows no exemplars on a metric of the type `unknown`.
        if self.typing == Typing::Own {
            self.exemplars = exemplars;
        }
    }

    /// Returns whether the metric is being rendered with a type that its values do not allow. That happens when
    /// a walk meets a summary's first negative sum, which it then leaves out. If the buffer is
    /// [deferred](Self::defer), the next walk renders the whole metric as `unknown`.
    pub(super) fn has_wrong_type(&self) -> bool {
        self.has_negative_values && self.forbids_negative_values()
    }

    #[inline]
    fn forbids_negative_values(&self) -> bool {
        self.format == Format::OpenMetrics && self.typing == Typing::Own
    }

    /// Discards what the buffer has collected, as when the scrape is over its memory budget. The next walk
    /// starts the metric again.
    pub(super) fn defer(&mut self) {
        if self.has_wrong_type() {
            self.typing = Typing::Unknown;
        }
        self.series_count = 0;
        if self.format == Format::Protobuf && self.measured_bytes.is_none() {
            self.measured_bytes = Some(self.output.len());
            self.clear_and_enter(State::Measuring);
        } else {
            self.clear_and_enter(State::Deferred);
        }
    }

    /// Ends a walk. Afterwards the buffer [is collecting](Self::is_collecting) only if it was deferred.
    pub(super) fn finish_walk(&mut self) {
        if matches!(self.state, State::Deferred | State::Measuring) {
            self.clear_and_enter(State::Collecting);
        } else {
            self.clear_and_enter(State::Done);
            self.exemplars = MetricExemplars::default();
        }
    }

    fn clear_and_enter(&mut self, state: State) {
        // New vectors give the memory back, which `clear` would not do.
        self.output = Vec::new();
        self.sum_lines = Vec::new();
        self.count_lines = Vec::new();
        self.series_ranges = Vec::new();
        self.scratch = Vec::new();
        self.protobuf_stream = None;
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
            if self.state == State::Measuring {
                self.measure_protobuf(entry, series_kind, holds);
            }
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

    fn measure_protobuf(&mut self, entry: Entry<'_>, series_kind: SeriesKind, holds: &Holds) {
        let exemplars = self.exemplars.of_series(entry, series_kind);
        let message = self.message_builder.build(entry, series_kind, holds, exemplars);
        *self.measured_bytes.get_or_insert(0) +=
            prost::encoding::message::encoded_len(FAMILY_METRICS_TAG, &message);
    }

    #[inline(always)]
    fn render_text(&mut self, entry: Entry<'_>, series_kind: SeriesKind, holds: &Holds) {
        let forbids_negative_values = self.forbids_negative_values();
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
            Kind::Histogram => {
                // The Lua module's histograms take negative values, whatever their bounds.
                self.has_negative_values |= forbids_negative_values && first_float(entry.value()) < 0.0;
                formatter.write_histogram(out, &self.scratch, entry.value(), exemplars);
            }
            Kind::Summary => {
                let sum = first_float(entry.value());
                let is_forbidden = forbids_negative_values && is_forbidden_total(sum);
                self.has_negative_values |= is_forbidden;
                let allowed_sum = if is_forbidden { None } else { Some(sum) };
                formatter.write_summary(out, &self.scratch, allowed_sum, summary_count(entry.value()));
            }
            // A buffer never collects events.
            Kind::Event => {}
        }
        if has_several_lines && self.typing == Typing::Unknown {
            move_last_line(out, &mut self.count_lines);
            move_last_line(out, &mut self.sum_lines);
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

    /// Starts to write a metric that [can be streamed](Self::can_stream). Follow this with calls of
    /// [`FamilyBuffer::drain`], and then with [`FamilyBuffer::end_stream`].
    pub(super) fn begin_stream(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let Some(measured_bytes) = self.measured_bytes else {
            return self.write_header(out);
        };
        self.protobuf_stream = Some(ProtobufStream::NotBegun { measured_bytes });
        Ok(())
    }

    pub(super) fn end_stream(&mut self, out: &mut dyn Write) -> io::Result<()> {
        match &mut self.protobuf_stream {
            Some(stream) => stream.close(out),
            None => self.write_sums_and_counts(out),
        }
    }

    /// Writes what comes before the series, such as the `# HELP` and `# TYPE` lines. In protobuf that
    /// includes the metric's length, so the buffer must already hold all the series.
    fn write_header(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let header = &mut self.scratch;
        header.clear();
        match (self.typing, self.kind) {
            (Typing::Unknown, Kind::Histogram) => write_unknown_header(header, &self.header, "_bucket"),
            // All of such a summary's lines are written by `write_sums_and_counts`.
            (Typing::Unknown, Kind::Summary) => {}
            (Typing::Unknown, _) if self.header.metrics.is_empty() => {
                write_unknown_header(header, &self.header, "")
            }
            _ => write_family(header, &self.header, self.output.len(), self.format, self.typing),
        }
        out.write_all(header)
    }

    /// Writes the `_sum` and `_count` lines that have been held back, if there are any. This must follow the
    /// metric's last [`FamilyBuffer::drain`].
    fn write_sums_and_counts(&mut self, out: &mut dyn Write) -> io::Result<()> {
        for (suffix, lines) in [("_sum", &self.sum_lines), ("_count", &self.count_lines)] {
            if lines.is_empty() {
                continue;
            }
            self.scratch.clear();
            write_unknown_header(&mut self.scratch, &self.header, suffix);
            out.write_all(&self.scratch)?;
            out.write_all(lines)?;
        }
        Ok(())
    }

    /// Writes the series that the buffer holds, in their present order, and empties it.
    pub(super) fn drain(&mut self, out: &mut dyn Write) -> io::Result<()> {
        match &mut self.protobuf_stream {
            Some(stream) => stream.write(&self.header, &self.output, out)?,
            None => out.write_all(&self.output)?,
        }
        self.output.clear();
        self.series_ranges.clear();
        Ok(())
    }

    /// Writes the whole metric, after a walk in which the buffer has collected all of its series.
    pub(super) fn write_all(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.write_header(out)?;
        if self.series_count <= MAX_SORTED_SERIES && self.format != Format::Protobuf {
            self.sort_series();
        }
        self.drain(out)?;
        self.write_sums_and_counts(out)
    }

    /// Rearranges the output so that the series are in the byte order of their text.
    fn sort_series(&mut self) {
        let text_of = |range: &Range<usize>| &self.output[range.clone()];
        self.series_ranges.sort_unstable_by_key(text_of);
        let sorted: Vec<&[u8]> = self.series_ranges.iter().map(text_of).collect();
        self.output = sorted.concat();
    }
}

/// Moves the last line of `source`, with its newline, to the end of `destination`.
#[cold]
fn move_last_line(source: &mut Vec<u8>, destination: &mut Vec<u8>) {
    let last_line = source.split_inclusive(|&byte| byte == b'\n').next_back().unwrap_or_default();
    destination.extend_from_slice(last_line);
    source.truncate(source.len() - last_line.len());
}
