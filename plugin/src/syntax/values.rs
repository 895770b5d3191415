//! Parsers for arguments that are switches, numbers, sizes, times, regular expressions and files.
//!
//! Most parsers take a [`Word`], which is an argument with its place in the conf, so that an error points at
//! the argument. Files are read through the `ConfigSnapshot`, which keeps their text so that a worker process
//! sees what the master saw.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use http::HeaderName;

use super::diagnostic::Result;
pub use super::regex::Case;
use super::regex::Regex;
use super::snapshot::ConfigSnapshot;
use super::word::Word;

const DAY_MILLIS: u64 = 86_400_000;
/// The longest time that a conf may give. Adding a much longer time to a clock reading would overflow.
const MAX_TIME_MILLIS: u64 = 100 * 365 * DAY_MILLIS;
/// nginx's units of time, from the largest to the smallest, each with its length in milliseconds.
const TIME_UNITS: [(&str, u64); 8] = [
    ("y", 365 * DAY_MILLIS),
    ("M", 30 * DAY_MILLIS),
    ("w", 7 * DAY_MILLIS),
    ("d", DAY_MILLIS),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1000),
    ("ms", 1),
];

/// Parses `on` or `off`, in any letter case, as nginx does.
pub fn switch(word: &Word) -> Result<bool> {
    match word.text().to_ascii_lowercase().as_str() {
        "on" => Ok(true),
        "off" => Ok(false),
        _ => Err(word.expected("\"on\" or \"off\"")),
    }
}

/// Parses a whole number within `range`.
pub fn integer(word: &Word, range: RangeInclusive<u32>) -> Result<u32> {
    match word.text().parse() {
        Ok(number) if range.contains(&number) => Ok(number),
        _ => Err(word.expected(&format!(
            "a whole number from {} to the limit of {}",
            range.start(),
            range.end()
        ))),
    }
}

/// Parses a finite number, which may have a fraction.
pub fn number(word: &Word) -> Result<f64> {
    match word.text().parse::<f64>() {
        Ok(number) if number.is_finite() => Ok(number),
        _ => Err(word.expected("a finite number")),
    }
}

/// Parses a size such as `64k`, and returns the number of bytes. The units are powers of 1,024.
pub fn size(word: &Word) -> Result<u64> {
    parse_size(word.text()).ok_or_else(|| word.expected("a size, such as 64k, 32m or 1g"))
}

fn parse_size(text: &str) -> Option<u64> {
    let (count, unit) = split_leading_number(text)?;
    let unit_bytes: u64 = match unit {
        "" => 1,
        "k" | "K" => 1 << 10,
        "m" | "M" => 1 << 20,
        "g" | "G" => 1 << 30,
        _ => return None,
    };
    count.checked_mul(unit_bytes)
}

/// Parses a time such as `1h30m`.
pub fn time(word: &Word) -> Result<Duration> {
    parse_time(word.text()).ok_or_else(|| word.expected("a time, such as 250ms, 10s or 1h30m"))
}

/// Parses a time that must not be zero.
pub fn positive_time(word: &Word) -> Result<Duration> {
    let time = time(word)?;
    if time.is_zero() {
        return Err(word.expected("a time above zero"));
    }
    Ok(time)
}

/// Parses a time as nginx writes it: one or more numbers with units, from the largest unit to the smallest.
/// A number with no unit is in seconds.
pub fn parse_time(text: &str) -> Option<Duration> {
    // Each search for a unit continues after the previous unit, which enforces the order.
    let mut remaining_units = TIME_UNITS.iter();
    let mut total_millis: u64 = 0;
    let mut rest = text;
    loop {
        let (count, after_count) = split_leading_number(rest)?;
        let after_unit = after_count.trim_start_matches(|c: char| c.is_ascii_alphabetic());
        let unit = match &after_count[..after_count.len() - after_unit.len()] {
            "" => "s",
            unit => unit,
        };
        let &(_, unit_millis) = remaining_units.find(|(name, _)| *name == unit)?;
        total_millis = total_millis.checked_add(count.checked_mul(unit_millis)?)?;

        rest = after_unit.trim_start();
        if rest.is_empty() {
            return (total_millis <= MAX_TIME_MILLIS).then(|| Duration::from_millis(total_millis));
        }
    }
}

/// Splits `text` into the whole number at its start and the remaining text.
fn split_leading_number(text: &str) -> Option<(u64, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let digits = &text[..text.len() - rest.len()];
    Some((digits.parse().ok()?, rest))
}

/// Compiles a regular expression. As in nginx, the expression matches bytes and not Unicode characters.
pub fn regex(word: &Word, case: Case) -> Result<Regex> {
    Regex::new(word, case)
        .map_err(|reason| word.error(format!("{word} is not a valid regular expression: {reason}")))
}

/// Parses the name of an HTTP header.
pub fn header_name(word: &Word) -> Result<HeaderName> {
    HeaderName::from_bytes(word.text().as_bytes()).map_err(|_| word.expected("a header's name"))
}

/// Returns the absolute path of the file that `word` names. A relative path starts at the prefix, or
/// else at the folder of the conf's main file. The named file need not exist.
pub fn file_path(word: &Word, snapshot: &ConfigSnapshot) -> Result<PathBuf> {
    if word.text().is_empty() || word.text().ends_with('/') {
        return Err(word.expected("the path of a file"));
    }
    Ok(snapshot.absolute_path(word.text()))
}

/// Returns the text of the file that `word` names. A relative path starts at the main file's folder.
pub fn file_text(word: &Word, snapshot: &mut ConfigSnapshot) -> Result<String> {
    let path = snapshot.path_beside_conf(word.text());
    snapshot.read_file(&path).map_err(|error| word.error(format!("cannot read {word}: {error}")))
}
