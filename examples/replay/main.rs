//! Replays recorded calls on a store, and prints the first answer that differs from the recording.
//!
//! Run it as `cargo run --example replay -- URL FILE...`, where `URL` is `memory` or a Redis URL. It exits
//! with 1 if an answer is wrong or a trace cannot be replayed.
//!
//! Each file is a trace, with one JSON object per line. `op` names a method of [`store::Store`], `expect` is
//! the recorded answer, and the other members are the arguments, which `calls.rs` lists. The special `op`
//! `reset` starts a new *scenario*, a run of calls that begins on an empty store:
//!
//! ```json
//! {"op":"reset","name":"an empty queue"}
//! {"op":"count_pending","metric":"m","expect":0}
//! ```
//!
//! On Redis, each scenario uses a new namespace that starts with `replay-`, and leaves its keys there.

mod answers;
mod arguments;
mod calls;
mod error;

use std::process::ExitCode;

use serde_json::Value;
use shmeter::store::{self, Uuid};

use self::calls::Scenario;
use self::error::{LineError, ReplayError};

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match replay_files(&args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            println!("{error}");
            ExitCode::FAILURE
        }
    }
}

/// Replays the files that the command line names, and stops at the first failure.
fn replay_files(args: &[String]) -> Result<(), ReplayError> {
    let (url, files) = match args {
        [url, files @ ..] if !files.is_empty() => (url, files),
        _ => return Err(ReplayError::Usage),
    };
    for file in files {
        let right_answers = replay_file(url, file)?;
        println!("{file}: {right_answers} answers are right");
    }
    Ok(())
}

/// Replays one trace, and returns how many answers it checked.
fn replay_file(url: &str, file: &str) -> Result<usize, ReplayError> {
    let trace = std::fs::read_to_string(file)
        .map_err(|cause| ReplayError::Unreadable { file: file.into(), cause })?;
    let mut replay =
        Replay { url, scenario: new_scenario(url)?, scenario_name: Value::Null, right_answers: 0 };
    for (index, line) in trace.lines().enumerate() {
        if line.trim().is_empty() {
            continue;
        }
        if let Err(cause) = replay.run_line(line) {
            return Err(ReplayError::AtLine { file: file.into(), line: index + 1, cause: Box::new(cause) });
        }
    }
    Ok(replay.right_answers)
}

/// Starts a scenario on an empty store.
fn new_scenario(url: &str) -> store::Result<Scenario> {
    let namespace = format!("replay-{}", Uuid::now_v7());
    Ok(Scenario::new(store::open(url, &namespace)?))
}

/// The progress through one trace.
struct Replay<'a> {
    url: &'a str,
    scenario: Scenario,
    /// The `name` of the latest `reset`, which is shown with a wrong answer.
    scenario_name: Value,
    right_answers: usize,
}

impl Replay<'_> {
    /// Starts a new scenario, or makes a call and checks its answer.
    fn run_line(&mut self, line: &str) -> Result<(), LineError> {
        let call: Value = serde_json::from_str(line)?;
        if call["op"] == "reset" {
            self.scenario = new_scenario(self.url)?;
            self.scenario_name = call["name"].clone();
            return Ok(());
        }

        let actual = self.scenario.call(&call)?;
        let expected = answers::expected(&call)?;
        if !answers::are_identical(&actual, &expected) {
            return Err(LineError::WrongAnswer {
                scenario: self.scenario_name.to_string(),
                call: line.into(),
                expected: expected.to_string(),
                actual: actual.to_string(),
            });
        }
        self.right_answers += 1;
        Ok(())
    }
}
