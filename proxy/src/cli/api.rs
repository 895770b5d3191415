//! Asking the running instance's API.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::tls::TlsConfig;

use super::harmless;
use crate::conf::credentials::Credentials;
use crate::net::tls::provider;
use crate::{Conf, Failure};

const LOGIN: &str = "SHMETER_LOGIN";

/// One with no value is left out.
type Parameters<'a> = &'a [(&'a str, Option<String>)];

pub(super) struct Api {
    address: SocketAddr,
    pub(super) timeout: Duration,
    scheme: &'static str,
    authorization: Option<String>,
}

impl Api {
    pub(super) fn of(conf: &Path) -> Result<Api, Failure> {
        let conf = Conf::listener_of(conf)?;
        let mut address = *conf.listen.first().ok_or("the conf has no address for metrics")?;
        let scheme = if conf.secure.contains(&address) { "https" } else { "http" };
        if address.ip().is_unspecified() {
            let loopback: IpAddr =
                if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
            address.set_ip(loopback);
        }
        let authorization = authorization(&conf.credentials);
        Ok(Api { address, timeout: Duration::from_secs(120), scheme, authorization })
    }

    /// The answer to `GET /api/v1/PATH`, as one line that is fit to print.
    pub(super) fn json(&self, path: &str, parameters: Parameters) -> Result<String, Failure> {
        Ok(harmless::json(self.body(path, parameters)?.trim_end_matches(['\r', '\n'])))
    }

    /// The same, parsed. Its text is as clients sent it.
    pub(super) fn get<T: DeserializeOwned>(&self, path: &str, parameters: Parameters) -> Result<T, Failure> {
        serde_json::from_str(&self.body(path, parameters)?).map_err(|error| {
            harmless::text(&format!(
                "what answers at {} is not this version of shmeter: {error}",
                self.address
            ))
            .into()
        })
    }

    fn body(&self, path: &str, parameters: Parameters) -> Result<String, Failure> {
        let Api { address, scheme, .. } = self;
        let given = parameters.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        let request = ureq::get(format!("{scheme}://{address}/api/v1/{path}?{query}"));
        let request =
            self.authorization.iter().fold(request, |request, value| request.header("Authorization", value));
        // The address is one of this machine's own, which a certificate seldom names.
        let tls = TlsConfig::builder()
            .disable_verification(true)
            .unversioned_rustls_crypto_provider(provider().into());
        let request = request.config().tls_config(tls.build()).timeout_global(Some(self.timeout));
        let request = request.proxy(None).max_redirects(0).http_status_as_error(false);
        let unanswered =
            |error| harmless::text(&format!("cannot ask the reader at {address}; is it running? {error}"));
        let mut response = request.build().call().map_err(unanswered)?;
        let body = response.body_mut().with_config().read_to_string().map_err(unanswered)?;
        if response.status().is_success() {
            return Ok(body);
        }
        if response.status() == 401 {
            return Err(format!(
                "the reader wants credentials; reload after changing a token, or set {LOGIN}=NAME:PASSWORD"
            )
            .into());
        }
        let cause =
            serde_json::from_str(&body).ok().and_then(|body: Value| Some(body["error"].as_str()?.to_owned()));
        Err(harmless::text(&cause.unwrap_or_else(|| response.status().to_string())).into())
    }
}

/// The conf has only the hashes of passwords, so one of those comes from the environment.
fn authorization(credentials: &Credentials) -> Option<String> {
    let token = credentials.api_tokens.iter().chain(&credentials.tokens).next();
    let login = || Some(format!("Basic {}", BASE64_STANDARD.encode(std::env::var(LOGIN).ok()?)));
    token.map(|token| format!("Bearer {token}")).or_else(login)
}
