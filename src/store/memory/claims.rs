//! Taking windows and records, and putting them back.

use super::cells::merge;
use super::metric::{Metric, Queue, Queued, Taken, rows};
use crate::store::{ClaimRange, Millis, Record, Result, Row, StoreError, Ticket};

impl Metric {
    pub(super) fn claim_windows(&mut self, ticket: &Ticket, cut: ClaimRange) -> Result<Vec<Row>> {
        let latest_start = self.starts.range(..cut.up_to).next_back().map(|(_, &version)| version);
        if cut.levels_as_of.is_some_and(|read| latest_start > Some(read)) {
            return Err(StoreError::LevelsChanged { metric: ticket.metric.clone() });
        }
        let after_newest =
            |windows: &super::metric::Windows| windows.keys().next_back().map(|newest| Millis(newest.0 + 1));
        let end_of_live = after_newest(&self.windows).map(|end| end.min(cut.up_to));
        let mut windows = self.windows.split_off(&cut.up_to);
        std::mem::swap(&mut windows, &mut self.windows);
        windows.append(&mut self.windows.split_off(&cut.ahead_from.unwrap_or(Millis::MAX)));
        self.watermark = self.watermark.max(end_of_live).max(after_newest(&windows));

        // No series can start below the watermark again, so the last that did stands for them all.
        if let Some((&last, _)) = self.starts.range(..self.watermark.unwrap_or(Millis::MIN)).next_back() {
            self.starts = self.starts.split_off(&last);
        }
        let rows = rows(windows.iter());
        self.claims.insert(ticket.id, Taken { windows, ..Taken::default() });
        Ok(rows)
    }

    pub(super) fn claim_records(&mut self, ticket: &Ticket, limit: Option<usize>) -> Vec<Record> {
        let records: Queue =
            std::iter::from_fn(|| self.queue.pop_first()).take(limit.unwrap_or(usize::MAX)).collect();
        let copies = records.values().map(Queued::record).collect();
        self.claims.insert(ticket.id, Taken { records, ..Taken::default() });
        copies
    }

    pub(super) fn settle(&mut self, ticket: &Ticket) -> Result<Taken> {
        self.claims.remove(&ticket.id).ok_or_else(|| StoreError::Settled(ticket.clone()))
    }

    pub(super) fn release(&mut self, ticket: &Ticket) -> Result<()> {
        let mut taken = self.settle(ticket)?;
        self.queue.extend(std::mem::take(&mut taken.records));
        while let Some((window, mut cells)) = taken.windows.pop_first() {
            let Some(resident) = self.windows.get_mut(&window) else {
                self.windows.insert(window, cells);
                continue;
            };
            while let Some((key, cell)) = cells.pop_first() {
                match resident.get(&key).map_or(Ok(cell), |&there| merge(Some(cell), there, false)) {
                    Ok(merged) => drop(resident.insert(key, merged)),
                    Err(refusal) => {
                        cells.insert(key, cell);
                        taken.windows.insert(window, cells);
                        self.claims.insert(ticket.id, taken);
                        return Err(StoreError::Refused { metric: ticket.metric.clone(), refusal });
                    }
                }
            }
        }
        Ok(())
    }
}
