//! One tenant's record under one quota, and the lock-free arithmetic on its words.
//!
//! ```text
//! | origin | reserved | redeemed | cancelled | added | written | limit | flags |
//! ```
//!
//! Five of the words count what this host has done. They only grow, even from one period to the next.
//!
//! - A request that is admitted under an exact quota *reserves* 1. The reservation is *redeemed* when the
//!   request is metered, or else is *cancelled*. Until then it is *open*.
//! - An amount that is metered without a reservation is *added*.
//! - A writer counts in `redeemed` or `added` just before it writes to the flow, and in `written` just after.
//!
//! The *origin* is the count at which the tenant has used nothing in the current period:
//!
//! ```text
//! used = added + reserved - cancelled - origin
//! ```
//!
//! A new period moves the origin up to what has been metered so far. The usage of other hosts moves it down.
//!
//! The reader learns of that usage from the ledger, whose total also has an unknown part of this host's own
//! usage. That part is at most `redeemed + added` as read after the total. It is at least `written` as read before
//! a flush that ended before the total was read. The reader moves the origin only if the origin lies outside those
//! two bounds. So it never moves the origin of a host that is alone, which is why such a host is exact.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// Counts are compared in this many bits, which is one more than the ledger's largest amount needs.
const COUNT_BITS: u32 = 54;
const COUNT_MASK: u64 = (1 << COUNT_BITS) - 1;

/// The flag that asks the reader to compare the record with the ledger, whether or not the ledger has changed.
const NEEDS_CHECK: u64 = 1;
/// The flag that says that the ledger has the tenant.
const IS_IN_LEDGER: u64 = 2;

/// The origin, with the low bits of its period's number above it. They share a word, so that one compare-and-swap
/// starts a period.
#[derive(Clone, Copy)]
struct Origin(u64);

impl Origin {
    fn new(period: i64, count: u64) -> Origin {
        Origin(((period as u64) << COUNT_BITS) | (count & COUNT_MASK))
    }

    fn is_for(self, period: i64) -> bool {
        self.0 & !COUNT_MASK == Origin::new(period, 0).0
    }

    /// Returns the usage that `count` stands for.
    fn usage_at(self, count: u64) -> u64 {
        count.wrapping_sub(self.0) & COUNT_MASK
    }

    /// Returns by how much the usage that `count` stands for exceeds `total`. The result may be negative.
    fn excess(self, count: u64, total: u64) -> i64 {
        const SPARE_BITS: u32 = u64::BITS - COUNT_BITS;
        let difference = count.wrapping_sub(self.0).wrapping_sub(total);
        ((difference << SPARE_BITS) as i64) >> SPARE_BITS
    }
}

/// A view of a record's words. A `period` that a method takes is the number of the current day or month.
#[derive(Clone, Copy)]
pub(super) struct TenantRecord<'a> {
    origin: &'a AtomicU64,
    reserved: &'a AtomicU64,
    redeemed: &'a AtomicU64,
    cancelled: &'a AtomicU64,
    added: &'a AtomicU64,
    written: &'a AtomicU64,
    /// One more than the limit of the tenant's latest check on this host, or 0 for none.
    limit: &'a AtomicU64,
    flags: &'a AtomicU64,
}

