//! The public handle on a set of metrics that proxies write.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use pingora::http::ResponseHeader;
use pingora::proxy::{ProxyHttp, Session};
use shmeter::{Error, InFlightGuard, Metrics};

use super::metered::Metered;
use super::recorder::{ConnectionState, Recorder};
use crate::config::Conf;
use crate::request::RequestInfo;

/// A set of metrics that proxies write as their requests end. Clones are cheap, and share the metrics.
#[derive(Clone)]
pub struct Plugin(Arc<Recorder>);

impl Plugin {
    /// Declares the built-in metrics.
    ///
    /// The built-in metrics have the address of each upstream server as a label, and have no cap on their
    /// series. If clients can choose that server, they can fill the zone with series. In that case, use
    /// [`Plugin::from_conf`] with `builtin off`.
    pub fn new(metrics: &Metrics) -> Result<Plugin, Error> {
        Ok(Plugin(Arc::new(Recorder::builtin_only(metrics)?)))
    }

    /// Declares the metrics that the `metrics` and `usage` blocks of `conf` ask for.
    pub fn from_conf(metrics: &Metrics, conf: &Conf) -> Result<Plugin, Error> {
        Ok(Plugin(Arc::new(Recorder::from_conf(metrics, conf)?)))
    }

    /// Returns a proxy that does all that `proxy` does, and also writes these metrics.
    pub fn wrap<P: ProxyHttp>(&self, proxy: P) -> Metered<P> {
        Metered::new(self.0.clone(), proxy)
    }

    /// Checks a request against the conf's quotas called `quotas`, and answers the request if it is refused.
    ///
    /// Call this from `request_filter`, after any authentication, and return its result, which is `true` for a
    /// request that has been answered. `info` must be the value that [`Metered::traced_in`] finds.
    ///
    /// | The request gets | If |
    /// |---|---|
    /// | 429, with `Retry-After` | Its tenant has used up one of the quotas |
    /// | 403 | The conf's `tenant` is empty |
    /// | 500, and a line in the log | A quota's `limit` is neither a whole number nor `off`, or the conf has no such quota |
    ///
    /// A refused request is not metered as usage. The response to any request that had a tenant and a limit has the
    /// headers `RateLimit-Policy` and `RateLimit`.
    pub async fn enforce_quota(
        &self,
        session: &mut Session,
        info: &mut RequestInfo,
        quotas: &[&str],
    ) -> pingora::Result<bool> {
        let Err(refusal) = self.0.enforce_quotas(session, info, quotas, false) else { return Ok(false) };
        let body = Bytes::from(format!("{}\n", refusal.status));
        let mut head = ResponseHeader::build(refusal.status, None)?;
        head.insert_header(CONTENT_TYPE, "text/plain")?;
        head.insert_header(CONTENT_LENGTH, body.len())?;
        if let Some(delay) = refusal.retry_after {
            head.insert_header("Retry-After", delay.as_secs())?;
        }
        if let Some(outcome) = info.quota_outcome() {
            outcome.add_headers(&mut head)?;
        }
        let has_body = session.req_header().method != http::Method::HEAD;
        session.write_response_header(Box::new(head), !has_body).await?;
        if has_body {
            session.write_response_body(Some(body), true).await?;
        }
        Ok(true)
    }

    /// Counts a connection in the `http_connections` gauge, until the returned guard is dropped.
    pub fn connection(&self, state: ConnectionState) -> InFlightGuard {
        self.0.count_connection(state)
    }

    /// Returns the recorder, which holds the metrics and writes them as requests start and end.
    /// `shmeter-proxy` calls it directly, without wrapping a `ProxyHttp`. This method is not part of the
    /// public API.
    #[doc(hidden)]
    pub fn recorder(&self) -> &Arc<Recorder> {
        &self.0
    }
}
