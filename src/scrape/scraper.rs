//! [`Scraper`], which walks the zone and writes its metrics in bounded memory.
//!
//! A scrape must list all the series of one metric together, but the zone has the series of all metrics
//! mixed up in hash order. So a *walk* over the zone treats each metric in one of three ways:
//!
//! - The largest metric is *streamed*: its series go to the output as the walk finds them. Text is not
//!   streamed if the largest has at most 1,000 series, which are sorted for people to read. Protobuf starts a
//!   metric with its length, so it streams only a metric that an earlier walk has measured.
//! - The others are *buffered*, each in its own [`FamilyBuffer`], and are written when the walk ends.
//! - If the buffers would exceed the memory budget, the largest are *deferred* to another walk.
//!
//! A walk reads the zone in short *strides*. While a stride runs, the space of deleted and expired series
//! cannot be freed, because the stride may be reading them. Output is written only between strides, so a slow
//! client never holds up the reclaiming of space. The walk's functions are `async` only so that a caller can
//! [pause](super::pause) the scrape between strides.
//!
//! The *catalogue* is the list of the metrics in the zone. A *family* is Prometheus's term for one metric
//! with all its series.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use rustc_hash::FxHashMap;
use shmeter_shm::{Holds, View};

use super::buffer::FamilyBuffer;
use super::exemplars::collect_exemplars;
use super::family::write_family;
use super::format::Format;
use super::model::Family;
use super::options::Scrape;
use super::pause::{pause, run_without_pausing};
use super::typing::{NameSet, Typing, families_with_name_clashes, has_forbidden_value};
use super::zone_gauges::zone_gauges;
use crate::error::Error;
use crate::format::catalogue::Catalogue;
use crate::metrics::{Metrics, self_metrics};

/// The default for [`Scraper::budget`].
const BUFFER_BUDGET: usize = 16 << 20;
/// The budget doubles with each walk after the one with this index, so that even a huge zone takes few walks.
const LAST_WALK_WITH_BASE_BUDGET: u32 = 16;

/// A function that returns metrics from outside the zone, to be added to a scrape.
type ExtraSource = Arc<dyn Fn() -> Vec<Family> + Send + Sync>;

/// Renders the metrics in a zone, while other threads and processes go on writing to them.
/// [`Metrics::scraper`] returns one.
///
/// ```
/// use shmeter::{Format, Scrape};
/// # let folder = tempfile::tempdir()?;
/// # let metrics = shmeter::Metrics::open(folder.path().join("app.zone"), 1 << 20)?;
///
/// let scrape = Scrape::default().format(Format::accepted("application/openmetrics-text"));
/// let mut body = Vec::new();
/// metrics.scraper().write(&scrape, &mut body)?;
/// assert!(scrape.content_type().starts_with("application/openmetrics-text"));
/// assert!(body.ends_with(b"# EOF\n"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Scraper {
    view: View,
    /// The zone's metrics, as of the start of the latest scrape.
    pub(super) catalogue: Catalogue,
    /// A buffer for each metric of the catalogue, at the same index.
    buffers: Vec<FamilyBuffer>,
    /// All the names that the zone's metrics and the built-in gauges use.
    names: NameSet,
    /// How many bytes of output the buffers of one walk may hold together.
    pub(super) budget: usize,
    /// The sources of further metrics. `Scraper::include` adds one for each registry of the `prometheus`
    /// crate.
    pub(super) extra_sources: Vec<ExtraSource>,
}

impl Clone for Scraper {
    /// Returns another scraper of the same zone, which includes the same registries.
    fn clone(&self) -> Scraper {
        Scraper { extra_sources: self.extra_sources.clone(), ..Scraper::new(self.view.clone()) }
    }
}

impl Metrics {
    /// Returns a scraper of the zone. Keep it from one scrape to the next, because it caches the parts of
    /// each metric's output that do not change.
    pub fn scraper(&self) -> Scraper {
        Scraper::new(self.zone().view())
    }
}

impl Scraper {
    fn new(view: View) -> Scraper {
        Scraper {
            view,
            catalogue: Catalogue::default(),
            buffers: Vec::new(),
            names: NameSet::default(),
            budget: BUFFER_BUDGET,
            extra_sources: Vec::new(),
        }
    }

    /// Opens the zone at `path` read-only, whether or not other processes are using it.
    pub fn open(path: impl AsRef<Path>) -> Result<Scraper, Error> {
        let view = View::open(path)?;
        Ok(Scraper::new(view))
    }

