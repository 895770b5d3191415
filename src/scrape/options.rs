//! [`Scrape`], the options of one scrape. An HTTP handler builds it from the request's `Accept` and
//! `Accept-Encoding` headers and its query, and passes it to a [`Scraper`](crate::Scraper).

use super::format::Format;

/// What a scrape asks for. The default is every metric, as uncompressed Prometheus text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scrape {
    pub(super) format: Format,
    pub(super) gzip: bool,
    /// The names that select metrics, sorted for binary search. An empty list selects every metric.
    names: Vec<String>,
}

impl Scrape {
    /// Chooses the format of the output.
    #[must_use]
    pub fn format(mut self, format: Format) -> Scrape {
        self.format = format;
        self
    }

    /// Chooses whether to compress the output with gzip.
    #[must_use]
    pub fn gzip(mut self, gzip: bool) -> Scrape {
        self.gzip = gzip;
        self
    }

    /// Limits the scrape to the metrics with these names. An empty list means every metric.
    ///
    /// The name of one of a metric's samples, such as `latency_sum`, selects the whole metric.
    #[must_use]
    pub fn only(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Scrape {
        self.names = names.into_iter().map(Into::into).collect();
        self.names.sort_unstable();
        self
    }

    /// Returns the `Content-Type` of the output.
    pub fn content_type(&self) -> &'static str {
        self.format.content_type()
    }

    /// Returns whether the scrape includes a metric, given the names of that metric and of its samples.
    pub(super) fn selects(&self, mut metric_names: impl Iterator<Item = String>) -> bool {
        self.names.is_empty() || metric_names.any(|name| self.names.binary_search(&name).is_ok())
    }
}
