//! OpenTelemetry's protocol, OTLP, as protobuf over HTTP.
//!
//! | Module | Job |
//! |---|---|
//! | [`request`] | Grouping data points by metric into the body of a request |
//! | [`points`] | A series as a *data point* |
//! | [`exponential`] | Converting native buckets to those of OTLP's exponential histogram |
//! | [`reply`] | Reading what the receiver answers |
//! | [`tag`] | The numbers of the messages' fields |

mod exponential;
mod points;
pub(super) mod reply;
pub(super) mod request;
mod tag;
