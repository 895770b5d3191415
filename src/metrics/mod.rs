//! Declaring metrics in a zone, writing to them, and reading them back as values.
//!
//! The *zone* is the memory-mapped file that all processes share. A *series* is one combination of a
//! metric's label values, and is one record in the zone. A *table* is a named set of such records.
//!
//! | Module | Job |
//! |---|---|
//! | [`registry`] | [`Metrics`](crate::Metrics), through which a program declares its metrics |
//! | [`spec`], [`schema`] | What a declaration says, and whether it is valid alone and beside the others |
//! | [`declarations`] | Creating a metric's tables in the zone |
//! | [`counter`], [`gauge`], [`in_flight`], [`histogram`], [`summary`], [`events`] | The handles to write through |
//! | [`family`], [`series_handle`], [`common_methods`] | What those handles share: finding or creating a series |
//! | [`labels`], [`exemplar`] | Label values, and writing exemplars |
//! | [`self_metrics`] | The metrics that this crate keeps about itself |
//! | [`overridable`] | Built-in metrics that give up their name to a user's metric |
//! | [`replaced`] | Deciding between two declarations of a metric, where no master process does |
//! | [`survey`], [`cardinality`], [`manage`] | Reading, listing and deleting metrics by name |

pub(crate) mod cardinality;
mod common_methods;
pub(crate) mod counter;
mod declarations;
pub(crate) mod events;
mod exemplar;
mod family;
pub(crate) mod gauge;
pub(crate) mod histogram;
pub(crate) mod in_flight;
pub(crate) mod labels;
mod llm_usage_errors;
mod manage;
pub(crate) mod overridable;
mod registry;
pub(crate) mod replaced;
pub(crate) mod schema;
pub(crate) mod self_metrics;
mod series_handle;
pub(crate) mod spec;
pub(crate) mod summary;
pub(crate) mod survey;

pub use manage::MetricInfo;
pub use registry::Metrics;
