//! Running contenders in turn, and keeping how they compare.

mod charts;
mod row;

use std::path::Path;

pub use row::{Figures, Row, Target};

pub const ROUNDS: usize = 9;

/// A name, and a round of work that returns its figure.
pub type Contender<'a> = (&'a str, &'a mut dyn FnMut() -> f64);

/// One more round goes first, to warm up.
pub fn interleave(rounds: usize, contenders: &mut [Contender<'_>]) -> Vec<Figures> {
    let mut all: Vec<Figures> = contenders.iter().map(|(name, _)| Figures::new(name, Vec::new())).collect();
    for round in 0..=rounds {
        for ((_, work), figures) in contenders.iter_mut().zip(&mut all) {
            figures.rounds.extend(Some(work()).filter(|_| round > 0));
        }
    }
    all
}

pub struct Report {
    filter: Option<String>,
}

impl Report {
    /// The first argument that is no option picks the rows.
    pub fn new() -> Report {
        Report { filter: std::env::args().skip(1).find(|word| !word.starts_with('-')) }
    }

    pub fn wants(&self, row: &str) -> bool {
        self.filter.as_ref().is_none_or(|word| row.contains(word))
    }

    pub fn compare(&self, name: &str, unit: &str, target: Target, contenders: &mut [Contender<'_>]) {
        self.record(name, unit, target, interleave(ROUNDS, contenders));
    }

    /// Prints a row, and writes the table and the charts again with it. The first figures are ours.
    pub fn record(&self, name: &str, unit: &str, target: Target, figures: Vec<Figures>) {
        let row = Row { name: name.into(), unit: unit.into(), target, figures };
        println!("\n{row}");
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench");
        let saved = std::fs::read(folder.join("rows.json")).unwrap_or_default();
        let mut rows: Vec<Row> = serde_json::from_slice(&saved).unwrap_or_default();
        match rows.iter_mut().find(|old| old.name == name) {
            Some(old) => *old = row,
            None => rows.push(row),
        }
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join("rows.json"), serde_json::to_vec(&rows).unwrap()).unwrap();
        std::fs::write(folder.join("table.md"), row::table(&rows)).unwrap();
        charts::draw(&rows, &folder).unwrap();
    }
}
