//! How this crate lays out its data in the zone, the memory-mapped file that all processes share.
//!
//! The crate `shmeter-shm` divides a zone into named *tables*. A table holds *records*, each with a
//! key (a list of byte strings) and a value (an array of atomic 64-bit *words*). This module gives
//! those names, keys and words their meaning.
//!
//! A zone outlives the processes that use it, and an upgraded program opens the zone that its
//! predecessor left. So everything here is a stored format, `serde` names included, and must not change.
//!
//! | Module | Defines |
//! |---|---|
//! | [`table_kind`] | What a table is for, as told by its name |
//! | [`catalogue`] | How a zone's list of metrics is derived from its tables |
//! | [`kind`], [`shape`], [`limits`] | A metric's type, labels and buckets |
//! | [`value`], [`native`] | The words of a series |
//! | [`exemplar`] | The words of an exemplar |
//! | [`meter`] | The tables that hold usage for billing |
//! | [`tracking`] | Whether a table is flushed to the store, and in which windows |
//! | [`journal`] | The queue of changes that wait for the store |
//! | [`store_schema`], [`description`] | A metric as the store knows it, and the zone's copy of that |

pub(crate) mod catalogue;
pub(crate) mod description;
pub(crate) mod exemplar;
pub(crate) mod journal;
pub(crate) mod kind;
pub(crate) mod limits;
pub(crate) mod meter;
pub(crate) mod native;
pub(crate) mod quota;
pub(crate) mod shape;
pub(crate) mod store_schema;
pub(crate) mod table_kind;
pub(crate) mod tracking;
pub(crate) mod value;
