//! Answering queries through a flush's handle.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::format::store_schema::StoreSchema;
use crate::query::{MAX_ROWS, PendingEvents, Query, tally};
use crate::ship::Row;
use crate::ship::row::Rows;
use crate::store::{Millis, Store};
use crate::{Error, FlushHandle, Kind};

impl FlushHandle {
    /// The shapes of `metric` that are events, or those that are not.
    fn shapes(&self, store: &dyn Store, metric: &str, of_events: bool) -> Result<Vec<StoreSchema>, Error> {
        let announced = store.announcements()?;
        let announced = announced
            .iter()
            .filter(|each| each.metric.starts_with(metric))
            .filter_map(StoreSchema::announced);
        let all = announced
            .chain(StoreSchema::declared_in(self.shared.metrics.zone()))
            .chain(self.shared.collected.clone());
        let named: BTreeMap<String, StoreSchema> = all
            .filter(|stored| stored.shape.name == metric)
            .map(|stored| (stored.store_name(), stored))
            .collect();
        let cause = match (named.is_empty(), of_events) {
            (true, _) => "no metric of this name is flushed to the store",
            (false, true) => "it is not an event; query it instead",
            (false, false) => "it is an event; ask for its events instead",
        };
        let fitting = named.into_values().filter(|stored| (stored.shape.kind == Kind::Event) == of_events);
        Some(fitting.collect::<Vec<StoreSchema>>())
            .filter(|shapes| !shapes.is_empty())
            .ok_or_else(|| Error::Invalid { metric: metric.into(), cause: cause.into() })
    }

    /// The rows that `query` asks for, by window and then by labels. Shapes are never added together.
    pub fn query(&self, query: &Query) -> Result<Vec<Row>, Error> {
        let (store, mut rows) = (self.store()?, Vec::new());
        let shapes = self.shapes(store, &query.metric, false)?;
        query.check(&shapes)?;
        for stored in &shapes {
            rows.extend(query.run(store, stored)?);
        }
        rows.sort_by(|a, b| (a.window, &a.labels).cmp(&(b.window, &b.labels)));
        if let Some(count) = query.top {
            tally::keep_top(&mut rows, count);
        }
        if rows.len() > MAX_ROWS { Err(tally::too_many(query)) } else { Ok(rows) }
    }

    /// Up to `limit` events of `metric` whose times are in `times`.
    pub fn events(&self, metric: &str, times: Range<Millis>, limit: usize) -> Result<PendingEvents, Error> {
        if limit > MAX_ROWS {
            return Err(tally::too_many(&Query::new(metric)));
        }
        let (store, mut answer) = (self.store()?, PendingEvents::default());
        for stored in self.shapes(store, metric, true)? {
            let rows = Rows::new(&stored, store.identity());
            answer.pending += store.count_pending(&rows.metric)?;
            let records = store.read_pending(
                &rows.metric,
                times.clone(),
                Some(limit.saturating_sub(answer.events.len())),
            )?;
            answer.events.extend(records.into_iter().map(|record| rows.of_record(record)));
        }
        Ok(answer)
    }
}
