//! Makes a reproducible sequence of random calls on a store, and describes each answer as text.
//!
//! Two `RandomCaller`s with the same seed make the same calls, so two stores can be compared answer by
//! answer. The calls use few metrics, keys and windows, so that they often meet on the same cell.
//!
//! Answers are formatted with `Debug`, which distinguishes every f64. They leave out the ids of claims and
//! turns, and the times of claims, which differ from store to store.
//!
//! - A *cell* is what one series holds in one window: a *total* (a counter's sum), a *fold* (`SummaryStats`,
//!   the summary of some observations) or a *level* (a gauge's value).
//! - A *record* is one event.
//! - A *claim* hides windows or records while they are being shipped. Its `Ticket` is used to *settle* it,
//!   either with an *ack*, which deletes them, or with a *release*, which puts them back.
//! - A claim also closes its windows to writes. A write that is aimed at one goes to a later window, which is
//!   the write's *landing*.
//! - A *turn* is one host's right to ship a metric now. Its type is `Lease`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use shmeter::store::{
    Address, Append, BatchId, Claim, ClaimRange, Field, Increment, Lease, LevelMode, LevelWrite,
    LevelsVersion, Millis, Observation, Record, Result, Store, StoreError, SummaryStats, Ticket, TurnAnswer,
    Uuid,
};

/// The metric that gets most of the calls.
const MAIN_METRIC: &str = "m";
/// A metric whose name has to be escaped in Redis's keys.
const ESCAPED_METRIC: &str = "{é}";
/// Every metric that the calls use.
pub const METRICS: [&str; 2] = [MAIN_METRIC, ESCAPED_METRIC];

// The series keys for each kind of cell.
const TOTAL_KEYS: [&str; 2] = ["a", ""];
const FOLD_KEYS: [&str; 2] = ["f", "g"];
const LEVEL_KEYS: [&str; 2] = ["level", "é"];

const SMALL_INTEGERS: [f64; 4] = [1.0, 2.0, -3.0, 7.0];
/// Numbers that round, overflow or are refused. 4503599627370496 is 2^52, so adding it twice exceeds 2^53 -
/// 1, the limit for a cell that must hold an integer.
const AWKWARD_NUMBERS: [f64; 8] =
    [0.1, -0.0, 1e-310, 4503599627370496.0, 1e308, -1e308, f64::INFINITY, f64::NAN];

/// Where in time a run starts: at zero, before the Unix epoch, or at a realistic date.
const START_TIMES: [i64; 3] = [0, -200, 1_790_000_000_000];
/// The length of most windows, in milliseconds.
const WINDOW_MILLIS: i64 = 10;

/// Makes random calls on one store.
pub struct RandomCaller<'a> {
    store: &'a dyn Store,
    random: Rng,
    /// The simulated time, which creeps forward. Calls use windows just before and after it.
    now: i64,
    /// Every claim so far, whether or not it has been settled.
    tickets: Vec<Ticket>,
    /// Every turn that has been granted, whether or not it has been returned.
    turns: Vec<Lease>,
    /// The version from the latest read of the main metric's levels. A claim that names this version fails if
    /// a level series has since started in the windows that it would take.
    levels_version: Option<LevelsVersion>,
    /// The sequence number for the latest batch, which is always even. `batch_id` says why.
    sequence: u64,
}

impl<'a> RandomCaller<'a> {
    pub fn new(store: &'a dyn Store, seed: u64) -> Self {
        RandomCaller {
            store,
            random: Rng::with_seed(seed),
            now: START_TIMES[seed as usize % START_TIMES.len()],
            tickets: Vec::new(),
            turns: Vec::new(),
            levels_version: None,
            // `batch_id` subtracts 21 to make an outdated number, which must not go below 0.
            sequence: 100,
        }
    }

    /// Makes one random call, or a few related ones, and describes the answers.
    pub fn step(&mut self) -> String {
        if self.one_in(8) {
            self.now += WINDOW_MILLIS;
        }
        // Levels have by far the most cases, so they get a third of the steps.
        match self.random.u8(..24) {
            0..=1 => self.increment(),
            2 => self.observe(),
            3..=10 => self.write_levels(),
            11 => self.append(),
            12 => self.read_windows(),
            13 => self.read_records(),
            14 => self.read_level_and_landing(),
            15 => self.drop_levels(),
            16..=17 => self.claim_windows(),
            18 => self.claim_records(),
            19..=21 => self.settle(),
            22 => self.take_turn(),
            _ => self.return_turn(),
        }
    }
}

