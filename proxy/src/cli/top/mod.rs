//! `shmeter top`.

mod live;
mod rates;
mod screen;
mod view;

use std::io::{self, IsTerminal};
use std::time::Duration;

use self::view::Order;
use super::answers::{Overview, Status};
use super::api::Api;
use crate::Failure;
use crate::conf::values::parse_time;

/// A reader that hangs is reported after this long.
const TIMEOUT: Duration = Duration::from_secs(10);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// The reader may give the same answer again for this long.
const REUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(super) struct Args {
    /// The time between samples, such as 500ms or 5s
    #[arg(short, long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    interval: Duration,

    /// What comes first
    #[arg(long, value_name = "ORDER", default_value = "rate")]
    sort: Order,

    /// Print one interval as plain text and exit, as when the output is no terminal
    #[arg(long)]
    once: bool,
}

fn interval(text: &str) -> Result<Duration, String> {
    let time = parse_time(text).filter(|&time| time >= SHORTEST_INTERVAL);
    time.ok_or_else(|| format!("give a time of at least {SHORTEST_INTERVAL:?}, such as 500ms or 5s"))
}

impl Args {
    pub(super) fn run(&self, mut api: Api) -> Result<(), Failure> {
        api.timeout = TIMEOUT;
        let mut samples = Samples { before: None, now: Sample::take(&api)? };
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        if !self.once && !is_dumb && io::stdout().is_terminal() {
            return live::run(api, samples, self.interval, self.sort);
        }
        for wait in [self.interval, REUSE] {
            if samples.before.is_none() && samples.now.overview.traffic.is_some() {
                std::thread::sleep(wait);
                samples.push(Sample::take(&api)?);
            }
        }
        let lines = view::lines(&samples, self.sort, usize::MAX, usize::MAX);
        super::say(&lines.into_iter().map(|line| line.text + "\n").collect::<String>())
    }
}

struct Sample {
    overview: Overview,
    status: Status,
}

impl Sample {
    fn take(api: &Api) -> Result<Sample, Failure> {
        Ok(Sample {
            overview: api.get("overview", &[])?,
            status: api.get("status", &[("recent", Some("true".into()))])?,
        })
    }
}

/// The two ends of the latest interval.
struct Samples {
    /// If there is one, it is older than `now`.
    before: Option<Overview>,
    now: Sample,
}

impl Samples {
    fn push(&mut self, sample: Sample) {
        let (time, last) = (sample.overview.time_ms, self.now.overview.time_ms);
        if time != last {
            let before = std::mem::replace(&mut self.now, sample).overview;
            // The clock can be set back.
            self.before = (time > last).then_some(before);
        }
    }
}
