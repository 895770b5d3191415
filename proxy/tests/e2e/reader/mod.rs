//! Tests of the reader's HTTP server: scrapes, the API, and who may use them.

mod access;
mod api;
mod awkward_metrics;
mod collectors;
mod formats;
mod large_protobuf;
mod overload;
mod scrapes;
