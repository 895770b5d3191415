//! The routes under `/api/v1` that are about the zone.

use http::StatusCode;
use serde_json::{Value, json};

use super::{Parameters, Reader, Reply};

pub(super) fn unavailable() -> Reply {
    Reply::error(StatusCode::SERVICE_UNAVAILABLE, "the zone cannot be read")
}

pub(super) fn bad_request(cause: impl ToString) -> Reply {
    Reply::error(StatusCode::BAD_REQUEST, cause)
}

impl Reader {
    pub(super) async fn status(&self) -> Result<Reply, Reply> {
        let counted = self.desk.run(|metrics| {
            let (zone, usage) = (metrics.zone(), metrics.zone().usage());
            let zone = json!({
                "path": zone.path().to_string_lossy(),
                "size_bytes": usage.size,
                "used_bytes": usage.taken(),
            });
            Some((zone, metrics.count_series().ok()?))
        });
        let (zone, counts) = counted.await.flatten().ok_or_else(unavailable)?;
        let metrics: Vec<Value> = (counts.iter())
            .map(|(metric, series)| json!({ "name": metric.name, "kind": metric.kind.as_str(), "series": series }))
            .collect();
        let roster = self.roster.borrow().clone();
        let status = json!({
            "version": crate::VERSION,
            "workers": roster.workers,
            "draining": roster.draining,
            "zone": zone,
            "metrics": metrics,
            "store": self.store_status(),
        });
        Ok(Reply::json(StatusCode::OK, &status))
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
