//! Eight processes on one metric. Each runs this test again, as a host.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::*;
use shmeter_test_kit::Redis;

const TEST: &str = "fleet::what_is_acked_adds_up_to_what_was_written_while_hosts_die";
const BATCHES: u64 = 150;

fn amount(claim: &Claim) -> f64 {
    claim.rows.iter().map(|row| if let Cell::Total(total) = row.cell { total } else { f64::NAN }).sum::<f64>()
        + claim.records.len() as f64
}

/// Writes its batches from the first, as it cannot know how far its predecessor came. It dies only
/// where it chooses, so that each ack is either reported or not made.
fn be_a_host(url: &str, host: u128, seed: u64) {
    let (store, mut random) = (patient(url), fastrand::Rng::with_seed(seed));
    for number in 0..BATCHES {
        let id = |sequence| Some(BatchId { writer: Uuid::from_u128(host), sequence });
        let batch = ["a", "b", "c"].map(|key| Increment::new(at(number as i64 / 3 * 10, key), 1.0));
        store.increment(&batch, id(2 * number)).unwrap();
        let record = Record { id: Uuid::now_v7(), ts: Millis(0), fields: Default::default() };
        store.append(&[Append::new(M, &record)], id(2 * number + 1)).unwrap();

        let claim = if random.bool() {
            store.claim(M, ClaimRange::up_to(Millis(random.i64(0..1000))))
        } else {
            store.claim_records(M, Some(3))
        };
        let settled = claim.and_then(|claim| match random.u8(..100) {
            0 => std::process::exit(1),
            1..=40 => store.release(&claim.ticket),
            // This takes claims from the living too, whose acks must then fail.
            41..=50 => store.recover(M, Duration::from_millis(random.u64(..5))).map(drop),
            _ => store.ack(&claim.ticket).map(|()| eprintln!("{}", amount(&claim))),
        });
        assert!(matches!(settled, Ok(()) | Err(StoreError::Settled(_))), "{settled:?}");
    }
    eprintln!("done");
}

#[test]
fn what_is_acked_adds_up_to_what_was_written_while_hosts_die() {
    if let Ok(part) = std::env::var("FLEET_HOST") {
        let [url, host, seed] = part.split(' ').collect::<Vec<_>>()[..] else { panic!("{part}") };
        return be_a_host(url, host.parse().unwrap(), seed.parse().unwrap());
    }
    let redis = Redis::start("");
    let start = |host: u64, life: u64| -> Child {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["--exact", TEST, "--nocapture"])
            .env("FLEET_HOST", format!("{} {host} {}", redis.url(), host * 1000 + life));
        command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let run = |host: u64| {
        let (mut acked, mut is_done) = (0.0, false);
        let deaths = (0..).find(|&life| {
            let mut process = start(host, life);
            for line in BufReader::new(process.stderr.take().unwrap()).lines().map(Result::unwrap) {
                is_done = line == "done";
                acked += if is_done { 0.0 } else { line.parse::<f64>().expect(&line) };
            }
            process.wait().unwrap();
            is_done
        });
        (acked, deaths.unwrap())
    };
    let hosts: Vec<(f64, u64)> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|host| scope.spawn(move || run(host))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });

    let store = patient(&redis.url());
    store.recover(M, Duration::ZERO).unwrap();
    let rest =
        [store.claim(M, ClaimRange::up_to(Millis::MAX)).unwrap(), store.claim_records(M, None).unwrap()];
    rest.iter().for_each(|claim| store.ack(&claim.ticket).unwrap());
    let by_hosts: f64 = hosts.iter().map(|(acked, _)| acked).sum();
    assert!(by_hosts > 0.0 && hosts.iter().any(|&(_, deaths)| deaths > 0), "{hosts:?}");
    assert_eq!(by_hosts + rest.iter().map(amount).sum::<f64>(), (8 * BATCHES * 4) as f64);
    assert_eq!(store.count_pending(M).unwrap(), 0);
}
