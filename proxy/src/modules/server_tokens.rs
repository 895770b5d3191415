//! `server_tokens`: the `Server` header of responses.
//!
//! Without the directive, shmeter adds no `Server`, and passes on an upstream's. With it, shmeter does as nginx
//! does and sends its own, so `server_tokens off` also hides the upstream's software and version.

use http::HeaderValue;
use http::header::SERVER;
use pingora::http::ResponseHeader;
use shmeter_pingora::builtin::VERSION;
use shmeter_pingora::request::head::is_interim;
use shmeter_pingora::syntax::{Block, Context, DirectiveSpec, Result, Word};
use shmeter_pingora::vars::Scope;

use crate::http::header::header_value;
use crate::http::{BodyFilter, LoadContext, Location, Module, ResponseFilter};

#[derive(Clone, Default)]
pub(super) struct ServerTokens {
    /// The value of `Server`, or `None` if no `server_tokens` applies.
    value: Option<HeaderValue>,
    /// Whether `proxy_pass_header` or `grpc_pass_header` asks for the upstream's `Server`.
    keeps_upstream_value: bool,
}

impl Module for ServerTokens {
    const DIRECTIVES: &[DirectiveSpec] = &[DirectiveSpec::new("server_tokens", Context::INHERITED)];

    fn merge(&mut self, block: Block<'_>, _context: &mut LoadContext<'_, '_>) -> Result<()> {
        let passing = block.all_of(["proxy_pass_header", "grpc_pass_header"]);
        let passed: Vec<&Word> = passing.flat_map(|directive| directive.arguments.iter()).collect();
        if !passed.is_empty() {
            self.keeps_upstream_value = passed.iter().any(|name| name.text().eq_ignore_ascii_case("server"));
        }
        block.merge_value("server_tokens", &mut self.value, |word| match word.text() {
            "off" => Ok(Some(HeaderValue::from_static("shmeter"))),
            "on" | "build" => Ok(Some(header_value(format!("shmeter/{VERSION}").as_bytes()))),
            _ => {
                Err(word
                    .expected("\"on\", \"off\" or \"build\"; \"more_set_headers\" can set any other value"))
            }
        })
    }

    fn install(&self, location: &mut Location) {
        if self.value.is_some() {
            location.add_filter(self.clone());
        }
    }
}

impl ResponseFilter for ServerTokens {
    fn filter_head(
        &self,
        _scope: Scope<'_>,
        head: &mut ResponseHeader,
    ) -> pingora::Result<Option<Box<dyn BodyFilter>>> {
        let is_kept = self.keeps_upstream_value && head.headers.contains_key(SERVER);
        if is_interim(head) {
            head.remove_header(&SERVER);
        } else if let Some(value) = &self.value
            && !is_kept
        {
            head.insert_header("Server", value.clone())?;
        }
        Ok(None)
    }
}
