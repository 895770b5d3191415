//! The variables that describe a client's connection, such as `$connection_requests`.

use pingora::protocols::l4::ext::TCP_INFO;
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
        VariableSpec::text("tcpinfo_rcv_space", Start, |scope, output| {
            append_tcp_info(scope, |info| info.tcpi_rcv_space, output)
        }),
        VariableSpec::text("tcpinfo_rtt", Start, |scope, output| {
            append_tcp_info(scope, |info| info.tcpi_rtt, output)
        }),
        VariableSpec::text("tcpinfo_rttvar", Start, |scope, output| {
            append_tcp_info(scope, |info| info.tcpi_rttvar, output)
        }),
        VariableSpec::text("tcpinfo_snd_cwnd", Start, |scope, output| {
            append_tcp_info(scope, |info| info.tcpi_snd_cwnd, output)
        }),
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

/// Asks the kernel about the client's socket, and appends one `field` of the answer.
fn append_tcp_info(scope: &Scope<'_>, field: fn(&TCP_INFO) -> u32, output: &mut Text) {
    let socket = scope.session.digest().and_then(|digest| digest.socket_digest.as_ref());
    if let Some(info) = socket.and_then(|socket| socket.tcp_info()) {
        append_display(field(&info), output);
    }
}
