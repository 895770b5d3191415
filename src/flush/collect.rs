//! Collected gauges, which measure something that the whole fleet shares, such as the depth of a queue.
//!
//! A gauge's value is called its *level*. If every host reported a shared level, the store would have a copy
//! for each host. So in each window the hosts race for a *turn*, which the store grants to just one of them,
//! and only the winner runs the application's callback. The callback's samples go straight to the store,
//! without passing through the zone.
//!
//! Each gauge has a thread of its own, so a slow callback or a Redis node that is down delays no other gauge.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::context::FlushContext;
use super::levels;
use super::series_key::{self, SeriesKind};
use crate::format::store_schema::StoreSchema;
use crate::metrics::labels::with_sanitized;
use crate::store::{Address, LevelMode, LevelWrite, Millis, Result, Store, TurnAnswer};
use crate::util::throttle::Throttle;
use crate::util::{crash, watchdog};
use crate::{Error, Kind, Labels, Spec};

/// The longest time between two readings of the store's clock.
const MAX_SLEEP: Duration = Duration::from_secs(1);

/// A collected gauge as the application gave it, before it has been checked.
pub(crate) struct CollectorConfig {
    pub(crate) spec: Spec,
    pub(crate) callback: Box<dyn FnMut(&mut GaugeSamples) + Send>,
}

/// The levels that one run of a collected gauge's callback reports. See
/// [`Flush::collect`](crate::Flush::collect).
pub struct GaugeSamples {
    /// For each label in the store's schema, its position in the gauge's spec. The callback gives label
    /// values in the spec's order, and the store's order may differ.
    label_positions: Vec<usize>,
    samples: Vec<Sample>,
    has_invalid_sample: bool,
}

struct Sample {
    /// The series' key in the store.
    key: String,
    level: f64,
}

impl GaugeSamples {
    /// Sets the level of one series. A series that the callback leaves out keeps its last level, until the
    /// gauge's [`expire`](Spec::expire) has passed.
    ///
    /// A level that is not finite, or that has the wrong number of labels, is ignored and logged.
    pub fn set(&mut self, labels: impl Labels, level: f64) {
        if labels.values().len() != self.label_positions.len() || !level.is_finite() {
            self.has_invalid_sample = true;
            return;
        }
        let key = with_sanitized(labels.values(), |values| {
            let in_store_order = self.label_positions.iter().map(|&position| values[position]);
            series_key::encode(in_store_order, SeriesKind::Regular)
        });
        self.samples.push(Sample { key, level });
    }
}

/// Collects one gauge.
pub(crate) struct Collector {
    pub(crate) schema: StoreSchema,
    label_positions: Vec<usize>,
    callback: Box<dyn FnMut(&mut GaugeSamples) + Send>,
    /// The latest window for which this host has asked for the turn, whether or not it won.
    last_window_tried: Option<Millis>,
    /// Limits how often a faulty callback is logged.
    callback_log: Throttle,
}

impl Collector {
    /// Fails if the gauge's spec is invalid, or has no `flush`.
    pub(crate) fn new(config: CollectorConfig) -> Result<Collector, Error> {
        let CollectorConfig { spec, callback } = config;
        let invalid = |cause: String| Error::Invalid { metric: spec.name.clone(), cause };
        let shape = spec.shape(Kind::Gauge).map_err(|cause| invalid(cause.to_string()))?;
        let Some(resolution) = spec.flush else {
            return Err(invalid("a collected gauge needs `flush`".into()));
        };
        let schema = StoreSchema::new(shape.clone(), resolution, spec.expire);
        Ok(Collector {
            label_positions: schema.label_positions_in(&shape),
            schema,
            callback,
            last_window_tried: None,
            callback_log: Throttle::default(),
        })
    }

    /// Collects the gauge if a new window has begun and this host wins its turn. Returns the time until
    /// the next window. Windows go by the store's clock, so that all hosts agree on them.
    fn poll(&mut self, store: &dyn Store) -> Result<Duration> {
        let now = store.now()?;
        let resolution = self.schema.resolution();
        let window = self.schema.window_start(now);
        if self.last_window_tried != Some(window) {
            // The suffix keeps this turn apart from the turn to ship the same metric.
            let turn_name = format!("{}:collect", self.schema.store_name());
            // The store refuses a turn that is less than `resolution` from the previous one. Every host
            // passes the window's start as the time, so only the first to ask in each window gets the turn.
            let answer = store.take_turn(&turn_name, window, resolution)?;
            self.last_window_tried = Some(window);
            if let TurnAnswer::Granted(_) = answer {
                let samples = self.run_callback();
                self.write(store, window, &samples)?;
            }
        }
        Ok(window.plus(resolution).since(now))
    }

    /// Returns the valid samples that the callback gives, even if it then panics.
    fn run_callback(&mut self) -> Vec<Sample> {
        let mut output = GaugeSamples {
            label_positions: self.label_positions.clone(),
            samples: Vec::new(),
            has_invalid_sample: false,
        };
        // The callback is not needed again until the next window, so it may take that long.
        let has_panicked = watchdog::working(self.schema.resolution(), || {
            catch_unwind(AssertUnwindSafe(|| (self.callback)(&mut output))).is_err()
        });
        if (has_panicked || output.has_invalid_sample) && self.callback_log.allow() {
            let name = &self.schema.shape.name;
            log::warn!("metric {name}: its callback panicked, or gave a bad number or the wrong labels");
        }
        output.samples
    }

    fn write(&self, store: &dyn Store, window: Millis, samples: &[Sample]) -> Result<()> {
        let metric = self.schema.store_name();
        let mut writes = Vec::with_capacity(samples.len());
        for sample in samples {
            let address = Address::new(&metric, window, self.schema.resolution(), &sample.key);
            writes.push(LevelWrite::new(address, LevelMode::Set, sample.level));
        }
        levels::write(store, &writes)
    }
}

/// The body of a collector's thread, which polls `collector` for as long as the flush is running.
pub(crate) fn run(context: &FlushContext, store: &dyn Store, mut collector: Collector) {
    let mut failure_log = Throttle::default();
    context.lifecycle.wait_for_start();
    while context.lifecycle.is_running() {
        crash::thread_point("collect");
        let pause = match watchdog::waiting(|| collector.poll(store)) {
            Ok(until_next_window) => until_next_window.min(MAX_SLEEP),
            Err(error) => {
                // If the whole store is down, the thread that sends the zone's changes logs why.
                if !context.sender_status.is_store_down() && failure_log.allow() {
                    log::error!("cannot collect {}: {error}", collector.schema.shape.name);
                }
                MAX_SLEEP
            }
        };
        context.lifecycle.sleep(pause);
    }
}
