//! Which request headers a server accepts: `underscores_in_headers`, `ignore_invalid_headers` and
//! `large_client_header_buffers`.
//!
//! nginx reads a request's head into a few buffers, and refuses a head that does not fit. shmeter has no such
//! buffers, but confs use their size as a limit, so the same limit is enforced here.

use async_trait::async_trait;
use http::StatusCode;
use pingora::http::RequestHeader;
use shmeter_pingora::request::header_names::HeaderNames;
use shmeter_pingora::request::target;
use shmeter_pingora::syntax::{Block, Context, DirectiveSpec, Result, values};

use crate::http::{Action, Handler, LoadContext, Location, Module, Phase, Request, status_error};

const HTTP_OR_SERVER: &[Context] = &[Context::Http, Context::Server];

#[derive(Clone)]
pub(super) struct RequestHeaders {
    allows_underscores: bool,
    ignores_invalid: bool,
    /// `None` leaves only the limit that every request has.
    buffers: Option<Buffers>,
    /// `client_header_buffer_size`. In nginx, a head that fits in this needs none of the large buffers.
    first_buffer_size: u64,
}

/// The arguments of `large_client_header_buffers`.
#[derive(Clone, Copy)]
struct Buffers {
    count: u64,
    size: u64,
}

impl Default for RequestHeaders {
    fn default() -> RequestHeaders {
        RequestHeaders {
            allows_underscores: false,
            ignores_invalid: true,
            buffers: None,
            first_buffer_size: 1024,
        }
    }
}

impl Module for RequestHeaders {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("underscores_in_headers", HTTP_OR_SERVER),
        DirectiveSpec::new("ignore_invalid_headers", HTTP_OR_SERVER),
        DirectiveSpec::new("large_client_header_buffers", HTTP_OR_SERVER),
    ];

    fn merge(&mut self, block: Block<'_>, _context: &mut LoadContext<'_, '_>) -> Result<()> {
        block.merge_value("underscores_in_headers", &mut self.allows_underscores, values::switch)?;
        block.merge_value("ignore_invalid_headers", &mut self.ignores_invalid, values::switch)?;
        block.merge_value("client_header_buffer_size", &mut self.first_buffer_size, values::size)?;
        if let Some(directive) = block.single("large_client_header_buffers")? {
            let [count, size] = directive.args()?;
            let count = values::integer(count, 1..=u32::MAX)?.into();
            self.buffers = Some(Buffers { count, size: values::size(size)? });
        }
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        if self.header_names() != HeaderNames::Strict || self.buffers.is_some() {
            location.add_handler(Phase::PostRead, self.clone());
        }
    }
}

#[async_trait]
impl Handler for RequestHeaders {
    async fn handle(&'static self, request: &mut Request) -> pingora::Result<Action> {
        request.info.set_header_names(self.header_names());
        self.check_size(request.head()).map_err(status_error)?;
        Ok(Action::Continue)
    }
}

impl RequestHeaders {
    fn header_names(&self) -> HeaderNames {
        match (self.ignores_invalid, self.allows_underscores) {
            (false, _) => HeaderNames::Any,
            (true, true) => HeaderNames::WithUnderscores,
            (true, false) => HeaderNames::Strict,
        }
    }

    /// Each line of the head must fit in one buffer, and the whole head in all of them.
    fn check_size(&self, head: &RequestHeader) -> Result<(), StatusCode> {
        let Some(Buffers { count, size }) = self.buffers else { return Ok(()) };
        let max_line = size.max(self.first_buffer_size);
        let max_total = count.saturating_mul(size).saturating_add(self.first_buffer_size);

        let request_line = head.method.as_str().len() + target::as_sent(head).len() + "  HTTP/1.1\r\n".len();
        let mut total = request_line as u64;
        if total > max_line {
            return Err(StatusCode::URI_TOO_LONG);
        }
        for (name, value) in &head.headers {
            let line = (name.as_str().len() + value.len() + ": \r\n".len()) as u64;
            total += line;
            if line > max_line || total > max_total {
                return Err(StatusCode::BAD_REQUEST);
            }
        }
        Ok(())
    }
}
