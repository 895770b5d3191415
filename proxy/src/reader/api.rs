//! The routes under `/api/v1` that are about the zone.

use http::StatusCode;
use serde_json::{Value, json};
use shmeter::{Error, MetricSnapshot};

use super::{Parameters, Reader, Reply};
use crate::builtin;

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
            .map(|MetricSnapshot { metric, count, .. }| {
                json!({
                    "name": metric.name,
                    "kind": metric.kind.as_str(),
                    "series": count,
                    "bookkeeping": survey.bookkeeping.has(&metric.name),
                })
            })
            .collect();
        let zone = json!({ "path": survey.path, "size_bytes": survey.usage.size, "used_bytes": survey.usage.taken() });
        let reload_failed = survey.numbers(builtin::RELOAD_SUCCESSFUL.name, []).any(|(_, level)| level == 0);
        let roster = self.roster.borrow().clone();
        let status = json!({
            "version": crate::VERSION,
            "workers": roster.workers,
            "draining": roster.draining,
            "restarts": survey.total(builtin::RESTARTS.name),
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
        let found = found.await.ok_or_else(unavailable)?.map_err(|error| self.refusal(error))?;
        Ok(Reply::json(StatusCode::OK, &found))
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
        let deleted = deleted.await.ok_or_else(unavailable)?.map_err(|error| self.refusal(error))?;
        Ok(Reply::json(StatusCode::OK, &json!({ "deleted": deleted })))
    }

    /// A scrape shows a few built-in metrics that the zone does not know.
    fn refusal(&self, error: Error) -> Reply {
        match error {
            Error::UnknownMetric { metric, .. } if metric.starts_with(&*self.conf.metrics.prefix) => {
                bad_request(format!(
                    "the zone holds no metric {metric:?}; the gauges about the zone itself are worked out by each scrape"
                ))
            }
            other => bad_request(other),
        }
    }
}
