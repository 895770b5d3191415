//! The builder with which an application configures a flush. It only gathers settings:
//! [`super::pipeline`] checks them and starts the threads.

use std::fs::File;
use std::time::Duration;

use crate::Spec;
use crate::flush::collect::{CollectorConfig, GaugeSamples};
use crate::flush::settings::FlushSettings;
use crate::ship::Sink;
use crate::ship::shipper::SinkConfig;
use crate::store::{Clock, Store};
use crate::usage::config::LedgerConfig;

/// Shorter intervals are raised to this, so that no thread spins.
const MIN_INTERVAL: Duration = Duration::from_millis(1);

/// The settings with which a reader writes the zone's changes to a store, and ships what is finished there.
///
/// Only the metrics that are declared with [`Spec::flush`] are written, along with events and usage. The
/// store adds up their changes in windows of time. If there is a [sink](Flush::sink), each finished window
/// then leaves the store as rows.
///
/// ```
/// use std::time::Duration;
/// use shmeter::ship::FileSink;
/// use shmeter::{Flush, Metrics, Reclaim, Spec, store};
/// # let folder = tempfile::tempdir()?;
/// # let (path, rows) = (folder.path().join("app.zone"), folder.path().join("rows.jsonl"));
///
/// let minute = Duration::from_secs(60);
/// let metrics = Metrics::open(&path, 32 << 20)?;
/// let jobs = metrics.counter(Spec::new("jobs_total").labels(["queue"]).flush(minute))?;
/// let flush = Flush::new(store::open("memory", "app")?).sink(FileSink::new(&rows), minute);
/// let reclaiming = Reclaim::new(&metrics).flush(flush).spawn()?;
///
/// jobs.inc(["mail"]);
/// reclaiming.finish()?;
/// assert!(std::fs::read_to_string(&rows)?.contains(r#""labels":{"queue":"mail"},"value":1"#));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a flush does nothing until it is given to `Reclaim::flush`"]
pub struct Flush {
    pub(super) store: Box<dyn Store>,
    pub(super) sink: Option<SinkConfig>,
    pub(super) collectors: Vec<CollectorConfig>,
    pub(super) ledger: Option<LedgerConfig>,
    pub(super) handover_file: Option<File>,
    pub(super) settings: FlushSettings,
}

impl Flush {
    /// Creates a flush to `store`, with no sink and the default settings.
    pub fn new(store: Box<dyn Store>) -> Flush {
        Flush {
            store,
            sink: None,
            collectors: Vec::new(),
            ledger: None,
            handover_file: None,
            settings: FlushSettings::default(),
        }
    }

    /// Sets this host's name, which is the `instance` label in the rows of its gauges. No two hosts that
    /// share a store may have the same name. The default is the system's host name.
    pub fn instance(mut self, name: impl Into<String>) -> Flush {
        self.settings.instance = name.into();
        self
    }

    /// Sets how often changes are flushed. They are also flushed at the end of every window. The default is
    /// one second.
    pub fn interval(mut self, interval: Duration) -> Flush {
        self.settings.interval = interval.max(MIN_INTERVAL);
        self
    }

    /// Sets how long after its end a window counts as finished, and so may ship. This gives the other hosts
    /// time to flush their part of the window. The default is 5 seconds.
    pub fn grace(mut self, grace: Duration) -> Flush {
        self.settings.grace = grace;
        self
    }

    /// Sets how long a shipment may stay unfinished before its host is presumed dead, and its rows are
    /// shipped again. Keep this well above the time of the sink's slowest answer. The default is 5 minutes.
    pub fn recover_after(mut self, age: Duration) -> Flush {
        self.settings.recover_after = age;
        self
    }

    /// Sets how long windows and events stay in the store if there is no sink. The default is 24 hours.
    pub fn keep(mut self, age: Duration) -> Flush {
        self.settings.keep = age;
        self
    }

    /// Ships finished windows and events to `sink`. The hosts that share the store (the *fleet*) take turns,
    /// so that each metric ships once per `every`, from any one of them.
    pub fn sink(mut self, sink: impl Sink + 'static, every: Duration) -> Flush {
        self.sink = Some(SinkConfig { sink: Box::new(sink), interval: every.max(MIN_INTERVAL) });
        self
    }

    /// Adds a gauge of something that the whole fleet shares, such as the depth of a queue.
    ///
    /// `gauge` must have a [`flush`](Spec::flush). In each of its windows, one host of the fleet calls
    /// `read`, which gives the gauge's values. The gauge exists only in the store, so scrapes do not show it.
    /// It belongs to no one host, so its rows have no `instance` label.
    pub fn collect(mut self, gauge: Spec, read: impl FnMut(&mut GaugeSamples) + Send + 'static) -> Flush {
        self.collectors.push(CollectorConfig { spec: gauge, callback: Box::new(read) });
        self
    }

    /// Keeps the [usage ledger](crate::usage). The store must be the memory store or Redis.
    pub fn usage(mut self, ledger: LedgerConfig) -> Flush {
        self.ledger = Some(ledger);
        self
    }

    /// Sets the file through which the contents of a [`MemoryStore`](crate::store::MemoryStore) pass from one
    /// reader to the next.
    ///
    /// [`ReclaimHandle::hand_over`](crate::ReclaimHandle::hand_over) saves the contents in this file, and
    /// this flush loads whatever its predecessor saved there. Both readers must be the same build of the same
    /// program.
    pub fn hand_over_through(mut self, file: File) -> Flush {
        self.handover_file = Some(file);
        self
    }

    /// Sets the clock that decides which window a change belongs to. Events always have the system's time.
    pub fn clock(mut self, clock: Clock) -> Flush {
        self.settings.clock = clock;
        self
    }
}
