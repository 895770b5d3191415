//! `shmeter dump` and `shmeter verify`.
//!
//! Both open the *zone*, the shared-memory file that holds the metrics, directly. They therefore work when
//! no instance is running, for example after a crash.

use std::io;
use std::path::{Path, PathBuf};

use shmeter::{Scrape, Scraper};

use super::error::CommandError;
use super::output::print;
use crate::config::Conf;

/// Prints every metric in the conf's zone, in the Prometheus text format.
pub(super) fn dump(conf_path: &Path) -> Result<(), CommandError> {
    let zone_path = zone_path(conf_path)?;
    let mut scraper = Scraper::open(&zone_path).map_err(CommandError::Dump)?;
    match scraper.write(&Scrape::default(), io::stdout().lock()) {
        Ok(()) => Ok(()),
        // A closed pipe, as in `shmeter dump | head`, only means that no more output is wanted.
        Err(shmeter::Error::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Err(error) => Err(CommandError::Dump(error)),
    }
}

/// Checks the structures in the conf's zone, and prints a summary. This fails if a process is using the zone.
pub(super) fn verify(conf_path: &Path) -> Result<(), CommandError> {
    let zone_path = zone_path(conf_path)?;
    let report = shmeter::shm::verify(&zone_path).map_err(CommandError::Verify)?;
    // A table holds one metric or dictionary, and a record is one entry of a table, such as a series. Leaked
    // bytes are those that a killed process left allocated to no record.
    let leak_note = if report.leaked > 0 { ", which the next start frees" } else { "" };
    print(&format!(
        "{}: ok, with {} tables, {} records and {} bytes leaked{leak_note}",
        zone_path.display(),
        report.tables,
        report.records,
        report.leaked,
    ))
}

/// Reads the zone's path from the conf. A syntax error is fatal, because it may have hidden the `shm_zone`
/// directive, and the default path would then be the wrong zone.
fn zone_path(conf_path: &Path) -> Result<PathBuf, CommandError> {
    let (files, syntax_error) = Conf::load_runtime_files(conf_path)?;
    if let Some(error) = syntax_error {
        return Err(CommandError::Conf(error));
    }
    // The master gives the zone to the workers' user, and root may open it all the same.
    if let Some(user) = Conf::load_worker_user(conf_path)? {
        shmeter::shm::trust_zones_of(user.uid.as_raw());
    }
    Ok(files.zone.path)
}
