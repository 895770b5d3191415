//! The phases of the master's state machine. `lifecycle.rs` and `upgrading.rs` show how one leads to another.
//!
//! Writers are the workers that proxy requests, and readers are those that serve scrapes and flush.

use std::time::Instant;

use super::reload::PreparedReload;
use super::upgrade::{ProgramStamp, ReceivedHandoff, Trial};
use crate::supervisor::pid_file::{Change, MonotonicTime};
use crate::supervisor::pool::ExitMode;

/// What the master is doing. `began` is when the reload or the upgrade began.
pub(super) enum Phase<'a> {
    /// The first workers are starting.
    Starting,
    Serving,
    /// The workers of the `next` conf are starting, while the current workers serve.
    Reloading {
        began: MonotonicTime,
        next: Box<PreparedReload<'a>>,
    },
    /// The installed program is showing that it can take over. `stamp` identifies its file.
    Trial {
        began: MonotonicTime,
        trial: Trial,
        stamp: ProgramStamp,
    },
    /// The installed program has passed its trial, and is about to be executed.
    LeavingProgram {
        began: MonotonicTime,
        stamp: ProgramStamp,
    },
    /// This is the new program of an upgrade. Its workers are starting, while the old program's workers serve.
    TakingOver(Box<ReceivedHandoff>),
    /// This is the new program of an upgrade, and its workers have failed. It executes the old program once
    /// they have stopped accepting connections, or at `deadline`.
    RollingBack {
        received: Box<ReceivedHandoff>,
        failure: String,
        deadline: Instant,
    },
    /// The new conf has become the current one, and the old workers have been told to accept no more
    /// connections.
    HandingOver {
        change: Change,
        began: MonotonicTime,
        deadline: Instant,
    },
    /// The instance no longer reports ready but still accepts connections, so that a load balancer has time
    /// to notice.
    DelayingShutdown {
        until: Instant,
    },
    /// The writers have been told to exit, the first time at `since`. The readers will be told in the same
    /// `mode`.
    RetiringWriters {
        since: Instant,
        mode: ExitMode,
    },
    /// Every writer has exited, and the readers have been told to.
    RetiringReaders,
}
