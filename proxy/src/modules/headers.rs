//! `add_header` and `add_trailer`: adding headers and trailers to the responses that clients get.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use http::header::{ETAG, LAST_MODIFIED};
use pingora::http::ResponseHeader;
use pingora::protocols::http::ServerSession;
use shmeter_pingora::RequestInfo;
use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, Word, values};
use shmeter_pingora::vars::{Scope, Stage, VariableRegistry};

use crate::http::header::{HeaderTemplate, header_value, is_framing, is_success_or_redirect};
use crate::http::{BodyFilter, LoadContext, Location, Module, ResponseFilter, Trailer};

/// The `add_header`s and the `add_trailer`s that apply in a block.
#[derive(Clone, Default)]
pub(super) struct AddHeaders {
    headers: FieldList,
    trailers: FieldList,
}

/// The headers or the trailers of a block. *Field* is HTTP's word for either.
#[derive(Clone, Default)]
struct FieldList {
    fields: Fields,
    inheritance: Inheritance,
}

type Fields = Arc<[Arc<AddedField>]>;

/// Which fields a block takes from the enclosing block. This is `add_header_inherit` or `add_trailer_inherit`.
#[derive(Clone, Copy, Default)]
enum Inheritance {
    /// All of them if the block has none of its own, and otherwise none.
    #[default]
    On,
    Off,
    /// All of them, after the block's own.
    Merge,
}

/// A compiled `NAME VALUE [always]`.
struct AddedField {
    header: HeaderTemplate,
    /// Whether the field is added whatever the status. Otherwise only successes and redirects get the field.
    always: bool,
}

impl Module for AddHeaders {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("add_header", Context::INHERITED),
        DirectiveSpec::new("add_header_inherit", Context::INHERITED),
        DirectiveSpec::new("add_trailer", Context::INHERITED),
        DirectiveSpec::new("add_trailer_inherit", Context::INHERITED),
    ];

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        block.merge_value("add_header_inherit", &mut self.headers.inheritance, Inheritance::parse)?;
        block.merge_value("add_trailer_inherit", &mut self.trailers.inheritance, Inheritance::parse)?;
        self.headers.merge(block, "add_header", context.variables, Stage::Response)?;
        self.trailers.merge(block, "add_trailer", context.variables, Stage::End)
    }

    fn install(&self, location: &mut Location) {
        if !self.headers.fields.is_empty() {
            location.add_filter(HeaderAdder(self.headers.fields.clone()));
        }
        if !self.trailers.fields.is_empty() {
            location.add_filter(TrailerAdder(self.trailers.fields.clone()));
        }
    }
}

impl Inheritance {
    fn parse(word: &Word) -> Result<Inheritance> {
        match word.text() {
            "on" => Ok(Inheritance::On),
            "off" => Ok(Inheritance::Off),
            "merge" => Ok(Inheritance::Merge),
            _ => Err(word.expected("\"on\", \"off\" or \"merge\"")),
        }
    }
}

impl FieldList {
    /// Applies the directives `name` of `block`, whose values will be rendered at `stage`.
    fn merge(
        &mut self,
        block: Block<'_>,
        name: &str,
        variables: &mut VariableRegistry<'_>,
        stage: Stage,
    ) -> Result<()> {
        let mut fields = Vec::new();
        for directive in block.all(name) {
            // The proxy alone says where a body ends. Many confs answer a CORS preflight with `add_header
            // Content-Length 0`, so such a directive is accepted, and has no effect.
            if !is_framing(&values::header_name(&directive.args_between(2, 3)?[0])?) {
                fields.push(Arc::new(AddedField::read(directive, variables, stage)?));
            }
        }
        match self.inheritance {
            Inheritance::On if block.all(name).next().is_none() => return Ok(()),
            Inheritance::On | Inheritance::Off => {}
            Inheritance::Merge => fields.extend(self.fields.iter().cloned()),
        }
        self.fields = fields.into();
        Ok(())
    }
}

