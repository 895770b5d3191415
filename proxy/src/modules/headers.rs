//! `add_header`: adding headers to the responses that clients get.

use std::sync::Arc;

use http::header::{ETAG, LAST_MODIFIED};
use pingora::http::ResponseHeader;
use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result};
use shmeter_pingora::vars::{Scope, Stage, VariableRegistry};

use crate::http::header::{HeaderTemplate, header_value};
use crate::http::{BodyFilter, LoadContext, Location, Module, ResponseFilter};

/// The `add_header`s that apply in a block. As in nginx, a block inherits those of the enclosing block only
/// if it has none of its own.
#[derive(Clone, Default)]
pub(super) struct AddHeaders(Arc<[AddedHeader]>);

/// A compiled `add_header NAME VALUE [always]`.
struct AddedHeader {
    header: HeaderTemplate,
    /// Whether the header is added whatever the status. Otherwise only successes and redirects get the
    /// header.
    always: bool,
}

impl Module for AddHeaders {
    const DIRECTIVES: &[DirectiveSpec] = &[DirectiveSpec::new("add_header", Context::INHERITED)];

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        block.merge_list("add_header", &mut self.0, |directive| {
            AddedHeader::read(directive, context.variables)
        })
    }

    fn install(&self, location: &mut Location) {
        if !self.0.is_empty() {
            location.add_filter(self.clone());
        }
    }
}

impl AddedHeader {
    fn read(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<AddedHeader> {
        let arguments = directive.args_between(2, 3)?;
        let flag = arguments.get(2);
        if let Some(flag) = flag
            && flag.text() != "always"
        {
            return Err(flag.expected("\"always\"; quote a value that has spaces"));
        }
        let header = HeaderTemplate::compile(&arguments[0], &arguments[1], variables, Stage::Response)?;
        Ok(AddedHeader { header, always: flag.is_some() })
    }
}

impl ResponseFilter for AddHeaders {
    fn filter_head(
        &self,
        scope: Scope<'_>,
        head: &mut ResponseHeader,
    ) -> pingora::Result<Option<Box<dyn BodyFilter>>> {
        // These are the statuses for which nginx adds headers.
        let is_success_or_redirect =
            matches!(head.status.as_u16(), 200 | 201 | 204 | 206 | 301..=304 | 307 | 308);

        // Every value is rendered before any is added, so that `$sent_http_NAME` does not depend on the
        // directives' order.
        let scope = scope.with_response(head);
        let mut rendered = Vec::new();
        for AddedHeader { header, always } in self.0.iter() {
            if !always && !is_success_or_redirect {
                continue;
            }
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