    /// Writes one scrape to `out`. The scrape includes every write that finished before this call.
    ///
    /// The output is written as it is produced, and only about 16 MiB of it is held in memory at a time.
    /// There are two exceptions. All exemplars are read before the first series. And if OpenMetrics gives a
    /// histogram or a summary the type `unknown`, all of that metric's sums and counts are held.
    ///
    /// After an error, `out` may have received part of a scrape.
    pub fn write(&mut self, scrape: &Scrape, mut out: impl Write) -> Result<(), Error> {
        if !scrape.gzip {
            return run_without_pausing(self.write_uncompressed(scrape, &mut out));
        }
        let mut encoder = GzEncoder::new(out, Compression::fast());
        run_without_pausing(self.write_uncompressed(scrape, &mut encoder))?;
        encoder.try_finish()?;
        Ok(())
    }

    pub(super) async fn write_uncompressed(
        &mut self,
        scrape: &Scrape,
        out: &mut dyn Write,
    ) -> Result<(), Error> {
        self.refresh_catalogue()?;
        // The extra sources run a user's code. They come first, so that nothing has been written if one panics.
        let extra_families = self.gather_extra_families();
        let clashing = match scrape.format {
            Format::OpenMetrics => self.find_name_clashes(&extra_families),
            Format::Text | Format::Protobuf => NameSet::default(),
        };
        self.start_buffers(scrape, &clashing)?;
        // An in-flight gauge stores no number in its series. Each process counts its own open requests as
        // *holds* on the series, and the scrape adds up the holds of the living processes. A dead process's
        // requests therefore stop counting.
        let holds = self.view.holds()?;

        for walk_index in 0_u32.. {
            let doublings = walk_index.saturating_sub(LAST_WALK_WITH_BASE_BUDGET);
            self.walk(self.budget << doublings, &holds, out).await?;
            for buffer in &mut self.buffers {
                buffer.finish_walk();
            }
            let needs_another_walk = self.buffers.iter().any(FamilyBuffer::is_collecting);
            if !needs_another_walk {
                break;
            }
        }

        self.write_metrics_outside_zone(scrape, extra_families, &clashing, out)?;
        Ok(())
    }

    /// Catches up with the metrics that have been declared or removed since the last scrape.
    pub(super) fn refresh_catalogue(&mut self) -> Result<(), Error> {
        let has_changed = self.catalogue.refresh(&self.view)?;
        if !has_changed {
            return Ok(());
        }
        let Catalogue { metrics, prefix, .. } = &self.catalogue;
        self.buffers = metrics.iter().map(FamilyBuffer::new).collect();

        let stored_names = metrics.iter().flat_map(|metric| metric.shape.names());
        let built_in_names = self_metrics::ZONE_METRICS.iter().map(|metric| metric.name(prefix));
        self.names = stored_names.chain(built_in_names).collect();
        Ok(())
    }

    /// Returns the metrics of the extra sources. A scrape must not use a name twice, so a metric is left out if
    /// the zone or an earlier metric has its name, or the name of one of its samples.
    pub(super) fn gather_extra_families(&self) -> Vec<Family> {
        let mut families = Vec::new();
        let mut extra_names = NameSet::default();
        for family in self.extra_sources.iter().flat_map(|source| source()) {
            let is_taken =
                family.names().any(|name| self.names.contains(&name) || extra_names.contains(&name));
            if !is_taken {
                extra_names.extend(family.names());
                families.push(family);
            }
        }
        families
    }

    /// Returns the names of the metrics that cannot have their own type in OpenMetrics, because of their names.
    fn find_name_clashes(&self, extra_families: &[Family]) -> NameSet {
        let mut taken = self.names.clone();
        taken.extend(extra_families.iter().flat_map(Family::names));
        let families = self.buffers.iter().map(FamilyBuffer::header).chain(extra_families);
        families_with_name_clashes(families, taken)
    }

