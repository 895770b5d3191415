//! Tests that kill or stop a real process at every crash point of the lock-free protocols, in turn.
//!
//! A crash point is a call of `pause` between two steps of a protocol (see `crash_points.rs`). Each test
//! here runs its own executable again as a child process, the *victim*. The victim runs a fixed script
//! of writes, deletes and reclaim passes, and signals itself at its nth crash point. The parent then
//! checks that the zone is still usable and that the counts are right, and repeats with n + 1.
//!
//! The victim reports on its standard error. It prints a line for each increment that it completes, and
//! then either the name of the crash point or a line that says that it reached the end of the script.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::crash_points;
use crate::dict::Dict;
use crate::error::Error;
use crate::file::verify::{Report, verify};
use crate::reclaimer::Reclaimer;
use crate::table::{Create, Table, TableOptions};
use crate::zone::Zone;

const ZONE_SIZE: u64 = 1 << 20;
const PASS_TIMEOUT: Duration = Duration::from_secs(30);
/// A time to live that the zone rounds up to its shortest, 1 ms.
const SHORT_TTL: Option<Duration> = Some(Duration::from_nanos(1));
const LONG_TTL: Option<Duration> = Some(Duration::from_secs(3600));
/// A key whose record takes several blocks of the heap, which are allocated one at a time.
const LONG_KEY: &[u8] = &[b'x'; 5000];

/// The sum of the counts before the victim starts.
const INITIAL_TOTAL: i64 = 100;
/// How many increments the victim makes if it runs its whole script.
const INCREMENTS_IN_SCRIPT: i64 = 6;
/// How many times to go through the script's crash points, at most, in order to reach them all.
const MAX_ROUNDS: usize = 20;

// The environment variables that make a test run as the victim.
const ZONE_PATH_VARIABLE: &str = "VICTIM_ZONE";
const POINTS_TO_PASS_VARIABLE: &str = "VICTIM_POINTS_TO_PASS";

// The lines that the victim prints, besides the name of a crash point.
const INCREMENTED_LINE: &str = "incremented";
const FINISHED_LINE: &str = "finished";

/// The tables that both the victim and its parent use.
struct Tables {
    /// Counters, which never expire within a test. The tests check their sum.
    counts: Dict,
    /// Keys that expire at once, and so give the reclaimer something to free.
    expiring: Dict,
    /// The table in which the victim takes a *hold*, as an in-flight gauge does for each open request. The
    /// hold must stop counting once the victim has died.
    held: Table,
    /// A table whose changed records the zone keeps for `Reclaimer::take_changed`. They expire at once.
    tracked: Table,
}

impl Tables {
    fn open(zone: &Zone) -> Tables {
        let tracked = zone.table("tracked", 1, TableOptions::default().expire(SHORT_TTL)).unwrap();
        // `track` sets the table's tracking word. Any value other than 0 makes the zone note changed records.
        tracked.track(|_| Some(1));
        Tables {
            counts: Dict::open(zone, "counts", LONG_TTL).unwrap(),
            expiring: Dict::open(zone, "expiring", SHORT_TTL).unwrap(),
            held: zone.table("held", 0, TableOptions::default()).unwrap(),
            tracked,
        }
    }

    fn sum_of_counts(&self) -> i64 {
        self.counts.entries().iter().map(|(_, value)| value).sum()
    }

    /// Adds 1 to each of the counters that the victim uses, and returns the total that was added.
    fn increment_every_count(&self) -> i64 {
        let keys: [&[u8]; 4] = [b"shared", b"new", b"contested", LONG_KEY];
        for key in keys {
            self.counts.incr(key, 1).unwrap();
        }
        keys.len() as i64
    }

    /// Adds 1 to the only record of the tracked table, and returns its new value.
    fn increment_tracked(&self) -> u64 {
        let previous =
            self.tracked.upsert(&["key"], Create::default(), |value, _| value[0].fetch_add(1, Relaxed));
        previous.unwrap() + 1
    }
}

/// Runs a reclaim pass, late enough after the previous pass for [`SHORT_TTL`] to have elapsed.
fn run_pass(reclaimer: &mut Reclaimer) {
    std::thread::sleep(Duration::from_millis(2));
    assert!(reclaimer.pass(PASS_TIMEOUT, |_| ()));
}

fn is_victim() -> bool {
    std::env::var_os(ZONE_PATH_VARIABLE).is_some()
}

