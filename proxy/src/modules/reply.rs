//! `return`: answering a request with a status, a text or a redirect from the conf.
//!
//! Unlike in nginx, `return` runs in the content phase, which comes after the access checks. So `allow` and
//! `deny` protect a location that returns.

use async_trait::async_trait;
use bytes::Bytes;
use http::StatusCode;
use pingora::{Error, ErrorType};
use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result};
use shmeter_pingora::vars::{Stage, Template, VariableRegistry};

use crate::http::{
    Action, CLOSE_WITHOUT_RESPONSE, Handler, LoadContext, Location, Module, Phase, Request, Response,
};

/// A block's own `return`, if it has one. The directive is not inherited.
#[derive(Clone, Default)]
pub(super) struct Return(Option<Reply>);

/// A compiled `return STATUS [TEXT]` or `return URL`.
#[derive(Clone)]
struct Reply {
    status: StatusCode,
    /// The body, or for a redirect the URL.
    text: Option<Template>,
}

impl Module for Return {
    const DIRECTIVES: &[DirectiveSpec] =
        &[DirectiveSpec::new("return", &[Context::Server, Context::Location])];

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        self.0 =
            block.single("return")?.map(|directive| Reply::read(directive, context.variables)).transpose()?;
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        if let Some(reply) = &self.0 {
            location.add_handler(Phase::Content, reply.clone());
        }
    }
}

impl Reply {
    fn read(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<Reply> {
        // There are at most two arguments: `STATUS [TEXT]`, or `URL` alone.
        let (first, rest) = directive.first_arg_and_rest(2)?;
        let is_url = ["http://", "https://", "$scheme"].iter().any(|start| first.text().starts_with(start));
        let (status, text) = match first.text().parse::<StatusCode>() {
            Ok(status) if !status.is_informational() => (status, rest.first()),
            _ if is_url && rest.is_empty() => (StatusCode::FOUND, Some(first)),
            _ => return Err(first.expected("a status from 200 to 999, or a URL")),
        };
        // The text may use only the variables that are known when a request starts, so not `$status`.
        let text = text.map(|text| variables.compile(text, Stage::Start)).transpose()?;
        Ok(Reply { status, text })
    }
}

#[async_trait]
impl Handler for Reply {
    async fn handle(&'static self, request: &mut Request) -> pingora::Result<Action> {
        let text = self.text.as_ref().map(|text| text.render(&request.scope()));
        let response = match (self.status.as_u16(), text) {
            // As in nginx, `return 444` closes the connection with no response. Failing the request with that
            // status has this effect.
            (CLOSE_WITHOUT_RESPONSE, None) => {
                return Err(Error::new(ErrorType::HTTPStatus(CLOSE_WITHOUT_RESPONSE)));
            }
            (301..=303 | 307 | 308, Some(url)) => Response::redirect(self.status, &url)?,
            (_, Some(body)) => Response::text(self.status, Bytes::copy_from_slice(&body))?,
            (_, None) => Response::for_status(self.status)?,
        };
        Ok(Action::Respond(response))
    }
}
