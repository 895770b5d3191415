//! The thread that takes turns with the rest of the fleet to ship whatever metrics the store lists.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Sink;
use super::row::Rows;
use super::shipment::{Failure, Reach, Shipment};
use crate::Kind;
use crate::flush::shared::{Shared, Stage};
use crate::format::store_schema::StoreSchema;
use crate::store::{self, Announcement, MemoryStore, Millis, Store, StoreError, Ticket, TurnAnswer};
use crate::util::crash;
use crate::util::throttle::Throttle;

/// The longest time between two rounds.
const DOZE: Duration = Duration::from_secs(1);
/// How old the list of metrics may get.
const LISTING: Duration = Duration::from_secs(10);
/// With no sink, the longest time between two clean-ups.
const TIDYING: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(super) enum Fate {
    Ack,
    Release,
}

/// What the shipper has in hand, for another thread to deal with if the sink hangs.
#[derive(Default)]
pub(crate) struct Desk {
    claim: Mutex<Option<(Ticket, Fate)>>,
    /// The memory store of a predecessor, from before a change to another kind of store.
    pub(crate) leftover: Mutex<Option<MemoryStore>>,
}

impl Desk {
    pub(super) fn open(&self, ticket: Ticket, fate: Fate) {
        *self.claim.lock() = Some((ticket, fate));
    }

    pub(super) fn decide(&self, fate: Fate) {
        self.claim.lock().iter_mut().for_each(|claim| claim.1 = fate);
    }

    /// Settles the open claim, if there is one. It stays open if the store is down.
    pub(crate) fn settle(&self, store: &dyn Store) -> store::Result<()> {
        let Some((ticket, fate)) = self.claim.lock().take() else { return Ok(()) };
        let settled = match fate {
            Fate::Ack => store.ack(&ticket),
            Fate::Release => store.release(&ticket),
        };
        match settled {
            // It has been recovered, and will be shipped again.
            Err(StoreError::Settled(_)) => Ok(()),
            Err(StoreError::Unavailable(_)) => settled.inspect_err(|_| self.open(ticket, fate)),
            _ => settled,
        }
    }
}

/// A metric in the store's list.
struct Listed {
    stored: StoreSchema,
    announcement: Announcement,
    /// When that announcement was first seen. Unlike its own time, this cannot jump.
    seen: Instant,
    /// When to ask for its turn: this long after then.
    due: (Duration, Instant),
}

impl Listed {
    fn time_left(&self) -> Duration {
        self.due.0.saturating_sub(self.due.1.elapsed())
    }
}

pub(crate) struct Shipper {
    shared: Arc<Shared>,
    desk: Arc<Desk>,
    store: Box<dyn Store>,
    sink: Option<Box<dyn Sink>>,
    every: Duration,
    listed: FxHashMap<String, Listed>,
    /// When the list was read, and how often this host had announced a metric by then.
    listing: Option<(Instant, u64)>,
    throttle: Throttle,
}

impl Shipper {
    pub(crate) fn new(
        shared: Arc<Shared>,
        desk: Arc<Desk>,
        store: Box<dyn Store>,
        sink: Option<(Box<dyn Sink>, Duration)>,
    ) -> Shipper {
        let (sink, every) = sink.unzip();
        let every =
            every.unwrap_or(shared.settings.keep.clamp(shared.settings.interval.min(TIDYING), TIDYING));
        let (listed, throttle) = Default::default();
        Shipper { shared, desk, store, sink, every, listed, listing: None, throttle }
    }

    /// Fails if the last shipment of a store that is not durable does.
    pub(crate) fn run(mut self) -> Result<(), String> {
        let shared = self.shared.clone();
        let mut is_working = shared.await_turn();
        while is_working {
            let (through, announced) = shared.progress(|progress| {
                let is_calm = progress.calm_at.is_none_or(|at| at <= Instant::now());
                (progress.flushed_through.filter(|_| is_calm), progress.announced)
            });
            let pause = match through.map(|through| self.round(through, announced)) {
                Some(Ok(next)) => next,
                outcome => {
                    outcome
                        .and_then(Result::err)
                        .into_iter()
                        .for_each(|failure| self.complain("rows", &failure));
                    // While the store is down, nobody can announce anything.
                    self.listed.values_mut().for_each(|listed| listed.seen = Instant::now());
                    self.every
                }
            };
            let is_first = self.listing.is_none() && through.is_none();
            is_working = shared.rest(pause.min(DOZE), |progress| {
                is_first && progress.flushed_through.is_some() && progress.calm_at.is_none()
            });
        }
        if shared.progress(|progress| progress.stage) != Stage::LastShipment {
            return Ok(());
        }
        let own = (!self.store.capabilities().durable).then(|| self.store.handle());
        let emptied = own.map_or(Ok(()), |own| self.empty(&*own));
        emptied.and(self.empty_leftover()).map_err(|failure| failure.to_string())
    }

    fn complain(&mut self, what: &str, failure: &Failure) {
        if !matches!(failure, Failure::CutShort) && self.throttle.allow() {
            log::error!("cannot ship {what}, which wait in the store: {failure}");
        }
    }

