//! The features of the `http` block. Each is a [`Module`](crate::http::Module) in a file or a folder of its
//! own.
//!
//! To add a module, write its file and add it to the list in [`all`]. `CONTRIBUTING.md` has an example. A
//! module does not import another module.

mod absolute_redirect;
mod access;
mod access_log;
mod auth_basic;
mod auth_jwt;
mod auth_request;
mod charset;
mod chunked;
mod client_limits;
mod connection;
mod empty_gif;
mod enforce_quota;
mod error_log;
mod error_page;
mod expires;
mod files;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod gzip;
mod headers;
mod json_value;
mod limit_rate;
mod limits;
mod llm_usage;
mod more_headers;
mod proxy;
mod proxy_protocol;
mod real_ip;
mod referer;
mod request_headers;
mod rewrite;
mod routing;
mod satisfy;
mod server_tokens;
mod ssl_variables;
mod stub_status;
mod sub_filter;

use crate::http::DynModule;
use crate::net::ClientLimits;

/// Returns every module, with its default settings.
///
/// The order matters. A request goes through phases, in each of which a module may have a handler. The
/// handlers of one phase run in the order of this list, and so do the filters that change a response.
pub(crate) fn all() -> Vec<Box<dyn DynModule>> {
    vec![
        // This comes first, so that every other handler sees the client's real address.
        Box::new(real_ip::RealIp::default()),
        // This comes before every handler that may log an error.
        Box::new(error_log::ErrorLogs::default()),
        Box::new(request_headers::RequestHeaders::default()),
        Box::new(connection::ConnectionVariables),
        Box::new(proxy_protocol::ProxyProtocolVariables),
        Box::new(ssl_variables::SslVariables),
        Box::new(ClientLimits::default()),
        Box::new(referer::ValidReferers::default()),
        Box::new(access::Access::default()),
        Box::new(auth_basic::AuthBasic::default()),
        // This comes before `auth_request`, whose subrequest may read the token's claims.
        Box::new(auth_jwt::AuthJwt::default()),
        Box::new(auth_request::AuthRequest::default()),
        // This runs the guards that the modules above have added, so it must come after every one of them.
        Box::new(satisfy::Satisfy::default()),
        // This puts its handlers on both sides of the guards, so it must come after `satisfy`.
        Box::new(limits::Limits::default()),
        // This comes after the guards and the limits, so that only a request which they admit takes from a quota.
        Box::new(enforce_quota::EnforceQuota::default()),
        // This comes before the proxy, so `return` wins in a location that also has `proxy_pass`, as in
        // nginx.
        Box::new(rewrite::Rewrite::default()),
        Box::new(routing::RoutingRules::default()),
        Box::new(error_page::ErrorPageSettings::default()),
        Box::new(stub_status::StubStatus::default()),
        Box::new(empty_gif::EmptyGif::default()),
        Box::new(proxy::Proxy::default()),
        Box::new(files::Files::default()),
        // These two read a response before any filter has changed it. `llm_usage` may remove an event, so it
        // is the second.
        Box::new(json_value::JsonValues::default()),
        Box::new(llm_usage::LlmUsage::default()),
        // This comes before `add_header`, so that `$sent_http_location` is the whole URL.
        Box::new(absolute_redirect::AbsoluteRedirect::default()),
        // From here on the filters are in nginx's order, so `gzip` sees the final type and body.
        Box::new(server_tokens::ServerTokens::default()),
        Box::new(more_headers::MoreHeaders::default()),
        Box::new(expires::Expires::default()),
        Box::new(headers::AddHeaders::default()),
        Box::new(sub_filter::SubFilter::default()),
        Box::new(charset::Charset::default()),
        Box::new(gzip::Gzip::default()),
        Box::new(chunked::Chunked::default()),
        Box::new(limit_rate::LimitRate::default()),
        Box::new(access_log::AccessLogs::default()),
    ]
}
