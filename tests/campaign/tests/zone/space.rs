//! The driver's check that the zone has leaked no space.
//!
//! The zone is *at rest* when the reader is its only worker. The reader then needs a few passes to clean up.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use shmeter::shm::{self, TableInfo, Zone};
use shmeter_test_kit::WAIT_TIMEOUT;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// An empty queue of the journal keeps the page at its tail, and may keep one that a killed reader had added.
const MAX_PAGES_PER_EMPTY_QUEUE: u32 = 2;

/// Waits until the reader has freed all that is of no more use.
pub fn check_at_rest(zone: &Zone) {
    let began = Instant::now();
    while let Some(leak) = find_leftover_records(zone).or_else(|| find_leaked_bytes(zone)) {
        assert!(began.elapsed() < WAIT_TIMEOUT, "{leak}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Describes a table that has records which should be gone, or whose count of its records is wrong.
fn find_leftover_records(zone: &Zone) -> Option<String> {
    let view = zone.view();
    let mut live_records = HashMap::new();
    view.for_each(|entry| *live_records.entry(entry.table()).or_insert(0) += 1).unwrap();

    let tables = view.tables().unwrap();
    for table in &tables {
        let live = live_records.get(&table.id).copied().unwrap_or(0);
        let should_be_empty = table.expire.is_some();
        if table.records != live || (should_be_empty && live > 0) {
            let name = String::from_utf8_lossy(&table.name);
            return Some(format!("the table {name} counts {} records, and has {live}", table.records));
        }
    }

    let queues = record_count(&tables, r#""journal_queues""#);
    let pages = record_count(&tables, r#""journal_pages""#);
    let has_leftover_pages = pages > queues * MAX_PAGES_PER_EMPTY_QUEUE;
    has_leftover_pages.then(|| format!("the journal has {pages} pages for {queues} empty queues"))
}

fn record_count(tables: &[TableInfo], name: &str) -> u32 {
    tables.iter().find(|table| table.name == name.as_bytes()).unwrap().records
}

/// Describes any damage, or any space that is allocated and belongs to no record.
fn find_leaked_bytes(zone: &Zone) -> Option<String> {
    // Only a zone that is not in use can be verified. If the reader changes the zone during the copy, the copy may
    // look damaged, and the next attempt makes another.
    let copy = zone.path().with_extension("copy");
    std::fs::copy(zone.path(), &copy).unwrap();
    match shm::verify(&copy) {
        Ok(report) if report.leaked == 0 => None,
        Ok(report) => Some(format!("{} bytes have leaked", report.leaked)),
        Err(error) => Some(error.to_string()),
    }
}
