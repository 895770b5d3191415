//! A lock-free dictionary in a memory-mapped file, shared by any number of processes.
//!
//! Keys are byte strings and values are atomic words. Killing or stopping a process at any
//! instruction leaves the others running and the file usable, because no lock lives in it.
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
//! - A [`Zone`] is the file. It holds any number of [`Table`]s, and [`Dict`] is the simplest kind.
//! - Writers never free anything. Some process must run a [`Reclaimer`] for records to expire and
//!   for the space of deleted ones to return.
//! - A [`View`] walks a zone, and can do so without write access.
//!
//! # Caveats
//!
//! - Linux only, on 64-bit machines, with `/proc` mounted.
//! - A process that is stopped in the middle of a write delays reclaim until it goes on or dies.
//! - Nothing is synced to disk, so a power cut can damage a zone. The next open sets it aside.
//! - Whoever truncates a zone in use ends its users with `SIGBUS`.
//! - A process that is stopped while it checks a zone, on opening it, holds up others who open it.
//! - A forked child may use its parent's [`Zone`] if no thread was using it at the fork, and waits
//!   if no slot is free. Until the child first uses it, or runs another program, the parent counts
//!   as alive. Fork before making a [`Reclaimer`], whose lock the child would keep.

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("shmeter-shm needs 64-bit Linux");

#[cfg(test)]
mod crash_tests;
mod dict;
mod error;
mod file;
mod pin;
mod raw;
mod reclaimer;
mod sync;
mod table;
mod view;
mod zone;

pub use dict::Dict;
pub use error::Error;
pub use file::open::{OpenOptions, Origin};
pub use file::verify::{Report, verify};
pub use raw::heap::Priority;
pub use raw::index::InsertError;
pub use raw::key::{KeyPart, KeyParts};
pub use raw::record::TableId;
pub use raw::sweep::Progress;
pub use reclaimer::Reclaimer;
pub use table::{Create, Hold, RecordHandle, Table, TableOptions};
pub use view::{Entry, Holds, Stride, TableInfo, Usage, View};
pub use zone::Zone;

/// The former name of [`RecordHandle`].
#[deprecated(note = "renamed to `RecordHandle`")]
pub type Kept = RecordHandle;
// This is a re-export, because `use Refusal::Full` would not work through a type alias.
/// The former name of [`InsertError`].
#[deprecated(note = "renamed to `InsertError`")]
pub use raw::index::InsertError as Refusal;
