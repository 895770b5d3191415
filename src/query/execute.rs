//! Answering a query from the store.
//!
//! One metric's name can stand for several entries in the store, one for each shape that the metric has had:
//! its kind, labels, buckets and resolution (the length of its windows). Each shape is read by itself, and
//! shapes are never added together.

use std::collections::BTreeMap;
use std::ops::Range;

use super::aggregate::{Aggregator, keep_top};
use super::request::{MAX_ROWS, Query, too_many_rows};
use crate::flush::context::FlushContext;
use crate::flush::schemas;
use crate::format::store_schema::StoreSchema;
use crate::ship::paging::{FIRST_PAGE_WINDOWS, next_page_windows};
use crate::ship::row::Row;
use crate::ship::row_builder::RowBuilder;
use crate::store::{Field, Millis, Record, Store};
use crate::{Error, Kind};

/// The answer of [`FlushHandle::events`](crate::FlushHandle::events).
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct PendingEvents {
    /// How many of the metric's events have not been shipped, including those outside the times asked for.
    pub pending: u64,
    /// The events that were asked for, in the order in which they will ship.
    pub events: Vec<Row>,
}

/// Returns the rows that `query` asks for.
pub(crate) fn read_rows(context: &FlushContext, store: &dyn Store, query: &Query) -> Result<Vec<Row>, Error> {
    let mut schemas = find_schemas(context, store, &query.metric)?;
    schemas.retain(|schema| schema.shape.kind != Kind::Event);
    if schemas.is_empty() {
        return Err(invalid(&query.metric, "it is an event; ask for its events instead"));
    }
    query.check(&schemas)?;

    let mut rows = Vec::new();
    for schema in &schemas {
        rows.extend(read_one_shape(store, schema, query)?);
    }
    rows.sort_by(|a, b| a.window.cmp(&b.window).then_with(|| a.labels.cmp(&b.labels)));
    if let Some(count) = query.top {
        keep_top(&mut rows, count);
    }
    if rows.len() > MAX_ROWS {
        return Err(too_many_rows(&query.metric));
    }
    Ok(rows)
}

/// Reads the query's windows a page at a time, so that only the sums have to fit in memory.
fn read_one_shape(store: &dyn Store, schema: &StoreSchema, query: &Query) -> Result<Vec<Row>, Error> {
    let builder = RowBuilder::new(schema, store.identity());
    let mut aggregator = Aggregator::new(query, &builder);
    let mut page_start = query.windows.start;
    let mut page_windows = FIRST_PAGE_WINDOWS;
    loop {
        let windows = store.list_windows(&builder.store_name, page_start..query.windows.end, page_windows)?;
        let Some(last_window) = windows.last() else { return Ok(aggregator.finish()) };
        // The end of a range is exclusive, so adding a millisecond includes the page's last window.
        let page_end = Millis(last_window.0 + 1);
        // A cell is one series' value in one window.
        let cells = store.read_windows(&builder.store_name, page_start..page_end, None)?;
        for row in builder.series_rows(&cells) {
            if query.matches(&row) {
                aggregator.add(row)?;
            }
        }
        page_start = page_end;
        page_windows = next_page_windows(windows.len(), cells.len());
    }
}

/// Fails if a request for up to `limit` events could give too long an answer.
pub(crate) fn check_event_limit(metric: &str, limit: usize) -> Result<(), Error> {
    if limit > MAX_ROWS { Err(too_many_rows(metric)) } else { Ok(()) }
}

/// Returns up to `limit` of the unshipped events of `metric` that happened within `times`, and that have
/// all of `fields`, which are names and values.
pub(crate) fn read_events(
    context: &FlushContext,
    store: &dyn Store,
    metric: &str,
    times: Range<Millis>,
    fields: &[(String, String)],
    limit: usize,
) -> Result<PendingEvents, Error> {
    let mut schemas = find_schemas(context, store, metric)?;
    schemas.retain(|schema| schema.shape.kind == Kind::Event);
    if schemas.is_empty() {
        return Err(invalid(metric, "it is not an event; query it instead"));
    }
    for (name, _) in fields {
        if !schemas.iter().any(|schema| schema.shape.labels.contains(name)) {
            return Err(invalid(metric, &format!("it has no field {name:?}")));
        }
    }
    let has_fields = |record: &Record| fields.iter().all(|(name, value)| has_field(record, name, value));

    let mut answer = PendingEvents::default();
    for schema in &schemas {
        let builder = RowBuilder::new(schema, store.identity());
        answer.pending += store.count_pending(&builder.store_name)?;
        let room = limit.saturating_sub(answer.events.len());
        let records = if fields.is_empty() {
            store.read_pending(&builder.store_name, times.clone(), Some(room))?
        } else {
            store.find_pending(&builder.store_name, times.clone(), room, &has_fields)?
        };
        answer.events.extend(records.into_iter().map(|record| builder.event_row(record)));
    }
    Ok(answer)
}

/// Returns whether an event's field has the text `value`. A field that the event lacks counts as empty.
fn has_field(record: &Record, name: &str, value: &str) -> bool {
    match record.fields.get(name) {
        Some(Field::Text(text)) => text == value,
        Some(_) => false,
        None => value.is_empty(),
    }
}

/// Returns every shape of `metric`, each once. Fails if there is none.
///
/// Besides the shapes that the store lists, this includes those that only this host knows so far. So a
/// metric that has just been declared gives an empty answer, and not an error.
fn find_schemas(context: &FlushContext, store: &dyn Store, metric: &str) -> Result<Vec<StoreSchema>, Error> {
    // An announcement is an entry in the store's list of metrics, which describes one shape.
    let announcements = store.announcements()?;
    // A shape's name in the store is the metric's name followed by a hash of the shape. Checking the start of
    // the name first saves parsing the announcements of most other metrics.
    let announced = announcements
        .iter()
        .filter(|announcement| announcement.metric.starts_with(metric))
        .filter_map(schemas::from_announcement);

    let mut by_store_name = BTreeMap::new();
    for schema in announced.chain(context.local_schemas()) {
        if schema.shape.name == metric {
            by_store_name.insert(schema.store_name(), schema);
        }
    }
    if by_store_name.is_empty() {
        return Err(invalid(metric, "no metric of this name is flushed to the store"));
    }
    Ok(by_store_name.into_values().collect())
}

fn invalid(metric: &str, cause: &str) -> Error {
    Error::Invalid { metric: metric.into(), cause: cause.into() }
}