    /// Ships the metrics that are due, and gives the time until the next is.
    fn round(&mut self, through: Millis, announced: u64) -> Result<Duration, Failure> {
        self.desk.settle(&*self.store)?;
        if let Err(failure) = self.empty_leftover() {
            self.complain("the rows of the last memory store", &failure);
        }
        let longest = self.every.min(LISTING).min(self.shared.settings.recover_after / 2);
        if self.listing.is_none_or(|(at, then)| then != announced || at.elapsed() >= longest) {
            self.list()?;
            self.listing = Some((Instant::now(), announced));
        }
        let mut listed = std::mem::take(&mut self.listed);
        let mut outcome = Ok(());
        for metric in listed.values_mut().filter(|metric| metric.time_left().is_zero()) {
            let began = Instant::now();
            let pause = self.take_turn(metric, through).unwrap_or_else(|failure| {
                self.complain(&format!("the rows of {}", metric.stored.shape.name), &failure);
                self.every.min(LISTING)
            });
            metric.due = (pause, began);
            outcome = self.desk.settle(&*self.store);
            if outcome.is_err() || !self.shared.rest(Duration::ZERO, |_| true) {
                break;
            }
        }
        self.listed = listed;
        outcome?;
        Ok(self.listed.values().map(Listed::time_left).fold(self.every, Duration::min))
    }

    fn list(&mut self) -> store::Result<()> {
        let all = self.store.announcements()?;
        let (mut old, now) = (std::mem::take(&mut self.listed), Instant::now());
        for announcement in all {
            let Some(stored) = StoreSchema::announced(&announcement) else { continue };
            let known = old.remove(&announcement.metric);
            let due = known.as_ref().map_or((Duration::ZERO, now), |known| known.due);
            let seen =
                known.filter(|known| known.announcement == announcement).map_or(now, |known| known.seen);
            if self.sink.is_some() {
                self.shared.shipped.inc_by([&stored.shape.name], 0);
                self.shared.sink_errors.inc_by([&stored.shape.name], 0);
            }
            self.listed.insert(announcement.metric.clone(), Listed { stored, announcement, seen, due });
        }
        Ok(())
    }

    /// Gives the time until it is worth asking again.
    fn take_turn(&mut self, metric: &Listed, through: Millis) -> Result<Duration, Failure> {
        let Shipper { shared, desk, store, sink, every, listing, .. } = self;
        let (settings, stored, name) = (&shared.settings, &metric.stored, &metric.announcement.metric);
        // A host that only deletes must not keep one that ships from its turn.
        let (turn, every) = match sink {
            Some(_) => (name.clone(), *every),
            None if stored.shape.kind == Kind::Gauge => {
                (format!("{name}:keep"), stored.resolution().min(*every))
            }
            None => (format!("{name}:keep"), *every),
        };
        let now = store.now()?;
        let turn = match store.take_turn(&turn, now, every)? {
            TurnAnswer::Granted(turn) => turn,
            TurnAnswer::Refused(last) => return Ok(last.plus(every).since(now).min(every)),
        };
        crash::point("ship.turn_taken");

        // By the store's clock too, so that one fast host cannot push the fleet's writes into the future.
        let now = now.min(settings.clock.now());
        let finished = stored.window_start(now.minus(settings.grace).min(through));
        let leaving = match sink {
            Some(_) if stored.shape.kind == Kind::Event => Millis::MAX,
            Some(_) => finished,
            None => stored.window_start(now.minus(settings.keep)).min(finished),
        };
        let silence = listing.map_or(Duration::ZERO, |(at, _)| at.saturating_duration_since(metric.seen));
        let is_abandoned = silence > settings.recover_after.max(DOZE);
        let rows = Rows::new(stored, store.identity());
        let mut shipment =
            Shipment { shared, desk, store: &**store, sink: sink.as_deref_mut(), rows, has_shipped: false };
        let outcome = shipment.run(Reach { finished, leaving, is_abandoned });
        let keeps_turn = outcome.is_ok() && (shipment.has_shipped || sink.is_none());
        let returned = if keeps_turn { Ok(()) } else { store.return_turn(&turn) };
        outcome.and(returned.map_err(Failure::Store))?;
        if is_abandoned && store.is_empty(name)? {
            store.withdraw(&metric.announcement)?;
        }
        Ok(if keeps_turn { every } else { (stored.resolution() / 10).max(DOZE).min(every) })
    }

    fn empty_leftover(&mut self) -> Result<(), Failure> {
        let Some(leftover) = self.desk.leftover.lock().clone() else { return Ok(()) };
        self.empty(&leftover)?;
        *self.desk.leftover.lock() = None;
        Ok(())
    }

    /// Ships all that a store holds, finished or not. A metric that fails keeps no other from the sink.
    fn empty(&mut self, store: &dyn Store) -> Result<(), Failure> {
        let (shared, desk, Some(sink)) = (&*self.shared, &Desk::default(), self.sink.as_deref_mut()) else {
            return Ok(());
        };
        let now = shared.settings.clock.now();
        store
            .announcements()?
            .iter()
            .filter_map(StoreSchema::announced)
            .map(|stored| {
                let finished = stored.window_start(now).plus(stored.resolution());
                let rows = Rows::new(&stored, store.identity());
                let mut shipment =
                    Shipment { shared, desk, store, sink: Some(sink), rows, has_shipped: false };
                shipment.run(Reach { finished, leaving: Millis::MAX, is_abandoned: false })
            })
            .reduce(Result::and)
            .unwrap_or(Ok(()))
    }
}
