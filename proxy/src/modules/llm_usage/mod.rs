//! `llm_usage`, which reads the token counts from the replies of LLM APIs, and sets the `$llm_*` variables.
//!
//! ```text
//! api              telling from the path what kind of API a request is for
//! stream_options   the change to a request's JSON that asks for the counts
//! background       finding the requests for work whose counts would be in no reply
//! editor           changing or refusing a request on its way to the upstream
//! tokens           where each provider puts its counts, and how they add up
//! iterations       the further counts of Anthropic's replies for which a model ran more than once
//! reply            what a reply has said so far
//! filter           reading a reply on its way to the client
//! remover          taking out the event with the counts, if the client did not ask for it
//! errors           counting and logging the replies that could not be billed in full
//! ```

mod api;
mod background;
mod editor;
mod errors;
mod filter;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod iterations;
mod remover;
mod reply;
mod stream_options;
#[cfg(test)]
mod tests;
mod tokens;

use std::sync::Arc;

use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, values};
use shmeter_pingora::vars::Stage::End;
use shmeter_pingora::vars::{Number, Scope, Text, VariableSpec};

use self::editor::UsageRequester;
use self::errors::MeteringErrors;
use self::filter::UsageFilter;
use self::reply::Reply;
use self::tokens::Tokens;
use crate::http::{LoadContext, Location, Module, Service, has_directive};
use crate::upstream::SharedRequestEditor;

#[derive(Clone, Default)]
pub(super) struct LlmUsage {
    is_on: bool,
    /// `None` unless some block of the conf has `llm_usage on`. All the blocks share this.
    errors: Option<MeteringErrors>,
}

impl Module for LlmUsage {
    const DIRECTIVES: &[DirectiveSpec] = &[DirectiveSpec::new("llm_usage", Context::INHERITED)];

    const VARIABLES: &[VariableSpec] = &[
        VariableSpec::text("llm_model", End, append_model),
        VariableSpec::number("llm_input_tokens", End, |scope| count(scope, |tokens| tokens.input)),
        VariableSpec::number("llm_cached_tokens", End, |scope| count(scope, |tokens| tokens.cached)),
        VariableSpec::number("llm_output_tokens", End, |scope| count(scope, |tokens| tokens.output)),
        VariableSpec::number("llm_total_tokens", End, |scope| count(scope, Tokens::total)),
        VariableSpec::number("llm_first_token_time", End, first_token_time),
    ];

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        if block.context() == Context::Http && has_directive(block, "llm_usage", is_on) {
            self.errors = Some(MeteringErrors::default());
            if context.snapshot.is_live() && !has_directive(block, "proxy_ignore_client_abort", |_| true) {
                log::warn!(
                    "\"llm_usage\" cannot bill a client that leaves before the end of a stream; set \
                    \"proxy_ignore_client_abort on\", or set it to \"off\" to accept that"
                );
            }
        }
        block.merge_value("llm_usage", &mut self.is_on, values::switch)
    }

    fn install(&self, location: &mut Location) {
        let Some(errors) = self.errors.as_ref().filter(|_| self.is_on) else { return };
        location.settings.by_type.insert::<SharedRequestEditor>(Arc::new(UsageRequester));
        location.add_filter(UsageFilter(errors.clone()));
        location.add_logger(errors.clone());
    }

    fn service(&self) -> Option<Box<dyn Service>> {
        Some(Box::new(self.errors.clone()?))
    }
}

fn is_on(directive: &Directive) -> bool {
    directive.arguments.first().is_some_and(|word| matches!(values::switch(word), Ok(true)))
}

fn append_model(scope: &Scope<'_>, output: &mut Text) {
    if let Some(reply) = scope.info.state().get::<Reply>() {
        output.extend_from_slice(reply.model());
    }
}

fn count(scope: &Scope<'_>, choose: fn(Tokens) -> u64) -> Option<Number> {
    let tokens = scope.info.state().get::<Reply>()?.tokens()?;
    Some(Number::Integer(choose(tokens)))
}

fn first_token_time(scope: &Scope<'_>) -> Option<Number> {
    scope.info.state().get::<Reply>()?.first_token_time.map(Number::Time)
}
