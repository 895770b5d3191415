//! Asking the running instance's API.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use serde_json::Value;

use crate::{Conf, Failure};

const TIMEOUT: Duration = Duration::from_secs(120);

/// The body of the answer to `GET /api/v1/PATH`, without its last line break. A parameter with no
/// value is left out.
pub(super) fn get(conf: &Conf, path: &str, parameters: &[(&str, Option<String>)]) -> Result<String, Failure> {
    let mut address = *conf.metrics.listen.first().ok_or("the conf has no address for metrics")?;
    if address.ip().is_unspecified() {
        let loopback: IpAddr =
            if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        address.set_ip(loopback);
    }
    let given = parameters.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    let request = ureq::get(format!("http://{address}/api/v1/{path}?{query}")).config();
    let request =
        request.proxy(None).max_redirects(0).http_status_as_error(false).timeout_global(Some(TIMEOUT));
    let mut response = (request.build().call())
        .map_err(|error| format!("cannot ask the reader at {address}; is it running? {error}"))?;
    let body = response.body_mut().with_config().read_to_string()?;
    if response.status().is_success() {
        return Ok(body.trim_end_matches(['\r', '\n']).into());
    }
    let cause =
        serde_json::from_str(&body).ok().and_then(|body: Value| Some(body["error"].as_str()?.to_owned()));
    Err(super::table::harmless(&cause.unwrap_or_else(|| response.status().to_string())).into())
}
