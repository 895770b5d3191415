//! Runs `fixtures/otlp_receiver.py`, and reads what it has received. That script says how to choose its answers.

use serde_json::Value;
use shmeter_test_kit::{KillOnDrop, wait_for, wait_until};

use crate::harness::Sandbox;

pub const RECEIVER_PORT: u16 = 18090;
const RECEIVED_FILE: &str = "received.jsonl";

/// A receiver that runs in a sandbox, and is killed when this value is dropped.
pub struct Receiver<'a> {
    sandbox: &'a Sandbox,
    _process: KillOnDrop,
}

impl<'a> Receiver<'a> {
    /// Starts the receiver, and waits until it listens.
    pub fn start(sandbox: &'a Sandbox) -> Receiver<'a> {
        let mut process = KillOnDrop::spawn(&mut sandbox.python_with_requirements("otlp_receiver.py"));
        wait_until("the receiver listens", || {
            assert!(!process.has_exited(), "the receiver did not start");
            sandbox.path(RECEIVED_FILE).exists()
        });
        Receiver { sandbox, _process: process }
    }

    /// Returns the requests for `path` so far.
    pub fn requests(&self, path: &str) -> Vec<Value> {
        let text = self.sandbox.read(RECEIVED_FILE);
        // The last line may still be being written.
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let requests = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
        requests.filter(|request| request["path"] == path).collect()
    }

    /// Waits until there have been at least `count` requests for `path`, and returns them all.
    #[track_caller]
    pub fn wait_for_requests(&self, path: &str, count: usize) -> Vec<Value> {
        wait_for(&format!("{path} has {count} requests"), || {
            Some(self.requests(path)).filter(|requests| requests.len() >= count)
        })
    }

    /// Returns the data points of `metric` in all the requests for `path`, oldest first.
    pub fn points(&self, path: &str, metric: &str) -> Vec<Value> {
        self.requests(path).iter().flat_map(|request| points_of(request, metric)).collect()
    }
}

/// Returns the data points that `metric` has in one request.
pub fn points_of(request: &Value, metric: &str) -> Vec<Value> {
    let points = request["points"].as_array().unwrap();
    points.iter().filter(|point| point["name"] == metric).cloned().collect()
}

/// Returns whether a data point has the flag `NoRecordedValue`, which marks the end of its series.
pub fn is_mark(point: &Value) -> bool {
    point["flags"] == 1
}
