//! Reading variables from a request.

use std::io::Write;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use http::header::HOST;
use http::{HeaderValue, Version};
use jiff::Timestamp;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::ServerSession;
use regex::bytes::Captures;

use super::{Numeric, Text, Textual, Var};
use crate::RequestInfo;
use crate::net::is_interim;
use crate::net::target::{self, Target};

/// The status of a request whose client left before any response.
const CLIENT_LEFT: u16 = 499;

/// A request, as it stands at one moment.
pub(crate) struct Scope<'a> {
    pub(crate) session: &'a ServerSession,
    pub(crate) trace: &'a RequestInfo,
    response: Option<&'a ResponseHeader>,
}

/// The value of a variable that is a number.
#[derive(Clone, Copy)]
pub(super) enum Quantity {
    Whole(u64),
    Time(Duration),
}

impl Quantity {
    pub(super) fn to_f64(self) -> f64 {
        match self {
            Quantity::Whole(number) => number as f64,
            Quantity::Time(time) => seconds(time),
        }
    }
}

/// Seconds, to the microsecond.
pub(crate) fn seconds(time: Duration) -> f64 {
    time.as_micros() as u64 as f64 / 1e6
}

impl<'a> Scope<'a> {
    pub(crate) fn new(session: &'a ServerSession, trace: &'a RequestInfo) -> Self {
        Scope { session, trace, response: session.response_written().filter(|sent| !is_interim(sent)) }
    }

    /// The request as it will be once `response` has been sent.
    pub(crate) fn sending(self, response: &'a ResponseHeader) -> Self {
        Scope { response: Some(response), ..self }
    }

