//! Times and dates, in the forms that the admin server's API reads and writes.

use std::time::SystemTime;

use jiff::Timestamp;
use jiff::civil::Date;
use shmeter::store::Millis;
use shmeter::usage::{Day, Month};

/// The date from which a [`Day`] counts.
const EPOCH_DATE: Date = Date::constant(1970, 1, 1);

/// Returns the current time in Unix milliseconds, or 0 if the clock is set before 1970.
pub(super) fn now_unix_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}

/// Parses a query parameter's value as Unix milliseconds or as an RFC 3339 timestamp.
pub(super) fn parse_timestamp(text: &str) -> Option<Millis> {
    if let Ok(millis) = text.parse() {
        return Some(Millis(millis));
    }
    // In a query string an unescaped `+` decodes to a space, which breaks an offset such as `+02:00`. A
    // space may also stand between the date and the time, so the text is tried unchanged as well.
    let with_plus_restored = text.replace(' ', "+");
    let timestamp = with_plus_restored.parse::<Timestamp>().or_else(|_| text.parse());
    timestamp.ok().map(|timestamp| Millis(timestamp.as_millisecond()))
}

/// Parses a date that is written exactly as `YYYY-MM-DD`.
pub(super) fn parse_day(text: &str) -> Option<Day> {
    match text.parse::<Date>() {
        // jiff also accepts other forms, such as a date with a time, whose time it would silently drop.
        Ok(date) if date.to_string() == text => Some(Day(date.duration_since(EPOCH_DATE).as_hours() / 24)),
        _ => None,
    }
}

/// Parses a month that is written exactly as `YYYY-MM`.
pub(super) fn parse_month(text: &str) -> Option<Month> {
    parse_day(&format!("{text}-01")).map(Month::from)
}
