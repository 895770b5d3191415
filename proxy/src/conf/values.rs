//! Arguments that are numbers, sizes, times, switches, patterns and addresses.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use http::HeaderName;
use ipnet::IpNet;
use regex::bytes::{Regex, RegexBuilder};

use super::error::Result;
use super::inputs::Inputs;
use super::lexer::Word;

const DAY: u64 = 86_400_000;
/// Longer times mean nothing, and would overflow a deadline.
const MAX_MILLIS: u64 = 100 * 365 * DAY;
const TIME_UNITS: [(&str, u64); 8] = [
    ("y", 365 * DAY),
    ("M", 30 * DAY),
    ("w", 7 * DAY),
    ("d", DAY),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1000),
    ("ms", 1),
];

pub(super) fn switch(word: &Word) -> Result<bool> {
    match &*word.text {
        "on" => Ok(true),
        "off" => Ok(false),
        _ => Err(word.is_not("\"on\" or \"off\"")),
    }
}

pub(super) fn whole(word: &Word, range: RangeInclusive<u32>) -> Result<u32> {
    let number = word.text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| {
        word.is_not(&format!("a whole number from {} to the limit of {}", range.start(), range.end()))
    })
}

pub(crate) fn number(word: &Word) -> Result<f64> {
    word.text
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
        .ok_or_else(|| word.is_not("a finite number"))
}

fn split_digits(text: &str) -> Option<(u64, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    Some((text[..text.len() - rest.len()].parse().ok()?, rest))
}

pub(super) fn size(word: &Word) -> Result<u64> {
    let bytes = split_digits(&word.text).and_then(|(count, unit)| {
        let power = ["", "k", "m", "g"].iter().position(|own| own.eq_ignore_ascii_case(unit))?;
        count.checked_mul(1 << (10 * power))
    });
    bytes.ok_or_else(|| word.is_not("a size, such as 64k, 32m or 1g"))
}

pub(super) fn time(word: &Word) -> Result<Duration> {
    parse_time(&word.text).ok_or_else(|| word.is_not("a time, such as 250ms, 10s or 1h30m"))
}

pub(crate) fn parse_time(mut rest: &str) -> Option<Duration> {
    // Units go from large to small, so each search goes on from the last.
    let (mut total, mut units) = (0_u64, TIME_UNITS.iter());
    loop {
        let (count, after) = split_digits(rest)?;
        rest = after.trim_start_matches(|c: char| c.is_ascii_alphabetic());
        let unit = Some(&after[..after.len() - rest.len()]).filter(|unit| !unit.is_empty()).unwrap_or("s");
        total = total.checked_add(count.checked_mul(units.find(|(own, _)| *own == unit)?.1)?)?;
        rest = rest.trim_start();
        if rest.is_empty() {
            return (total <= MAX_MILLIS).then(|| Duration::from_millis(total));
        }
    }
}

pub(super) fn positive_time(word: &Word) -> Result<Duration> {
    Some(time(word)?).filter(|time| !time.is_zero()).ok_or_else(|| word.is_not("a time above zero"))
}

/// A pattern that matches bytes, as nginx's do.
pub(crate) fn regex(word: &Word, ignore_case: bool) -> Result<Regex> {
    let mut builder = RegexBuilder::new(&word.text);
    builder.unicode(false).case_insensitive(ignore_case).size_limit(1 << 20).build().map_err(|error| {
        let reason = error.to_string();
        let reason = reason.lines().last().unwrap_or_default().trim_start_matches("error: ");
        word.fault(format!("{word} is not a valid regular expression: {reason}"))
    })
}

pub(super) fn header_name(word: &Word) -> Result<HeaderName> {
    HeaderName::from_bytes(word.text.as_bytes()).map_err(|_| word.is_not("a header's name"))
}

/// A network, or one address as such.
pub(super) fn network(word: &Word) -> Option<IpNet> {
    word.text.parse().or_else(|_| word.text.parse::<IpAddr>().map(IpNet::from)).ok()
}

/// What the file that `word` names holds.
pub(super) fn file_text(word: &Word, inputs: &mut Inputs) -> Result<String> {
    inputs
        .file(&inputs.locate(&word.text))
        .map_err(|error| word.fault(format!("cannot read {word}: {error}")))
}

/// What `listen` takes: `PORT`, `*:PORT`, `HOST:PORT` or `HOST`.
pub(super) fn listen_addresses(
    word: &Word,
    default_port: u16,
    inputs: &mut Inputs,
) -> Result<Vec<SocketAddr>> {
    let port = word.text.strip_prefix("*:").unwrap_or(&word.text);
    if port.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(vec![(Ipv4Addr::UNSPECIFIED, parse_port(word, port)?).into()]);
    }
    resolve(word, &host_and_port(word, &word.text, default_port)?, inputs)
}

/// `text`, which is `HOST[:PORT]` and part of `word`, as `HOST:PORT`.
pub(super) fn host_and_port(word: &Word, text: &str, default_port: u16) -> Result<String> {
    let (host, port) = match text.rsplit_once(':') {
        _ if text.starts_with("unix:") => return Err(word.fault("Unix sockets are not supported")),
        Some((host, port)) if !port.ends_with(']') => (host, parse_port(word, port)?),
        _ => (text, default_port),
    };
    let bracketed = host.starts_with('[') && host.ends_with(']');
    if host.is_empty()
        || !bracketed && !host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
    {
        return Err(word.is_not("an address, such as 127.0.0.1:8080, [::1]:8080 or app.example:8080"));
    }
    Ok(format!("{host}:{port}"))
}

pub(super) fn resolve(word: &Word, host_and_port: &str, inputs: &mut Inputs) -> Result<Vec<SocketAddr>> {
    inputs
        .resolve(host_and_port)
        .map_err(|error| word.fault(format!("cannot resolve the host in {word}: {error}")))
}

fn parse_port(word: &Word, port: &str) -> Result<u16> {
    port.parse()
        .ok()
        .filter(|&port| port > 0)
        .ok_or_else(|| word.fault(format!("the port in {word} is not from 1 to 65535")))
}
