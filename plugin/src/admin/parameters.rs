//! Reads the query string of a request to the admin server.
//!
//! A handler takes each parameter that it knows out of a [`QueryParameters`], and then calls
//! [`QueryParameters::reject_remaining`]. A misspelt parameter is thus an error, and is not silently ignored.

use std::ops::{Range, RangeInclusive};

use shmeter::store::Millis;

use super::time::parse_timestamp;

/// The default of the `top` parameter, which is how many entries to return from the endpoints that rank label
/// values or tenants.
pub(super) const DEFAULT_TOP: usize = 10;
/// The greatest value of the `top` parameter on those endpoints.
pub(super) const MAX_TOP: usize = 100;

/// A parameter `label.NAME=VALUE` selects the series whose label `NAME` has the value `VALUE`.
const LABEL_PREFIX: &str = "label.";
/// A parameter `field.NAME=VALUE` selects the events whose field `NAME` has the value `VALUE`.
const FIELD_PREFIX: &str = "field.";

/// What is wrong with a query string. The client gets the message with the status 400.
#[derive(Debug, thiserror::Error)]
pub(super) enum ParameterError {
    #[error("the parameter {name:?} is missing")]
    Missing { name: &'static str },

    #[error("the parameter {name:?} is given twice")]
    Repeated { name: &'static str },

    #[error("{name}={value:?} is not {expected}")]
    Invalid { name: &'static str, value: String, expected: String },

    #[error("unexpected parameter {name:?}; give {expected}")]
    Unexpected { name: String, expected: &'static str },

    #[error("\"from\" is after \"to\"")]
    ReversedTimeRange,

    #[error("give only one period: day, month, or from with to")]
    SeveralPeriods,
}

/// The decoded parameters of a query string that have not been taken yet.
pub(super) struct QueryParameters {
    /// Names and values, in the order of the query string.
    pairs: Vec<(String, String)>,
}

impl QueryParameters {
    /// Decodes `query`, which is the part of a request's target after the `?`.
    pub(super) fn parse(query: &[u8]) -> QueryParameters {
        QueryParameters { pairs: form_urlencoded::parse(query).into_owned().collect() }
    }

    /// Takes every value of a parameter that may be repeated.
    pub(super) fn take_all(&mut self, name: &str) -> Vec<String> {
        let taken = self.pairs.extract_if(.., |(key, _)| key == name);
        taken.map(|(_, value)| value).collect()
    }

    /// Takes every `label.NAME=VALUE` parameter, and returns the pairs of `NAME` and `VALUE`.
    pub(super) fn take_labels(&mut self) -> Vec<(String, String)> {
        self.take_prefixed(LABEL_PREFIX)
    }

    /// Takes every `field.NAME=VALUE` parameter, and returns the pairs of `NAME` and `VALUE`.
    pub(super) fn take_fields(&mut self) -> Vec<(String, String)> {
        self.take_prefixed(FIELD_PREFIX)
    }

    fn take_prefixed(&mut self, prefix: &str) -> Vec<(String, String)> {
        let taken = self.pairs.extract_if(.., |(key, _)| key.starts_with(prefix));
        taken.map(|(key, value)| (key[prefix.len()..].to_owned(), value)).collect()
    }

    /// Takes a parameter that may be given at most once.
    pub(super) fn take_optional(&mut self, name: &'static str) -> Result<Option<String>, ParameterError> {
        let mut values = self.take_all(name);
        if values.len() > 1 {
            return Err(ParameterError::Repeated { name });
        }
        Ok(values.pop())
    }

    /// Takes a parameter that must be given exactly once.
    pub(super) fn take_required(&mut self, name: &'static str) -> Result<String, ParameterError> {
        self.take_optional(name)?.ok_or(ParameterError::Missing { name })
    }

    /// Takes an optional parameter, and converts it with `parse`. An empty value counts as not given.
    ///
    /// If `parse` returns `None`, the error says that the value "is not `expected`".
    pub(super) fn take_parsed<T>(
        &mut self,
        name: &'static str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, ParameterError> {
        let value = self.take_optional(name)?.unwrap_or_default();
        if value.is_empty() {
            return Ok(None);
        }
        match parse(&value) {
            Some(parsed) => Ok(Some(parsed)),
            None => Err(ParameterError::Invalid { name, value, expected: expected.to_owned() }),
        }
    }

    /// Takes an optional parameter that is a whole number within `range`.
    pub(super) fn take_count(
        &mut self,
        name: &'static str,
        range: RangeInclusive<usize>,
    ) -> Result<Option<usize>, ParameterError> {
        let expected = format!("a whole number from {} to the limit of {}", range.start(), range.end());
        self.take_parsed(name, &expected, |text| text.parse().ok().filter(|count| range.contains(count)))
    }

    /// Takes the parameters `from` and `to`. The range is unbounded at an end that is not given.
    pub(super) fn take_time_range(&mut self) -> Result<Range<Millis>, ParameterError> {
        let expected = "a time in Unix milliseconds or RFC 3339";
        let from = self.take_parsed("from", expected, parse_timestamp)?.unwrap_or(Millis::MIN);
        let to = self.take_parsed("to", expected, parse_timestamp)?.unwrap_or(Millis::MAX);
        if from > to {
            return Err(ParameterError::ReversedTimeRange);
        }
        Ok(from..to)
    }

    /// Fails if any parameter has not been taken. `expected` lists the endpoint's parameters for the error.
    pub(super) fn reject_remaining(self, expected: &'static str) -> Result<(), ParameterError> {
        match self.pairs.into_iter().next() {
            Some((name, _)) => Err(ParameterError::Unexpected { name, expected }),
            None => Ok(()),
        }
    }
}
