//! Both stores, given the same random calls, give the same bits.

use fastrand::Rng;

use crate::*;
use shmeter_test_kit::Redis;

const NUMBERS: [f64; 12] =
    [1.0, 2.0, -3.0, 7.0, 0.1, -0.0, 1e-310, 4503599627370496.0, 1e308, -1e308, f64::INFINITY, f64::NAN];

/// One store's side of a run.
pub struct Player<'a> {
    store: &'a dyn Store,
    random: Rng,
    /// About where in time the calls are.
    now: i64,
    tickets: Vec<Ticket>,
    turns: Vec<Lease>,
    versions: Vec<LevelsVersion>,
    sequence: u64,
}

impl<'a> Player<'a> {
    pub fn new(store: &'a dyn Store, seed: u64) -> Self {
        let now = [0, -200, 1_790_000_000_000][seed as usize % 3];
        Player {
            store,
            random: Rng::with_seed(seed),
            now,
            tickets: vec![],
            turns: vec![],
            versions: vec![],
            sequence: 0,
        }
    }

    fn time(&mut self) -> Millis {
        Millis(self.now + self.random.i64(-5..5) * 10)
    }

    fn number(&mut self) -> f64 {
        let wild = self.random.u8(..8) == 0;
        NUMBERS[self.random.usize(..if wild { NUMBERS.len() } else { 4 })]
    }

