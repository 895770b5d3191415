//! Opening the campaign's store, and reading the totals that have reached it.

use std::path::Path;

use shmeter::query::{Query, Step};
use shmeter::ship::Measure;
use shmeter::store::{self, Clock, Store};
use shmeter::usage::{Day, LedgerConfig, Period};
use shmeter::{Flush, FlushHandle, Metrics, Reclaim, ReclaimHandle};

use crate::workload::{FLOW, label};

const URL_FILE: &str = "redis-url";

/// Tells the workers where Redis is.
pub fn publish_url(folder: &Path, url: &str) {
    std::fs::write(folder.join(URL_FILE), url).unwrap();
}

pub fn open_store(folder: &Path) -> Box<dyn Store> {
    let url = std::fs::read_to_string(folder.join(URL_FILE)).unwrap();
    store::open(&url, "campaign").unwrap()
}

/// Reads the store as another host would. A reader on the campaign's own zone would take over from a killed one.
pub struct StoredTotals {
    reader: ReclaimHandle,
    first_day: Day,
}

impl StoredTotals {
    pub fn open(folder: &Path) -> StoredTotals {
        let metrics = Metrics::open(folder.join("other-host"), 1 << 20).unwrap();
        // A host reports only the flows that it has declared.
        metrics.flow(FLOW).unwrap();
        let flush = Flush::new(open_store(folder)).instance("other").usage(LedgerConfig::new());
        StoredTotals { reader: Reclaim::new(&metrics).flush(flush).spawn().unwrap(), first_day: today() }
    }

    /// Returns the total of a counter's series over all windows.
    pub fn counter(&self, metric: &str, key: usize) -> u64 {
        match self.measure(metric, key) {
            Some(Measure::Value(total)) => total as u64,
            _ => 0,
        }
    }

    /// Returns the count and the sum of a histogram's series over all windows.
    pub fn histogram(&self, metric: &str, key: usize) -> (u64, u64) {
        match self.measure(metric, key) {
            Some(Measure::Histogram { count, sum, .. }) => (count, sum as u64),
            _ => (0, 0),
        }
    }

    /// Returns what the ledger has for a tenant, over all days.
    pub fn usage(&self, key: usize) -> u64 {
        let period = Period::Days { from: self.first_day, to: today() };
        let tenant = self.flush().tenant_in(label(key), period).unwrap();
        tenant.map_or(0, |tenant| tenant.flows[FLOW])
    }

    fn measure(&self, metric: &str, key: usize) -> Option<Measure> {
        let query = Query::new(metric).label("key", label(key)).step(Step::All);
        let row = self.flush().query(&query).unwrap().pop()?;
        Some(row.measure)
    }

    fn flush(&self) -> &FlushHandle {
        self.reader.flushing().unwrap()
    }
}

fn today() -> Day {
    Day::from(Clock::default().now())
}
