//! Counts the instructions of the `shmeter` crate's operations, by running the program
//! `benches/workloads.rs`.
//!
//! That program runs one workload, and pauses before and after the part to be counted. At each pause it
//! prints the number of operations in that part, and waits for a line on its standard input.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use shmeter_test_kit::{KillOnDrop, Redis, stdout_of};

use super::callgrind::Callgrind;
use super::table::CountTable;
use crate::report::Report;

/// Adds a row to `table` for each workload of `program` that `report` wants.
pub fn count(report: &Report, program: &Path, table: &mut CountTable) {
    // With no arguments, the program lists its workloads.
    let listing = stdout_of(&mut Command::new(program));

    // Every workload is given the URL of this Redis. `save ""` stops it from writing snapshots to disk.
    let redis = Redis::start("save \"\"");
    for workload in listing.lines() {
        let row = format!("library: {workload}");
        if report.wants(&row) {
            table.add(&row, instructions_per_operation(program, workload, &redis.url()));
        }
    }
}

/// Runs one workload under Callgrind, and divides the instructions between its two pauses by its operations.
fn instructions_per_operation(program: &Path, workload: &str, redis_url: &str) -> f64 {
    let mut callgrind = Callgrind::new();
    let mut command = Command::new("valgrind");
    callgrind.attach_to(&mut command);
    command.arg("--tool=callgrind").arg(program).args([workload, redis_url]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut process = KillOnDrop::spawn(&mut command);
    let mut input = process.stdin.take().unwrap();
    let output = BufReader::new(process.stdout.take().unwrap());

    let mut operations = 0.0;
    let mut counts_at_pauses = Vec::new();
    for line in output.lines() {
        operations = line.unwrap().parse().unwrap();
        counts_at_pauses.push(callgrind.instructions());
        writeln!(input).unwrap();
    }
    assert!(process.wait().unwrap().success(), "the workload {workload:?} failed");

    let [before, after] = counts_at_pauses[..] else {
        panic!("the workload {workload:?} did not pause twice")
    };
    (after - before) / operations
}
