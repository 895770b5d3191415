//! The driver of a *fault campaign*: a test that kills and stops real processes while they work.
//!
//! The test's own process is the *driver*, and runs a [`Campaign`]. The campaign starts copies of the test program
//! that run only that same test. In those *workers*, [`Worker::current`] returns a value, and the test does the work
//! of the worker's [`Role`] for ever. The driver sends the workers `SIGKILL` and `SIGSTOP`, and replaces those that
//! it has killed.
//!
//! The workers record their progress on a [`Board`] in shared memory, which a kill cannot erase. A [`Tally`] on the
//! board gives the bounds within which a total must lie.
//!
//! | Environment variable | Sets |
//! |---|---|
//! | `CAMPAIGN_FAULTS` | The number of faults |
//! | `CAMPAIGN_SEED` | The sequence of faults. The instruction that each fault hits also depends on the scheduler. |
//!
//! There are two campaigns: `tests/zone/` in this crate, and `plugin/src/admin/history/file/campaign.rs`.

mod board;
mod campaign;
mod process;
mod tally;
mod worker;

pub use board::{Board, SharedArray};
pub use campaign::{Campaign, Fault, Role, Victim};
pub use tally::Tally;
pub use worker::Worker;
