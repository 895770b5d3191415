//! Selects the rows that a benchmark runs, and saves their results in `target/tmp/bench`.
//!
//! A *row* is the result for one kind of work. Its *contenders* are the things that are measured: the
//! *subject*, which is shmeter, and the *peers* that it is compared with. Its *target* is the result that the
//! project aims at.
//!
//! The library's benchmark and the proxy's are separate programs that fill one table. So the rows recorded
//! so far are kept in `rows.json`, and the table and the charts are made again from that file after each row.

use std::fs;
use std::path::Path;

use super::charts;
use super::rounds::{Contender, run_in_turn};
use super::row::{Row, Target, markdown_table};
use super::samples::Samples;

/// Where a benchmark asks which rows to run, and hands in their results.
pub struct Report {
    filter: Option<String>,
}

impl Report {
    /// With a `filter`, only the rows whose names contain that text are wanted.
    pub fn new(filter: Option<String>) -> Report {
        Report { filter }
    }

    /// Returns whether the user selected the row. A benchmark asks this before it sets the row up.
    pub fn wants(&self, row_name: &str) -> bool {
        self.filter.as_ref().is_none_or(|filter| row_name.contains(filter))
    }

    /// Runs each contender once per round, and records the row. The first contender is the row's subject.
    pub fn compare(&self, row_name: &str, unit: &str, target: Target, contenders: Vec<Contender<'_>>) {
        self.record(row_name, unit, target, run_in_turn(contenders));
    }

    /// Prints and saves a row that the caller has measured. `samples` has one element for each contender,
    /// and the first is the subject's.
    pub fn record(&self, row_name: &str, unit: &str, target: Target, mut samples: Vec<Samples>) {
        let subject = samples.remove(0);
        let row = Row { name: row_name.into(), unit: unit.into(), target, subject, peers: samples };
        println!("{row}");
        save(row);
    }
}

/// Adds a row to the saved results, in place of any earlier row of the same name.
fn save(row: Row) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench");
    let rows_file = folder.join("rows.json");

    // A file that is missing, or that this version cannot read, starts an empty table.
    let saved = fs::read(&rows_file).unwrap_or_default();
    let mut rows: Vec<Row> = serde_json::from_slice(&saved).unwrap_or_default();
    match rows.iter_mut().find(|earlier| earlier.name == row.name) {
        Some(earlier) => *earlier = row,
        None => rows.push(row),
    }

    fs::create_dir_all(&folder).unwrap();
    fs::write(&rows_file, serde_json::to_vec(&rows).unwrap()).unwrap();
    fs::write(folder.join("table.md"), markdown_table(&rows)).unwrap();
    charts::draw_all(&rows, &folder).unwrap();
}
