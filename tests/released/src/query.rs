//! The released API of `shmeter::query`.
//!
//! There is a module for each type or trait. Nothing here is run: the code uses each item as it was released,
//! so that a breaking change fails to compile. `lib.rs` explains the pattern for each kind of item.

use std::fmt::Debug;
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use shmeter::query::{MAX_ROWS, PendingEvents, Query, Step};
use shmeter::ship::Row;
use shmeter::store::Millis;

use crate::implements::implements;

const _: usize = MAX_ROWS;

pub mod step {
    use super::*;

    implements!(Step: Clone + Copy + Debug + PartialEq + Eq);
    implements!(Step: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn variants(this: Step) {
        match this {
            Step::Every(inner) => {
                let _: Duration = inner;
            }
            Step::All => {}
            _ => {}
        }
    }
}

pub mod pending_events {
    use super::*;

    implements!(PendingEvents: Clone + Debug + Default + PartialEq);
    implements!(PendingEvents: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: PendingEvents) {
        let PendingEvents { pending, events, .. } = this;
        let _: u64 = pending;
        let _: Vec<Row> = events;
    }
}

pub mod query_struct {
    use super::*;

    implements!(Query: Clone + Debug);
    implements!(Query: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    const _: fn(Query, Range<Millis>) -> Query = Query::windows;
    const _: fn(Query, Step) -> Query = Query::step;
    const _: fn(Query, usize) -> Query = Query::top;

    pub fn new(metric: impl Into<String>) -> Query {
        Query::new(metric)
    }

    pub fn label(this: Query, name: impl Into<String>, value: impl Into<String>) -> Query {
        Query::label(this, name, value)
    }

    pub fn by(this: Query, names: impl IntoIterator<Item = impl Into<String>>) -> Query {
        Query::by(this, names)
    }
}
