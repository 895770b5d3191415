//! A worker's side of a campaign, and what the workers and the driver tell each other.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Signal, set_parent_process_death_signal};

use crate::board::{Board, SharedArray};

/// The environment variables through which the driver describes a worker to itself.
pub(crate) const FOLDER_VARIABLE: &str = "CAMPAIGN_WORKER_FOLDER";
pub(crate) const SLOT_VARIABLE: &str = "CAMPAIGN_WORKER_SLOT";
pub(crate) const ID_VARIABLE: &str = "CAMPAIGN_WORKER_ID";
pub(crate) const SEED_VARIABLE: &str = "CAMPAIGN_WORKER_SEED";

const MAX_SLOTS: usize = 16;
const IDLE_POLL_INTERVAL: Duration = Duration::from_micros(300);

/// The state of each slot. A *slot* is one place in the campaign's list of roles. It has one worker at a time.
pub(crate) struct SlotStates {
    /// The id of the slot's worker. The driver clears it just before it kills the worker.
    pub(crate) ids: SharedArray,
    /// How many steps of work the slot's workers have completed.
    pub(crate) steps: SharedArray,
    /// The count of steps at which the slot's worker is to become idle.
    pub(crate) steps_wanted: SharedArray,
    /// How many of the slot's threads have panicked. An exit status would not do, because the driver may kill a
    /// worker before the worker has exited.
    pub(crate) panics: SharedArray,
}

impl SlotStates {
    pub(crate) fn open(board: &Board) -> SlotStates {
        SlotStates {
            ids: board.array("worker ids", MAX_SLOTS),
            steps: board.array("worker steps", MAX_SLOTS),
            steps_wanted: board.array("worker steps wanted", MAX_SLOTS),
            panics: board.array("worker panics", MAX_SLOTS),
        }
    }
}

/// A process that a campaign has started. A panic in any of its threads fails the campaign.
pub struct Worker {
    /// The index of this worker's role in the list that was given to [`Campaign::new`](crate::Campaign::new).
    pub slot: usize,
    /// A number above 0 that no other worker of the campaign has had.
    pub id: u64,
    /// The campaign's shared memory.
    pub board: Board,
    folder: PathBuf,
    states: SlotStates,
}

impl Worker {
    /// Returns the worker that this process is, or `None` in the driver. In a worker, this also seeds the calling
    /// thread's `fastrand` generator.
    pub fn current() -> Option<Worker> {
        let folder = PathBuf::from(std::env::var_os(FOLDER_VARIABLE)?);
        // A worker never ends by itself, so it must not outlive a driver that is interrupted.
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        fastrand::seed(number_from_env(SEED_VARIABLE)?);
        let slot = number_from_env(SLOT_VARIABLE)? as usize;
        let id = number_from_env(ID_VARIABLE)?;

        let board = Board::open(&folder);
        report_panics(SlotStates::open(&board).panics, slot);
        Some(Worker { slot, id, states: SlotStates::open(&board), board, folder })
    }

    /// Returns the campaign's temporary folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Calls `step` as often as the driver asks, until this process is killed. Completed steps show the driver that
    /// the worker is not blocked.
    pub fn repeat(&self, mut step: impl FnMut()) -> ! {
        loop {
            while self.states.steps.get(self.slot) >= self.states.steps_wanted.get(self.slot) {
                std::thread::sleep(IDLE_POLL_INTERVAL);
            }
            step();
            self.states.steps.add(self.slot, 1);
        }
    }

    /// Returns whether the worker with `id` is certain to be alive, whether it is running or stopped.
    pub fn is_alive(&self, id: u64) -> bool {
        id != 0 && (0..MAX_SLOTS).any(|slot| self.states.ids.get(slot) == id)
    }
}

fn report_panics(panics: SharedArray, slot: usize) {
    let print_message = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        panics.add(slot, 1);
        print_message(panic);
    }));
}

/// Returns `None` if the variable is not set.
pub(crate) fn number_from_env(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}
