//! The lock-free protocols of a zone, written against slices of atomics.
//!
//! A zone is a chained hash table in memory that several processes share. The code in this folder
//! knows nothing about files, processes or clocks, which lets `tests/loom.rs` include the folder
//! and run the same code on loom's atomics. For that reason, the only module that it may import
//! from outside the folder is `crate::sync`.
//!
//! Nothing here is `unsafe`. Every offset that is read from the zone goes through a bounds check,
//! so a damaged zone can give wrong answers but cannot cause an invalid memory access.
//!
//! - A *record* is one key and its value, such as one series of a metric.
//! - A *table* is a named set of records. All tables share the zone's one hash table.
//! - A *chain* is the linked list of the records in one hash bucket.
//! - The *reclaimer* is the one party per zone that removes expired records and frees their space.
//!
//! Each module uses only modules that are listed above it here.
//!
//! | Module | Subject |
//! |---|---|
//! | [`record`] | The layout of one key and its value, and the states that a record goes through |
//! | [`key`] | How byte strings are encoded as the 64-bit words of a key |
//! | [`hash`] | The hash that chooses a key's chain |
//! | [`owner`] | The identity of a process that uses the zone |
//! | [`slot`] | The cache line in which a thread shows that it is using records |
//! | [`control`] | The zone's global variables |
//! | [`memory`] | All the regions of a zone, as one value |
//! | [`heap`] | Allocating and freeing the space of records |
//! | [`epoch`] | Deciding when freed space may be used again |
//! | [`cached_ref`] | Remembering a record's location between writes |
//! | [`descriptor`] | The settings and counts that the zone stores for each table |
//! | [`changes`] | Tracking which records have been written |
//! | [`walk`] | Visiting the records of many chains |
//! | [`index`] | Finding a record by its key, and unlinking a record |
//! | [`insert`] | Creating a record and linking it into its chain |
//! | [`catalogue`] | Declaring and finding tables |
//! | [`hold`] | Counts on a record, such as of open requests, that end when their process dies |
//! | [`audit`] | Finding space that a dead process leaked |
//! | [`plan`] | Choosing the chains that the reclaimer visits |
//! | [`retention`] | Deciding which records the reclaimer removes |
//! | [`sweep`] | The reclaimer's pass over all records, step by step |

pub(crate) mod audit;
pub(crate) mod cached_ref;
pub(crate) mod catalogue;
pub(crate) mod changes;
pub(crate) mod control;
pub(crate) mod descriptor;
pub(crate) mod epoch;
pub(crate) mod hash;
pub(crate) mod heap;
pub(crate) mod hold;
pub(crate) mod index;
pub(crate) mod insert;
pub(crate) mod key;
pub(crate) mod memory;
pub(crate) mod owner;
pub(crate) mod plan;
pub(crate) mod record;
pub(crate) mod retention;
pub(crate) mod slot;
pub(crate) mod sweep;
pub(crate) mod walk;