/// The calls.
impl RandomCaller<'_> {
    fn increment(&mut self) -> String {
        let batch = self.batch(|caller| {
            Increment::new(caller.address(TOTAL_KEYS), caller.number()).integer(caller.one_in(5))
        });
        let id = self.batch_id();
        format!("{:?}", self.store.increment(&batch, id))
    }

    fn observe(&mut self) -> String {
        let batch = self.batch(|caller| Observation::new(caller.address(FOLD_KEYS), caller.summary_stats()));
        let id = self.batch_id();
        format!("{:?}", self.store.observe(&batch, id))
    }

    /// Writes levels and reads them back at once, so that a difference shows at the step that caused it.
    fn write_levels(&mut self) -> String {
        let batch = self.batch(Self::level_write);
        let id = self.batch_id();
        let receipt = self.store.set_level(&batch, id);
        let levels = self.store.read_levels(MAIN_METRIC);
        let cells = self.store.read_windows(MAIN_METRIC, Millis::ALL, Some(LEVEL_KEYS[0]));
        format!("{receipt:?} {levels:?} {cells:?}")
    }

    fn append(&mut self) -> String {
        let metric = self.metric();
        let records = self.batch(Self::record);
        let batch: Vec<Append<'_>> = records.iter().map(|record| Append::new(metric, record)).collect();
        let id = self.batch_id();
        format!("{:?}", self.store.append(&batch, id))
    }

    fn read_windows(&mut self) -> String {
        let metric = self.metric();
        let rows = self.store.read_windows(metric, Millis::ALL, None);
        let sum = self.store.sum_windows(metric, self.time_range());
        format!("{rows:?} {sum:?}")
    }

    fn read_records(&mut self) -> String {
        let metric = self.metric();
        let records = self.store.read_pending(metric, self.time_range(), self.limit());
        let count = self.store.count_pending(metric);
        format!("{records:?} {count:?}")
    }

    /// Reads one level series, and asks in which window a write would land. Also updates `levels_version`.
    fn read_level_and_landing(&mut self) -> String {
        self.levels_version = Some(self.store.read_levels(MAIN_METRIC).unwrap().version);
        let metric = self.metric();
        let series = self.store.read_level(metric, LEVEL_KEYS[1]);
        // A write to a closed window lands at the next multiple of its resolution. No write uses 7 ms, so
        // this checks the rounding with a length that does not divide the windows' starts.
        let landing = self.store.landing(metric, self.time(), Duration::from_millis(7));
        format!("{series:?} {landing:?}")
    }

    /// Drops both level series, one of them, or none.
    fn drop_levels(&mut self) -> String {
        let metric = self.metric();
        let first_key = self.random.usize(..=LEVEL_KEYS.len());
        let written_before = self.random.bool().then(|| self.time());
        format!("{:?}", self.store.drop_levels(metric, &LEVEL_KEYS[first_key..], written_before))
    }

    fn claim_windows(&mut self) -> String {
        let metric = self.metric();
        // Claims lag behind the writes, so that most writes still find their windows open.
        let mut range = ClaimRange::up_to(Millis(self.time().0 - 4 * WINDOW_MILLIS));
        // The last shipment from a memory store also takes the windows that start in the future.
        if self.one_in(20) {
            range = range.ahead_from(self.time_range().end);
        }
        if let Some(version) = self.levels_version
            && self.random.bool()
        {
            range = range.levels_as_of(version);
        }
        self.remember_claim(self.store.claim(metric, range))
    }

    fn claim_records(&mut self) -> String {
        let metric = self.metric();
        let limit = self.limit();
        self.remember_claim(self.store.claim_records(metric, limit))
    }

    /// Keeps a claim's ticket for a later step to settle, and describes what was claimed.
    fn remember_claim(&mut self, result: Result<Claim>) -> String {
        match result {
            Ok(claim) => {
                self.tickets.push(claim.ticket);
                format!("{:?} {:?}", claim.rows, claim.records)
            }
            Err(error) => format!("{error:?}"),
        }
    }

    /// Acks or releases one of the last four claims, which may have been settled already.
    fn settle(&mut self) -> String {
        let Some(ticket) = self.tickets.iter().rev().nth(self.random.usize(..4)) else {
            return "no claim to settle".into();
        };
        let result = if self.random.bool() { self.store.ack(ticket) } else { self.store.release(ticket) };
        match result {
            // This error contains the claim's id.
            Err(StoreError::Settled(_)) => "already settled".into(),
            other => format!("{other:?}"),
        }
    }

    fn take_turn(&mut self) -> String {
        let metric = self.metric();
        match self.store.take_turn(metric, self.time(), Duration::from_millis(30)).unwrap() {
            TurnAnswer::Granted(turn) => {
                let replaced_turn_at = turn.replaced.map(|stamp| stamp.at);
                self.turns.push(turn);
                format!("granted after {replaced_turn_at:?}")
            }
            TurnAnswer::Refused(latest_turn_at) => format!("refused because of {latest_turn_at:?}"),
        }
    }

    /// Gives back one of the last two turns, which may no longer be the latest.
    fn return_turn(&mut self) -> String {
        match self.turns.iter().rev().nth(self.random.usize(..2)) {
            Some(turn) => format!("{:?}", self.store.return_turn(turn)),
            None => "no turn to return".into(),
        }
    }
}