impl<'a> TenantRecord<'a> {
    /// Returns `None` if `words` has the wrong length, as it can only in a damaged zone.
    pub(super) fn new(words: &'a [AtomicU64]) -> Option<TenantRecord<'a>> {
        let [origin, reserved, redeemed, cancelled, added, written, limit, flags] = words else {
            return None;
        };
        Some(TenantRecord { origin, reserved, redeemed, cancelled, added, written, limit, flags })
    }

    /// Returns the first words of a record that is created in `period`.
    pub(super) fn initial_words(period: i64) -> [u64; 1] {
        [Origin::new(period, 0).0]
    }

    /// Returns the origin, after starting `period` if the record is still in an earlier one.
    fn origin(self, period: i64) -> Origin {
        let stored = Origin(self.origin.load(SeqCst));
        // The caller may have read the clock just before midnight, and must not undo the start of the next period.
        if stored.is_for(period) || stored.is_for(period + 1) {
            return stored;
        }
        // Open reservations are not yet metered, so they count towards the new period, as they will in the ledger.
        let fresh = Origin::new(period, self.metered());
        match self.origin.compare_exchange(stored.0, fresh.0, SeqCst, SeqCst) {
            Ok(_) => fresh,
            Err(current) => Origin(current),
        }
    }

    /// Returns the count of all that has been written to the flow, or is being written.
    fn metered(self) -> u64 {
        self.added.load(SeqCst).wrapping_add(self.redeemed.load(SeqCst))
    }

    /// Returns the part of the count that is not in `reserved`. Reading it before `reserved` keeps a cancellation
    /// from being seen without its reservation.
    fn added_less_cancelled(self) -> u64 {
        self.added.load(SeqCst).wrapping_sub(self.cancelled.load(SeqCst))
    }

    /// Returns what the tenant has used in `period`, including open reservations.
    pub(super) fn used(self, period: i64) -> u64 {
        let origin = self.origin(period);
        let rest = self.added_less_cancelled();
        origin.usage_at(rest.wrapping_add(self.reserved.load(SeqCst)))
    }

    /// Returns the limit of the tenant's latest check on this host, if it had one.
    pub(super) fn limit(self) -> Option<u64> {
        self.limit.load(Relaxed).checked_sub(1)
    }

    /// Returns the count of reservations made, if any of them is open.
    pub(super) fn reserved_if_any_is_open(self) -> Option<u64> {
        let closed = self.redeemed.load(SeqCst).wrapping_add(self.cancelled.load(SeqCst));
        let reserved = self.reserved.load(SeqCst);
        (reserved > closed).then_some(reserved)
    }
}

/// What writers do.
impl TenantRecord<'_> {
    pub(super) fn set_limit(self, limit: Option<u64>) {
        let word = limit.map_or(0, |limit| limit.saturating_add(1));
        if self.limit.load(Relaxed) != word {
            self.limit.store(word, Relaxed);
        }
    }

    /// Reserves 1, unless the tenant has used `limit`. Either result has what the tenant had used before.
    pub(super) fn try_reserve(self, period: i64, limit: u64) -> Result<u64, u64> {
        let origin = self.origin(period);
        let rest = self.added_less_cancelled();
        let used_at = |reserved: u64| origin.usage_at(rest.wrapping_add(reserved));
        let reserve = |reserved: u64| (used_at(reserved) < limit).then_some(reserved.wrapping_add(1));
        self.reserved.fetch_update(SeqCst, SeqCst, reserve).map(used_at).map_err(used_at)
    }

    /// Gives a reservation back.
    pub(super) fn cancel(self) {
        // The record has no open reservation if it has been deleted and created again since the request began.
        if self.reserved_if_any_is_open().is_some() {
            self.cancelled.fetch_add(1, SeqCst);
        }
    }

    /// Counts `amount`, which `write` writes to the flow. With `is_reserved`, the amount is a reservation's 1.
    pub(super) fn meter(self, period: i64, amount: u64, is_reserved: bool, write: impl FnOnce()) {
        // A new period must start before the count rises, or the amount would count towards the old one.
        self.origin(period);
        let redeems = is_reserved && self.reserved_if_any_is_open().is_some();
        let count = if redeems { self.redeemed } else { self.added };
        count.fetch_add(amount, SeqCst);
        write();
        self.written.fetch_add(amount, SeqCst);
    }

    /// Asks the reader to compare the record with the ledger.
    pub(super) fn request_check(self) {
        if !self.needs_check() {
            self.flags.fetch_or(NEEDS_CHECK, Relaxed);
        }
    }
}

