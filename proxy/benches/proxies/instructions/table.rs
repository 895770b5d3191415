//! Prints instruction counts as they arrive, beside those of a baseline: an earlier run on another build.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// A row whose count is further than this above its baseline is a regression.
pub const MAX_INCREASE_PERCENT: f64 = 3.0;

/// Instructions per operation, by the name of the row. A saved file is this map as JSON.
type Counts = BTreeMap<String, f64>;

/// The counts of this run, and how they compare with the baseline.
pub struct CountTable {
    counts: Counts,
    /// Empty if there is no baseline.
    baseline: Counts,
    regressions: Vec<String>,
}

impl CountTable {
    /// Reads the baseline, if there is one, and prints the head of the table.
    pub fn begin(baseline_file: Option<&Path>) -> CountTable {
        let mut baseline = Counts::new();
        print!("{:<44}{:>12}", "Instructions per operation", "this build");
        if let Some(file) = baseline_file {
            let json = fs::read(file).expect("cannot read the baseline");
            baseline = serde_json::from_slice(&json).expect("the baseline was not written by --save");
            print!("{:>12}{:>10}", "baseline", "change");
        }
        println!();
        CountTable { counts: Counts::new(), baseline, regressions: Vec::new() }
    }

    /// Adds a row and prints it. A row that the baseline lacks is printed with no comparison.
    pub fn add(&mut self, row: &str, count: f64) {
        print!("{row:<44}{count:>12.1}");
        if let Some(baseline) = self.baseline.get(row) {
            let change_percent = (count / baseline - 1.0) * 100.0;
            print!("{baseline:>12.1}{change_percent:>+9.2}%");
            if change_percent > MAX_INCREASE_PERCENT {
                print!("  WORSE");
                self.regressions.push(row.into());
            }
        }
        println!();
        self.counts.insert(row.into(), count);
    }

    /// Returns the names of the rows that are too far above their baseline.
    pub fn regressions(&self) -> &[String] {
        &self.regressions
    }

    /// Writes the counts to a file that a later run can take as its baseline.
    pub fn save(&self, file: &Path) {
        fs::write(file, serde_json::to_vec_pretty(&self.counts).unwrap()).expect("cannot save the counts");
    }
}
