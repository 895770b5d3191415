//! The identity under which a process uses a zone.
//!
//! Each time a process opens a zone, it makes an *attachment* and becomes a new *owner*. The owner's id is
//! stored in the two things that other processes must clean up if the owner dies:
//!
//! - Its *slots*, in which its threads show that they are using the zone's entries, such as series
//!   (`slot.rs`).
//! - Its counts of *holds* (`hold.rs`). An in-flight gauge takes a hold for each open request, so that a dead
//!   owner's requests stop counting.
//!
//! A process id would not do, because the kernel reuses process ids.

/// Identifies one attachment of a process to a zone. Ids start at 1, rise, and are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OwnerId(pub(crate) u64);

/// Tells whether owners still exist. The real implementation probes file locks (`file/locks.rs`).
///
/// An implementation that is in doubt must answer `true`. Taking a dead owner for alive only delays
/// reclaiming, but taking a live owner for dead frees memory that the owner is using.
pub(crate) trait Liveness {
    /// Returns whether `owner` is still attached to the zone.
    fn is_alive(&self, owner: OwnerId) -> bool;

    /// Returns whether any attachment whose first id was `newest` or lower is still open. A forked child
    /// takes a new id, but the attachment that it inherits still counts under the first one. The reclaimer
    /// uses this to wait for the processes that could still use a removed table (a named set of entries, such
    /// as one metric's series).
    fn any_attached_up_to(&self, newest: OwnerId) -> bool;
}