    fn request(&self) -> &'a RequestHeader {
        self.session.req_header()
    }

    /// The client, or the peer if no load balancer has named another.
    pub(crate) fn client(&self) -> Option<IpAddr> {
        self.trace.client.or_else(|| target::client(self.session))
    }

    pub(crate) fn status(&self) -> u16 {
        self.response
            .map(|response| response.status.as_u16())
            .or(self.trace.failed_with)
            .unwrap_or(CLIENT_LEFT)
    }

    pub(crate) fn request_length(&self) -> u64 {
        let request = self.request();
        let line = request.method.as_str().len() + request.raw_path().len() + "  HTTP/1.1\r\n".len();
        // HTTP/2 has this in place of a `Host`.
        let authority = request.uri.authority().filter(|_| !request.headers.contains_key(HOST));
        let line = line + authority.map_or(0, |authority| "Host: \r\n".len() + authority.as_str().len());
        (line + fields_length(&request.headers) + self.session.body_bytes_read()) as u64
    }

    pub(crate) fn bytes_sent(&self) -> u64 {
        let head = self.response.map_or(0, |response| {
            let line = "HTTP/1.1 200 \r\n".len() + response.get_reason_phrase().map_or(0, str::len);
            line + fields_length(&response.headers)
        });
        (head + self.session.body_bytes_sent()) as u64
    }

    /// Appends the variable's text. `groups` are those of the map entry that is being rendered.
    pub(super) fn append(&self, var: &Var, groups: Option<&Captures<'_>>, out: &mut Text) {
        let found: Option<&[u8]> = match var {
            Var::Textual(textual) => return self.append_textual(*textual, out),
            Var::Numeric(numeric) => return self.append_numeric(*numeric, out),
            Var::Map(map) => return map.append(self, out),
            Var::Http(name) if name == HOST && !self.request().headers.contains_key(name) => {
                self.request().uri.authority().map(|authority| authority.as_str().as_bytes())
            }
            Var::Http(name) => return join(self.request().headers.get_all(name), out),
            Var::SentHttp(name) => {
                return join(self.response.iter().flat_map(|sent| sent.headers.get_all(name)), out);
            }
            Var::UpstreamHttp(name) => {
                let kept = self.trace.upstream_headers.iter();
                return join(kept.filter(|(own, _)| own == name).map(|(_, value)| value), out);
            }
            Var::Arg(name) => {
                let query = Target::of(self.request()).query.unwrap_or_default();
                value_of(name, query.split(|&byte| byte == b'&'))
            }
            Var::Cookie(name) => {
                let headers = self.request().headers.get_all(http::header::COOKIE).into_iter();
                value_of(
                    name,
                    headers
                        .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'))
                        .map(<[u8]>::trim_ascii),
                )
            }
            Var::MapGroup(number) => {
                groups.and_then(|groups| groups.get(*number)).map(|group| group.as_bytes())
            }
            Var::Capture(name) => self.trace.variable(name),
        };
        out.extend_from_slice(found.unwrap_or_default());
    }

    fn append_textual(&self, var: Textual, out: &mut Text) {
        let (request, trace) = (self.request(), self.trace);
        let target = || Target::of(request);
        let text: &[u8] = match var {
            Textual::Args => target().query.unwrap_or_default(),
            Textual::IsArgs => {
                if target().query.is_some_and(|query| !query.is_empty()) {
                    b"?"
                } else {
                    b""
                }
            }
            Textual::RequestUri => target().whole,
            Textual::Uri => &target::normalize(target().path).unwrap_or_default(),
            Textual::Method => request.method.as_str().as_bytes(),
            Textual::Route => trace.route().as_bytes(),
            Textual::ServerName => trace.server_name().as_bytes(),
            Textual::UpstreamName => trace.upstream().as_bytes(),
            Textual::GrpcStatus => trace.grpc_status.as_ref().map_or(b"", HeaderValue::as_bytes),
            Textual::StatusClass => &[b'0' + (self.status() / 100 % 10) as u8, b'x', b'x'],
            Textual::TraceId => request.headers.get("traceparent").and_then(trace_id).unwrap_or_default(),
            Textual::Scheme => match self.session.digest().and_then(|digest| digest.ssl_digest.as_ref()) {
                Some(_) => b"https",
                None => b"http",
            },
            Textual::Protocol => match request.version {
                Version::HTTP_10 => b"HTTP/1.0",
                Version::HTTP_2 => b"HTTP/2.0",
                _ => b"HTTP/1.1",
            },
            Textual::Host => {
                let host = target::host(request).filter(|host| !host.is_empty());
                return out.extend(
                    host.unwrap_or(trace.server_name().as_bytes()).iter().map(u8::to_ascii_lowercase),
                );
            }
            Textual::RemoteAddr => return display(self.client(), out),
            Textual::PeerAddr => return display(target::client(self.session), out),
            Textual::RemoteUser => {
                let login = target::login(request).unwrap_or_default();
                // Without a colon, it might be a password.
                return out.extend_from_slice(&login[..memchr::memchr(b':', &login).unwrap_or(0)]);
            }
            Textual::Request => {
                out.extend(
                    [request.method.as_str().as_bytes(), b" ", request.raw_path(), b" "]
                        .into_iter()
                        .flatten()
                        .copied(),
                );
                return self.append_textual(Textual::Protocol, out);
            }
            Textual::SslProtocol => match self.session.digest().and_then(|digest| digest.ssl_digest.as_ref())
            {
                Some(tls) => {
                    return out
                        .extend(tls.version.bytes().map(|byte| if byte == b'_' { b'.' } else { byte }));
                }
                None => b"",
            },
            Textual::Msec => return display(Some(Timestamp::now().strftime("%s.%3f")), out),
            Textual::TimeIso => return display(Some(Timestamp::now().strftime("%FT%T+00:00")), out),
            Textual::TimeLocal => return display(Some(Timestamp::now().strftime("%d/%b/%Y:%T +0000")), out),
            Textual::UpstreamAddr => return display(trace.tries.last().map(|last| &last.server), out),
            Textual::ForwardedFor => {
                let start = out.len();
                join(request.headers.get_all("x-forwarded-for"), out);
                out.extend_from_slice(if out.len() > start { b", " } else { b"" });
                return self.append_textual(Textual::RemoteAddr, out);
            }
        };
        out.extend_from_slice(text);
    }

    fn append_numeric(&self, var: Numeric, out: &mut Text) {
        match self.quantity(var) {
            Some(Quantity::Whole(number)) => {
                out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes())
            }
            Some(Quantity::Time(time)) => {
                display(Some(format_args!("{}.{:06}", time.as_secs(), time.subsec_micros())), out)
            }
            None => {}
        }
    }

    /// `None` is the empty value.
    pub(super) fn quantity(&self, var: Numeric) -> Option<Quantity> {
        use Quantity::{Time, Whole};
        let (trace, last) = (self.trace, self.trace.tries.last());
        let now = || trace.ended.unwrap_or_else(Instant::now);
        Some(match var {
            Numeric::Status => Whole(self.status().into()),
            Numeric::BodyBytesReceived => Whole(self.session.body_bytes_read() as u64),
            Numeric::BodyBytesSent => Whole(self.session.body_bytes_sent() as u64),
            Numeric::RequestLength => Whole(self.request_length()),
            Numeric::BytesSent => Whole(self.bytes_sent()),
            Numeric::Pid => Whole(std::process::id().into()),
            Numeric::ServerPort => Whole(self.session.server_addr()?.as_inet()?.port().into()),
            Numeric::RequestTime => Time(now() - trace.began),
            Numeric::ProxyTime => {
                let now = now();
                Time(
                    (now - trace.began).saturating_sub(trace.tries.iter().map(|each| each.length(now)).sum()),
                )
            }
            Numeric::UpstreamTries => Whole(trace.tries.len() as u64),
            Numeric::UpstreamStatus => Whole(last?.status.or(last?.failed_with)?.into()),
            Numeric::UpstreamConnectTime => Time(last?.connected? - last?.began),
            Numeric::UpstreamHeaderTime => Time(last?.answered? - last?.began),
            Numeric::UpstreamResponseTime => Time(last?.length(now())),
        })
    }
}

/// The size of header fields and the blank line after them, in HTTP/1.1.
fn fields_length(headers: &http::HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len()).sum::<usize>() + 2
}

fn join<'a>(values: impl IntoIterator<Item = &'a HeaderValue>, out: &mut Text) {
    for (index, value) in values.into_iter().enumerate() {
        out.extend_from_slice(if index > 0 { b", " } else { b"" });
        out.extend_from_slice(value.as_bytes());
    }
}

fn display(value: Option<impl std::fmt::Display>, out: &mut Text) {
    if let Some(value) = value {
        // Writing to memory cannot fail.
        let _ = write!(out, "{value}");
    }
}

/// The value of the first `name=value` among `pairs`, whatever the name's letter case.
fn value_of<'a>(name: &str, mut pairs: impl Iterator<Item = &'a [u8]>) -> Option<&'a [u8]> {
    pairs.find_map(|pair| {
        let (own, rest) = pair.split_at_checked(name.len())?;
        rest.strip_prefix(b"=").filter(|_| own.eq_ignore_ascii_case(name.as_bytes()))
    })
}

/// The second field of a valid W3C `traceparent`.
fn trace_id(header: &HeaderValue) -> Option<&[u8]> {
    let mut fields = header.as_bytes().split(|&byte| byte == b'-');
    let mut hex = |length: usize| {
        fields.next().filter(|field| {
            field.len() == length && field.iter().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'))
        })
    };
    let (version, id, _parent, _flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    (version != b"ff" && id.iter().any(|&digit| digit != b'0')).then_some(id)
}
