//! Running the application's own measure of a resource.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use uuid::Uuid;

use super::{Day, Marks, OVERFLOW, Stock};
use crate::flush::shared::Shared;
use crate::store::ledger::{Ledger, MAX_AMOUNT, Totals};
use crate::{Error, Metrics};

/// Why a resource could not be measured. It is logged.
pub type MeasureError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Callback = Box<dyn Fn(&str, &str) -> Result<Option<Vec<u64>>, MeasureError> + Send + Sync>;

pub(crate) struct Measure {
    stocks: Vec<(String, Stock)>,
    callback: Callback,
    pub(crate) marks: Marks,
}

/// What a measure found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Finding {
    Same,
    Different,
    /// Somebody else is measuring it.
    Busy,
}

impl Measure {
    pub(crate) fn new(metrics: &Metrics, stocks: Vec<String>, callback: Callback) -> Result<Measure, Error> {
        let stocks = stocks.into_iter().map(|name| metrics.stock(&name).map(|stock| (name, stock)));
        Ok(Measure { stocks: stocks.collect::<Result<_, _>>()?, callback, marks: metrics.marks()? })
    }

    /// The resources of `tenant` that can be measured, as the ledger has them.
    pub(crate) fn resources(
        &self,
        ledger: &dyn Ledger,
        tenant: &str,
    ) -> Result<Vec<(String, Totals)>, Error> {
        let rows = ledger.breakdown(tenant, Day(0))?.into_iter().flatten();
        Ok(rows.filter(|(name, row)| row.resources > 0 && name != OVERFLOW && tenant != OVERFLOW).collect())
    }

    /// Whether a mark waits that covers this resource.
    pub(crate) fn is_marked(&self, names: [&str; 2]) -> bool {
        (0..=2).any(|length| self.marks.pending(&names[..length]).is_some())
    }

    /// Measures a resource, and reports its stocks unless they are as `known`.
    pub(crate) fn run(
        &self,
        shared: &Shared,
        ledger: &dyn Ledger,
        names: [&str; 2],
        known: Option<&Totals>,
    ) -> Result<Finding, Error> {
        let (subject, holder) = (serde_json::to_string(&names).unwrap_or_default(), Uuid::now_v7());
        if !ledger.lease(&subject, holder, shared.settings.recover_after.max(Duration::from_millis(1)))? {
            return Ok(Finding::Busy);
        }
        let finding = self.run_leased(ledger, names, known);
        ledger.lease(&subject, holder, Duration::ZERO)?;
        finding
    }

    fn run_leased(
        &self,
        ledger: &dyn Ledger,
        [tenant, resource]: [&str; 2],
        known: Option<&Totals>,
    ) -> Result<Finding, Error> {
        let failed =
            |cause: String| Error::Unmeasured { tenant: tenant.into(), resource: resource.into(), cause };
        let measured = catch_unwind(AssertUnwindSafe(|| (self.callback)(tenant, resource)));
        let Some(amounts) =
            measured.unwrap_or(Err("it panicked".into())).map_err(|error| failed(error.to_string()))?
        else {
            return Ok(if ledger.remove(tenant, Some(resource))? {
                Finding::Different
            } else {
                Finding::Same
            });
        };
        if amounts.len() != self.stocks.len() || amounts.iter().any(|&amount| amount > MAX_AMOUNT) {
            return Err(failed("it must give an amount below 2^53 for each stock".into()));
        }
        let mut finding = Finding::Same;
        for ((name, stock), amount) in self.stocks.iter().zip(amounts) {
            let before = known.and_then(|known| known.stocks.get(name));
            if before != Some(&amount) {
                stock.report(tenant, resource, amount as f64);
                // A first measure corrects nothing.
                finding = if before.is_some() { Finding::Different } else { finding };
            }
        }
        Ok(finding)
    }
}
