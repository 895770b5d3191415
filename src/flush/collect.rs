//! Gauges that one host of the fleet reads in each window.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::shared::Shared;
use crate::flush::levels;
use crate::flush::stored::series_key;
use crate::format::store_schema::StoreSchema;
use crate::metrics::labels::with_sanitized;
use crate::store::{Address, LevelMode, LevelWrite, Millis, Result, Store, TurnAnswer};
use crate::util::throttle::Throttle;
use crate::{Error, Kind, Labels, Spec};

/// The longest wait between two looks at the store's clock.
const DOZE: Duration = Duration::from_secs(1);

pub(crate) type Callback = Box<dyn FnMut(&mut GaugeSamples) + Send>;

/// The levels that one run of a collected gauge finds. See [`Flush::collect`](crate::Flush::collect).
pub struct GaugeSamples {
    places: Vec<usize>,
    levels: Vec<(String, f64)>,
    is_faulty: bool,
}

impl GaugeSamples {
    /// Sets a series. One that is left out holds its last level, until the gauge's `expire`.
    pub fn set(&mut self, labels: impl Labels, level: f64) {
        if labels.values().len() != self.places.len() || !level.is_finite() {
            self.is_faulty = true;
            return;
        }
        let key = with_sanitized(labels.values(), |values| {
            series_key(self.places.iter().map(|&place| values[place]), false)
        });
        self.levels.push((key, level));
    }
}

pub(crate) struct Collected {
    pub(crate) stored: StoreSchema,
    places: Vec<usize>,
    read: Callback,
    /// The last window whose turn this host has asked for.
    asked: Option<Millis>,
    throttle: Throttle,
}

impl Collected {
    pub(crate) fn new((spec, read): (Spec, Callback)) -> Result<Collected, Error> {
        let invalid = |cause: String| Error::Invalid { metric: spec.name.clone(), cause };
        let shape = spec.shape(Kind::Gauge).map_err(|cause| invalid(cause.to_string()))?;
        let resolution = spec.flush.ok_or_else(|| invalid("a collected gauge needs `flush`".into()))?;
        let stored = StoreSchema::new(shape.clone(), resolution, spec.expire);
        Ok(Collected {
            places: stored.label_positions_in(&shape),
            stored,
            read,
            asked: None,
            throttle: Throttle::default(),
        })
    }

    /// Gives the time until its next window.
    fn collect(&mut self, store: &dyn Store) -> Result<Duration> {
        let (now, resolution, metric) = (store.now()?, self.stored.resolution(), self.stored.store_name());
        let window = self.stored.window_start(now);
        if self.asked != Some(window) {
            let answer = store.take_turn(&format!("{metric}:collect"), window, resolution)?;
            self.asked = Some(window);
            if let TurnAnswer::Granted(_) = answer {
                let mut readings =
                    GaugeSamples { places: self.places.clone(), levels: Vec::new(), is_faulty: false };
                let has_panicked = catch_unwind(AssertUnwindSafe(|| (self.read)(&mut readings))).is_err();
                if (has_panicked || readings.is_faulty) && self.throttle.allow() {
                    let name = &self.stored.shape.name;
                    log::warn!(
                        "metric {name}: its callback panicked, or gave a bad number or the wrong labels"
                    );
                }
                let writes = readings.levels.iter().map(|(key, level)| {
                    LevelWrite::new(Address::new(&metric, window, resolution, key), LevelMode::Set, *level)
                });
                levels::write(store, &writes.collect::<Vec<_>>())?;
            }
        }
        Ok(window.plus(resolution).since(now))
    }
}

pub(crate) fn run(shared: &Arc<Shared>, store: &dyn Store, mut all: Vec<Collected>) {
    let mut is_working = shared.await_turn();
    while is_working {
        // The sender says why the store is down.
        let next = all.iter_mut().map(|each| each.collect(store).unwrap_or(DOZE)).fold(DOZE, Duration::min);
        is_working = shared.rest(next, |_| false);
    }
}
