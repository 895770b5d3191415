//! How long any one call holds Redis, with a million cells or records waiting, by its slow log.
//!
//! `cargo bench --bench store` starts a `redis-server` of its own.

use std::time::{Duration, Instant};

use shmeter::store::*;
use shmeter_test_kit::Redis;

const MILLION: usize = 1_000_000;
const M: &str = "m";

struct Bench {
    redis: Redis,
    store: RedisStore,
}

impl Bench {
    fn start(title: &str) -> Bench {
        println!("\n{title}");
        let redis = Redis::start("save \"\"\nslowlog-log-slower-than 500\nslowlog-max-len 1000000");
        Bench { store: RedisOptions::new(redis.url()).open().unwrap(), redis }
    }

    /// Prints how long `work` takes in all, and its longest script.
    fn measure<R>(&self, what: &str, work: impl FnOnce(&RedisStore) -> Result<R>) -> R {
        self.redis.execute("SLOWLOG RESET");
        let began = Instant::now();
        let outcome = work(&self.store).unwrap();
        let seconds = began.elapsed().as_secs_f64();
        let longest = match self.redis.longest_script() {
            Duration::ZERO => "under 0.5".into(),
            longest => format!("{:.1}", longest.as_secs_f64() * 1e3),
        };
        println!("  {what:<14}{seconds:>6.2} s in all, longest call {longest} ms");
        outcome
    }

    /// Takes a backlog through each way of settling it.
    fn ship(&self, claim: impl Fn(&RedisStore) -> Result<Claim>, size: usize) {
        let taken = self.measure("claim", &claim);
        assert_eq!(taken.rows.len() + taken.records.len(), size);
        self.measure("release", |store| store.release(&taken.ticket));
        drop(claim(&self.store).unwrap());
        self.measure("recover", |store| store.recover(M, Duration::ZERO));
        let taken = claim(&self.store).unwrap();
        self.measure("ack", |store| store.ack(&taken.ticket));
    }
}

fn main() {
    let keys: Vec<String> = (0..MILLION).map(|index| format!("tenant-{index}")).collect();
    let at = |window: usize, key: usize| {
        Address::new(M, Millis(window as i64 * 1000), Duration::from_secs(1), &keys[key])
    };
    let all_windows = |store: &RedisStore| store.claim(M, ClaimRange::up_to(Millis::MAX));

    for per_window in [MILLION, 10] {
        let bench = Bench::start(&format!("a million totals, {per_window} to a window"));
        let batch: Vec<Increment> = (0..MILLION)
            .map(|index| Increment::new(at(index / per_window, index % per_window), 1.0))
            .collect();
        bench.measure("increment", |store| store.increment(&batch, None));
        assert_eq!(bench.measure("read", |store| store.read_windows(M, Millis::ALL, None)).len(), MILLION);
        assert_eq!(bench.measure("sum", |store| store.sum_windows(M, Millis::ALL)), Some(1e6));
        bench.ship(all_windows, MILLION);
    }

    let bench = Bench::start("a million level cells, 100000 to a window");
    let series = MILLION / 10;
    for (what, mode, windows) in
        [("set", LevelMode::Set, 0..3), ("add", LevelMode::Add, 3..6), ("hold", LevelMode::Hold, 1..10)]
    {
        let batch: Vec<LevelWrite> = windows
            .flat_map(|window| (0..series).map(move |key| LevelWrite::new(at(window, key), mode, 1.0)))
            .collect();
        let id = BatchId { writer: Uuid::now_v7(), sequence: 0 };
        bench.measure(what, |store| store.set_level(&batch, Some(id)));
    }
    let batch: Vec<LevelWrite> =
        (0..series).map(|key| LevelWrite::new(at(9, key), LevelMode::Add, 1.0)).collect();
    bench.measure("add, unnamed", |store| store.set_level(&batch, None));
    assert_eq!(bench.measure("read levels", |store| store.read_levels(M)).series.len(), series);
    bench.ship(all_windows, MILLION);
    bench.measure("drop levels", |store| {
        store.drop_levels(M, &keys[..series].iter().map(String::as_str).collect::<Vec<_>>(), None)
    });

    let bench = Bench::start("a million records");
    let record = Record {
        id: Uuid::now_v7(),
        ts: Millis(0),
        fields: [("uri".into(), Field::Text("/api/orders/1234".into()))].into(),
    };
    bench.measure("append", |store| store.append(&vec![Append::new(M, &record); MILLION], None));
    assert_eq!(bench.measure("read", |store| store.read_pending(M, Millis::ALL, None)).len(), MILLION);
    bench.ship(|store| store.claim_records(M, None), MILLION);
}
