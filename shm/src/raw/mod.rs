//! The lock-free protocols, written against slices of atomics.
//!
//! Nothing in here knows of files, processes or clocks, and nothing is `unsafe`: every offset read
//! from the zone goes through a bounds check, so damage can give wrong answers but no bad access.
//!
//! | Module | Answers |
//! |---|---|
//! | [`record`] | What does a record look like, and how does it change state? |
//! | [`key`] | How do byte strings become key words, and which chain do they go in? |
//! | [`index`] | How is a record found, published and unlinked? |
//! | [`heap`] | Where does its space come from? |
//! | [`epoch`] | When may that space be used again? |
//! | [`catalogue`] | Which tables are there? |
//! | [`changes`] | Which records have been written since they were last taken? |
//! | [`hold`] | How does a count die with its process? |
//! | [`sweep`] | What does the reclaimer do, step by step? |
//! | [`audit`] | How does it find space that a dead process took? |

pub(crate) mod audit;
pub(crate) mod catalogue;
pub(crate) mod changes;
pub(crate) mod epoch;
pub(crate) mod heap;
pub(crate) mod hold;
pub(crate) mod index;
pub(crate) mod key;
pub(crate) mod record;
pub(crate) mod sweep;

use crate::sync::{AtomicU32, AtomicU64};

/// Keeps a value on a cache line of its own.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Line<T>(pub(crate) T);

/// The zone's variables.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Control {
    /// Read by every write, and advanced by the reclaimer each time it settles.
    pub(crate) epoch: Line<AtomicU64>,
    /// The last owner id handed out.
    pub(crate) owners: AtomicU64,
    /// How many times a table has been declared.
    pub(crate) declarations: AtomicU64,
    /// Milliseconds for which a reclaimer has run. Expiry is measured on this clock.
    pub(crate) clock: AtomicU64,
    /// How many threads have kept the reclaimer waiting for long.
    pub(crate) stalled: AtomicU64,
    /// Nonzero when space may have leaked.
    pub(crate) audit_wanted: AtomicU64,
    /// Nonzero while only the reclaimer may free space.
    pub(crate) auditing: AtomicU64,
    /// The checksum of a zone that was closed in good order, or 0.
    pub(crate) seal: AtomicU64,
    /// Where the search for space starts, for each area of the heap.
    pub(crate) cursors: Line<[heap::Cursors; heap::AREAS]>,
}

/// The regions of a zone.
#[derive(Clone, Copy)]
pub(crate) struct Memory<'a> {
    pub(crate) control: &'a Control,
    pub(crate) slots: &'a [epoch::Slot],
    pub(crate) heads: &'a [AtomicU32],
    /// A bit for each granule of the heap that is allocated.
    pub(crate) used: &'a [AtomicU64],
    /// A bit for the first granule of each record of a tracked table that has changed.
    pub(crate) changed: &'a [AtomicU64],
    pub(crate) heap: &'a [AtomicU64],
    pub(crate) sections: index::Sections,
    /// The block at which each area of the heap ends.
    pub(crate) area_ends: [u32; heap::AREAS],
    pub(crate) seed: key::Seed,
}
