//! A billing poller. Run it every few minutes:
//!
//! ```sh
//! cargo run --example poller -- http://127.0.0.1:9145 poller.state >> usage.jsonl
//! ```
//!
//! It prints a line for each tenant that has changed. The last line for a day and a tenant stands. It
//! goes on polling a day until every host has flushed past its end, and then says that it is final.

mod poll;

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use poll::{Failure, poll};
use serde_json::json;

fn main() -> Result<(), Failure> {
    let [_, reader, state] = &std::env::args().collect::<Vec<String>>()[..] else {
        return Err("give the reader's URL, and a file to keep the cursors in".into());
    };
    // A cursor for each day that is not final.
    let mut open: BTreeMap<String, String> = match std::fs::read(state) {
        Err(error) if error.kind() == ErrorKind::NotFound => BTreeMap::new(),
        saved => serde_json::from_slice(&saved?)?,
    };
    let today = Timestamp::now().to_zoned(TimeZone::UTC).date();
    let newest: Date = open.keys().next_back().map_or(Ok(today), |day| day.parse())?;
    let mut day = newest.min(today);
    while day <= today {
        open.entry(day.to_string()).or_default();
        day = day.tomorrow()?;
    }

    let mut out = std::io::stdout().lock();
    for (day, cursor) in open.clone() {
        let polled = match poll(reader, &day, &cursor, 500) {
            Ok(polled) => polled,
            Err(failure) => {
                eprintln!("cannot poll {day}, which stays open: {failure}");
                continue;
            }
        };
        for tenant in &polled.tenants {
            writeln!(out, "{}", json!({ "day": polled.day, "usage": tenant }))?;
        }
        let end = day.parse::<Date>()?.tomorrow()?.to_zoned(TimeZone::UTC)?.timestamp();
        match polled.slowest {
            Some((_, flushed_through)) if flushed_through >= end.as_millisecond() => {
                writeln!(out, "{}", json!({ "day": day, "final": true }))?;
                open.remove(&day);
            }
            slowest => {
                slowest
                    .filter(|_| end < Timestamp::now())
                    .inspect(|(host, _)| eprintln!("{day} waits for {host:?}"));
                open.insert(day, polled.cursor);
            }
        }
    }
    out.flush()?;
    // If this is cut short, the next run prints the same tenants again, which does no harm.
    let draft = format!("{state}.new");
    std::fs::write(&draft, serde_json::to_vec(&open)?)?;
    Ok(std::fs::rename(draft, state)?)
}
