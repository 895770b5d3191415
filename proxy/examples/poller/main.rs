//! A billing poller, which copies shmeter's usage ledger into a file of JSON lines. Run it every few minutes:
//!
//! ```sh
//! cargo run --example poller -- http://127.0.0.1:9145 poller.state >> usage.jsonl
//! ```
//!
//! Each run prints `{"day": ..., "usage": ...}` for every tenant (customer) whose usage has changed. The line
//! holds the tenant's totals for that UTC day, so it replaces any earlier line for the same day and tenant.
//!
//! Hosts flush their usage to the ledger with some delay, so a day's totals can still change after midnight.
//! The poller therefore keeps a day *open*, and goes on polling it, until every host has flushed past the
//! day's end. It then prints `{"day": ..., "final": true}`. The state file remembers the open days.

mod poll;

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{ErrorKind, Write};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde_json::json;

use self::poll::{PollResult, poll};

/// The number of tenants to ask for in one request.
const PAGE_SIZE: u32 = 500;

/// Maps each open day, as `YYYY-MM-DD`, to the cursor that its last poll returned. With that cursor, the next
/// poll lists only the tenants that have changed since. A day that has not been polled has an empty cursor.
type OpenDays = BTreeMap<String, String>;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [base_url, state_path] = arguments.as_slice() else {
        return Err("give the reader's URL, and a file to keep the cursors in".into());
    };
    let mut open_days = load_state(state_path)?;
    open_new_days(&mut open_days)?;

    let mut output = std::io::stdout().lock();
    for (day, cursor) in open_days.clone() {
        let result = match poll(base_url, &day, &cursor, PAGE_SIZE) {
            Ok(result) => result,
            Err(error) => {
                eprintln!("cannot poll {day}, which stays open: {error}");
                continue;
            }
        };
        for tenant in &result.tenants {
            writeln!(output, "{}", json!({ "day": result.day, "usage": tenant }))?;
        }

        let day_end = end_of_day(&day)?;
        if is_final(&result, day_end) {
            writeln!(output, "{}", json!({ "day": day, "final": true }))?;
            open_days.remove(&day);
            continue;
        }
        if let Some(host) = &result.slowest_host
            && day_end < Timestamp::now()
        {
            eprintln!("{day} waits for {:?}", host.name);
        }
        open_days.insert(day, result.cursor);
    }

    // The cursors are saved only after the output is written. If the program dies in between, the next run
    // prints the same tenants again, which does no harm.
    output.flush()?;
    save_state(state_path, &open_days)
}

/// Reads the state file, which does not exist before the first run.
fn load_state(path: &str) -> Result<OpenDays, Box<dyn Error>> {
    match std::fs::read(path) {
        Ok(json) => Ok(serde_json::from_slice(&json)?),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(OpenDays::new()),
        Err(error) => Err(error.into()),
    }
}

/// Replaces the state file by renaming a new file over it, so that the state is never seen half written.
fn save_state(path: &str, open_days: &OpenDays) -> Result<(), Box<dyn Error>> {
    let temporary_path = format!("{path}.new");
    std::fs::write(&temporary_path, serde_json::to_vec(open_days)?)?;
    std::fs::rename(temporary_path, path)?;
    Ok(())
}

/// Opens every day from the newest open day up to today, so that no day is missed if the poller did not run.
/// If no day is open, as on the first run, this opens only today.
fn open_new_days(open_days: &mut OpenDays) -> Result<(), jiff::Error> {
    let today = Timestamp::now().to_zoned(TimeZone::UTC).date();
    let mut day = match open_days.keys().next_back() {
        Some(newest) => newest.parse::<Date>()?.min(today),
        None => today,
    };
    while day <= today {
        open_days.entry(day.to_string()).or_default();
        day = day.tomorrow()?;
    }
    Ok(())
}

/// Returns the UTC midnight at which `day` ends.
fn end_of_day(day: &str) -> Result<Timestamp, jiff::Error> {
    let next_day = day.parse::<Date>()?.tomorrow()?;
    Ok(next_day.to_zoned(TimeZone::UTC)?.timestamp())
}

/// Returns whether every host had flushed past `day_end` when the poll began. If the ledger lists no host,
/// the day is not final.
fn is_final(result: &PollResult, day_end: Timestamp) -> bool {
    result.slowest_host.as_ref().is_some_and(|host| host.flushed_through >= day_end.as_millisecond())
}
