//! The control block: the zone's global variables, which lie in the first page of its file.
//!
//! ```text
//! offset   0 | epoch, alone in its cache line                                                                  |
//!         64 | last owner id, declarations, clock, stalled threads, two audit flags, checksum, deletion notice |
//!        128 | the allocator's cursors: 4 areas, each with 64 cursors of 32 bits                               |
//! ```
//!
//! The order and sizes of the fields are part of the file format. Their comments use these terms:
//!
//! - A *record* is one key with its value, and a *table* is a named set of records.
//! - The *heap* is the part of the file in which records are allocated.
//! - The *reclaimer* expires records and frees their space. A zone has at most one at a time.

use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU32, AtomicU64};

/// The number of granules (32-byte units of allocation) in a *block* of the heap. The allocator's bitmap has
/// a bit for each granule, so one 64-bit word of it covers one block.
pub(crate) const BLOCK_GRANULES: usize = 64;
/// The number of *areas* that the heap is divided into, one for each priority of allocation. All but the
/// first are reserves, which ordinary records cannot use.
pub(crate) const AREA_COUNT: usize = 4;

/// Keeps a value on cache lines of its own, so that writes to neighbouring fields do not slow the threads
/// that read the value.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct CacheAligned<T>(pub(crate) T);

/// The zone's global variables.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Control {
    /// A counter that the reclaimer advances before it frees records. Each thread copies it while it uses
    /// records, which *pins* the thread, so that the reclaimer can tell which threads to wait for. See
    /// `epoch.rs`.
    pub(crate) epoch: CacheAligned<AtomicU64>,
    /// The id that was given to the process that opened the zone most recently. See `owner.rs`.
    pub(crate) last_owner_id: AtomicU64,
    /// How many times any table has been declared (opened with `Zone::table`). Each declaration takes the
    /// next number, which shows in what order tables were last declared.
    pub(crate) declarations: AtomicU64,
    /// For how many milliseconds the zone has had a reclaimer. Expiry is measured on this clock.
    pub(crate) clock: AtomicU64,
    /// How many threads have kept the reclaimer waiting for over a second. It is stored here so that any
    /// process can report it.
    pub(crate) stalled_threads: AtomicU64,
    /// Nonzero when the reclaimer should *audit*: look for allocated space that belongs to no record. A
    /// process leaves such space if it dies between allocating a record and linking it in. See `audit.rs`.
    audit_requested: AtomicU64,
    /// Nonzero during an audit, when only the reclaimer may free space. If another thread freed some, the
    /// audit could free it a second time, when a new record may be using it.
    audit_running: AtomicU64,
    /// The checksum of the contents, from when the zone was closed. It is 0 while the zone is open, and
    /// stays 0 if the last user does not close the zone cleanly.
    pub(crate) close_checksum: AtomicU64,
    /// Nonzero if a record has been deleted since the reclaimer last looked. This is only a hint (see `plan.rs`),
    /// because to shmeter 0.1.0 the word is padding.
    deletion_notice: AtomicU64,
    /// Where the search for free space starts, in each area of the heap.
    pub(crate) cursors: CacheAligned<[Cursors; AREA_COUNT]>,
}

// The audit flags are `Relaxed`. Before the reclaimer relies on other threads having seen a flag change, it
// advances the epoch and waits for the pinned threads.
impl Control {
    /// Asks the reclaimer to look for leaked space.
    pub(crate) fn request_audit(&self) {
        self.audit_requested.store(1, Relaxed);
    }

    pub(crate) fn is_audit_requested(&self) -> bool {
        self.audit_requested.load(Relaxed) != 0
    }

    pub(crate) fn clear_audit_request(&self) {
        self.audit_requested.store(0, Relaxed);
    }

    /// Clears the request for an audit, and returns whether there was one.
    pub(crate) fn take_audit_request(&self) -> bool {
        self.audit_requested.swap(0, Relaxed) != 0
    }

    pub(crate) fn is_audit_running(&self) -> bool {
        self.audit_running.load(Relaxed) != 0
    }

    pub(crate) fn set_audit_running(&self, is_running: bool) {
        self.audit_running.store(is_running.into(), Relaxed);
    }

    /// Tells the reclaimer that the caller has deleted a record. The caller must be pinned since before the
    /// deletion, so that the reclaimer notices if the caller dies before this call.
    pub(crate) fn post_deletion_notice(&self) {
        // Release pairs with the Acquire in `take_deletion_notice`, so that the sweep finds the record dead.
        self.deletion_notice.fetch_or(1, Release);
    }

    /// Returns whether a record has been deleted since the previous call.
    pub(crate) fn take_deletion_notice(&self) -> bool {
        self.deletion_notice.swap(0, Acquire) != 0
    }
}

/// The allocator's search positions in one area of the heap.
///
/// The cursor at index `n - 1` is a block before which there is thought to be no run of `n` free
/// granules. Starting there makes an allocation take amortized constant time, and lets a full area
/// refuse at once. Cursors are only hints, so they are always accessed with `Relaxed`.
#[repr(C)]
pub(crate) struct Cursors(pub(super) [AtomicU32; BLOCK_GRANULES]);

impl Default for Cursors {
    fn default() -> Self {
        Cursors(std::array::from_fn(|_| AtomicU32::new(0)))
    }
}
