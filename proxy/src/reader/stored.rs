//! The routes under `/api/v1` that are about the store.

use std::time::Duration;

use http::StatusCode;
use serde::Serialize;
use serde_json::{Value, json};
use shmeter::query::{MAX_ROWS, Query, Step};
use shmeter::ship::Row;
use shmeter::{Error, FlushHandle};

use super::api::bad_request;
use super::{Parameters, Reader, Reply};
use crate::conf::values::parse_time;

pub(super) const READS: usize = 2;
/// How long a read may wait for its turn.
const QUEUE_PATIENCE: Duration = Duration::from_secs(10);
const DEFAULT_EVENTS: usize = 100;

#[derive(Serialize)]
struct Rows {
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Events {
    pending: u64,
    events: Vec<Row>,
}

impl Reader {
    /// Runs `read` on a thread of its own, so that no scrape waits for the store.
    pub(super) async fn read_store(
        &self,
        read: impl FnOnce(&FlushHandle) -> Result<Reply, Error> + Send + 'static,
    ) -> Result<Reply, Reply> {
        let unavailable = |cause: String| Reply::error(StatusCode::SERVICE_UNAVAILABLE, cause);
        let turn = tokio::time::timeout(QUEUE_PATIENCE, self.reads.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| unavailable("too many requests wait for the store".into()))?;
        let flushing = self.flushing.clone();
        match tokio::task::spawn_blocking(move || (read(&flushing), drop(turn)).0).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(Error::Store(error))) => Err(unavailable(error.to_string())),
            Ok(Err(error)) => Err(bad_request(error)),
            Err(error) => Err(unavailable(error.to_string())),
        }
    }

    pub(super) fn store_status(&self) -> Value {
        let (conf, status) = (&self.conf.store, self.flushing.status());
        json!({
            "kind": if conf.is_in_memory() { "memory" } else { "redis" },
            "namespace": conf.namespace,
            "instance": status.instance,
            "sink": conf.sink_kind(),
            "up": status.up,
            "error": status.error,
            "backlog_bytes": status.backlog_bytes,
            "capacity_bytes": status.capacity_bytes,
            "flushed_through": status.flushed_through,
        })
    }

    pub(super) async fn query(&self, mut parameters: Parameters) -> Result<Reply, Reply> {
        let mut query = Query::new(parameters.required("metric")?).windows(parameters.times()?);
        query = parameters.labels().into_iter().fold(query, |query, (name, value)| query.label(name, value));
        if let Some(by) = parameters.optional("by")? {
            query = query.by(by.split(',').map(str::trim).filter(|name| !name.is_empty()));
        }
        let step =
            |text: &str| if text == "all" { Some(Step::All) } else { parse_time(text).map(Step::Every) };
        query = parameters
            .parsed("step", "\"all\" or a time, such as 5m", step)?
            .into_iter()
            .fold(query, Query::step);
        query = parameters.count("top", 1..=MAX_ROWS)?.into_iter().fold(query, Query::top);
        parameters.finish("metric, from, to, label.NAME, by, step or top")?;
        self.read_store(move |store| Ok(Reply::json(StatusCode::OK, &Rows { rows: store.query(&query)? })))
            .await
    }

    pub(super) async fn events(&self, mut parameters: Parameters) -> Result<Reply, Reply> {
        let (metric, times) = (parameters.required("metric")?, parameters.times()?);
        let limit = parameters.count("limit", 0..=MAX_ROWS)?.unwrap_or(DEFAULT_EVENTS);
        parameters.finish("metric, from, to or limit")?;
        let read = move |store: &FlushHandle| {
            let found = store.events(&metric, times, limit)?;
            Ok(Reply::json(StatusCode::OK, &Events { pending: found.pending, events: found.events }))
        };
        self.read_store(read).await
    }
}
