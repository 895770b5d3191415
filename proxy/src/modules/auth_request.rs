//! `auth_request` and `auth_request_set`: admitting a request by the status of a subrequest.

use std::sync::Arc;

use async_trait::async_trait;
use http::StatusCode;
use http::header::WWW_AUTHENTICATE;
use pingora::http::ResponseHeader;
use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, Word};
use shmeter_pingora::vars::{Stage, Template, VariableRegistry, settable_name};

use crate::http::{
    Guard, LoadContext, Location, Module, Request, Response, Subrequest, Verdict, guards_return,
};

#[derive(Clone, Default)]
pub(super) struct AuthRequest {
    /// The subrequest's path. `None` if the feature is off.
    path: Option<Arc<str>>,
    assignments: Arc<[Assignment]>,
    guards_return: bool,
}

/// A compiled `auth_request_set $NAME VALUE`.
struct Assignment {
    /// `None` stands for `$args`, which is the request's query.
    name: Option<Box<str>>,
    value: Template,
}

impl Module for AuthRequest {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("auth_request", Context::INHERITED),
        DirectiveSpec::new("auth_request_set", Context::INHERITED),
    ];

    fn define_variables(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<()> {
        if directive.name.text() == "auth_request_set" {
            let [name, _value] = directive.args()?;
            if !is_query(name) {
                variables.define_settable(name)?;
            }
        }
        Ok(())
    }

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        block.merge_value("auth_request", &mut self.path, parse_path)?;
        self.guards_return = guards_return(block, "auth_request", self.guards_return);
        block.merge_list("auth_request_set", &mut self.assignments, |directive| {
            let [name, value] = directive.args()?;
            // The value is rendered for the subrequest, once that has ended.
            let value = context.variables.compile(value, Stage::End)?;
            let name = if is_query(name) { None } else { Some(settable_name(name)?.into()) };
            Ok(Assignment { name, value })
        })
    }

    fn install(&self, location: &mut Location) {
        if self.path.is_some() {
            location.add_guard(self.clone());
        }
    }
}

fn is_query(variable: &Word) -> bool {
    variable.text().eq_ignore_ascii_case("$args")
}

fn parse_path(word: &Word) -> Result<Option<Arc<str>>> {
    match word.text() {
        "off" => Ok(None),
        _ if word.has_variable() => Err(word.error("the path of \"auth_request\" cannot have variables")),
        path if path.starts_with('/') => Ok(Some(path.into())),
        _ => Err(word.expected("a path that starts with \"/\", or \"off\"")),
    }
}

#[async_trait]
impl Guard for AuthRequest {
    async fn check(&'static self, request: &mut Request) -> pingora::Result<Verdict> {
        let Some(path) = &self.path else { return Ok(Verdict::Abstain) };
        let mut subrequest = Subrequest::run(request, path.as_bytes()).await?;
        // As in nginx, the variables are set whatever the status, so that an error page can use them.
        for Assignment { name, value } in self.assignments.iter() {
            let value = value.render(&subrequest.scope());
            if let Some(name) = name {
                // A later value may use this one.
                subrequest.set_variable(name, &value);
                request.info.set_variable(&**name, &value[..]);
            } else {
                let own_path = request.scope().path().unwrap_or_default().into_owned();
                request.set_uri(&own_path, Some(&value))?;
            }
        }

        let head = subrequest.response();
        match head.status {
            status if status.is_success() => Ok(Verdict::Admit),
            StatusCode::UNAUTHORIZED => pass_challenges_on(head),
            StatusCode::FORBIDDEN => Verdict::refuse(StatusCode::FORBIDDEN),
            status => {
                let status = status.as_u16();
                log::error!("\"auth_request {path}\" got the status {status}, and not 2xx, 401 or 403");
                Verdict::refuse(StatusCode::INTERNAL_SERVER_ERROR)
            }
        }
    }

    fn guards_return(&self) -> bool {
        self.guards_return
    }
}

/// Refuses with 401, and with the `WWW-Authenticate` headers of the subrequest's response `head`.
fn pass_challenges_on(head: &ResponseHeader) -> pingora::Result<Verdict> {
    let mut response = Response::for_status(StatusCode::UNAUTHORIZED)?;
    for challenge in head.headers.get_all(WWW_AUTHENTICATE) {
        response.head_mut().append_header("WWW-Authenticate", challenge)?;
    }
    Ok(Verdict::Refuse(response))
}
