//! The entry point of `scripts/bench --instructions`, and its options.

use std::path::PathBuf;
use std::process::ExitCode;

use super::table::{CountTable, MAX_INCREASE_PERCENT};
use super::{library, proxy};
use crate::report::Report;
use crate::servers::Testbed;

/// The options that go with `--instructions`.
#[derive(clap::Args)]
#[group(id = "counting", requires = "instructions")]
pub struct Options {
    /// The program built from `benches/workloads.rs`. Without it, the library's rows are left out.
    #[arg(long, value_name = "PATH")]
    workloads: Option<PathBuf>,

    /// Write the counts to this file, for a later `--baseline`.
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    /// Compare the counts with those saved in this file, and fail if any is over 3% higher.
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
}

/// Counts the CPU instructions of each benchmark that `report` selects, as one row of a table. Fails if any
/// count is more than `MAX_INCREASE_PERCENT` above its count in the `--baseline` file.
pub fn run(report: &Report, testbed: &Testbed, options: &Options) -> ExitCode {
    let mut table = CountTable::begin(options.baseline.as_deref());
    proxy::count(report, testbed, &mut table);
    if let Some(workloads) = &options.workloads {
        library::count(report, workloads, &mut table);
    }
    if let Some(file) = &options.save {
        table.save(file);
    }

    if table.regressions().is_empty() {
        return ExitCode::SUCCESS;
    }
    eprintln!("\nOver {MAX_INCREASE_PERCENT}% above the baseline:");
    for row in table.regressions() {
        eprintln!("  {row}");
    }
    ExitCode::FAILURE
}