/// What the reader does.
impl TenantRecord<'_> {
    /// Raises the tenant's usage, if it is certainly below the ledger's `total`, which has just been read.
    pub(super) fn raise_to(self, period: i64, total: u64) {
        let origin = self.origin(period);
        let metered = self.metered();
        if origin.excess(metered, total) < 0 {
            self.move_origin(origin, period, metered.wrapping_sub(total));
        }
    }

    /// Returns the count `written`, if the ledger's `total` is less than this host expects it to be once that
    /// count has been flushed.
    pub(super) fn written_if_ahead_of(self, period: i64, total: u64) -> Option<u64> {
        let origin = self.origin(period);
        let written = self.written.load(SeqCst);
        (origin.excess(written, total) > 0).then_some(written)
    }

    /// Lowers the tenant's usage, if it is certainly above the ledger's `total`. Everything up to the count
    /// `written` must have been flushed before the total was read.
    pub(super) fn lower_to(self, period: i64, total: u64, written: u64) {
        let origin = self.origin(period);
        // A lower count shows that the record has been deleted and created again since `written` was read.
        let is_same_record = self.written.load(SeqCst) >= written;
        if is_same_record && origin.excess(written, total) > 0 {
            self.move_origin(origin, period, written.wrapping_sub(total));
        }
    }

    /// Replaces the origin `old`, unless the next period has begun.
    fn move_origin(self, old: Origin, period: i64, count: u64) {
        if old.is_for(period) {
            // The swap fails only if a period has begun or another reader has just done the same work.
            let _ = self.origin.compare_exchange(old.0, Origin::new(period, count).0, SeqCst, SeqCst);
        }
    }

    /// Cancels the reservations of processes that have died. The caller has read the count `reserved`, and has
    /// then found that living processes have `alive` open reservations.
    pub(super) fn cancel_abandoned(self, reserved: u64, alive: u64) {
        // Each of those reservations whose process lives was either counted in `alive`, or is closed by now.
        let cancelled = self.cancelled.load(SeqCst);
        let accounted_for = cancelled.saturating_add(self.redeemed.load(SeqCst)).saturating_add(alive);
        let abandoned = reserved.saturating_sub(accounted_for);
        let is_same_record = self.reserved.load(SeqCst) >= reserved;
        if abandoned > 0 && is_same_record {
            // If the swap fails, the reader's next look at the record tries again.
            let _ = self.cancelled.compare_exchange(cancelled, cancelled + abandoned, SeqCst, SeqCst);
        }
    }

    pub(super) fn needs_check(self) -> bool {
        self.flags.load(Relaxed) & NEEDS_CHECK != 0
    }

    pub(super) fn is_in_ledger(self) -> bool {
        self.flags.load(Relaxed) & IS_IN_LEDGER != 0
    }

    /// Notes whether the ledger has the tenant, which answers any request for a check.
    pub(super) fn set_checked(self, is_in_ledger: bool) {
        self.flags.store(if is_in_ledger { IS_IN_LEDGER } else { 0 }, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::format::quota::WORDS;

    /// The period after this one has a number whose low bits are all 0.
    const NOW: i64 = 1023;

    fn new_words() -> [AtomicU64; WORDS] {
        let words: [AtomicU64; WORDS] = Default::default();
        words[0].store(TenantRecord::initial_words(NOW)[0], SeqCst);
        words
    }

    #[test]
    fn racing_threads_reserve_exactly_the_limit() {
        let words = new_words();
        let record = TenantRecord::new(&words).unwrap();
        let admitted = AtomicU64::new(0);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    while record.try_reserve(NOW, 20_000).is_ok() {
                        record.meter(NOW, 1, true, || {
                            admitted.fetch_add(1, SeqCst);
                        });
                    }
                });
            }
        });
        assert_eq!(admitted.load(SeqCst), 20_000);
    }

    #[test]
    fn an_open_reservation_counts_towards_the_period_in_which_it_is_metered() {
        let words = new_words();
        let record = TenantRecord::new(&words).unwrap();
        record.meter(NOW, 7, false, || {});
        assert_eq!(record.try_reserve(NOW, 10), Ok(7));
        assert_eq!(record.used(NOW + 1), 1);
        record.meter(NOW + 1, 1, true, || {});
        assert_eq!(record.used(NOW + 1), 1);

        // A writer or a reader that read the clock before midnight changes nothing.
        assert_eq!(record.used(NOW), 1);
        record.raise_to(NOW, 500);
        assert_eq!(record.used(NOW + 1), 1);
    }

    #[test]
    fn only_the_reservations_of_dead_processes_are_cancelled() {
        let words = new_words();
        let record = TenantRecord::new(&words).unwrap();
        for _ in 0..5 {
            record.try_reserve(NOW, 10).unwrap();
        }
        let reserved = record.reserved_if_any_is_open().unwrap();
        // Two requests end before the living are counted, one is still open, and another begins afterwards.
        record.meter(NOW, 1, true, || {});
        record.cancel();
        record.try_reserve(NOW, 10).unwrap();
        record.cancel_abandoned(reserved, 1);
        assert_eq!(record.used(NOW), 3);
    }

    /// Runs a random mix of this host's traffic, other hosts' traffic, flushes and polls. Returns by how much the
    /// record was ever below the truth.
    fn simulate(seed: u64, has_other_hosts: bool) -> u64 {
        let mut random = fastrand::Rng::with_seed(seed);
        let words = new_words();
        let record = TenantRecord::new(&words).unwrap();
        let mut in_ledger = 0;
        let mut unflushed = 0;
        let mut open = 0;
        let mut noted_count = None;
        let mut flushed_count = None;
        let mut worst_lag = 0;
        for _ in 0..300 {
            match random.u8(0..7) {
                0 => open += u64::from(record.try_reserve(NOW, u64::MAX).is_ok()),
                1 if open > 0 => {
                    record.meter(NOW, 1, true, || unflushed += 1);
                    open -= 1;
                }
                2 => record.meter(NOW, 9, false, || unflushed += 9),
                3 if has_other_hosts => in_ledger += 4,
                4 => {
                    in_ledger += std::mem::take(&mut unflushed);
                    flushed_count = noted_count.take();
                }
                5 => {
                    record.raise_to(NOW, in_ledger);
                    if let Some(written) = flushed_count.take() {
                        record.lower_to(NOW, in_ledger, written);
                    }
                    noted_count = record.written_if_ahead_of(NOW, in_ledger);
                }
                _ => {}
            }
            let truth = in_ledger + unflushed + open;
            assert!(record.used(NOW) <= truth, "seed {seed}");
            worst_lag = worst_lag.max(truth - record.used(NOW));
        }
        record.raise_to(NOW, in_ledger + unflushed);
        assert_eq!(record.used(NOW), in_ledger + unflushed + open, "seed {seed}");
        worst_lag
    }

    #[test]
    fn a_host_that_is_alone_always_has_the_true_total() {
        assert!((0..200).all(|seed| simulate(seed, false) == 0));
    }

    #[test]
    fn a_host_in_a_fleet_is_never_above_the_true_total_and_catches_up() {
        assert!((0..200).all(|seed| simulate(seed, true) > 0));
    }

    #[test]
    fn usage_that_the_ledger_has_lost_is_forgotten_but_unflushed_usage_is_not() {
        let words = new_words();
        let record = TenantRecord::new(&words).unwrap();
        record.meter(NOW, 100, false, || {});
        let written = record.written_if_ahead_of(NOW, 0).unwrap();
        record.meter(NOW, 3, false, || {});
        record.lower_to(NOW, 0, written);
        assert_eq!(record.used(NOW), 3);
    }
}
