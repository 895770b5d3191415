//! The routes under `/api/v1` that are about the zone.

use http::StatusCode;
use serde_json::{Value, json};
use shmeter::Surveyed;

use super::{Parameters, Reader, Reply};

/// How long a list of the greatest is by default, and at most.
pub(super) const DEFAULT_TOP: usize = 10;
pub(super) const MAX_TOP: usize = 100;

pub(super) fn unavailable() -> Reply {
    Reply::error(StatusCode::SERVICE_UNAVAILABLE, "the zone cannot be read")
}

pub(super) fn bad_request(cause: impl ToString) -> Reply {
    Reply::error(StatusCode::BAD_REQUEST, cause)
}

impl Reader {
    pub(super) async fn status(&self, mut parameters: Parameters) -> Result<Reply, Reply> {
        let may_be_recent = parameters.parsed("recent", "\"true\" or \"false\"", |text| text.parse().ok())?;
        let survey = self.survey(may_be_recent.unwrap_or(false)).await?;
        let metrics: Vec<Value> = (survey.metrics.iter())
            .map(|Surveyed { metric, count, .. }| {
                json!({ "name": metric.name, "kind": metric.kind.as_str(), "series": count })
            })
            .collect();
        let zone = json!({ "path": survey.path, "size_bytes": survey.usage.size, "used_bytes": survey.usage.taken() });
        let reload_failed = survey.numbers("config_last_reload_successful", []).any(|(_, level)| level == 0);
        let roster = self.roster.borrow().clone();
        let status = json!({
            "version": crate::VERSION,
            "workers": roster.workers,
            "draining": roster.draining,
            "restarts": survey.total("worker_restarts_total"),
            "last_reload_successful": !reload_failed,
            "zone": zone,
            "metrics": metrics,
            "store": self.store_status(),
        });
        Ok(Reply::json(StatusCode::OK, &status))
    }

    pub(super) async fn labels(&self, mut parameters: Parameters) -> Result<Reply, Reply> {
        let (metric, top) = (parameters.required("metric")?, parameters.count("top", 1..=MAX_TOP)?);
        parameters.finish("metric or top")?;
        let found = self.desk.run(move |metrics| metrics.cardinality(&metric, top.unwrap_or(DEFAULT_TOP)));
        Ok(Reply::json(StatusCode::OK, &found.await.ok_or_else(unavailable)?.map_err(bad_request)?))
    }

    pub(super) async fn delete(&self, mut parameters: Parameters) -> Result<Reply, Reply> {
        let (metric, labels) = (parameters.required("metric")?, parameters.labels());
        // Passing over a misspelt label would reset the whole metric.
        parameters.finish("one metric and any label.NAME")?;
        let deleted = self.desk.run(move |metrics| {
            let labels: Vec<(&str, &str)> =
                labels.iter().map(|(label, value)| (&**label, &**value)).collect();
            metrics.delete(&metric, &labels)
        });
        let deleted = deleted.await.ok_or_else(unavailable)?.map_err(bad_request)?;
        Ok(Reply::json(StatusCode::OK, &json!({ "deleted": deleted })))
    }
}
