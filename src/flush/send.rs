//! Taking the journal to the store.
//!
//! A batch's extent and number are in the zone before it is sent, so whoever sends it again sends the
//! same, and the store applies it once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::change::Change;
use super::journal::Batch;
use super::shared::{Goal, Shared};
use super::writes::{Target, WEIGHT, Writes, posting, weight_of};
use crate::format::description::Description;
use crate::format::journal::HeaderWord;
use crate::format::meter::USAGE_METRIC_LABEL;
use crate::format::store_schema::{Fingerprint, StoreSchema};
use crate::format::table_kind::TableKind;
use crate::metrics::self_metrics::ErrorReason;
use crate::store::ledger::{LedgerLimits, Posting, PostingOutcome};
use crate::store::{BatchId, Clock, Result, Store, StoreError};
use crate::util::crash;
use crate::util::throttle::Throttle;

const BATCH_BYTES: u64 = 256 << 10;
const RETRY: Duration = Duration::from_secs(1);
const RENEWAL: Duration = Duration::from_secs(60);

pub(crate) struct Sender {
    shared: Arc<Shared>,
    store: Box<dyn Store>,
    targets: FxHashMap<Fingerprint, Target>,
    /// When the metrics of the zone were last announced.
    renewed: Option<Instant>,
    goal: Option<Goal>,
    /// When the store first answered again, until the backlog of the outage is flushed.
    back_since: Option<Instant>,
    told_of_outage: (Throttle, bool),
    told_of_loss: Throttle,
}

impl Sender {
    pub(crate) fn new(shared: Arc<Shared>, store: Box<dyn Store>) -> Sender {
        let (targets, told_of_outage, told_of_loss) = Default::default();
        Sender {
            shared,
            store,
            targets,
            renewed: None,
            goal: None,
            back_since: None,
            told_of_outage,
            told_of_loss,
        }
    }

    pub(crate) fn run(mut self) {
        let shared = self.shared.clone();
        let mut is_working = shared.await_turn();
        if is_working {
            shared.journal.free_pages();
        }
        while is_working {
            let (cuts, heard) = shared.progress(|progress| {
                self.goal = self.goal.or_else(|| progress.goal.take());
                (progress.cuts, progress.heard)
            });
            is_working = match self.step() {
                Ok(true) => shared.rest(Duration::ZERO, |_| true),
                Ok(false) => {
                    shared.rest(self.renewal(), |progress| progress.cuts != cuts || progress.goal.is_some())
                }
                Err(error) => {
                    self.fail(&error.to_string());
                    shared.rest(RETRY.min(shared.settings.interval), |progress| progress.heard != heard)
                }
            };
        }
    }

    /// Sends a batch, if there is one, and says whether there is another.
    fn step(&mut self) -> Result<bool> {
        if self.renewed.is_none_or(|at| at.elapsed() >= self.renewal()) {
            self.renew()?;
        }
        let shared = self.shared.clone();
        match self.next_batch() {
            Some((batch, changes)) => {
                self.send(batch, changes)?;
                crash::point("send.applied");
                shared.journal.end_batch(batch);
            }
            None => drop(self.store.now()?),
        }
        let reached = self.goal.filter(|goal| goal.tail <= shared.journal.head());
        if let (Some(goal), Some(_), Some(ledger)) =
            (reached.filter(|goal| goal.is_whole), &shared.usage, self.store.usage_ledger())
        {
            ledger
                .set_instance(&shared.settings.instance, Some((shared.metrics.zone().uuid(), goal.time)))?;
        }
        shared.up.set((), 1.0);
        shared.backlog.set((), shared.journal.backlog() as f64);
        if shared.progress(|progress| progress.error.take()).is_some() {
            self.back_since = Some(Instant::now());
            shared.progress(|progress| progress.outages += 1);
            if std::mem::take(&mut self.told_of_outage.1) {
                log::info!("the store is back");
            }
        }
        if let Some(goal) = self.goal.take_if(|_| reached.is_some()) {
            self.reach(goal);
        }
        Ok(shared.journal.backlog() > 0)
    }

    fn reach(&mut self, goal: Goal) {
        let Shared { journal, settings, last_flush, .. } = &*self.shared;
        if goal.is_whole {
            last_flush.set((), goal.time.0 as f64 / 1000.0);
            journal.set(HeaderWord::FlushesServed, goal.asked);
        }
        // The others notice within a retry that the store is back, and have as much to send.
        let pause = self.back_since.take().map(|since| since.elapsed() + RETRY.min(settings.interval));
        let calm_at =
            pause.and_then(|pause| Instant::now().checked_add(pause.saturating_add(settings.grace)));
        self.shared.tell(|progress| {
            (progress.flushed_through, progress.calm_at) = (Some(goal.time), calm_at.or(progress.calm_at));
        });
    }

    fn fail(&mut self, cause: &str) {
        // The store may come back empty.
        (self.renewed, self.targets) = (None, FxHashMap::default());
        self.shared.up.set((), 0.0);
        let heard = self.shared.tell(|progress| {
            (progress.error, progress.flushed_through) = (Some(cause.into()), None);
            progress.goal = progress.goal.or(self.goal.take());
            progress.heard
        });
        self.shared.journal.set(HeaderWord::FlushesFailed, heard);
        if self.told_of_outage.0.allow() {
            self.told_of_outage.1 = true;
            log::error!("cannot flush, so changes wait in the zone: {cause}");
        }
    }

    /// Shippers forget an empty metric that nobody has announced for `recover_after`.
    fn renewal(&self) -> Duration {
        (self.shared.settings.recover_after / 5).clamp(Duration::from_millis(10), RENEWAL)
    }

