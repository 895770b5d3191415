//! Conditional requests: comparing a request's `If-` headers with a file's `ETag` and `Last-Modified`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::{IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE};
use http::{HeaderMap, HeaderValue, StatusCode};
use shmeter_pingora::syntax::{Result, Word};
use shmeter_pingora::vars::{Text, append_display};

use crate::http::header::{header_value, list_items, parse_date};

/// The last second of the year 9999, after which HTTP has no dates.
const LATEST_TIME: i64 = 253_402_300_799;

/// The setting of `if_modified_since`, which says what dates in that header mean "not modified".
#[derive(Clone, Copy, Default)]
pub(super) enum IfModifiedSince {
    Off,
    /// Only the file's own time.
    #[default]
    Exact,
    /// The file's time, or any later one.
    Before,
}

impl IfModifiedSince {
    pub(super) fn parse(word: &Word) -> Result<IfModifiedSince> {
        match word.text() {
            "off" => Ok(IfModifiedSince::Off),
            "exact" => Ok(IfModifiedSince::Exact),
            "before" => Ok(IfModifiedSince::Before),
            _ => Err(word.expected("off, exact or before")),
        }
    }
}

/// What identifies one version of a file.
pub(super) struct Validators {
    modified: SystemTime,
    /// `None` under `etag off`.
    pub(super) etag: Option<HeaderValue>,
}

impl Validators {
    /// Creates the validators of a file. The tag has nginx's form, so that what clients have cached from nginx
    /// stays valid.
    pub(super) fn new(modified: i64, size: u64, has_etag: bool) -> Validators {
        let etag = has_etag.then(|| {
            let mut text = Text::new();
            append_display(format_args!("\"{modified:x}-{size:x}\""), &mut text);
            header_value(&text)
        });
        Validators { modified: http_time(modified), etag }
    }

    /// Returns the value of `Last-Modified`.
    pub(super) fn last_modified(&self) -> HeaderValue {
        let mut text = Text::new();
        append_display(httpdate::HttpDate::from(self.modified), &mut text);
        header_value(&text)
    }

    /// Returns 412 or 304, if the request's conditions call for that in place of the file.
    pub(super) fn evaluate(&self, headers: &HeaderMap, setting: IfModifiedSince) -> Option<StatusCode> {
        if let Some(date) = headers.get(IF_UNMODIFIED_SINCE)
            && parse_date(date).is_none_or(|time| time < self.modified)
        {
            return Some(StatusCode::PRECONDITION_FAILED);
        }
        if let Some(tags) = headers.get(IF_MATCH)
            && !self.is_listed(tags, |tag| tag)
        {
            return Some(StatusCode::PRECONDITION_FAILED);
        }

        let has_same_date = headers.get(IF_MODIFIED_SINCE).map(|date| self.is_unmodified(date, setting));
        let has_same_tag = headers.get(IF_NONE_MATCH).map(|tags| self.is_listed(tags, without_weak_mark));
        // As in nginx, if the request has both headers, both must match.
        match (has_same_date, has_same_tag) {
            (None, None) | (Some(false), _) | (_, Some(false)) => None,
            _ => Some(StatusCode::NOT_MODIFIED),
        }
    }

    /// Returns whether the request has no `If-Range`, or has one that names this version of the file.
    pub(super) fn allows_range(&self, headers: &HeaderMap) -> bool {
        match headers.get(IF_RANGE) {
            None => true,
            Some(tag) if tag.as_bytes().ends_with(b"\"") => self.etag.as_ref() == Some(tag),
            Some(date) => parse_date(date) == Some(self.modified),
        }
    }

    fn is_unmodified(&self, date: &HeaderValue, setting: IfModifiedSince) -> bool {
        parse_date(date).is_some_and(|time| match setting {
            IfModifiedSince::Off => false,
            IfModifiedSince::Exact => time == self.modified,
            IfModifiedSince::Before => time >= self.modified,
        })
    }

    /// Returns whether `tags` is `*` or has the file's tag. Each tag goes through `prepare` before it is
    /// compared.
    fn is_listed(&self, tags: &HeaderValue, prepare: fn(&[u8]) -> &[u8]) -> bool {
        if tags == "*" {
            return true;
        }
        let Some(etag) = &self.etag else { return false };
        list_items(tags.as_bytes()).any(|tag| prepare(tag) == etag.as_bytes())
    }
}

/// Converts seconds since 1970 to the nearest time that HTTP can express.
pub(super) fn http_time(seconds: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds.clamp(0, LATEST_TIME).unsigned_abs())
}

fn without_weak_mark(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_http_cannot_express_is_clamped() {
        assert_eq!(Validators::new(-5, 0, true).last_modified(), "Thu, 01 Jan 1970 00:00:00 GMT");
        assert_eq!(Validators::new(i64::MAX, 0, true).last_modified(), "Fri, 31 Dec 9999 23:59:59 GMT");
    }

    #[test]
    fn mangled_conditions_cause_no_panic_and_mangled_tags_do_not_match() {
        let validators = Validators::new(784_111_777, 16, true);
        let etag = "\"2ebc98a1-10\"";
        let samples = [
            etag,
            "Sun, 06 Nov 1994 08:49:37 GMT",
            "Sunday, 06-Nov-94 08:49:37 GMT",
            "Sun Nov  6 08:49:37 1994",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut text = samples[random.usize(..samples.len())].as_bytes().to_vec();
            let position = random.usize(..text.len());
            text[position] = random.u8(b' '..);
            let Ok(value) = HeaderValue::from_bytes(&text) else { continue };
            for name in [IF_MATCH, IF_NONE_MATCH, IF_MODIFIED_SINCE, IF_UNMODIFIED_SINCE, IF_RANGE] {
                let headers = HeaderMap::from_iter([(name.clone(), value.clone())]);
                validators.allows_range(&headers);
                let status = validators.evaluate(&headers, IfModifiedSince::Before);
                if name == IF_NONE_MATCH {
                    assert_eq!(status.is_some(), value == etag);
                }
            }
        }
    }
}
