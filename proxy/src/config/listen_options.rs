//! The options that follow the address in a server's `listen`.

use std::time::Duration;

use shmeter_pingora::syntax::{Result, Span, Word, values};

use crate::net::{KeepAliveProbes, SocketOptions};

/// The kernel's limits for TCP keep-alive.
const MAX_PROBE_TIME: Duration = Duration::from_secs(32_767);
const MAX_PROBE_COUNT: u32 = 127;
const MAX_INT: u32 = i32::MAX.cast_unsigned();

/// The options of one server's `listen` for one address.
#[derive(Clone, Copy, Default)]
pub(super) struct Listen {
    pub(super) span: Span,
    pub(super) is_default_server: bool,
    pub(super) is_tls: bool,
    /// Whether the server has the older `ssl on`, which applies to the addresses whose default server it is.
    pub(super) is_tls_if_default: bool,
    pub(super) has_http2: bool,
    pub(super) has_proxy_protocol: bool,
    pub(super) socket: SocketOptions,
}

impl Listen {
    /// Reads the `options` of the `listen` whose address is at `span`.
    pub(super) fn read(span: Span, options: &[Word]) -> Result<Listen> {
        let mut listen = Listen { span, ..Listen::default() };
        for option in options {
            match option.text() {
                "default_server" | "default" => listen.is_default_server = true,
                "ssl" => listen.is_tls = true,
                "http2" => listen.has_http2 = true,
                "proxy_protocol" => listen.has_proxy_protocol = true,
                // These tune how nginx accepts connections, and do not change what a client gets.
                "bind" | "deferred" | "reuseport" => {}
                _ => read_socket_option(option, &mut listen.socket)?,
            }
        }
        Ok(listen)
    }
}

fn read_socket_option(option: &Word, socket: &mut SocketOptions) -> Result<()> {
    if let Some(length) = option.parameter("backlog") {
        // -1 asks for the longest queue that the kernel allows.
        let length = if length.text() == "-1" { MAX_INT } else { values::integer(&length, 1..=MAX_INT)? };
        socket.backlog = Some(length.cast_signed());
    } else if let Some(size) = option.parameter("rcvbuf") {
        socket.receive_buffer = Some(parse_buffer_size(&size)?);
    } else if let Some(size) = option.parameter("sndbuf") {
        socket.send_buffer = Some(parse_buffer_size(&size)?);
    } else if let Some(switch) = option.parameter("ipv6only") {
        socket.also_takes_ipv4 = !values::switch(&switch)?;
    } else if let Some(probes) = option.parameter("so_keepalive") {
        socket.keep_alive = parse_keep_alive(&probes)?;
    } else if let Some(length) = option.parameter("fastopen") {
        // This has no effect. A client that tries TCP Fast Open falls back to an ordinary handshake.
        values::integer(&length, 0..=MAX_INT)?;
    } else if option.parameter("accept_filter").is_none() {
        // nginx too ignores `accept_filter` on Linux.
        return Err(option.unsupported_parameter());
    }
    Ok(())
}

fn parse_buffer_size(word: &Word) -> Result<usize> {
    Ok(values::size(word)?.min(MAX_INT.into()) as usize)
}

/// Parses `on`, `off` or `[IDLE]:[INTERVAL]:[COUNT]`.
fn parse_keep_alive(word: &Word) -> Result<Option<KeepAliveProbes>> {
    match word.text() {
        "on" => Ok(Some(KeepAliveProbes::default())),
        "off" => Ok(None),
        text => match parse_probes(text) {
            Some(probes) if probes != KeepAliveProbes::default() => Ok(Some(probes)),
            _ => Err(word.expected("on, off, or IDLE:INTERVAL:COUNT such as 30m::10")),
        },
    }
}

fn parse_probes(text: &str) -> Option<KeepAliveProbes> {
    let parse_time = |text| {
        values::parse_time(text).filter(|time| (Duration::from_secs(1)..=MAX_PROBE_TIME).contains(time))
    };
    let mut parts = text.splitn(3, ':').map(|part| Some(part).filter(|part| !part.is_empty()));
    let mut probes = KeepAliveProbes::default();
    if let Some(idle) = parts.next().flatten() {
        probes.idle = Some(parse_time(idle)?);
    }
    if let Some(interval) = parts.next().flatten() {
        probes.interval = Some(parse_time(interval)?);
    }
    if let Some(count) = parts.next().flatten() {
        probes.count = Some(count.parse().ok().filter(|count| (1..=MAX_PROBE_COUNT).contains(count))?);
    }
    Some(probes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_of_so_keepalive_is_optional() {
        let probes =
            KeepAliveProbes { idle: Some(Duration::from_secs(1800)), interval: None, count: Some(10) };
        assert_eq!(parse_probes("30m::10"), Some(probes));
        for invalid in ["::", "1ms", "::0", "1:1:1:1", "maybe"] {
            assert!(parse_keep_alive(&Word::builtin(invalid)).is_err(), "{invalid}");
        }
    }
}