    fn metric(&mut self) -> &'static str {
        ["m", "m", "m", "{é}"][self.random.usize(..4)]
    }

    /// Each kind mostly keeps to keys of its own.
    fn address(&mut self, keys: [&'static str; 2]) -> Address<'static> {
        let key = if self.random.u8(..30) == 0 { "level" } else { keys[self.random.usize(..2)] };
        Address::new(
            self.metric(),
            self.time(),
            Duration::from_millis([10, 10, 20][self.random.usize(..3)]),
            key,
        )
    }

    fn batch<T>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> (Vec<T>, Option<BatchId>) {
        // A repeat has the same contents, so a sequence number is never the latest again.
        self.sequence += 2;
        let id = BatchId {
            writer: Uuid::nil(),
            sequence: self.sequence.saturating_sub(if self.random.u8(..6) == 0 { 21 } else { 0 }) | 1 << 60,
        };
        ((0..self.random.usize(..6)).map(|_| make(self)).collect(), self.random.bool().then_some(id))
    }

    fn level_write(&mut self) -> LevelWrite<'static> {
        let mode = [LevelMode::Set, LevelMode::Add, LevelMode::Hold][self.random.usize(..3)];
        let hold_for = self.random.bool().then(|| Duration::from_millis(self.random.u64(..4) * 10));
        LevelWrite::new(self.address(["level", "é"]), mode, self.number())
            .hold_for(hold_for)
            .integer(self.random.u8(..5) == 0)
    }

    fn keep(&mut self, claim: Result<Claim>) -> String {
        self.tickets.extend(claim.iter().map(|claim| claim.ticket.clone()));
        format!("{:?}", claim.map(|claim| (claim.rows, claim.records)))
    }

    /// Makes a call, and shows its answer. `Debug` shows every bit of an f64.
    pub fn step(&mut self) -> String {
        self.now += self.random.i64(..).rem_euclid(8) / 7 * 10;
        let (store, metric, range) = (self.store, self.metric(), self.time()..Millis(self.time().0 + 30));
        let limit = self.random.bool().then(|| self.random.usize(..4));
        match self.random.u8(..24) {
            0..=1 => {
                let (batch, id) = self.batch(|p| {
                    Increment::new(p.address(["a", ""]), p.number()).integer(p.random.u8(..5) == 0)
                });
                format!("{:?}", store.increment(&batch, id))
            }
            2 => {
                let fold = |p: &mut Self| SummaryStats {
                    last: p.number(),
                    min: p.number(),
                    max: p.number(),
                    sum: p.number(),
                    count: p.random.u64(..9),
                };
                let (batch, id) = self.batch(|p| Observation::new(p.address(["f", "g"]), fold(p)));
                format!("{:?}", store.observe(&batch, id))
            }
            3..=10 => {
                let (batch, id) = self.batch(Self::level_write);
                format!(
                    "{:?} {:?} {:?}",
                    store.set_level(&batch, id),
                    store.read_levels("m"),
                    store.read_windows("m", Millis::ALL, Some("level"))
                )
            }
            11 => {
                let (records, id) = self.batch(|p| Record {
                    id: Uuid::nil(),
                    ts: p.time(),
                    fields: [("n".into(), Field::Number(p.number()))].into(),
                });
                format!(
                    "{:?}",
                    store.append(
                        &records.iter().map(|record| Append::new(metric, record)).collect::<Vec<_>>(),
                        id
                    )
                )
            }
            12 => format!(
                "{:?} {:?}",
                store.read_windows(metric, Millis::ALL, None),
                store.sum_windows(metric, range)
            ),
            13 => format!("{:?} {:?}", store.read_pending(metric, range, limit), store.count_pending(metric)),
            14 => {
                self.versions.extend(store.read_levels("m").map(|levels| levels.version));
                format!(
                    "{:?} {:?}",
                    store.read_level(metric, "é"),
                    store.landing(metric, range.start, Duration::from_millis(7))
                )
            }
            15 => format!(
                "{:?}",
                store.drop_levels(
                    metric,
                    &["level", "é"][self.random.usize(..3)..],
                    limit.map(|_| range.start)
                )
            ),
            16..=17 => {
                let cut = ClaimRange::up_to(Millis(range.start.0 - 40))
                    .ahead_from((self.random.u8(..20) == 0).then_some(range.end));
                let cut = self
                    .versions
                    .last()
                    .filter(|_| limit.is_some())
                    .map_or(cut, |&version| cut.levels_as_of(version));
                self.keep(store.claim(metric, cut))
            }
            18 => self.keep(store.claim_records(metric, limit)),
            19..=21 => {
                let ticket = self.tickets.iter().rev().nth(self.random.usize(..4));
                let settle = if self.random.bool() { Store::ack } else { Store::release };
                format!(
                    "{:?}",
                    ticket.map(|ticket| settle(store, ticket)
                        .map_err(|error| matches!(error, StoreError::Settled(_))))
                )
            }
            22 => match store.take_turn(metric, range.start, Duration::from_millis(30)).unwrap() {
                TurnAnswer::Granted(turn) => {
                    let replaced = turn.replaced.map(|stamp| stamp.at);
                    self.turns.push(turn);
                    format!("{replaced:?}")
                }
                refused => format!("{refused:?}"),
            },
            _ => format!(
                "{:?}",
                self.turns.iter().rev().nth(self.random.usize(..2)).map(|turn| store.return_turn(turn))
            ),
        }
    }
}

/// Plays a run on `store` and on a memory store, with `between` before each call.
pub fn assert_agrees(store: &dyn Store, seed: u64, steps: u32, mut between: impl FnMut(u32)) {
    let model = MemoryStore::new();
    let (mut real, mut expected) = (Player::new(store, seed), Player::new(&model, seed));
    for step in 0..steps {
        between(step);
        assert_eq!(real.step(), expected.step(), "at step {step} of seed {seed}");
    }
    for metric in ["m", "{é}"] {
        let all = |store: &dyn Store| {
            format!(
                "{:?}",
                (
                    store.read_windows(metric, Millis::ALL, None),
                    store.read_pending(metric, Millis::ALL, None)
                )
            )
        };
        assert_eq!(all(store), all(&model), "at the end of seed {seed}");
    }
}

#[test]
fn both_stores_give_the_same_bits() {
    let redis = Redis::start("");
    for seed in 0..std::env::var("STORE_SEEDS").map_or(60, |seeds| seeds.parse().unwrap()) {
        let store = RedisOptions::new(redis.url())
            .namespace(seed.to_string())
            .patience(Duration::from_secs(60))
            .open()
            .unwrap();
        assert_agrees(&store, seed, 300, |_| ());
    }
}