/// The victim's script, which must be able to reach every crash point in the crate.
fn run_victim_script(signal: Signal) {
    let zone_path = std::env::var_os(ZONE_PATH_VARIABLE).unwrap();
    let points_to_pass = std::env::var(POINTS_TO_PASS_VARIABLE).unwrap().parse().unwrap();
    let zone = Zone::open(zone_path, ZONE_SIZE).unwrap();
    let tables = Tables::open(&zone);
    crash_points::arm(points_to_pass, signal);

    // Write to an existing record, and create a short record and a long record.
    increment_and_report(&tables.counts, b"shared");
    increment_and_report(&tables.counts, b"new");
    increment_and_report(&tables.counts, LONG_KEY);

    // Lose a race to create a record. The closure creates the same key just before the increment below links
    // its own new record into the hash table.
    let counts = tables.counts.clone();
    crash_points::before_next_publish(move || increment_and_report(&counts, b"contested"));
    increment_and_report(&tables.counts, b"contested");

    // Leave work for the reclaimer: records to expire and to free, a hold, a changed record, and an abandoned
    // thread slot. A thread slot is where a thread shows that it is using records. `renew` opens the zone a
    // second time, and dropping the result abandons that opening's slot.
    tables.expiring.set("expires", 1).unwrap();
    tables.expiring.set("deleted", 1).unwrap();
    tables.expiring.delete("deleted");
    let _hold = tables.held.hold(&["open"], Create::default()).unwrap();
    tables.increment_tracked();
    drop(zone.renew().unwrap());

    // Reclaim, write, and reclaim again. The first pass marks the records as idle, which starts their time to
    // live, so these writes take the path that clears that mark.
    let mut reclaimer = zone.reclaimer().unwrap().unwrap();
    run_pass(&mut reclaimer);
    reclaimer.take_changed(|_| true);
    tables.increment_tracked();
    increment_and_report(&tables.counts, b"shared");
    run_pass(&mut reclaimer);
    crash_points::report(FINISHED_LINE);
}

fn increment_and_report(counts: &Dict, key: &[u8]) {
    counts.incr(key, 1).unwrap();
    crash_points::report(INCREMENTED_LINE);
}

/// A victim that has reached a crash point, and is signalling itself.
struct Victim {
    process: Child,
    /// The name of the crash point.
    point: String,
    /// How many increments the victim completed before that point.
    increments: i64,
}

impl Victim {
    /// Runs the test `test_name` as a victim, and waits until it reaches its crash point. Returns `None`
    /// if the script has too few crash points, so that the victim ran to the end and exited.
    fn start(test_name: &str, zone_path: &Path, points_to_pass: usize) -> Option<Victim> {
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", test_name])
            .env(ZONE_PATH_VARIABLE, zone_path)
            .env(POINTS_TO_PASS_VARIABLE, points_to_pass.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();

        let mut increments = 0;
        let mut lines = BufReader::new(process.stderr.as_mut().unwrap()).lines();
        let last_line = loop {
            let line = lines.next().expect("the victim says where it stops").unwrap();
            if line != INCREMENTED_LINE {
                break line;
            }
            increments += 1;
        };

        if last_line == FINISHED_LINE {
            assert!(process.wait().unwrap().success());
            return None;
        }
        Some(Victim { process, point: last_line, increments })
    }
}

/// Calls `check` once for each crash point of the script, with a new zone and a victim that has reached that
/// point. `check` must wait for the victim to exit. Fails if some crash point is never reached.
fn for_each_crash_point(test_name: &str, check: impl Fn(&Zone, &Tables, &mut Victim)) {
    let all_points = crash_points_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let mut reached_points = BTreeSet::new();
    // Each zone has its own hash seed, and so sweeps its records in its own order. The nth crash point
    // therefore varies from one run of the script to the next, and one round can miss a point.
    for _round in 0..MAX_ROUNDS {
        for points_to_pass in 0.. {
            let folder = tempfile::tempdir().unwrap();
            let zone = Zone::open(folder.path().join("zone"), ZONE_SIZE).unwrap();
            let tables = Tables::open(&zone);
            tables.counts.set("shared", INITIAL_TOTAL).unwrap();

            let Some(mut victim) = Victim::start(test_name, zone.path(), points_to_pass) else {
                break;
            };
            check(&zone, &tables, &mut victim);
            assert_zone_recovers(zone, tables, &victim.point);
            reached_points.insert(victim.point);
        }
        if reached_points == all_points {
            break;
        }
    }
    assert_eq!(reached_points, all_points);
}

/// Returns the names of the crash points in the source files under `folder`.
fn crash_points_in(folder: &Path) -> BTreeSet<String> {
    let mut points = BTreeSet::new();
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            points.extend(crash_points_in(&path));
        } else if !path.ends_with("crash_tests.rs") {
            let source = std::fs::read_to_string(path).unwrap();
            for after_opening_quote in source.split("pause(\"").skip(1) {
                let (name, _) = after_opening_quote.split_once('"').unwrap();
                points.insert(name.to_owned());
            }
        }
    }
    points
}

