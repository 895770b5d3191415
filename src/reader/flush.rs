//! The settings of a flush.

use std::fs::File;
use std::time::Duration;

use crate::Spec;
use crate::flush::Settings;
use crate::flush::collect::{Callback, GaugeSamples};
use crate::ship::Sink;
use crate::store::{Clock, RECOVER_AFTER, Store};
use crate::usage::LedgerConfig;

/// How a reader writes changes to a store, and ships what is finished there.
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
    pub(super) sink: Option<(Box<dyn Sink>, Duration)>,
    pub(super) collected: Vec<(Spec, Callback)>,
    pub(super) usage: Option<LedgerConfig>,
    pub(super) handover: Option<File>,
    pub(super) settings: Settings,
}

impl Flush {
    /// A flush to `store`, with no sink.
    pub fn new(store: Box<dyn Store>) -> Flush {
        let settings = Settings {
            instance: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            interval: Duration::from_secs(1),
            grace: Duration::from_secs(5),
            recover_after: RECOVER_AFTER,
            keep: Duration::from_secs(86_400),
            clock: Clock::default(),
        };
        Flush { store, sink: None, collected: Vec::new(), usage: None, handover: None, settings }
    }

    /// This host's name in the rows of gauges, which no other may have. The default is the host name.
    pub fn instance(mut self, name: impl Into<String>) -> Flush {
        self.settings.instance = name.into();
        self
    }

    /// How often changes are flushed, besides at the end of every window. The default is a second.
    pub fn interval(mut self, interval: Duration) -> Flush {
        self.settings.interval = interval.max(Duration::from_millis(1));
        self
    }

    /// How long after its end a window is finished. The default is 5 seconds.
    pub fn grace(mut self, grace: Duration) -> Flush {
        self.settings.grace = grace;
        self
    }

    /// After how long a shipment that was never settled is made again. The default is 5 minutes.
    pub fn recover_after(mut self, age: Duration) -> Flush {
        self.settings.recover_after = age;
        self
    }

    /// With no sink, how long windows and events stay in the store. The default is 24 hours.
    pub fn keep(mut self, age: Duration) -> Flush {
        self.settings.keep = age;
        self
    }

    /// Ships finished windows to `sink`. One host of the fleet does so `every` so often.
    pub fn sink(mut self, sink: impl Sink + 'static, every: Duration) -> Flush {
        self.sink = Some((Box::new(sink), every.max(Duration::from_millis(1))));
        self
    }

    /// Adds a gauge of something that the fleet shares, such as a queue's depth.
    ///
    /// One host runs `read` in each window of the spec's [`flush`](Spec::flush). The gauge is in the
    /// store alone, and its rows have no `instance`.
    pub fn collect(mut self, gauge: Spec, read: impl FnMut(&mut GaugeSamples) + Send + 'static) -> Flush {
        self.collected.push((gauge, Box::new(read)));
        self
    }

    /// Keeps the [usage ledger](crate::usage), in the memory store or in Redis.
    pub fn usage(mut self, ledger: LedgerConfig) -> Flush {
        self.usage = Some(ledger);
        self
    }

    /// Where [`ReclaimHandle::hand_over`](crate::ReclaimHandle::hand_over) leaves a
    /// [`MemoryStore`](crate::store::MemoryStore)'s contents, and where this flush looks for those of
    /// its predecessor. Both must be the same build of the same program.
    pub fn hand_over_through(mut self, file: File) -> Flush {
        self.handover = Some(file);
        self
    }

    /// The clock that decides which window a change is in. Events keep the system's time.
    pub fn clock(mut self, clock: Clock) -> Flush {
        self.settings.clock = clock;
        self
    }
}
