//! A billing poller. Run it every few minutes:
//!
//! ```sh
//! cargo run --example poller -- http://127.0.0.1:9145 poller.state >> usage.jsonl
//! ```
//!
//! It prints a line for each tenant that has changed. The last line for a day and a tenant stands. It
//! stays with a day until every host has flushed past its end, says so, and goes on to the next.

mod poll;

use std::io::{ErrorKind, Write};

use jiff::civil::Date;
use jiff::tz::TimeZone;
use poll::{Failure, poll};
use serde_json::json;

fn main() -> Result<(), Failure> {
    let [_, reader, state] = &std::env::args().collect::<Vec<String>>()[..] else {
        return Err("give the reader's URL, and a file to keep the cursor in".into());
    };
    let saved = match std::fs::read_to_string(state) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        saved => saved?,
    };
    let (day, cursor) = saved.split_once(' ').unwrap_or_default();
    let (mut polled, mut out) = (poll(reader, day, cursor, 500)?, std::io::stdout().lock());
    loop {
        for tenant in &polled.tenants {
            writeln!(out, "{}", json!({ "day": polled.day, "usage": tenant }))?;
        }
        let next = polled.day.parse::<Date>()?.tomorrow()?;
        if polled.flushed_through < next.to_zoned(TimeZone::UTC)?.timestamp().as_millisecond() {
            break;
        }
        writeln!(out, "{}", json!({ "day": polled.day, "final": true }))?;
        polled = poll(reader, &next.to_string(), "", 500)?;
    }
    out.flush()?;
    // If this is cut short, the next run prints the same tenants again, which does no harm.
    let draft = format!("{state}.new");
    std::fs::write(&draft, format!("{} {}", polled.day, polled.cursor))?;
    Ok(std::fs::rename(draft, state)?)
}
