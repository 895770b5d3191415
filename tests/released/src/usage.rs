//! The released API of `shmeter::usage`.
//!
//! There is a module for each type or trait. Nothing here is run: the code uses each item as it was released,
//! so that a breaking change fails to compile. `lib.rs` explains the pattern for each kind of item.
//!
//! `Ledger` and `Poll` are the released names of the types that are now `LedgerConfig` and `UsageQuery`.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use shmeter::Error;
use shmeter::store::Millis;
use shmeter::usage::{
    Day, Flow, Instance, Ledger, MAX_PAGE_SIZE, Marks, MeasureError, OVERFLOW, Page, Poll, Resource, Stock,
    Tenant, check_meter_name,
};

use crate::implements::implements;

const _: usize = MAX_PAGE_SIZE;
const _: &str = OVERFLOW;
const _: fn(&str) -> Result<(), Error> = check_meter_name;
const _: fn(MeasureError) -> Box<dyn std::error::Error + Send + Sync> = std::convert::identity;

pub mod day {
    use super::*;

    implements!(Day: Clone + Copy + Debug + PartialEq + Eq + PartialOrd + Ord + Serialize + DeserializeOwned);
    implements!(Day: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);
    implements!(Day: From<Millis>);

    pub fn fields(this: Day) {
        let Day(inner) = this;
        let _: i64 = inner;
    }
}

pub mod flow {
    use super::*;

    implements!(Flow: Clone + Debug);
    implements!(Flow: Send + Sync + Unpin);

    pub fn add(this: &Flow, tenant: impl AsRef<[u8]>, resource: impl AsRef<[u8]>, amount: f64) {
        Flow::add(this, tenant, resource, amount)
    }
}

pub mod instance {
    use super::*;

    implements!(Instance: Clone + Debug + PartialEq + Eq + Serialize);
    implements!(Instance: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Instance) {
        let Instance { name, flushed_through, .. } = this;
        let _: String = name;
        let _: Millis = flushed_through;
    }
}

pub mod ledger {
    use super::*;

    implements!(Ledger: Default);
    implements!(Ledger: Send + Sync + Unpin);

    const _: fn() -> Ledger = Ledger::new;
    const _: fn(Ledger, u32) -> Ledger = Ledger::max_tenants;
    const _: fn(Ledger, u32) -> Ledger = Ledger::max_resources;
    const _: fn(Ledger, Duration, Duration) -> Ledger = Ledger::reconcile;
    const _: fn(Ledger, Duration) -> Ledger = Ledger::keep;

    pub fn measure(
        this: Ledger,
        stocks: impl IntoIterator<Item = impl Into<String>>,
        measure: impl Fn(&str, &str) -> Result<Option<Vec<u64>>, MeasureError> + Send + Sync + 'static,
    ) -> Ledger {
        Ledger::measure(this, stocks, measure)
    }
}

pub mod marks {
    use super::*;

    implements!(Marks: Clone + Debug);
    implements!(Marks: Send + Sync + Unpin);

    const _: fn(&Marks, &str, &str) = Marks::resource;
    const _: fn(&Marks, &str) = Marks::tenant;
    const _: fn(&Marks) = Marks::everything;
}

pub mod page {
    use super::*;

    implements!(Page: Clone + Debug + PartialEq + Eq);
    implements!(Page: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Page) {
        let Page { day, more, cursor, changed_since_honoured, instances, tenants, .. } = this;
        let _: Day = day;
        let _: bool = more;
        let _: String = cursor;
        let _: bool = changed_since_honoured;
        let _: Vec<Instance> = instances;
        let _: Vec<Tenant> = tenants;
    }
}

pub mod poll {
    use super::*;

    implements!(Poll: Clone + Debug + Default);
    implements!(Poll: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    const _: fn() -> Poll = Poll::new;
    const _: fn(Poll, usize) -> Poll = Poll::page_size;
    const _: fn(Poll, Day) -> Poll = Poll::day;

    pub fn after(this: Poll, tenant: impl Into<String>) -> Poll {
        Poll::after(this, tenant)
    }

    pub fn changed_since(this: Poll, cursor: impl Into<String>) -> Poll {
        Poll::changed_since(this, cursor)
    }
}

pub mod resource {
    use super::*;

    implements!(Resource: Clone + Debug + PartialEq + Eq + Serialize);
    implements!(Resource: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Resource) {
        let Resource { resource, flows, stocks, .. } = this;
        let _: String = resource;
        let _: BTreeMap<String, u64> = flows;
        let _: BTreeMap<String, u64> = stocks;
    }
}

pub mod stock {
    use super::*;

    implements!(Stock: Clone + Debug);
    implements!(Stock: Send + Sync + Unpin);

    pub fn report(this: &Stock, tenant: impl AsRef<[u8]>, resource: impl AsRef<[u8]>, amount: f64) {
        Stock::report(this, tenant, resource, amount)
    }
}

pub mod tenant {
    use super::*;

    implements!(Tenant: Clone + Debug + PartialEq + Eq + Serialize);
    implements!(Tenant: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Tenant) {
        let Tenant { tenant, day, resources, stocks, flows, breakdown, .. } = this;
        let _: String = tenant;
        let _: Day = day;
        let _: u64 = resources;
        let _: BTreeMap<String, u64> = stocks;
        let _: BTreeMap<String, u64> = flows;
        let _: Option<Vec<Resource>> = breakdown;
    }
}
