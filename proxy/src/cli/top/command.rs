//! The arguments of `shmeter top`, and its two modes: a live screen, or one report as plain text.

use std::io::{self, IsTerminal};
use std::time::Duration;

use super::live;
use super::samples::{Sample, Samples};
use super::sort::SortOrder;
use super::view::{self, Size};
use crate::cli::api_client::ApiClient;
use crate::cli::error::CommandError;
use crate::cli::output::print;
use shmeter_pingora::syntax::values::parse_time;

/// A server that hangs is reported after this long.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The smallest value of `--interval`.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// The metrics listener caches its totals for less than this, so two samples that are taken this far apart
/// never come from the same cached totals.
const SERVER_CACHE_TIME: Duration = Duration::from_secs(1);

/// The arguments of `shmeter top`. The fields' doc comments are the text of `--help`.
#[derive(clap::Args)]
pub(in crate::cli) struct TopArgs {
    /// The time between samples, such as 500ms or 5s
    #[arg(short, long, value_name = "TIME", default_value = "1s", value_parser = parse_interval)]
    interval: Duration,

    /// What comes first
    #[arg(long, value_name = "ORDER", default_value = "rate")]
    sort: SortOrder,

    /// Print one interval as plain text and exit, as when the output is no terminal
    #[arg(long)]
    once: bool,
}

/// The value of `--interval` is not a time, or is too short.
#[derive(Debug, thiserror::Error)]
#[error("give a time of at least {:?}, such as 500ms or 5s", MIN_INTERVAL)]
struct InvalidInterval;

fn parse_interval(text: &str) -> Result<Duration, InvalidInterval> {
    parse_time(text).filter(|&interval| interval >= MIN_INTERVAL).ok_or(InvalidInterval)
}

impl TopArgs {
    /// Runs the command. The live screen stays until the user quits.
    pub(in crate::cli) fn run(&self, api: ApiClient) -> Result<(), CommandError> {
        let api = api.with_timeout(REQUEST_TIMEOUT);
        // The first sample is taken before the screen is cleared, so that a failure is an ordinary error.
        let samples = Samples::new(Sample::fetch(&api)?);
        if !self.once && supports_live_screen() {
            live::run(api, samples, self.interval, self.sort)
        } else {
            self.print_once(&api, samples)
        }
    }

    /// Takes a second sample after one interval, and prints the rates between the two.
    fn print_once(&self, api: &ApiClient, mut samples: Samples) -> Result<(), CommandError> {
        // After a short interval the server may repeat its cached totals, which do not count as a second
        // sample. The second delay outlasts that cache.
        for delay in [self.interval, SERVER_CACHE_TIME] {
            if samples.needs_second_sample() {
                std::thread::sleep(delay);
                samples.push(Sample::fetch(api)?);
            }
        }
        let lines = view::lines(&samples, self.sort, Size::UNLIMITED);
        let texts: Vec<String> = lines.into_iter().map(|line| line.text).collect();
        print(&texts.join("\n"))
    }
}

/// Returns whether standard output is a terminal that can move its cursor.
fn supports_live_screen() -> bool {
    let is_dumb_terminal = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    io::stdout().is_terminal() && !is_dumb_terminal
}
