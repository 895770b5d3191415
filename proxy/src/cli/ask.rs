//! Asking the running instance's API.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use ureq::tls::TlsConfig;

use crate::net::tls::provider;
use crate::{Conf, Failure};

const TIMEOUT: Duration = Duration::from_secs(120);
const LOGIN: &str = "SHMETER_LOGIN";

/// The conf has only the hashes of passwords, so one of those comes from the environment.
fn authorization(conf: &Conf) -> Option<String> {
    let credentials = &conf.metrics.credentials;
    let token = credentials.api_tokens.iter().chain(&credentials.tokens).next();
    let login = || Some(format!("Basic {}", BASE64_STANDARD.encode(std::env::var(LOGIN).ok()?)));
    token.map(|token| format!("Bearer {token}")).or_else(login)
}

/// The body of the answer to `GET /api/v1/PATH`, without its last line break. A parameter with no
/// value is left out.
pub(super) fn get(conf: &Conf, path: &str, parameters: &[(&str, Option<String>)]) -> Result<String, Failure> {
    let mut address = *conf.metrics.listen.first().ok_or("the conf has no address for metrics")?;
    let scheme = if conf.metrics.secure.contains(&address) { "https" } else { "http" };
    if address.ip().is_unspecified() {
        let loopback: IpAddr =
            if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        address.set_ip(loopback);
    }
    let given = parameters.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    let request = ureq::get(format!("{scheme}://{address}/api/v1/{path}?{query}"));
    let request = authorization(conf)
        .into_iter()
        .fold(request, |request, value| request.header("Authorization", value));
    // The address is one of this machine's own, which a certificate seldom names.
    let tls =
        TlsConfig::builder().disable_verification(true).unversioned_rustls_crypto_provider(provider().into());
    let request = request.config().tls_config(tls.build());
    let request =
        request.proxy(None).max_redirects(0).http_status_as_error(false).timeout_global(Some(TIMEOUT));
    let mut response = (request.build().call())
        .map_err(|error| format!("cannot ask the reader at {address}; is it running? {error}"))?;
    let body = response.body_mut().with_config().read_to_string()?;
    if response.status().is_success() {
        return Ok(body.trim_end_matches(['\r', '\n']).into());
    }
    if response.status() == 401 {
        return Err(format!(
            "the reader wants credentials; reload after changing a token, or set {LOGIN}=NAME:PASSWORD"
        )
        .into());
    }
    let cause =
        serde_json::from_str(&body).ok().and_then(|body: Value| Some(body["error"].as_str()?.to_owned()));
    Err(super::table::harmless(&cause.unwrap_or_else(|| response.status().to_string())).into())
}
