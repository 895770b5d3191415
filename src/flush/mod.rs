//! From the zone to the store, exactly once.
//!
//! ```text
//! series --- cut ---> journal --- send ---> store --- ship ---> sink
//!        reclaim thread        a thread each, so that none waits for the next
//! ```
//!
//! | Module | Answers |
//! |---|---|
//! | [`stored`] | What is a metric called in the store, and what are its keys? |
//! | [`change`] | What has a series gained since it was last flushed? |
//! | [`journal`] | How does that leave the series once, whenever the reader is killed? |
//! | [`cut`], [`source`] | Which series have changed, and in which window? |
//! | [`descriptions`] | Which metrics does the journal speak of? |
//! | [`send`], [`writes`] | How does the journal reach the store once? |
//! | [`collect`] | How does one host of a fleet read a shared gauge? |
//! | [`shared`] | What do the threads tell each other? |

pub(crate) mod change;
pub(crate) mod collect;
pub(crate) mod cut;
pub(crate) mod descriptions;
pub(crate) mod journal;
pub(crate) mod levels;
pub(crate) mod marks;
pub(crate) mod send;
pub(crate) mod shared;
mod source;
pub(crate) mod stored;
mod writes;

use std::time::Duration;

use crate::store::Clock;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) instance: String,
    pub(crate) interval: Duration,
    pub(crate) grace: Duration,
    pub(crate) recover_after: Duration,
    pub(crate) keep: Duration,
    pub(crate) clock: Clock,
}
