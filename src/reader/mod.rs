//! What a reader runs in the background: the reclaim loop, and the flush that this loop drives.
//!
//! Writers only add to the zone. A reader is a process that also frees the zone's expired series, and may
//! flush the zone's changes to a store. A zone can have many readers, but only the one that holds the zone's
//! reclaimer lock does this work. That one is called the active reader. The others stand by, and one of them
//! takes over if the active reader exits or dies.
//!
//! | Part | Files |
//! |---|---|
//! | The public API | [`reclaim`], [`flush`], [`handle`] |
//! | The reclaim thread | [`reclaim_loop`], [`removed`], [`error_log`] |
//! | Reclaiming without a thread | [`stepped`] |
//! | Starting and stopping the flush's threads | [`pipeline`], [`shutdown`], [`deadline`], [`handover`] |
//! | Starting and stopping the push | [`push`] |
//! | Noticing lost data and missing hosts | [`watch`] |

mod deadline;
mod error_log;
pub(crate) mod flush;
pub(crate) mod handle;
mod handover;
mod pipeline;
mod push;
pub(crate) mod reclaim;
mod reclaim_loop;
pub(crate) mod removed;
mod shutdown;
pub(crate) mod stepped;
mod watch;
