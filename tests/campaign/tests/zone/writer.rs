//! A writer, which makes every kind of write in each of its steps.

use shmeter::InFlightGuard;
use shmeter::limits::Permit;
use shmeter::usage::Reservation;
use shmeter_campaign::Worker;

use crate::expected::Expected;
use crate::workload::{ANY_BURST, KEYS, OBSERVED_SIZE, PERMITS_PER_KEY, Workload, label};

/// How often a writer opens the zone again. This makes faults hit the code that opens a zone and declares metrics.
const STEPS_PER_OPENING: u32 = 100;
/// A deleted series takes room until it has been flushed, so frequent deletes would fill the zone.
const STEPS_PER_DELETE: u32 = 100;
const MAX_GUARDS: usize = 3;
/// The labels of the churning series vary in length, so that their records take space of many sizes.
const MAX_CHURN_LABEL_BYTES: usize = 200;

pub fn run(worker: &Worker) -> ! {
    let mut writer = Writer {
        worker,
        expected: Expected::open(&worker.board),
        workload: Workload::open(worker.folder()),
        guards: Vec::new(),
        permit: None,
        reservation: None,
    };
    worker.repeat(|| writer.step())
}

/// The guards, the permit and the reservation are kept from one step to the next, so that most faults find some.
struct Writer<'a> {
    worker: &'a Worker,
    expected: Expected,
    workload: Workload,
    guards: Vec<InFlightGuard>,
    /// A permit of the concurrency limit, with its key.
    permit: Option<(usize, Permit)>,
    /// A reservation under the quota, with its tenant's key.
    reservation: Option<(usize, Reservation)>,
}

impl Writer<'_> {
    fn step(&mut self) {
        self.write_lasting_series();
        self.write_expiring_series();
        self.create_series();
        self.change_in_flight();
        self.release_permit();
        self.acquire_permit();
        self.end_reservation();
        self.reserve();
        if one_in(STEPS_PER_OPENING) {
            self.workload = Workload::open(self.worker.folder());
        }
    }

    fn write_lasting_series(&self) {
        let Writer { expected, workload, .. } = self;
        let key = fastrand::usize(..KEYS);
        expected.lasting.count(key, || workload.lasting.inc([label(key)]));

        let observe = || workload.sizes.observe([label(key)], OBSERVED_SIZE as f64);
        expected.size_counts.count(key, || expected.size_sums.count(key, observe));

        let charge = || assert!(workload.rate_limiter.charge(label(key), ANY_BURST).is_ok());
        expected.rate_charges.count(key, charge);
    }

    fn write_expiring_series(&self) {
        // Each key is written half as often as the one before. So whatever the machine's speed, some keys are written
        // at about the moment when they expire.
        let key = (fastrand::u32(..).leading_zeros() as usize).min(KEYS - 1);
        self.expected.expiring.count(key, || self.workload.expiring.inc([label(key)]));
        if one_in(STEPS_PER_DELETE) {
            self.workload.expiring.delete([label(key)]);
        }
    }

    fn create_series(&self) {
        let width = fastrand::usize(..MAX_CHURN_LABEL_BYTES);
        self.workload.churn.inc([format!("{:width$}", fastrand::u32(..))]);
    }

    fn change_in_flight(&mut self) {
        let slot = self.worker.slot;
        if self.guards.len() < MAX_GUARDS && fastrand::bool() {
            self.guards.push(self.workload.in_flight.enter([label(slot)]));
            self.expected.guard_counts.set(slot, self.guards.len() as u64);
        } else if let Some(guard) = self.guards.pop() {
            self.expected.guard_counts.set(slot, self.guards.len() as u64);
            drop(guard);
        }
    }

    fn acquire_permit(&mut self) {
        let key = fastrand::usize(..KEYS);
        let Some(permit) = self.workload.concurrency_limiter.try_acquire(label(key), PERMITS_PER_KEY) else {
            return;
        };
        let previous_holder = self.expected.permit_holders.set(key, self.worker.id);
        assert!(!self.worker.is_alive(previous_holder), "two living writers have the permit of key {key}");
        self.permit = Some((key, permit));
    }

    fn release_permit(&mut self) {
        if let Some((key, permit)) = self.permit.take() {
            self.expected.permit_holders.set(key, 0);
            drop(permit);
        }
    }

    fn reserve(&mut self) {
        let Writer { expected, workload, .. } = self;
        let key = fastrand::usize(..KEYS);
        let finished = expected.quota_used.finished(key);
        let (allowance, reservation) = workload.quota.reserve(label(key), expected.quota_limits.get(key));
        assert!(allowance.used >= finished, "the quota has {} of {finished} finished calls", allowance.used);
        assert_eq!(allowance.is_allowed, reservation.is_some());
        match reservation {
            Some(reservation) => self.reservation = Some((key, reservation)),
            None => {
                expected.quota_limits.add(key, 2);
            }
        }
    }

    /// Redeems the reservation, or now and then gives it back.
    fn end_reservation(&mut self) {
        let Some((key, reservation)) = self.reservation.take() else { return };
        if one_in(4) {
            return;
        }
        let Writer { expected, workload, .. } = self;
        let redeem = || workload.flow.redeem(label(key), "", &mut [reservation]);
        expected.quota_used.count(key, || expected.ledger.count(key, redeem));

        // The limit only grows, so it is read last.
        let finished = expected.quota_used.finished(key);
        let limit = expected.quota_limits.get(key);
        assert!(finished <= limit, "the quota has allowed {finished} calls under a limit of {limit}");
    }
}

fn one_in(count: u32) -> bool {
    fastrand::u32(..count) == 0
}