/// Reclaims what the victim left after `point`, and checks that the zone is undamaged and consistent.
fn assert_zone_recovers(zone: Zone, tables: Tables, point: &str) {
    let mut reclaimer = zone.reclaimer().unwrap().unwrap();
    let tracked_value = tables.increment_tracked();
    // One pass is not enough, because a record expires no sooner than the second pass after its last write.
    for _ in 0..3 {
        run_pass(&mut reclaimer);
    }

    let mut changed_values = Vec::new();
    reclaimer.take_changed(|entry| {
        changed_values.push(entry.value()[0].load(Relaxed));
        true
    });
    assert_eq!(changed_values, [tracked_value], "a change was not reported after {point}");

    let holds = zone.view().holds().unwrap();
    tables.held.for_each(|entry| assert_eq!(holds.on(entry), 0, "a hold outlived its process after {point}"));
    assert_eq!(tables.expiring.entries(), [], "after {point}");

    let listed = zone.view().tables().unwrap();
    let record_count = |name: &[u8]| listed.iter().find(|table| table.name == name).unwrap().records as usize;
    assert_eq!(record_count(b"counts"), tables.counts.entries().len(), "after {point}");
    assert_eq!(record_count(b"expiring"), 0, "after {point}");

    let path = zone.path().to_owned();
    drop(reclaimer);
    drop(tables);
    drop(zone);
    // `leaked` counts the bytes that are allocated but belong to no record.
    assert_eq!(verify_once_unused(&path).leaked, 0, "after {point}");
}

/// Verifies a zone that this process has closed, as soon as its locks have gone.
///
/// The other test may be starting a victim just now. That child has copies of this process's file
/// descriptors, and so of its locks, from its fork until its exec.
fn verify_once_unused(path: &Path) -> Report {
    loop {
        match verify(path) {
            Err(Error::InUse { .. }) => std::thread::yield_now(),
            result => return result.unwrap(),
        }
    }
}

#[test]
fn a_kill_at_any_point_loses_no_finished_write_and_leaks_nothing() {
    if is_victim() {
        run_victim_script(Signal::KILL);
        return;
    }
    let test_name = "crash_tests::a_kill_at_any_point_loses_no_finished_write_and_leaks_nothing";
    for_each_crash_point(test_name, |_, tables, victim| {
        let point = victim.point.as_str();
        // After signalling itself, the victim blocks on its standard input until the signal takes effect.
        // `wait` would close that input, and the victim could then run past its crash point.
        let _stdin = victim.process.stdin.take();
        assert!(!victim.process.wait().unwrap().success());

        // At these two points, an increment that the victim has not reported may have taken effect.
        let may_have_one_more = matches!(point, "write.done" | "create.published");
        let min_total = INITIAL_TOTAL + victim.increments;
        let max_total = min_total + i64::from(may_have_one_more);
        let total = tables.sum_of_counts();
        assert!((min_total..=max_total).contains(&total), "{total} of {min_total} after {point}");

        let added = tables.increment_every_count();
        assert_eq!(tables.sum_of_counts(), total + added, "after {point}");
    });
}

#[test]
fn a_stop_at_any_point_blocks_no_writer_and_corrupts_nothing() {
    if is_victim() {
        run_victim_script(Signal::STOP);
        return;
    }
    let test_name = "crash_tests::a_stop_at_any_point_blocks_no_writer_and_corrupts_nothing";
    for_each_crash_point(test_name, |zone, tables, victim| {
        let point = victim.point.as_str();
        let pid = Pid::from_child(&victim.process);
        let (_, status) = waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap();
        assert!(status.stopped());

        let added = tables.increment_every_count();

        // Free whatever the zone allows to be freed, and fill the space with new records. If that
        // included a record that the victim is using, the victim will corrupt a new record.
        tables.expiring.delete("deleted");
        if let Some(mut reclaimer) = zone.reclaimer().unwrap() {
            // With a timeout of zero, a pass returns false instead of waiting for the stopped victim.
            let passes_finished = (0..3).all(|_| reclaimer.pass(Duration::ZERO, |_| ()));
            // At a point outside reclaim, the victim is in the middle of a write, and may be using a record.
            // The passes must then not all finish.
            let is_victim_writing = !point.starts_with("reclaim.");
            assert!(!(passes_finished && is_victim_writing), "a pass did not wait for a writer at {point}");
        }
        for key in 0..20 {
            // These keys only fill the freed space. If an increment of the victim's landed in one of them,
            // the sum of the counts, which is checked below, would be too low.
            tables.expiring.set([key], -1).unwrap();
        }

        kill_process(pid, Signal::CONT).unwrap();
        assert!(victim.process.wait().unwrap().success(), "after {point}");
        assert_eq!(tables.sum_of_counts(), INITIAL_TOTAL + INCREMENTS_IN_SCRIPT + added, "after {point}");
    });
}
