//! The request pipeline: how a request moves through phases to a response, and how modules take part.
//!
//! ```text
//! post-read > server rewrite > find location > rewrite > pre-access > access > content > log
//!                                   ^             |                               |
//!                                   +--- internal redirect (at most 10) ----------+
//!
//! every response, whoever made it  >  header filters  >  body filters  >  the client
//! ```
//!
//! The phases are nginx's. This layer implements no feature of its own. Each feature is a [`Module`], which
//! reads its directives and adds a [`Handler`], a [`ResponseFilter`] or a [`Logger`] to each [`Location`]
//! that uses the feature. A location that does not use a feature spends no time on it.
//!
//! Start with `pipeline.rs`, which runs a request, and `module.rs`, which says what a module is.

mod body_scanner;
mod client_certificate;
mod conf_search;
mod content_types;
mod decoder;
mod error_handling;
mod error_page;
mod failure;
mod filter;
mod filtered_body;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod guard;
mod gzip_rules;
mod handler;
pub(crate) mod header;
mod location;
mod media_types;
mod module;
mod pacer;
mod phases;
mod pipeline;
mod redirect;
mod request;
mod response;
mod route;
mod router;
mod safe_path;
mod script;
mod server;
mod service;
mod subrequest;
#[cfg(test)]
mod tests;
pub(crate) mod uri;
mod writer;

pub(crate) use self::body_scanner::{BodyScanner, is_event_stream};
pub(crate) use self::client_certificate::CheckClientCertificate;
pub(crate) use self::conf_search::has_directive;
pub(crate) use self::content_types::{ContentTypes, TypeTable};
pub(crate) use self::decoder::Decoder;
pub(crate) use self::error_page::{ErrorPage, ErrorPages, SentStatus};
pub(crate) use self::filter::{BodyFilter, ResponseFilter, Trailer};
pub(crate) use self::guard::{Guard, Verdict, guards_return, render_realm};
pub(crate) use self::gzip_rules::{AgentPattern, GzipRules, ProxiedCase, accepts_gzip};
pub(crate) use self::handler::{Action, Handler, Logger, Phase};
pub(crate) use self::location::{LimitExcept, Location};
pub(crate) use self::media_types::{MediaTypes, media_type};
pub(crate) use self::module::{DynModule, LoadContext, LocationPattern, Module};
pub(crate) use self::pacer::RateLimit;
pub(crate) use self::pipeline::Pipeline;
pub(crate) use self::redirect::Redirect;
pub(crate) use self::request::{BodyWatcher, Request, RequestSettings, ThreadContext, status_error};
pub(crate) use self::response::{
    BodySource, CLOSE_WITHOUT_RESPONSE, Frame, Response, has_own_location, is_redirect, mark_own_location,
};
pub(crate) use self::router::{LocationKind, LocationTree};
pub(crate) use self::safe_path::{is_safe_path, render_safe_path};
pub(crate) use self::script::{AfterScript, Answer, Script, ScriptOutcome};
pub(crate) use self::server::{Port, PortTable, VirtualServer};
pub(crate) use self::service::{Service, ServiceContext, ServiceError};
pub(crate) use self::subrequest::Subrequest;
pub(crate) use self::writer::{NoChunks, send_interim};
