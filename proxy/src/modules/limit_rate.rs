//! `limit_rate` and `limit_rate_after`: limiting how fast each response is sent.

use std::num::NonZeroU64;

use bytes::Bytes;
use pingora::http::ResponseHeader;
use shmeter_pingora::RequestInfo;
use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, Word, values};
use shmeter_pingora::vars::{Scope, Stage, Template, Text, VariableRegistry, VariableSpec, append_display};

use crate::http::{BodyFilter, LoadContext, Location, Module, RateLimit, ResponseFilter, has_directive};

/// The variable that takes the place of `limit_rate` for a request that sets it.
const VARIABLE: &str = "$limit_rate";
/// The directives that can set a variable.
const SETTERS: [&str; 2] = ["set", "auth_request_set"];

/// The limit that applies in a block. Each template renders as a size.
#[derive(Clone, Default)]
pub(super) struct LimitRate {
    rate: Option<Template>,
    after: Option<Template>,
    /// `$limit_rate`, if the conf sets that anywhere.
    variable: Option<Template>,
}

impl Module for LimitRate {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("limit_rate", Context::INHERITED),
        DirectiveSpec::new("limit_rate_after", Context::INHERITED),
    ];

    const VARIABLES: &[VariableSpec] = &[VariableSpec::text("limit_rate", Stage::Start, append_fixed_rate)];

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        if block.context() == Context::Http
            && SETTERS.iter().any(|name| has_directive(block, name, sets_variable))
        {
            self.variable = Some(context.variables.compile(&Word::builtin(VARIABLE), Stage::Response)?);
        }
        block.merge_value("limit_rate", &mut self.rate, |word| compile_size(word, context.variables))?;
        block.merge_value("limit_rate_after", &mut self.after, |word| compile_size(word, context.variables))
    }

    fn install(&self, location: &mut Location) {
        if self.rate.is_some() || self.variable.is_some() {
            location.settings.by_type.insert(self.clone());
            location.add_filter(self.clone());
        }
    }
}

/// Appends `$limit_rate` for a conf that does not set it. A rate with variables shows as 0, because it might read
/// this very variable.
fn append_fixed_rate(scope: &Scope<'_>, output: &mut Text) {
    let rate = scope.info.location_setting::<LimitRate>().and_then(|settings| settings.rate.as_ref());
    append_display(render_size(rate.filter(|rate| rate.is_literal()), scope).unwrap_or(0), output);
}

fn sets_variable(directive: &Directive) -> bool {
    directive.arguments.first().is_some_and(|name| name.text().eq_ignore_ascii_case(VARIABLE))
}

/// Compiles a size that may have variables. Returns `None` for a size that is always 0.
fn compile_size(word: &Word, variables: &mut VariableRegistry<'_>) -> Result<Option<Template>> {
    if !word.has_variable() && values::size(word)? == 0 {
        return Ok(None);
    }
    variables.compile(word, Stage::Response).map(Some)
}

/// Returns the size for a request, or `None` if the text is no size.
fn render_size(template: Option<&Template>, scope: &Scope<'_>) -> Option<u64> {
    let text = template?.render(scope);
    values::size(&Word::builtin(std::str::from_utf8(&text).ok()?)).ok()
}

impl ResponseFilter for LimitRate {
    fn filter_head(
        &self,
        scope: Scope<'_>,
        head: &mut ResponseHeader,
    ) -> pingora::Result<Option<Box<dyn BodyFilter>>> {
        // As in nginx, an upgraded connection is not limited.
        if head.status.is_informational() {
            return Ok(None);
        }
        let scope = scope.with_response(head);
        let rate =
            render_size(self.variable.as_ref(), &scope).or_else(|| render_size(self.rate.as_ref(), &scope));
        let Some(bytes_per_second) = rate.and_then(NonZeroU64::new) else { return Ok(None) };
        let unlimited_bytes = render_size(self.after.as_ref(), &scope).unwrap_or(0);
        Ok(Some(Box::new(Limited(RateLimit { bytes_per_second, unlimited_bytes }))))
    }
}

/// The body filter that has the pipeline pace one response.
struct Limited(RateLimit);

impl BodyFilter for Limited {
    fn filter_chunk(&mut self, _: &mut RequestInfo, chunk: Bytes, _is_last: bool) -> pingora::Result<Bytes> {
        Ok(chunk)
    }

    fn rate_limit(&self) -> Option<RateLimit> {
        Some(self.0)
    }
}
