//! What the threads of one flush tell each other, and the metrics in which they tell the world.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::thread::Thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Settings;
use super::journal::{Journal, Offset};
use super::marks::Marks;
use crate::format::journal::HeaderWord;
use crate::format::store_schema::StoreSchema;
use crate::metrics::self_metrics::{self, SelfMetric};
use crate::store::Millis;
use crate::store::ledger::LedgerLimits;
use crate::util::throttle::Throttle;
use crate::{Counter, Error, Gauge, Metrics};

/// What the flush needs to know of the ledger.
pub(crate) struct UsageSettings {
    pub(crate) limits: LedgerLimits,
    pub(crate) marks: Option<Marks>,
}

pub(crate) struct Shared {
    pub(crate) metrics: Metrics,
    pub(crate) settings: Settings,
    pub(crate) journal: Journal,
    pub(crate) collected: Vec<StoreSchema>,
    pub(crate) usage: Option<UsageSettings>,
    pub(crate) up: Gauge,
    pub(crate) backlog: Gauge,
    pub(crate) last_flush: Gauge,
    pub(crate) shipped: Counter,
    pub(crate) sink_errors: Counter,
    pub(crate) missed: Counter,
    drift: Counter,
    /// The thread that cuts, once this reader has the turn.
    pub(crate) cutter: OnceLock<Thread>,
    progress: Mutex<Progress>,
    news: Condvar,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Another reader has the turn.
    #[default]
    Waiting,
    Working,
    /// Nothing more is flushed, and a store that is not durable is to be emptied.
    LastShipment,
    Over,
}

/// A cut. Once the head reaches `tail`, the windows before `time` may ship.
#[derive(Clone, Copy)]
pub(crate) struct Goal {
    pub(crate) time: Millis,
    pub(crate) tail: Offset,
    /// The requests for a flush that came before it.
    pub(crate) asked: u64,
    /// Whether it left nothing behind, so that all before `time` is then in the store.
    pub(crate) is_whole: bool,
}

#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) stage: Stage,
    pub(crate) cuts: u64,
    /// The requests for a flush that came before the latest cut.
    pub(crate) heard: u64,
    /// The latest, until the sender takes it.
    pub(crate) goal: Option<Goal>,
    /// The time of the latest goal that has been reached.
    pub(crate) flushed_through: Option<Millis>,
    /// Why the store is down.
    pub(crate) error: Option<String>,
    /// How often it has come back.
    pub(crate) outages: u64,
    /// Shipping waits for this after an outage, while the other hosts catch up.
    pub(crate) calm_at: Option<Instant>,
    /// Goes up when this host lists a metric in the store.
    pub(crate) announced: u64,
    /// Goes up whenever the sink takes rows.
    pub(crate) deliveries: u64,
    /// The keys of the marks that wait for the application's measure.
    pub(crate) stale: BTreeSet<Vec<String>>,
    pub(crate) is_measuring: bool,
    /// How many rounds of measuring have ended.
    pub(crate) measures: u64,
    told_of_drift: Throttle,
}

impl Shared {
    pub(crate) fn new(
        metrics: &Metrics,
        settings: Settings,
        collected: Vec<StoreSchema>,
        usage: Option<UsageSettings>,
    ) -> Result<Shared, Error> {
        let spec = |own: SelfMetric| own.spec(metrics.prefix());
        Ok(Shared {
            up: metrics.gauge(spec(self_metrics::STORE_UP))?,
            backlog: metrics.gauge(spec(self_metrics::FLUSH_BACKLOG))?,
            last_flush: metrics.gauge(spec(self_metrics::LAST_FLUSH))?,
            shipped: metrics.counter(spec(self_metrics::SHIPPED_ROWS))?,
            sink_errors: metrics.counter(spec(self_metrics::SINK_ERRORS))?,
            missed: metrics.counter(spec(self_metrics::RECONCILE_MISSED))?,
            drift: metrics.counter(spec(self_metrics::USAGE_DRIFT))?,
            journal: Journal::open(metrics.zone())
                .map_err(|_| Error::NoRoom { metric: self_metrics::FLUSH_BACKLOG.name(metrics.prefix()) })?,
            metrics: metrics.clone(),
            settings,
            collected,
            usage,
            cutter: OnceLock::new(),
            progress: Mutex::default(),
            news: Condvar::new(),
        })
    }

    pub(crate) fn progress<R>(&self, read: impl FnOnce(&mut Progress) -> R) -> R {
        read(&mut self.progress.lock())
    }

    /// Changes the progress, and wakes whoever waits.
    pub(crate) fn tell<R>(&self, change: impl FnOnce(&mut Progress) -> R) -> R {
        let outcome = self.progress(change);
        self.news.notify_all();
        outcome
    }

    pub(crate) fn note_cut(&self, heard: u64, goal: Option<Goal>) {
        self.backlog.set((), self.journal.backlog() as f64);
        self.tell(|progress| {
            (progress.cuts, progress.heard, progress.goal) =
                (progress.cuts + 1, heard, goal.or(progress.goal));
        });
    }

    pub(crate) fn note_drift(&self, corrections: u64, what: &str) {
        self.drift.inc_by((), corrections);
        if corrections > 0 && self.progress(|progress| progress.told_of_drift.allow()) {
            log::warn!("usage: {what}, which has been put right");
        }
    }

    /// Waits for this reader's turn. Returns `false` if it stops without one.
    pub(crate) fn await_turn(&self) -> bool {
        let mut progress = self.progress.lock();
        self.news.wait_while(&mut progress, |progress| progress.stage == Stage::Waiting);
        progress.stage == Stage::Working
    }

    /// Waits at most `length` for `wakes` to hold. Returns `false` as soon as the work is over.
    pub(crate) fn rest(&self, length: Duration, wakes: impl Fn(&Progress) -> bool) -> bool {
        self.wait(length, |progress| progress.stage != Stage::Working || wakes(progress)) == Stage::Working
    }

    /// Waits at most `length` for `wakes` to hold, and gives the stage then.
    pub(crate) fn wait(&self, length: Duration, wakes: impl Fn(&Progress) -> bool) -> Stage {
        let mut progress = self.progress.lock();
        self.news.wait_while_for(&mut progress, |progress| !wakes(progress), length);
        progress.stage
    }

    /// See [`FlushHandle::flush_now`](crate::FlushHandle::flush_now).
    pub(crate) fn flush_now(&self, patience: Duration) -> bool {
        let (asked, began) = (self.journal.ask(), Instant::now());
        self.cutter.get().into_iter().for_each(Thread::unpark);
        loop {
            match self.answer(asked) {
                None if began.elapsed() < patience => {}
                answer => return answer == Some(true),
            }
            // The answer of another process wakes nobody.
            self.wait(Duration::from_millis(5), |_| self.answer(asked).is_some());
        }
    }

    /// Whether the request for a flush that has the number `asked` has been met, if that is known.
    pub(crate) fn answer(&self, asked: u64) -> Option<bool> {
        let is_served = self.journal.get(HeaderWord::FlushesServed) >= asked;
        (is_served || self.journal.get(HeaderWord::FlushesFailed) >= asked).then_some(is_served)
    }
}
