//! Kills or stops a real process at every pause point, in turn.
//!
//! Each test runs itself again as the victim, which plays a script that reaches every point and
//! signals itself at the nth pause. It prints each point, and each write that it finishes.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, waitpid};

use crate::{Create, Dict, Reclaimer, Table, TableOptions, Zone, verify};

const SIZE: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

const BRIEF: Option<Duration> = Some(Duration::from_nanos(1));

static PLAN: OnceLock<(usize, Signal)> = OnceLock::new();
static PAUSES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Runs between the filling of the next draft and its publication.
    static RIVAL: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

fn say(line: &str) {
    writeln!(std::io::stderr(), "{line}").unwrap();
}

pub(crate) fn pause(point: &'static str) {
    let Some(&(nth, signal)) = PLAN.get() else { return };
    if PAUSES.fetch_add(1, Relaxed) == nth {
        say(point);
        kill_process(getpid(), signal).unwrap();
        // The signal may be taken by the test harness's other thread, a moment later.
        std::io::stdin().read_line(&mut String::new()).unwrap();
    }
    if point == "create.filled" {
        RIVAL.take().into_iter().for_each(|rival| rival());
    }
}

struct Tables {
    counts: Dict,
    brief: Dict,
    held: Table,
    tracked: Table,
}

impl Tables {
    fn open(zone: &Zone) -> Tables {
        let tracked = zone.table("tracked", 1, TableOptions::default().expire(BRIEF)).unwrap();
        tracked.track(|_| Some(1));
        Tables {
            counts: Dict::open(zone, "counts", Some(Duration::from_secs(3600))).unwrap(),
            brief: Dict::open(zone, "brief", BRIEF).unwrap(),
            held: zone.table("held", 0, TableOptions::default()).unwrap(),
            tracked,
        }
    }
}

fn pass(reclaimer: &mut Reclaimer) {
    std::thread::sleep(Duration::from_millis(2));
    assert!(reclaimer.pass(PATIENCE, |_| ()));
}

fn add_one(table: &Table) -> u64 {
    table.upsert(&["key"], Create::default(), |value, _| value[0].fetch_add(1, Relaxed) + 1).unwrap()
}

fn play_victim(signal: Signal) -> bool {
    let (Some(path), Ok(nth)) = (std::env::var_os("VICTIM_ZONE"), std::env::var("VICTIM_PAUSE")) else {
        return false;
    };
    let zone = Zone::open(path, SIZE).unwrap();
    let Tables { counts, brief, held, tracked } = Tables::open(&zone);
    let count = |counts: &Dict, key: &[u8]| {
        counts.incr(key, 1).unwrap();
        say("counted");
    };
    PLAN.set((nth.parse().unwrap(), signal)).unwrap();

    count(&counts, b"shared");
    count(&counts, b"new");
    count(&counts, &[b'x'; 5000]);
    let rival = counts.clone();
    RIVAL.set(Some(Box::new(move || count(&rival, b"contested"))));
    count(&counts, b"contested");
    brief.set("expires", 1).unwrap();
    brief.set("deleted", 1).unwrap();
    brief.delete("deleted");
    let _hold = held.hold(&["open"], Create::default()).unwrap();

    add_one(&tracked);

    drop(zone.renew().unwrap());
    let mut reclaimer = zone.reclaimer().unwrap().unwrap();
    pass(&mut reclaimer);
    reclaimer.take_changed(|_| true);
    add_one(&tracked);
    count(&counts, b"shared");
    pass(&mut reclaimer);
    say("finished");
    true
}

