//! The released API of `shmeter`'s background work: reclaim and the flush.
//!
//! There is a module for each type or trait. Nothing here is run: the code uses each item as it was released,
//! so that a breaking change fails to compile. `lib.rs` explains the pattern for each kind of item.
//!
//! The names are the released ones. `Flushing` is now `FlushHandle`, `Reclaiming` is now `ReclaimHandle`, and
//! `Readings` is now `GaugeSamples`.

use std::fmt::Debug;
use std::fs::File;
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use shmeter::query::{PendingEvents, Query};
use shmeter::ship::{Row, Sink};
use shmeter::store::{Clock, Millis, Store};
use shmeter::usage::{Day, Ledger, Page, Poll, Tenant};
use shmeter::{
    Error, Flush, FlushStatus, Flushing, Labels, Metrics, Readings, Reclaim, Reclaiming, Removed, Spec, Value,
};

use crate::implements::implements;

pub mod flush {
    use super::*;

    implements!(Flush: Send + Unpin);

    const _: fn(Box<dyn Store>) -> Flush = Flush::new;
    const _: fn(Flush, Duration) -> Flush = Flush::interval;
    const _: fn(Flush, Duration) -> Flush = Flush::grace;
    const _: fn(Flush, Duration) -> Flush = Flush::recover_after;
    const _: fn(Flush, Duration) -> Flush = Flush::keep;
    const _: fn(Flush, Ledger) -> Flush = Flush::usage;
    const _: fn(Flush, File) -> Flush = Flush::hand_over_through;
    const _: fn(Flush, Clock) -> Flush = Flush::clock;

    pub fn instance(this: Flush, name: impl Into<String>) -> Flush {
        Flush::instance(this, name)
    }

    pub fn sink(this: Flush, sink: impl Sink + 'static, every: Duration) -> Flush {
        Flush::sink(this, sink, every)
    }

    pub fn collect(this: Flush, gauge: Spec, read: impl FnMut(&mut Readings) + Send + 'static) -> Flush {
        Flush::collect(this, gauge, read)
    }
}

pub mod flush_status {
    use super::*;

    implements!(FlushStatus: Clone + Debug + PartialEq);
    implements!(FlushStatus: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: FlushStatus) {
        let FlushStatus { instance, up, error, backlog_bytes, capacity_bytes, flushed_through, .. } = this;
        let _: String = instance;
        let _: bool = up;
        let _: Option<String> = error;
        let _: u64 = backlog_bytes;
        let _: u64 = capacity_bytes;
        let _: Option<Millis> = flushed_through;
    }
}

pub mod flushing {
    use super::*;

    implements!(Flushing: Clone);
    implements!(Flushing: Send + Sync + Unpin);

    const _: fn(&Flushing) -> FlushStatus = Flushing::status;
    const _: fn(&Flushing, Duration) -> bool = Flushing::flush_now;
    const _: fn(&Flushing, &Query) -> Result<Vec<Row>, Error> = Flushing::query;
    const _: fn(&Flushing, &str, Range<Millis>, usize) -> Result<PendingEvents, Error> = Flushing::events;
    const _: fn(&Flushing, &Poll) -> Result<Page, Error> = Flushing::usage;
    const _: fn(&Flushing, &str) -> Result<bool, Error> = Flushing::remove_tenant;
    const _: fn(&Flushing, &str, &str) -> Result<bool, Error> = Flushing::remove_resource;

    pub fn tenant(this: &Flushing, tenant: &str, day: Option<Day>) -> Result<Option<Tenant>, Error> {
        Flushing::tenant(this, tenant, day)
    }
}

pub mod readings {
    use super::*;

    implements!(Readings: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn set(this: &mut Readings, labels: impl Labels, level: f64) {
        Readings::set(this, labels, level)
    }
}

pub mod reclaim {
    use super::*;

    implements!(Reclaim: Send + Unpin);

    const _: fn(&Metrics) -> Reclaim = Reclaim::new;
    const _: fn(Reclaim, Duration) -> Reclaim = Reclaim::interval;
    const _: fn(Reclaim, Flush) -> Reclaim = Reclaim::flush;
    const _: fn(Reclaim) -> Result<Reclaiming, Error> = Reclaim::spawn;

    pub fn on_removed(this: Reclaim, callback: impl FnMut(Removed<'_>) + Send + 'static) -> Reclaim {
        Reclaim::on_removed(this, callback)
    }
}

pub mod reclaiming {
    use super::*;

    implements!(Reclaiming: Send + Sync + Unpin);

    const _: fn(&Reclaiming) -> u64 = Reclaiming::beats;
    const _: fn(&Reclaiming) -> Option<&Flushing> = Reclaiming::flushing;
    const _: fn(Reclaiming) -> Result<(), Error> = Reclaiming::finish;
    const _: fn(Reclaiming) -> Result<(), Error> = Reclaiming::hand_over;
}

pub mod removed {
    use super::*;

    implements!(Removed<'_>: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn metric<'s>(this: &'s Removed<'_>) -> &'s str {
        Removed::metric(this)
    }

    pub fn labels<'s>(this: &'s Removed<'_>) -> impl Iterator<Item = (&'s str, String)> {
        Removed::labels(this)
    }

    pub fn value(this: &Removed<'_>) -> Value {
        Removed::value(this)
    }
}