    /// Readies every buffer for the first walk of `scrape`. The metrics in `clashing` get the type `unknown`.
    fn start_buffers(&mut self, scrape: &Scrape, clashing: &NameSet) -> Result<(), Error> {
        let mut exemplars_by_metric = match scrape.format {
            Format::Text => FxHashMap::default(),
            Format::OpenMetrics | Format::Protobuf => collect_exemplars(&self.view, &self.catalogue)?,
        };
        for (index, buffer) in self.buffers.iter_mut().enumerate() {
            if scrape.selects(self.catalogue.metrics[index].shape.names()) {
                let exemplars = exemplars_by_metric.remove(&index).unwrap_or_default();
                let typing = if clashing.contains(buffer.name()) { Typing::Unknown } else { Typing::Own };
                buffer.start_collecting(scrape.format, exemplars, typing);
            } else {
                // The scrape leaves this metric out, but a built-in gauge still reports its number of series.
                buffer.start_counting();
            }
        }
        Ok(())
    }

    /// Walks the zone once, and writes as many of the remaining metrics as fit in `budget`. It writes at
    /// least one if any remain, or measures one, or finds that one needs another type, so that every walk
    /// makes progress.
    async fn walk(&mut self, budget: usize, holds: &Holds, out: &mut dyn Write) -> Result<(), Error> {
        let Scraper { view, catalogue, buffers, .. } = self;

        // Both of these refer to metrics by their index in the catalogue.
        let mut buffered: Vec<usize> =
            (0..buffers.len()).filter(|&index| buffers[index].is_collecting()).collect();
        let streamed = choose_metric_to_stream(&buffered, catalogue, buffers);
        if let Some(index) = streamed {
            buffered.retain(|&other| other != index);
            buffers[index].begin_stream(out)?;
        }
        // If no metric is streamed, one must stay buffered whatever its size, or the walk would write
        // nothing. In protobuf, the walk measures that metric instead, and the next walk streams it.
        let is_protobuf = buffered.first().is_some_and(|&index| buffers[index].format() == Format::Protobuf);
        let min_buffered = if streamed.is_some() || is_protobuf { 0 } else { 1 };

        let strides = view.strides();
        let stride_count = strides.len();
        for (strides_done, stride) in (1..).zip(strides) {
            stride.for_each(|entry| {
                if let Some(location) = catalogue.locate(entry.table()) {
                    buffers[location.metric].add_series(entry, location.series_kind(), holds);
                }
            })?;
            if let Some(index) = streamed {
                buffers[index].drain(out)?;
            }

            // Series are spread evenly over the zone, so buffers grow at a steady rate. When the walk has
            // covered a quarter of the zone, say, the buffers are allowed a quarter of the budget. That shows
            // early which will not fit, before much work is wasted on them. The allowance is at least 1/16 of
            // the budget, because the first few strides may by chance have more than their share of series.
            let allowance = (budget / stride_count * strides_done).max(budget / 16);
            while buffered.len() > min_buffered && total_size(&buffered, buffers) > allowance {
                defer_largest(&mut buffered, buffers);
            }
            pause().await;
        }

        // A streamed metric cannot start again. If it has the wrong type, only the next scrape can correct that.
        if let Some(index) = streamed {
            buffers[index].end_stream(out)?;
        }

        // The catalogue is sorted by name, so this puts the metrics in that order.
        buffered.sort_unstable();
        let errors_metric = self_metrics::ERRORS.name(&catalogue.prefix);
        for index in buffered {
            let buffer = &mut buffers[index];
            if buffer.has_wrong_type() {
                buffer.defer();
                continue;
            }
            // With a sample at 0, an alert can tell "no errors" from "no such metric".
            if buffer.series_count() == 0 && buffer.name() == errors_metric {
                buffer.add_zero_counter_sample();
            }
            buffer.write_all(out)?;
            pause().await;
        }
        Ok(())
    }

    /// Ends the scrape with the built-in gauges and `extra_families`.
    fn write_metrics_outside_zone(
        &self,
        scrape: &Scrape,
        extra_families: Vec<Family>,
        clashing: &NameSet,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let series_counts = self.buffers.iter().map(|buffer| (buffer.name(), buffer.series_count()));
        let gauges = zone_gauges(&self.catalogue.prefix, series_counts, self.view.usage());
        let mut output = Vec::new();
        for family in gauges.into_iter().chain(extra_families) {
            if !scrape.selects(family.names()) {
                continue;
            }
            let breaks_a_rule =
                clashing.contains(&family.name) || family.metrics.iter().any(has_forbidden_value);
            let typing = if breaks_a_rule { Typing::Unknown } else { Typing::Own };
            // The 0 is the length of any samples that the caller will write after the family. There are none,
            // because this family holds all its samples.
            write_family(&mut output, &family, 0, scrape.format, typing);
        }
        if scrape.format == Format::OpenMetrics {
            output.extend_from_slice(b"# EOF\n");
        }
        out.write_all(&output)
    }
}

