//! Measuring the resources that have been marked.
//!
//! A *resource* is one of a tenant's things, such as a bucket. To *measure* it is to get its current stocks
//! from the application's callback, and report them to the ledger.
//!
//! A [mark](crate::flush::marks) asks for one resource, one tenant or everything to be measured again.
//! Its key is `[tenant, resource]`, `[tenant]` or empty. The flush finds marks in the zone and queues their
//! keys. A mark is acknowledged only once it has been dealt with. Until then, each flush queues it again.

use super::measure::{MeasureOutcome, Measurer, ResourceId, measurable_resources};
use crate::Error;
use crate::flush::context::FlushContext;
use crate::store::ledger::Ledger;
use crate::util::throttle::Throttle;

/// How many tenants are listed in one call to the ledger.
const TENANTS_PER_CALL: usize = 250;

/// Whether a mark has been dealt with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum MarkStatus {
    Done,
    TryAgain,
}

/// Works through the queue of marks, on the usage thread. Its methods fail only if the store does.
pub(super) struct MarkProcessor<'a> {
    context: &'a FlushContext,
    ledger: &'a dyn Ledger,
    measurer: &'a Measurer,
    failure_log: Throttle,
}

impl<'a> MarkProcessor<'a> {
    pub(super) fn new(context: &'a FlushContext, ledger: &'a dyn Ledger, measurer: &'a Measurer) -> Self {
        MarkProcessor { context, ledger, measurer, failure_log: Throttle::default() }
    }

    /// Tries each mark that is in the queue now, and then wakes any thread that waits for the measurements
    /// before it reads the ledger.
    pub(super) fn run_round(&mut self) {
        for key in self.context.measure_queue.begin_round() {
            if !self.context.lifecycle.is_running() {
                break;
            }
            // `mark_count` is how often this key has been marked. It is read before measuring, and only that
            // many marks are acknowledged, so a mark that is made meanwhile stays pending.
            let Some(mark_count) = self.measurer.marks.pending(&key) else { continue };
            let status = match key.as_slice() {
                [tenant, resource] => self.measure_resource(ResourceId { tenant, resource }),
                [tenant] => self.measure_tenant(tenant),
                _ => self.measure_everything(),
            };
            match status {
                Ok(MarkStatus::Done) => self.measurer.marks.acknowledge(&key, mark_count),
                Ok(MarkStatus::TryAgain) => {}
                // The error is not logged here, because the flush logs why the store is down.
                Err(_) => break,
            }
        }
        self.context.measure_queue.end_round();
        self.context.lifecycle.wake_all();
    }

    fn measure_resource(&mut self, id: ResourceId<'_>) -> Result<MarkStatus, Error> {
        // `None` gives no amounts from the ledger to compare with, so every measured stock is reported.
        match self.measurer.measure(self.context, self.ledger, id, None) {
            Ok(MeasureOutcome::Unchanged | MeasureOutcome::Corrected) => Ok(MarkStatus::Done),
            // Another thread or host is measuring the resource, but may have begun before the mark was made,
            // and so may miss the change that the mark is about.
            Ok(MeasureOutcome::Busy) => Ok(MarkStatus::TryAgain),
            Err(error @ Error::Unmeasured { .. }) => {
                if self.failure_log.allow() {
                    log::error!("usage: {error}");
                }
                Ok(MarkStatus::TryAgain)
            }
            Err(error) => Err(error),
        }
    }

    fn measure_tenant(&mut self, tenant: &str) -> Result<MarkStatus, Error> {
        for resource in measurable_resources(self.ledger, tenant)? {
            if !self.context.lifecycle.is_running() {
                return Ok(MarkStatus::TryAgain);
            }
            let status = self.measure_resource(ResourceId { tenant, resource: &resource.name })?;
            if status == MarkStatus::TryAgain {
                // This resource gets a mark of its own, so that the tenant's other resources need not be
                // measured again.
                self.measurer.marks.resource(tenant, &resource.name);
            }
        }
        Ok(MarkStatus::Done)
    }

    fn measure_everything(&mut self) -> Result<MarkStatus, Error> {
        // The ledger lists the tenants after a given name, so the empty name starts from the first.
        let mut tenants = self.ledger.tenant_names("", TENANTS_PER_CALL)?;
        while let Some(last_tenant) = tenants.last() {
            for tenant in &tenants {
                if self.measure_tenant(tenant)? == MarkStatus::TryAgain {
                    return Ok(MarkStatus::TryAgain);
                }
            }
            tenants = self.ledger.tenant_names(last_tenant, TENANTS_PER_CALL)?;
        }
        Ok(MarkStatus::Done)
    }
}