impl AddedField {
    fn read(directive: &Directive, variables: &mut VariableRegistry<'_>, stage: Stage) -> Result<AddedField> {
        let arguments = directive.args_between(2, 3)?;
        let flag = arguments.get(2);
        if let Some(flag) = flag
            && flag.text() != "always"
        {
            return Err(flag.expected("\"always\"; quote a value that has spaces"));
        }
        let header = HeaderTemplate::compile(&arguments[0], &arguments[1], variables, stage)?;
        Ok(AddedField { header, always: flag.is_some() })
    }
}

/// Lists the `fields` that a response with `status` gets.
fn for_status(fields: &Fields, status: StatusCode) -> impl Iterator<Item = &HeaderTemplate> {
    let gets_all = is_success_or_redirect(status);
    fields.iter().filter(move |field| gets_all || field.always).map(|field| &field.header)
}

struct HeaderAdder(Fields);

impl ResponseFilter for HeaderAdder {
    fn filter_head(
        &self,
        scope: Scope<'_>,
        head: &mut ResponseHeader,
    ) -> pingora::Result<Option<Box<dyn BodyFilter>>> {
        // Every value is rendered before any is added, so that `$sent_http_NAME` does not depend on the
        // directives' order.
        let scope = scope.with_response(head);
        let mut rendered = Vec::new();
        for header in for_status(&self.0, head.status) {
            let text = header.value.render(&scope);
            let value = (!text.is_empty()).then(|| header_value(&text));
            rendered.push((header, value));
        }
        for (header, value) in rendered {
            // As in nginx, these two replace the response's own header, so an empty value removes that.
            if header.name == ETAG || header.name == LAST_MODIFIED {
                head.remove_header(&header.name);
            }
            // As in nginx, a header whose value is empty is not added.
            if let Some(value) = value {
                head.append_header(header.spelling.clone(), value)?;
            }
        }
        // This filter has no need to see the body.
        Ok(None)
    }
}

struct TrailerAdder(Fields);

impl ResponseFilter for TrailerAdder {
    fn filter_head(
        &self,
        _scope: Scope<'_>,
        head: &mut ResponseHeader,
    ) -> pingora::Result<Option<Box<dyn BodyFilter>>> {
        // A head that has a gRPC call's status must be the last thing that the client gets.
        let ends_with_head =
            matches!(head.status.as_u16(), ..200 | 204 | 304) || head.headers.contains_key("grpc-status");
        if ends_with_head || for_status(&self.0, head.status).next().is_none() {
            return Ok(None);
        }
        Ok(Some(Box::new(PendingTrailers { fields: self.0.clone(), status: head.status })))
    }
}

/// The trailers of one response, which are rendered when its body has ended.
struct PendingTrailers {
    fields: Fields,
    status: StatusCode,
}

impl BodyFilter for PendingTrailers {
    fn filter_chunk(&mut self, _: &mut RequestInfo, chunk: Bytes, _is_last: bool) -> pingora::Result<Bytes> {
        Ok(chunk)
    }

    fn has_trailers(&self) -> bool {
        true
    }

    fn trailers(&mut self, session: &ServerSession, info: &mut RequestInfo) -> Vec<Trailer> {
        let mut trailers = Vec::new();
        for header in for_status(&self.fields, self.status) {
            let text = header.value.render(&Scope::new(session, info));
            if text.is_empty() {
                continue;
            }
            let trailer = Trailer {
                name: header.name.clone(),
                spelling: header.spelling.clone(),
                value: header_value(&text),
            };
            record_sent_trailer(&trailer, info);
            trailers.push(trailer);
        }
        trailers
    }
}

/// Adds the value of `trailer` to its `$sent_trailer_NAME`.
fn record_sent_trailer(trailer: &Trailer, info: &mut RequestInfo) {
    let variable = format!("sent_trailer_{}", trailer.name.as_str().replace('-', "_"));
    let value = match info.variable(&variable) {
        Some(earlier) => [earlier, b", ", trailer.value.as_bytes()].concat(),
        None => trailer.value.as_bytes().to_vec(),
    };
    info.set_variable(variable, value);
}