/// Returns the one of `candidates` that has the most series, unless it cannot be streamed.
fn choose_metric_to_stream(
    candidates: &[usize],
    catalogue: &Catalogue,
    buffers: &[FamilyBuffer],
) -> Option<usize> {
    let record_count = |index: usize| catalogue.metrics[index].series.records;
    let largest = candidates.iter().copied().max_by_key(|&index| record_count(index))?;
    buffers[largest].can_stream(record_count(largest)).then_some(largest)
}

/// Returns how many bytes the buffers with the indexes in `buffered` hold together.
fn total_size(buffered: &[usize], buffers: &[FamilyBuffer]) -> usize {
    buffered.iter().map(|&index| buffers[index].size()).sum()
}

/// Removes the metric with the largest buffer from `buffered`, and leaves that metric for the next walk.
fn defer_largest(buffered: &mut Vec<usize>, buffers: &mut [FamilyBuffer]) {
    buffered.sort_by_key(|&index| buffers[index].size());
    if let Some(largest) = buffered.pop() {
        buffers[largest].defer();
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::Spec;

    fn scrape_with_budget(metrics: &Metrics, format: Format, budget: usize) -> Vec<u8> {
        let mut scraper = metrics.scraper();
        scraper.budget = budget;
        let mut output = Vec::new();
        scraper.write(&Scrape::default().format(format), &mut output).unwrap();
        output
    }

    /// Splits a scrape into the bytes of each metric, and sorts those pieces.
    fn sorted_metrics(scrape: &[u8], format: Format) -> Vec<Vec<u8>> {
        let mut pieces: Vec<Vec<u8>> = Vec::new();
        if format == Format::Protobuf {
            let mut unread = scrape;
            while !unread.is_empty() {
                let family = Family::decode_length_delimited(&mut unread).expect("a whole protobuf message");
                pieces.push(family.encode_to_vec());
            }
        } else {
            let text = std::str::from_utf8(scrape).unwrap();
            pieces.extend(text.split("# HELP").map(Vec::from));
        }
        pieces.sort();
        pieces
    }

    /// An output that remembers the size of its largest write.
    struct LargestWrite(usize);

    impl Write for LargestWrite {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 = self.0.max(bytes.len());
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_protobuf_metric_that_is_over_the_budget_is_never_held_whole() {
        let folder = tempfile::tempdir().unwrap();
        let metrics = Metrics::open(folder.path().join("zone"), 8 << 20).unwrap();
        let counter = metrics.counter(Spec::new("c_total").labels(["n"])).unwrap();
        for number in 0..5000 {
            counter.inc([number.to_string()]);
        }
        let whole_size = scrape_with_budget(&metrics, Format::Protobuf, BUFFER_BUDGET).len();

        let mut scraper = metrics.scraper();
        scraper.budget = whole_size / 10;
        let mut largest = LargestWrite(0);
        scraper.write(&Scrape::default().format(Format::Protobuf), &mut largest).unwrap();
        assert!(largest.0 <= scraper.budget, "{} of {whole_size} bytes", largest.0);
    }

    #[test]
    fn a_scrape_over_its_budget_has_the_same_metrics_each_in_one_piece() {
        let folder = tempfile::tempdir().unwrap();
        let metrics = Metrics::open(folder.path().join("zone"), 8 << 20).unwrap();
        for (index, series_count) in [3000, 2000, 1500, 900, 900, 10, 0].into_iter().enumerate() {
            let counter = metrics.counter(Spec::new(format!("c{index}_total")).labels(["n"])).unwrap();
            for number in 0..series_count {
                counter.inc_by([number.to_string()], number);
            }
        }

        for format in [Format::Text, Format::OpenMetrics, Format::Protobuf] {
            let in_one_walk = scrape_with_budget(&metrics, format, BUFFER_BUDGET);
            // A budget of 1,000 bytes is too small for all but the smallest metrics.
            let in_many_walks = scrape_with_budget(&metrics, format, 1000);
            // These use `assert!`, because `assert_eq!` would print both scrapes in full.
            assert!(in_one_walk != in_many_walks, "{format:?}: no metric was deferred");
            let has_same_metrics =
                sorted_metrics(&in_one_walk, format) == sorted_metrics(&in_many_walks, format);
            assert!(has_same_metrics, "{format:?}: the metrics differ");
        }
    }
}
