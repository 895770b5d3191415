//! A request's query string, taken apart piece by piece. What is left over is a mistake.

use std::ops::{Range, RangeInclusive};

use shmeter::store::Millis;

use super::Reply;
use super::api::bad_request;

pub(super) struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub(super) fn of(query: &[u8]) -> Parameters {
        Parameters(form_urlencoded::parse(query).into_owned().collect())
    }

    pub(super) fn all(&mut self, name: &str) -> Vec<String> {
        self.0.extract_if(.., |(key, _)| key == name).map(|(_, value)| value).collect()
    }

    /// The name and value of each `label.NAME`.
    pub(super) fn labels(&mut self) -> Vec<(String, String)> {
        let labels = self.0.extract_if(.., |(key, _)| key.starts_with("label."));
        labels.map(|(key, value)| (key["label.".len()..].to_owned(), value)).collect()
    }

    pub(super) fn optional(&mut self, name: &str) -> Result<Option<String>, Reply> {
        let mut all = self.all(name);
        if all.len() > 1 {
            Err(bad_request(format!("the parameter {name:?} is given twice")))
        } else {
            Ok(all.pop())
        }
    }

    pub(super) fn required(&mut self, name: &str) -> Result<String, Reply> {
        self.optional(name)?.ok_or_else(|| bad_request(format!("the parameter {name:?} is missing")))
    }

    /// `what` completes "is not ...". An empty value is the same as none.
    pub(super) fn parsed<T>(
        &mut self,
        name: &str,
        what: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Reply> {
        let parse =
            |text: String| parse(&text).ok_or_else(|| bad_request(format!("{name}={text:?} is not {what}")));
        self.optional(name)?.filter(|text| !text.is_empty()).map(parse).transpose()
    }

    pub(super) fn count(&mut self, name: &str, range: RangeInclusive<usize>) -> Result<Option<usize>, Reply> {
        let what = format!("a whole number from {} to the limit of {}", range.start(), range.end());
        self.parsed(name, &what, |text| text.parse().ok().filter(|count| range.contains(count)))
    }

    /// `from` and `to`.
    pub(super) fn times(&mut self) -> Result<Range<Millis>, Reply> {
        // The `+` of an offset arrives as a space unless it was escaped.
        let stamp =
            |text: &str| text.replace(' ', "+").parse().or_else(|_| text.parse::<jiff::Timestamp>()).ok();
        let parse =
            |text: &str| text.parse().ok().or_else(|| Some(stamp(text)?.as_millisecond())).map(Millis);
        let mut time = |name| self.parsed(name, "a time in Unix milliseconds or RFC 3339", parse);
        let (from, to) = (time("from")?.unwrap_or(Millis::MIN), time("to")?.unwrap_or(Millis::MAX));
        if from > to { Err(bad_request("\"from\" is after \"to\"")) } else { Ok(from..to) }
    }

    /// `expected` completes "give ...".
    pub(super) fn finish(self, expected: &str) -> Result<(), Reply> {
        self.0.first().map_or(Ok(()), |(key, _)| {
            Err(bad_request(format!("unexpected parameter {key:?}; give {expected}")))
        })
    }
}
