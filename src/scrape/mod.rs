//! Renders the metrics in a zone in the formats that Prometheus scrapes.
//!
//! | Module | Job |
//! |---|---|
//! | [`options`], [`mod@format`] | What a scrape asks for |
//! | [`scraper`] | Walking the zone, and deciding when each metric is written |
//! | [`pause`], [`stepped`] | Making a scrape a step at a time, inside an event loop |
//! | [`buffer`] | One metric's part of the output, while the walk collects it |
//! | [`text`], [`escape`] | A series of the zone as lines of text |
//! | [`protobuf`] | A series of the zone as a protobuf message |
//! | [`protobuf_stream`] | Writing a protobuf metric that is too large to hold |
//! | `series` | The series of a scrape one by one, for the push |
//! | [`exemplars`] | Finding the exemplars of each series |
//! | [`model`], [`family`] | Prometheus's data model, and writing a metric that is held in that form |
//! | [`typing`] | Which metrics OpenMetrics allows to have their own type |
//! | [`zone_gauges`] | The built-in gauges that each scrape computes |
//! | `bridge` | Exchanging metrics with the `prometheus` crate |

#[cfg(feature = "prometheus")]
mod bridge;
mod buffer;
mod escape;
mod exemplars;
mod family;
mod format;
pub(crate) mod model;
mod options;
mod pause;
mod protobuf;
mod protobuf_stream;
mod scraper;
#[cfg(feature = "http")]
pub(crate) mod series;
mod stepped;
mod text;
mod typing;
mod zone_gauges;

pub use format::Format;
pub use options::Scrape;
pub use scraper::Scraper;
pub use stepped::SteppedScrape;
