//! A lock-free dictionary in a memory-mapped file, shared by any number of processes.
//!
//! Keys are byte strings and values are atomic 64-bit words. Killing or stopping a process at any
//! instruction leaves the others running and the file usable, because the file's contents include no lock.
//!
//! ```
//! use shmeter_shm::{Dict, Zone};
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("app.zone");
//!
//! let zone = Zone::open(&path, 1 << 20)?;
//! let visits = Dict::open(&zone, "visits", None)?;
//! visits.incr("home", 1)?;
//! assert_eq!(visits.get("home"), Some(1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # The main types
//!
//! - A [`Zone`] is the file, mapped into this process. It contains any number of tables.
//! - A [`Table`] contains *records*. Each record has a key, which is a list of byte strings, and a
//!   value, which is an array of atomic 64-bit words. [`Dict`] is a simple table of integers.
//! - [`Semaphores`] is a table that caps how many things each key has in progress.
//! - A [`Reclaimer`] expires records and frees the space of deleted ones. Writing to a table never does
//!   that, so one of the zone's processes must run a reclaimer.
//! - A [`View`] lists the contents of a zone, and can do so without write access.
//!
//! # Caveats
//!
//! - The crate needs 64-bit Linux, with `/proc` mounted.
//! - If a process is stopped (by `SIGSTOP` or a debugger) in the middle of a write, no space is freed
//!   until that process continues or dies.
//! - Writes are not synced to disk, so a power cut can damage a zone. The next process to open a
//!   damaged zone renames it and starts with an empty one.
//! - Truncating the file of a zone that is in use kills the processes that use it with `SIGBUS`.
//! - The first process to open a zone checks it for damage. If that process is stopped during the check,
//!   other processes that open the zone wait for it.
//! - A forked child may use its parent's [`Zone`], provided that no thread was using the zone at the
//!   time of the fork. Each process needs one of the zone's fixed number of [thread slots](Zone::slots),
//!   the entries in which threads show that they are using records. If all are taken, the child waits for
//!   one.
//! - A forked child inherits the file lock that shows that its parent is alive. If the parent dies, the zone
//!   therefore treats it as alive until the child first uses the zone or executes another program.
//! - Fork before creating a [`Reclaimer`]. A child would keep the reclaimer's file lock, and so keep
//!   any other process from becoming the reclaimer.

// The source has three layers. `raw` has the lock-free protocols, over slices of atomics. `file` turns
// a file into those slices. The other modules build the public API on those two.

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("shmeter-shm needs 64-bit Linux");

mod attachment;
mod chain_index;
#[cfg(test)]
mod crash_points;
#[cfg(test)]
mod crash_tests;
mod dict;
mod entry;
mod error;
mod file;
mod fork;
mod hold;
mod key_buffer;
mod limits;
mod open;
mod pages;
mod pin;
mod raw;
mod read_only;
mod reclaimer;
mod record_handle;
mod semaphore;
mod shared_slot;
mod slot_cache;
mod sync;
mod table;
mod table_info;
mod thread_slot;
mod usage;
mod view;
mod zone;

#[doc(hidden)]
pub use chain_index::ChainIndex;
pub use dict::Dict;
pub use entry::Entry;
pub use error::Error;
pub use file::fs::trust_zones_of;
pub use file::verify::{Report, verify};
pub use hold::Hold;
pub use open::{OpenOptions, Origin};
#[doc(hidden)]
pub use pages::discard_pages;
pub use raw::heap::Priority;
pub use raw::insert::InsertError;
pub use raw::key::{KeyPart, KeyParts};
pub use raw::record::TableId;
pub use raw::sweep::Progress;
pub use reclaimer::Reclaimer;
pub use record_handle::RecordHandle;
pub use semaphore::Semaphores;
pub use table::{Create, Table, TableOptions};
pub use table_info::TableInfo;
pub use usage::Usage;
pub use view::{Holds, Stride, View};
pub use zone::Zone;

/// The former name of [`RecordHandle`].
#[deprecated(note = "renamed to `RecordHandle`")]
pub type Kept = RecordHandle;
// This is a re-export, because `use Refusal::Full` would not work through a type alias.
/// The former name of [`InsertError`].
#[deprecated(note = "renamed to `InsertError`")]
pub use raw::insert::InsertError as Refusal;