/// The calls' random arguments.
impl RandomCaller<'_> {
    /// Returns true once in `odds` times, on average.
    fn one_in(&mut self, odds: u8) -> bool {
        self.random.u8(..odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn metric(&mut self) -> &'static str {
        if self.one_in(4) { ESCAPED_METRIC } else { MAIN_METRIC }
    }

    /// Returns the start of a window within five windows of the simulated time.
    fn time(&mut self) -> Millis {
        Millis(self.now + self.random.i64(-5..5) * WINDOW_MILLIS)
    }

    /// Returns a range near the simulated time. It may be empty, or end before it starts.
    fn time_range(&mut self) -> Range<Millis> {
        self.time()..Millis(self.time().0 + 3 * WINDOW_MILLIS)
    }

    fn limit(&mut self) -> Option<usize> {
        self.random.bool().then(|| self.random.usize(..4))
    }

    fn number(&mut self) -> f64 {
        if self.one_in(12) { self.pick(&AWKWARD_NUMBERS) } else { self.pick(&SMALL_INTEGERS) }
    }

    /// Returns an address with one of `keys`. Now and then it has a level's key instead, so that different
    /// kinds of cell meet.
    fn address(&mut self, keys: [&'static str; 2]) -> Address<'static> {
        let key = if self.one_in(30) { LEVEL_KEYS[0] } else { self.pick(&keys) };
        let resolution = Duration::from_millis(self.pick(&[10, 10, 20]));
        Address::new(self.metric(), self.time(), resolution, key)
    }

    /// Returns stats whose fields need not be consistent. The count may be 0, which is refused.
    fn summary_stats(&mut self) -> SummaryStats {
        SummaryStats {
            last: self.number(),
            min: self.number(),
            max: self.number(),
            sum: self.number(),
            count: self.random.u64(..9),
        }
    }

    fn level_write(&mut self) -> LevelWrite<'static> {
        // A `Hold` copies the level into a window that had no write. `hold_for` is how long the level lasts
        // without a write.
        let mode = self.pick(&[LevelMode::Set, LevelMode::Add, LevelMode::Hold]);
        let hold_for = self.random.bool().then(|| Duration::from_millis(self.pick(&[0, 10, 20, 30])));
        LevelWrite::new(self.address(LEVEL_KEYS), mode, self.number())
            .hold_for(hold_for)
            .integer(self.one_in(5))
    }

    fn record(&mut self) -> Record {
        let fields = BTreeMap::from([("n".into(), Field::Number(self.number()))]);
        Record { id: Uuid::nil(), ts: self.time(), fields }
    }

    /// Returns up to five items from `make_item`.
    fn batch<T>(&mut self, mut make_item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let length = self.random.usize(..6);
        (0..length).map(|_| make_item(self)).collect()
    }

    /// Returns an id for half of the batches. Some of the ids are outdated, which a store should notice.
    fn batch_id(&mut self) -> Option<BatchId> {
        // With this bit set, the numbers are too large for a store that compares them as f64s.
        const HIGH_BIT: u64 = 1 << 60;

        self.sequence += 2;
        // A store takes a batch with the latest number for a resend, which must have the same contents. A
        // random batch would not. So the numbers in order are even, and an outdated one is odd, which keeps
        // it from repeating one of them.
        let sequence = if self.one_in(6) { self.sequence - 21 } else { self.sequence };
        let id = BatchId { writer: Uuid::nil(), sequence: sequence | HIGH_BIT };
        self.random.bool().then_some(id)
    }
}
