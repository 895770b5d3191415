//! The variables that describe a client's connection, such as `$connection_requests`.

use shmeter_pingora::syntax::{Block, DirectiveSpec, Result};
use shmeter_pingora::vars::Stage::Start;
use shmeter_pingora::vars::{Scope, Text, VariableSpec, append_display};

use crate::http::{LoadContext, Location, Module};
use crate::net::ConnectionFacts;

#[derive(Clone, Default)]
pub(super) struct ConnectionVariables;

impl Module for ConnectionVariables {
    const DIRECTIVES: &[DirectiveSpec] = &[];

    const VARIABLES: &[VariableSpec] = &[
        VariableSpec::text("connection", Start, connection),
        VariableSpec::text("connection_requests", Start, connection_requests),
        VariableSpec::text("connection_time", Start, connection_time),
        VariableSpec::text("pipe", Start, pipe),
    ];

    fn merge(&mut self, _block: Block<'_>, _context: &mut LoadContext<'_, '_>) -> Result<()> {
        Ok(())
    }

    fn install(&self, _location: &mut Location) {}
}

fn connection(scope: &Scope<'_>, output: &mut Text) {
    if let Some(facts) = ConnectionFacts::of(scope.session) {
        append_display(facts.id, output);
    }
}

fn connection_requests(scope: &Scope<'_>, output: &mut Text) {
    if let Some(facts) = ConnectionFacts::of(scope.session) {
        append_display(facts.request_count, output);
    }
}

fn connection_time(scope: &Scope<'_>, output: &mut Text) {
    if let Some(facts) = ConnectionFacts::of(scope.session) {
        append_display(format_args!("{:.3}", facts.opened.elapsed().as_secs_f64()), output);
    }
}

fn pipe(scope: &Scope<'_>, output: &mut Text) {
    let is_pipelined = ConnectionFacts::of(scope.session).is_some_and(|facts| facts.is_pipelined);
    output.push(if is_pipelined { b'p' } else { b'.' });
}
