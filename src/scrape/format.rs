//! The formats that a scrape can have, and choosing one from an HTTP `Accept` header.

/// A format that Prometheus can scrape. A sample has the same name in all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Prometheus's text format, version 0.0.4.
    #[default]
    Text,
    /// OpenMetrics 1.0, a text format that also carries exemplars.
    OpenMetrics,
    /// Prometheus's protobuf format, which carries exemplars and native histograms.
    Protobuf,
}

impl Format {
    /// Returns the format that the value of an `Accept` header gives the highest weight. Of formats with
    /// equal weights, the one that comes first in the header wins. If the header accepts none of the formats,
    /// this returns text.
    pub fn accepted(header: &str) -> Format {
        let mut best_format = Format::default();
        // A weight of 0 means "not acceptable", so only a higher weight can win.
        let mut best_weight = 0.0;
        for media_range in header.split(',').map(MediaRange::parse) {
            if let Some(format) = media_range.format()
                && let Some(weight) = media_range.weight()
                && weight > best_weight
            {
                best_format = format;
                best_weight = weight;
            }
        }
        best_format
    }

    pub(super) fn content_type(self) -> &'static str {
        match self {
            Format::Text => "text/plain; version=0.0.4; charset=utf-8",
            Format::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Format::Protobuf => {
                "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited"
            }
        }
    }
}

/// One element of an `Accept` header, such as `text/plain; version=0.0.4; q=0.5`.
struct MediaRange<'a> {
    /// The part before the first semicolon, in lower case.
    media_type: String,
    /// The rest, which is `name=value` pairs with semicolons between them.
    parameters: &'a str,
}

impl<'a> MediaRange<'a> {
    fn parse(text: &'a str) -> MediaRange<'a> {
        let (media_type, parameters) = text.split_once(';').unwrap_or((text, ""));
        MediaRange { media_type: media_type.trim().to_ascii_lowercase(), parameters }
    }

    /// Returns the value of the first parameter called `wanted`, without any quotes.
    fn parameter(&self, wanted: &str) -> Option<&'a str> {
        for parameter in self.parameters.split(';') {
            if let Some((name, value)) = parameter.trim().split_once('=')
                && name.eq_ignore_ascii_case(wanted)
            {
                return Some(value.trim_matches('"'));
            }
        }
        None
    }

    /// Returns the format that this element asks for, or `None` if it asks for something else.
    fn format(&self) -> Option<Format> {
        match self.media_type.as_str() {
            "text/plain" | "text/*" | "*/*" => Some(Format::Text),
            "application/openmetrics-text" => {
                let is_known_version = matches!(self.parameter("version"), None | Some("1.0.0" | "0.0.1"));
                is_known_version.then_some(Format::OpenMetrics)
            }
            "application/vnd.google.protobuf" => {
                let is_metric_family = self.parameter("proto") == Some("io.prometheus.client.MetricFamily");
                let is_delimited = self.parameter("encoding") == Some("delimited");
                (is_metric_family && is_delimited).then_some(Format::Protobuf)
            }
            _ => None,
        }
    }

    /// Returns the `q` parameter, which defaults to 1, or `None` if it is not a number.
    fn weight(&self) -> Option<f32> {
        match self.parameter("q") {
            Some(weight) => weight.parse().ok(),
            None => Some(1.0),
        }
    }
}