/// Starts a victim, and follows it until it pauses. Gives the point, unless it ran to its end.
fn start_victim(test: &str, path: &Path, nth: usize) -> (Child, Option<String>, i64) {
    let mut victim = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", test])
        .env("VICTIM_ZONE", path)
        .env("VICTIM_PAUSE", nth.to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut counted = 0;
    let mut lines = BufReader::new(victim.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    let last = lines.find(|line| {
        counted += i64::from(line == "counted");
        line != "counted"
    });
    let last = last.expect("the victim says where it stops");
    (victim, Some(last).filter(|line| line != "finished"), counted)
}

fn total(counts: &Dict) -> i64 {
    counts.entries().iter().map(|(_, value)| value).sum()
}

/// Reclaims what is left, and checks that the zone is whole and holds nothing but the counts.
fn assert_clean(zone: Zone, tables: Tables, point: &str) {
    let mut reclaimer = zone.reclaimer().unwrap().unwrap();
    let (written, mut offered) = (add_one(&tables.tracked), Vec::new());
    (0..3).for_each(|_| pass(&mut reclaimer));
    reclaimer.take_changed(|entry| {
        offered.push(entry.value()[0].load(Relaxed));
        true
    });
    assert_eq!(offered, [written], "a change went untold after {point}");
    let holds = zone.view().holds().unwrap();
    tables.held.for_each(|entry| assert_eq!(holds.on(entry), 0, "a hold outlived {point}"));
    assert_eq!(tables.brief.entries(), [], "after {point}");
    let listed = zone.view().tables().unwrap();
    let tally = |name: &[u8]| listed.iter().find(|table| table.name == name).unwrap().records as usize;
    assert_eq!((tally(b"counts"), tally(b"brief")), (tables.counts.entries().len(), 0), "after {point}");

    let path = zone.path().to_owned();
    drop((zone, tables, reclaimer));
    // A victim of the other test may have been forked with this zone's locks, until it executes.
    let report = std::iter::repeat_with(|| verify(&path))
        .find(|result| !matches!(result, Err(crate::Error::InUse { .. })));
    assert_eq!(report.unwrap().unwrap().leaked, 0, "after {point}");
}

fn points_in_source(folder: &Path, points: &mut BTreeSet<String>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            points_in_source(&path, points);
        } else if !path.ends_with("crash_tests.rs") {
            let source = std::fs::read_to_string(path).unwrap();
            points.extend(
                source.split("pause(\"").skip(1).map(|rest| rest.split('"').next().unwrap().to_owned()),
            );
        }
    }
}

/// Runs `survive` once for each pause of the script, with the victim killed or stopped there.
fn at_every_pause(test: &str, survive: impl Fn(&Zone, &Tables, &mut Child, &str, i64)) {
    let (mut reached, mut all) = (BTreeSet::new(), BTreeSet::new());
    points_in_source(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &mut all);
    // Each zone has its own seed and so its own order of pauses, and one round can miss a point.
    for _round in 0..20 {
        for nth in 0.. {
            let folder = tempfile::tempdir().unwrap();
            let zone = Zone::open(folder.path().join("zone"), SIZE).unwrap();
            let tables = Tables::open(&zone);
            tables.counts.set("shared", 100).unwrap();
            let (mut victim, point, counted) = start_victim(test, zone.path(), nth);
            let Some(point) = point else {
                assert!(victim.wait().unwrap().success());
                break;
            };
            survive(&zone, &tables, &mut victim, &point, 100 + counted);
            assert_clean(zone, tables, &point);
            reached.insert(point);
        }
        if reached == all {
            break;
        }
    }
    assert_eq!(reached, all);
}

fn write_every_key(counts: &Dict) -> i64 {
    let keys: [&[u8]; 4] = [b"shared", b"new", b"contested", &[b'x'; 5000]];
    keys.map(|key| counts.incr(key, 1).unwrap()).len() as i64
}

#[test]
fn a_kill_at_any_point_loses_no_finished_write_and_leaks_nothing() {
    if play_victim(Signal::KILL) {
        return;
    }
    let test = "crash_tests::a_kill_at_any_point_loses_no_finished_write_and_leaks_nothing";
    at_every_pause(test, |_, tables, victim, point, finished| {
        // Waiting would close the victim's input, and let it go on before the signal lands.
        let _input = victim.stdin.take();
        assert!(!victim.wait().unwrap().success());
        // Past these points, the write that the victim was making has landed too.
        let landed = i64::from(matches!(point, "write.done" | "create.published"));
        let survived = total(&tables.counts);
        assert!((finished..=finished + landed).contains(&survived), "{survived} of {finished} after {point}");
        let written = write_every_key(&tables.counts);
        assert_eq!(total(&tables.counts), survived + written, "after {point}");
    });
}

#[test]
fn a_stop_at_any_point_holds_no_one_up_and_corrupts_nothing() {
    if play_victim(Signal::STOP) {
        return;
    }
    let test = "crash_tests::a_stop_at_any_point_holds_no_one_up_and_corrupts_nothing";
    at_every_pause(test, |zone, tables, victim, point, _| {
        let pid = Pid::from_child(victim);
        assert!(waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap().1.stopped());
        let written = write_every_key(&tables.counts);
        // Whatever can be freed is, and is then used again, under the victim's feet.
        tables.brief.delete("deleted");
        if let Some(mut reclaimer) = zone.reclaimer().unwrap() {
            let finished = (0..3).all(|_| reclaimer.pass(Duration::ZERO, |_| ()));
            assert!(!finished || point.starts_with("reclaim."), "a pass went by a writer stopped at {point}");
        }
        (0..20).for_each(|key| tables.brief.set([key], -1).unwrap());

        kill_process(pid, Signal::CONT).unwrap();
        assert!(victim.wait().unwrap().success(), "after {point}");
        assert_eq!(total(&tables.counts), 100 + 6 + written, "after {point}");
    });
}
