//! Counting writes in such a way that a total can be checked although writers are killed.
//!
//! A writer counts each write as *begun* before making it, and as *finished* afterwards. The two counts differ by
//! the writes that are in progress, or were when their writer was killed. Only those may go either way:
//!
//! ```text
//! finished <= the true total <= begun
//! ```
//!
//! Over a long campaign that range would grow wide enough to hide a lost write. Two things keep it narrow. The
//! writes are spread over many keys, each with a range of its own. And from time to time the driver *settles* each
//! key, which checks the total and then shrinks the range to that total.

use crate::board::{Board, SharedArray};

/// The counts of begun and of finished writes, for each key of one metric.
pub struct Tally {
    name: &'static str,
    begun: SharedArray,
    finished: SharedArray,
}

impl Tally {
    /// Opens the tally called `name`, whose keys are `0..key_count`.
    pub fn open(board: &Board, name: &'static str, key_count: usize) -> Tally {
        Tally {
            name,
            begun: board.array(&format!("{name}: begun"), key_count),
            finished: board.array(&format!("{name}: finished"), key_count),
        }
    }

    /// Calls `write`, which must add 1 to the total of `key`.
    pub fn count(&self, key: usize, write: impl FnOnce()) {
        self.begun.add(key, 1);
        write();
        self.finished.add(key, 1);
    }

    /// Returns the most that the total of `key` can be.
    pub fn begun(&self, key: usize) -> u64 {
        self.begun.get(key)
    }

    /// Returns the least that the total of `key` can be.
    pub fn finished(&self, key: usize) -> u64 {
        self.finished.get(key)
    }

    /// Asserts that `total` is possible for `key`, and makes it the only possible total. No living process may be
    /// writing to the key. Returns how many writes to the key a kill had interrupted.
    #[track_caller]
    pub fn settle(&self, key: usize, total: u64) -> u64 {
        let finished = self.finished(key);
        let begun = self.begun(key);
        let name = self.name;
        assert!(total >= finished, "{name}, key {key}: {total} counted, but {finished} writes have finished");
        assert!(total <= begun, "{name}, key {key}: {total} counted, but only {begun} writes have begun");
        self.reset(key, total);
        begun - finished
    }

    /// Like [`Tally::settle`], but accepts any total.
    pub fn reset(&self, key: usize, total: u64) {
        self.begun.set(key, total);
        self.finished.set(key, total);
    }
}
