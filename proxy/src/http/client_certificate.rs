//! The handler that a server with `ssl_verify_client` runs for each request, before it chooses a location.

use std::sync::Arc;

use async_trait::async_trait;
use pingora::{Error, ErrorType};

use super::handler::{Action, Handler};
use super::request::Request;
use crate::net::tls::{ClientRefusal, TlsFacts, TlsSettings};

/// Refuses the requests whose connection lacks the certificate that the server demands.
pub(crate) struct CheckClientCertificate(pub(crate) Arc<TlsSettings>);

#[async_trait]
impl Handler for CheckClientCertificate {
    async fn handle(&'static self, request: &mut Request) -> pingora::Result<Action> {
        // As in nginx, a server's plain ports are not affected.
        if request.session.digest().is_some_and(|digest| digest.ssl_digest.is_none()) {
            return Ok(Action::Continue);
        }
        let refusal = match TlsFacts::of(&request.session).map(|facts| facts.check_client(&self.0)) {
            Some(Ok(())) => return Ok(Action::Continue),
            Some(Err(refusal)) => refusal,
            None => ClientRefusal::NoCertificate,
        };
        log::info!("a client is refused, because {refusal}");
        // 495 and 496 are nginx's own statuses for `error_page`. The client gets 400 for both.
        let status = match refusal {
            ClientRefusal::Misdirected => 421,
            ClientRefusal::BadCertificate(_) => 495,
            ClientRefusal::NoCertificate => 496,
        };
        Err(Error::new(ErrorType::HTTPStatus(status)))
    }
}
