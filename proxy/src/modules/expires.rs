//! `expires`: setting the `Expires` and `Cache-Control` of successful responses and redirects.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::LAST_MODIFIED;
use pingora::http::ResponseHeader;
use shmeter_pingora::syntax::{Block, Context, DirectiveSpec, Result, values};
use shmeter_pingora::vars::{Scope, Stage, Template};

use crate::http::header::{is_success_or_redirect, parse_date};
use crate::http::{BodyFilter, LoadContext, Location, Module, ResponseFilter};

const DAY_SECONDS: i64 = 24 * 60 * 60;
/// The last second of the year 9999, which is the latest that an HTTP date can show.
const LATEST_DATE: i64 = 253_402_300_799;
/// The `Expires` and the `max-age` that nginx gives `expires max`: the end of 2037, and ten years.
const MAX_EXPIRY: (i64, i64) = (2_145_916_555, 3650 * DAY_SECONDS);

/// The `expires` that applies in a block.
#[derive(Clone, Default)]
pub(super) enum Expires {
    #[default]
    Off,
    Fixed(Expiry),
    /// A value with variables, which is parsed for each response.
    Variable {
        value: Template,
        is_from_modification: bool,
    },
}

/// When a response expires. The numbers are seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Expiry {
    Epoch,
    Max,
    AfterNow(i64),
    AfterModification(i64),
    /// At the next time that it is this long after midnight in UTC.
    Daily(i64),
}

impl Module for Expires {
    const DIRECTIVES: &[DirectiveSpec] = &[DirectiveSpec::new("expires", Context::INHERITED)];

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        let Some(directive) = block.single("expires")? else { return Ok(()) };
        let (word, is_from_modification) = match directive.first_arg_and_rest(2)? {
            (word, []) => (word, false),
            (first, [word]) if first.text() == "modified" => (word, true),
            (first, _) => return Err(first.expected("\"modified\" before the time, or one argument alone")),
        };
        *self = if word.has_variable() {
            Expires::Variable {
                value: context.variables.compile(word, Stage::Response)?,
                is_from_modification,
            }
        } else if word.text() == "off" && !is_from_modification {
            Expires::Off
        } else {
            let forms = "a time such as 30d or -1, or without \"modified\" also @15h30m, epoch, max or off";
            Expires::Fixed(
                Expiry::parse(word.text(), is_from_modification).ok_or_else(|| word.expected(forms))?,
            )
        };
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        if !matches!(self, Expires::Off) {
            location.add_filter(self.clone());
        }
    }
}

impl Expiry {
    fn parse(text: &str, is_from_modification: bool) -> Option<Expiry> {
        let parse_seconds = |text: &str| {
            let time = values::parse_time(text).filter(|_| !text.contains("ms"))?;
            i64::try_from(time.as_secs()).ok()
        };
        let parse_offset = || match text.strip_prefix('-') {
            Some(time) => parse_seconds(time).map(|seconds| -seconds),
            None => parse_seconds(text.strip_prefix('+').unwrap_or(text)),
        };
        if is_from_modification {
            return parse_offset().map(Expiry::AfterModification);
        }
        if let Some(time_of_day) = text.strip_prefix('@') {
            return parse_seconds(time_of_day).filter(|&seconds| seconds <= DAY_SECONDS).map(Expiry::Daily);
        }
        match text {
            "epoch" => Some(Expiry::Epoch),
            "max" => Some(Expiry::Max),
            _ => parse_offset().map(Expiry::AfterNow),
        }
    }

    /// Returns the time for `Expires`, and the `max-age`, which is negative for `no-cache`. Times are in seconds
    /// since 1970.
    fn resolve(self, now: i64, modified: Option<i64>) -> (i64, i64) {
        match self {
            Expiry::Epoch => (1, -1),
            Expiry::Max => MAX_EXPIRY,
            Expiry::AfterNow(offset) | Expiry::AfterModification(offset @ 0) => (now + offset, offset),
            Expiry::AfterModification(offset) => {
                let time = modified.unwrap_or(now) + offset;
                (time, if offset < 0 { offset } else { time - now })
            }
            Expiry::Daily(time_of_day) => {
                let wait = (time_of_day - now - 1).rem_euclid(DAY_SECONDS) + 1;
                (now + wait, wait)
            }
        }
    }
}

impl Expires {
    /// Returns the expiry of a response. As in nginx, a variable whose value is not valid means `off`.
    fn expiry(&self, scope: &Scope<'_>) -> Option<Expiry> {
        match self {
            Expires::Off => None,
            Expires::Fixed(expiry) => Some(*expiry),
            Expires::Variable { value, is_from_modification } => {
                Expiry::parse(std::str::from_utf8(&value.render(scope)).ok()?, *is_from_modification)
            }
        }
    }
}

impl ResponseFilter for Expires {
    fn filter_head(
        &self,
        scope: Scope<'_>,
        head: &mut ResponseHeader,
    ) -> pingora::Result<Option<Box<dyn BodyFilter>>> {
        if !is_success_or_redirect(head.status) {
            return Ok(None);
        }
        let Some(expiry) = self.expiry(&scope.with_response(head)) else { return Ok(None) };
        let modified = match expiry {
            Expiry::AfterModification(_) => head.headers.get(LAST_MODIFIED).and_then(parse_date),
            _ => None,
        };
        let (time, max_age) = expiry.resolve(unix_seconds(SystemTime::now()), modified.map(unix_seconds));

        head.insert_header("Expires", format_date(time))?;
        if max_age < 0 {
            head.insert_header("Cache-Control", "no-cache")?;
        } else {
            head.insert_header("Cache-Control", format!("max-age={max_age}"))?;
        }
        Ok(None)
    }
}

fn unix_seconds(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64
}

fn format_date(unix_seconds: i64) -> String {
    httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(unix_seconds.clamp(0, LATEST_DATE) as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daily_time_is_always_in_the_future() {
        let noon = Expiry::parse("@12h", false).unwrap();
        assert_eq!(noon.resolve(43_199, None), (43_200, 1));
        assert_eq!(noon.resolve(43_200, None), (129_600, DAY_SECONDS));
        assert_eq!(Expiry::parse("@24h1s", false), None);
    }

    #[test]
    fn any_mangled_value_is_refused_or_gives_a_valid_date() {
        let pieces = ["@", "-", "+", "0", "99", "18446744073709551615", "y", "M", "h", "ms", " ", "é", "max"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..6)).map(|_| random.choice(pieces).unwrap()).collect();
            if let Some(expiry) = Expiry::parse(&text, random.bool()) {
                let (time, _) = expiry.resolve(1_800_000_000, random.choice([0, LATEST_DATE]));
                assert!(httpdate::parse_http_date(&format_date(time)).is_ok(), "{text}");
            }
        }
    }
}
