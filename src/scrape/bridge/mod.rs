//! Exchanges metrics with the `prometheus` crate, for programs that use both libraries. [`import`] adds a
//! registry's metrics to the zone's scrapes, and [`export`] adds the zone's metrics to a registry.
//!
//! The `prometheus` crate has two versions of its data model, and picks one by its `protobuf` feature. Any
//! crate in a build can turn that feature on, so this module uses only the methods that both versions have.

mod export;
mod import;