    fn renew(&mut self) -> Result<()> {
        self.renewed = Some(Instant::now());
        // Those that have been sent since the last renewal are announced once more, after the fact.
        let mut all = StoreSchema::declared_in(self.shared.metrics.zone());
        let sent = self.targets.drain().map(|(_, target)| target).filter(|target| target.is_announced);
        let others: Vec<StoreSchema> =
            sent.map(|target| target.stored).chain(self.shared.collected.clone()).collect();
        let declared: Vec<String> = all.iter().map(StoreSchema::store_name).collect();
        all.extend(others.into_iter().filter(|other| !declared.contains(&other.store_name())));
        all.iter().try_for_each(|stored| self.store.announce(&stored.store_name(), &stored.to_json()))?;
        self.shared.tell(|progress| progress.announced += 1);
        Ok(())
    }

    /// The batch that is open, or else a new one, with its changes by metric.
    fn next_batch(&mut self) -> Option<(Batch, FxHashMap<Fingerprint, Vec<Change>>)> {
        let journal = &self.shared.journal;
        let (open, head) = (journal.open_batch(), journal.head());
        let (mut end, mut changes, mut weights): (_, FxHashMap<_, Vec<_>>, FxHashMap<_, usize>) =
            (head, FxHashMap::default(), FxHashMap::default());
        for (change, after) in journal.changes(open.map_or_else(|| journal.tail(), |open| open.end)) {
            let Some(change) = change else {
                if self.told_of_loss.allow() {
                    log::error!("{} bytes of the journal are damaged, and are lost", after.bytes_since(end));
                }
                end = after;
                continue;
            };
            let weight = weights.entry(change.metric).or_default();
            *weight += weight_of(&change.delta);
            if open.is_none() && end > head && (*weight > WEIGHT || after.bytes_since(head) > BATCH_BYTES) {
                break;
            }
            changes.entry(change.metric).or_default().push(change);
            end = after;
        }
        let floor = (Clock::default().now().0 as u64).saturating_mul(1000);
        (end > head).then(|| (open.unwrap_or_else(|| journal.begin_batch(end, floor)), changes))
    }

    fn send(&mut self, batch: Batch, mut changes: FxHashMap<Fingerprint, Vec<Change>>) -> Result<()> {
        crash::point("send.begun");
        let id = BatchId { writer: self.shared.metrics.zone().uuid(), sequence: batch.sequence };
        changes.remove(&Fingerprint::LEDGER).map_or(Ok(()), |usage| self.post(&usage, id))?;
        self.announce(changes.keys())?;
        let known = changes.iter().filter_map(|(metric, changes)| Some((self.targets.get(metric)?, changes)));
        let mut writes = Writes::default();
        known.for_each(|(target, changes)| changes.iter().for_each(|change| writes.add(target, change)));
        for (target, key, refusal) in writes.apply(&*self.store, id)? {
            let name = &target.stored.shape.name;
            self.shared.metrics.errors.inc([name, ErrorReason::StoreRefused.label()]);
            if self.told_of_loss.allow() {
                log::warn!("metric {name}: the store refuses a change to {key}, which is lost: {refusal}");
            }
        }
        Ok(())
    }

    fn post(&self, changes: &[Change], id: BatchId) -> Result<()> {
        let Shared { metrics, usage, .. } = &*self.shared;
        let ledger = self
            .store
            .usage_ledger()
            .ok_or_else(|| StoreError::Rejected("it keeps no usage ledger".into()))?;
        // What an earlier conf has left in the journal was metered under limits that are gone.
        let limits = usage
            .as_ref()
            .map_or(LedgerLimits { tenants: u32::MAX, resources: u32::MAX }, |usage| usage.limits);
        let batch: Vec<Posting<'_>> = changes.iter().filter_map(posting).collect();
        for (place, remark) in ledger.post(&batch, limits, id)? {
            match (remark, usage.as_ref().and_then(|usage| usage.marks.as_ref()).zip(batch.get(place))) {
                (PostingOutcome::OverLimit, _) => {
                    metrics.errors.inc([USAGE_METRIC_LABEL, ErrorReason::SeriesLimit.label()])
                }
                (PostingOutcome::Refused, _) => {
                    metrics.errors.inc([USAGE_METRIC_LABEL, ErrorReason::StoreRefused.label()])
                }
                (PostingOutcome::NewResource, Some((marks, new))) => marks.resource(new.tenant, new.resource),
                (PostingOutcome::NewResource, None) => {}
            }
        }
        Ok(())
    }

    /// A metric is listed in the store before it has anything there, so that any host can ship it.
    fn announce<'a>(&mut self, metrics: impl Iterator<Item = &'a Fingerprint>) -> Result<()> {
        for metric in metrics {
            if !self.targets.contains_key(metric) {
                self.read_targets();
            }
            match self.targets.get_mut(metric) {
                Some(Target { is_announced: true, .. }) => {}
                Some(target) => {
                    self.store.announce(&target.name, &target.stored.to_json())?;
                    target.is_announced = true;
                    self.shared.tell(|progress| progress.announced += 1);
                }
                None => {
                    log::error!("the journal has changes to a metric that the zone has lost; so are they")
                }
            }
        }
        Ok(())
    }

    fn read_targets(&mut self) {
        // The newest come last, and so win.
        for table in self.shared.metrics.zone().view().tables().unwrap_or_default() {
            if let Some(Description { schema: stored, .. }) = TableKind::description_of(&table)
                && self.targets.get(&stored.fingerprint()).is_none_or(|known| !known.is_announced)
            {
                self.targets.insert(
                    stored.fingerprint(),
                    Target { name: stored.store_name(), stored, is_announced: false },
                );
            }
        }
    }
}
