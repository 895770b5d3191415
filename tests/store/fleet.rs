//! Checks that nothing is lost or counted twice when eight hosts write and ship one metric, and keep dying.
//!
//! Each host is a child process. It runs this same test binary and this same test, with the environment
//! variable [`HOST_VARIABLE`] set, which makes the test act as a host. A host reports on its standard error
//! the amount of each claim that it acks. In the end, the acked amounts must add up to what was written.
//!
//! A *claim* hides windows or records (events) while they are being shipped, until an *ack* deletes them or a
//! *release* puts them back. A *recovery* releases every claim of at least a given age.
//!
//! A batch of writes has an id, and the store applies each id once. The id is a sequence number and a
//! `writer`, which here means the UUID of the host that sends the batch, and not a worker process.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use fastrand::Rng;
use shmeter::store::{
    Append, BatchId, Cell, Claim, ClaimRange, Increment, Millis, Record, RedisStore, Result, Store,
    StoreError, Uuid,
};
use shmeter_test_kit::Redis;

use crate::support::{METRIC, address, claim_all_windows, open_store, record_at};

/// The full name of the test in this file, which a child process runs.
const TEST_NAME: &str = "fleet::what_is_acked_adds_up_to_what_was_written_while_hosts_die";
/// In a child process, holds the Redis URL, the host's number and a random seed, separated by spaces.
const HOST_VARIABLE: &str = "FLEET_HOST";
/// The line that a host prints once it has finished every round.
const FINISHED_LINE: &str = "done";

const HOSTS: u64 = 8;
const ROUNDS_PER_HOST: u64 = 150;
/// Each round writes three increments of 1, and one record.
const AMOUNT_PER_ROUND: u64 = 4;

#[test]
fn what_is_acked_adds_up_to_what_was_written_while_hosts_die() {
    if let Ok(settings) = std::env::var(HOST_VARIABLE) {
        act_as_host(&settings);
        return;
    }

    // The server needs no extra lines in its `redis.conf`.
    let redis = Redis::start("");
    let url = redis.url();
    let reports: Vec<HostReport> = std::thread::scope(|scope| {
        let url = url.as_str();
        let threads: Vec<_> = (0..HOSTS).map(|host| scope.spawn(move || supervise_host(url, host))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let acked_by_hosts: f64 = reports.iter().map(|report| report.acked).sum();
    // A run in which no host acked anything, or no host died, would have tested nothing.
    assert!(acked_by_hosts > 0.0, "{reports:?}");
    assert!(reports.iter().any(|report| report.deaths > 0), "{reports:?}");

    // Ship what the hosts left, including the claims of those that died.
    let store = open_store(&url);
    store.recover(METRIC, Duration::ZERO).unwrap();
    let mut acked_afterwards = 0.0;
    for claim in [claim_all_windows(&store), store.claim_records(METRIC, None).unwrap()] {
        store.ack(&claim.ticket).unwrap();
        acked_afterwards += amount_of(&claim);
    }

    assert_eq!(acked_by_hosts + acked_afterwards, (HOSTS * ROUNDS_PER_HOST * AMOUNT_PER_ROUND) as f64);
    assert_eq!(store.count_pending(METRIC).unwrap(), 0);
}

/// What all the processes of one host did.
#[derive(Debug, Default)]
struct HostReport {
    /// The sum of the amounts of the claims that they acked.
    acked: f64,
    /// How many of the processes died before finishing.
    deaths: u64,
}

/// Runs a host as a child process, and starts it again each time that it dies, until it finishes.
fn supervise_host(url: &str, host: u64) -> HostReport {
    let mut report = HostReport::default();
    loop {
        // Each process gets a new seed. With the seed of the last one, it would die at the same point.
        let seed = host * 1000 + report.deaths;
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", TEST_NAME, "--nocapture"])
            .env(HOST_VARIABLE, format!("{url} {host} {seed}"))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();

        let mut has_finished = false;
        for line in BufReader::new(child.stderr.take().unwrap()).lines() {
            let line = line.unwrap();
            if line == FINISHED_LINE {
                has_finished = true;
            } else {
                // Any other line, such as the message of a panic in the child, fails the test.
                report.acked += line.parse::<f64>().expect(&line);
            }
        }
        child.wait().unwrap();

        if has_finished {
            return report;
        }
        report.deaths += 1;
    }
}

/// The main function of a child process. `settings` is the value of [`HOST_VARIABLE`].
///
/// The process cannot know how far the host's previous process got. So it starts from the first round, and
/// relies on the batches' ids to keep the repeated writes from counting again.
fn act_as_host(settings: &str) {
    let words: Vec<&str> = settings.split(' ').collect();
    let [url, host, seed] = words[..] else {
        panic!("{HOST_VARIABLE} is malformed: {settings}");
    };
    let store = open_store(url);
    let writer = Uuid::from_u128(host.parse().unwrap());
    let mut random = Rng::with_seed(seed.parse().unwrap());

    for round in 0..ROUNDS_PER_HOST {
        write_round(&store, writer, round);
        // Another host may recover this host's claim at any moment, and then this host's ack or release fails
        // with `Settled`.
        let result = claim_and_settle(&store, &mut random);
        assert!(matches!(result, Ok(()) | Err(StoreError::Settled(_))), "{result:?}");
    }
    eprintln!("{FINISHED_LINE}");
}

/// Writes [`AMOUNT_PER_ROUND`], in two batches whose ids depend only on the writer and the round.
fn write_round(store: &RedisStore, writer: Uuid, round: u64) {
    // Three consecutive rounds share a window, and the windows start 10 ms apart.
    let window = round as i64 / 3 * 10;
    let increments = ["a", "b", "c"].map(|key| Increment::new(address(window, key), 1.0));
    store.increment(&increments, Some(BatchId { writer, sequence: 2 * round })).unwrap();

    let record = Record { id: Uuid::now_v7(), ..record_at(0) };
    store.append(&[Append::new(METRIC, &record)], Some(BatchId { writer, sequence: 2 * round + 1 })).unwrap();
}

/// Claims some windows or records, and then at random acks the claim, releases it, leaves it unsettled and
/// runs a recovery, or dies.
///
/// This is the only point at which a host dies, so every ack that succeeds is also reported.
fn claim_and_settle(store: &RedisStore, random: &mut Rng) -> Result<()> {
    // The windows start at 0 to 490, so some claims take only the older windows, and others take them all.
    let claim = if random.bool() {
        store.claim(METRIC, ClaimRange::up_to(Millis(random.i64(0..1000))))?
    } else {
        // This claims at most three records.
        store.claim_records(METRIC, Some(3))?
    };
    match random.u8(..100) {
        0 => std::process::exit(1),
        1..=40 => store.release(&claim.ticket)?,
        41..=50 => {
            // With so short an age, this also takes claims from living hosts, whose acks must then fail.
            store.recover(METRIC, Duration::from_millis(random.u64(..5)))?;
        }
        _ => {
            store.ack(&claim.ticket)?;
            eprintln!("{}", amount_of(&claim));
        }
    }
    Ok(())
}

/// Returns the sum of a claim's totals, plus 1 for each of its records.
fn amount_of(claim: &Claim) -> f64 {
    let mut amount = claim.records.len() as f64;
    for row in &claim.rows {
        let Cell::Total(total) = row.cell else {
            panic!("only totals were written, and the claim has {row:?}");
        };
        amount += total;
    }
    amount
}
