//! The fault campaign on the history file: the processes that write and read it are killed and stopped.

use std::path::Path;

use shmeter::shm;
use shmeter_campaign::{Board, Campaign, Fault, Role, SharedArray, Tally, Worker};

use super::{COARSE_STEP_MS, EVENT_SLOTS, HistoryFile, Steps};
use crate::admin::api_types::history::{Event, EventKind, Point};

/// Adds traffic to the points, as the active reader does.
const RECORDER: Role = Role { name: "recorder", kill_percent: 70, stop_percent: 20, steps_per_round: 2 };
/// Appends events.
const MASTER: Role = Role { name: "master", kill_percent: 20, stop_percent: 60, steps_per_round: 2 };
/// Reads the points, as a reader that serves the status page does.
const VIEWER: Role = Role { name: "viewer", kill_percent: 10, stop_percent: 60, steps_per_round: 2 };
const ROLES: [Role; 3] = [RECORDER, MASTER, VIEWER];

const DEFAULT_FAULTS: u64 = 200;
/// The number of points in each ring that the recorder adds to.
const KEYS: usize = 4;
/// The bytes and the requests of a point are in different words, so their ratio shows a point that is half written.
const BYTES_PER_REQUEST: u64 = 1 << 24;

/// One opening of the history file, with what the board says about it.
struct Subject {
    file: HistoryFile,
    fine: Tally,
    coarse: Tally,
    /// Each event's time is its number. These are the numbers of the latest to be begun, and to be finished.
    last_begun_event: SharedArray,
    last_finished_event: SharedArray,
}

#[test]
fn kills_and_stops_lose_no_history_block_no_process_and_leak_no_space() {
    if let Some(worker) = Worker::current() {
        let subject = Subject::open(worker.folder(), &worker.board);
        match ROLES[worker.slot] {
            RECORDER => worker.repeat(|| subject.add_request()),
            MASTER => worker.repeat(|| subject.append_event()),
            _ => worker.repeat(|| subject.view_point()),
        }
    }

    let mut campaign = Campaign::new(&ROLES, DEFAULT_FAULTS);
    let subject = Subject::open(campaign.folder(), &campaign.board);
    // Nothing reclaims the file, so a process that is killed while it creates a slot leaks that slot's space.
    subject.create_slots();
    campaign.run(u64::MAX, |victim| match ROLES[victim.slot] {
        RECORDER if victim.fault == Fault::Kill => subject.settle_points(),
        MASTER => subject.check_events(),
        _ => {}
    });
    for role in ROLES {
        campaign.kill_all(role);
    }
    subject.settle_points();
    subject.check_events();

    // Another test's child process may have inherited the open file, and a file that is in use cannot be verified.
    let copy = campaign.folder().join("copy");
    std::fs::copy(subject.file.zone.path(), &copy).unwrap();
    assert_eq!(shm::verify(copy).unwrap().leaked, 0);
}

impl Subject {
    fn open(folder: &Path, board: &Board) -> Subject {
        Subject {
            file: HistoryFile::open(&folder.join("zone")).unwrap(),
            fine: Tally::open(board, "the fine points", KEYS),
            coarse: Tally::open(board, "the coarse points", KEYS),
            last_begun_event: board.array("last begun event", 1),
            last_finished_event: board.array("last finished event", 1),
        }
    }

    fn rings(&self) -> [(&Steps, &Tally); 2] {
        [(&self.file.fine, &self.fine), (&self.file.coarse, &self.coarse)]
    }

    fn create_slots(&self) {
        for key in 0..KEYS {
            self.file.record_sample(0, Some(&Point { time_ms: time_of(key), ..Point::default() }), &[]);
        }
        for _ in 0..EVENT_SLOTS {
            self.append_event();
        }
    }

    fn add_request(&self) {
        let key = fastrand::usize(..KEYS);
        let part =
            Point { time_ms: time_of(key), requests: 1, sent_bytes: BYTES_PER_REQUEST, ..Point::default() };
        for (steps, tally) in self.rings() {
            tally.count(key, || steps.add(&part));
        }
    }

    fn append_event(&self) {
        let number = self.last_begun_event.add(0, 1) + 1;
        self.file.append(Event { kind: EventKind::Reload, time_ms: number, end_ms: number, fault: None });
        self.last_finished_event.set(0, number);
    }

    /// A point that is being written just then may be missing, but may not be wrong.
    fn view_point(&self) {
        let key = fastrand::usize(..KEYS);
        for (steps, tally) in self.rings() {
            let finished = tally.finished(key);
            if let Some(point) = steps.read(time_of(key) / steps.step_ms) {
                assert!(point.requests >= finished, "a point has {} of {finished} requests", point.requests);
                assert_eq!(point.sent_bytes, point.requests * BYTES_PER_REQUEST);
            }
        }
    }

    fn settle_points(&self) {
        for (steps, tally) in self.rings() {
            for key in 0..KEYS {
                let point = steps.read(time_of(key) / steps.step_ms).unwrap_or_default();
                tally.settle(key, point.requests);
            }
        }
    }

    /// Checks that the last finished event is in the file, and that no event is there twice or out of order.
    fn check_events(&self) {
        let numbers: Vec<u64> = self.file.all_events().iter().map(|(_, event)| event.time_ms).collect();
        assert!(numbers.contains(&self.last_finished_event.get(0)), "the last event is not in {numbers:?}");
        assert!(numbers.is_sorted_by(|earlier, later| earlier < later), "{numbers:?}");
    }
}

/// Returns a time that has a fine point and a coarse point to itself.
fn time_of(key: usize) -> u64 {
    key as u64 * COARSE_STEP_MS
}
