//! The formats of a scrape, and choosing one.

/// A format that Prometheus can scrape. A sample has the same name in each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Prometheus text, version 0.0.4.
    #[default]
    Text,
    /// OpenMetrics 1.0, which also has exemplars.
    OpenMetrics,
    /// Prometheus's protobuf, which also has native histograms.
    Protobuf,
}

impl Format {
    /// The one that an `Accept` header prefers, or text if it names none.
    pub fn accepted(header: &str) -> Format {
        let offer = |offer: &str| {
            let mut parts = offer.split(';').map(str::trim);
            let media = parts.next()?.to_ascii_lowercase();
            let parameter = |name: &str| {
                let mut pairs = parts.clone().filter_map(|part| part.split_once('='));
                pairs
                    .find(|(own, _)| own.eq_ignore_ascii_case(name))
                    .map(|(_, value)| value.trim_matches('"'))
            };
            let format = match (&*media, parameter("version"), parameter("proto"), parameter("encoding")) {
                ("text/plain" | "text/*" | "*/*", ..) => Format::Text,
                ("application/openmetrics-text", None | Some("1.0.0" | "0.0.1"), ..) => Format::OpenMetrics,
                (
                    "application/vnd.google.protobuf",
                    _,
                    Some("io.prometheus.client.MetricFamily"),
                    Some("delimited"),
                ) => Format::Protobuf,
                _ => return None,
            };
            let weight: f32 = parameter("q").map_or(Some(1.0), |weight| weight.parse().ok())?;
            (weight > 0.0).then_some((format, weight))
        };
        let best = header
            .split(',')
            .filter_map(offer)
            .reduce(|best, next| if next.1 > best.1 { next } else { best });
        best.map(|(format, _)| format).unwrap_or_default()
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
