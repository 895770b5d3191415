//! Parsing the URL of a location's `proxy_pass` or `grpc_pass`.

use shmeter_pingora::syntax::{Block, Context, Result, Word};

use crate::http::LocationPattern;

/// A location's `proxy_pass` or `grpc_pass`.
#[derive(Clone, Copy)]
pub(super) struct Pass<'a> {
    /// The directive's argument.
    pub(super) word: &'a Word,
    pub(super) is_grpc: bool,
}

impl<'a> Pass<'a> {
    /// Reads the `proxy_pass` or the `grpc_pass` of a location, if the location has either.
    pub(super) fn read(block: Block<'a>) -> Result<Option<Pass<'a>>> {
        match (block.argument("proxy_pass")?, block.argument("grpc_pass")?) {
            (None, None) => Ok(None),
            (Some(_), Some(grpc)) => Err(grpc.error("give \"proxy_pass\" or \"grpc_pass\", not both")),
            (Some(word), None) => Ok(Some(Pass { word, is_grpc: false })),
            (None, Some(word)) => Ok(Some(Pass { word, is_grpc: true })),
        }
    }
}

/// An argument of `proxy_pass` or `grpc_pass` that has no variables, taken apart.
pub(super) struct PassUrl<'a> {
    /// The whole argument, for errors to point at.
    word: &'a Word,
    is_grpc: bool,
    pub(super) is_tls: bool,
    /// The name of an upstream, or `HOST[:PORT]`.
    pub(super) host: &'a str,
    /// The path after the host, which may be empty. Unless it is empty, it replaces the location's prefix in
    /// each request. The error messages call it the URI, as nginx does.
    pub(super) path: &'a str,
}

impl<'a> PassUrl<'a> {
    /// Parses the URL of `pass`, which stands in a block of the kind `context`, in `location`.
    pub(super) fn parse(pass: Pass<'a>, location: &LocationPattern, context: Context) -> Result<PassUrl<'a>> {
        let url =
            if pass.is_grpc { PassUrl::parse_grpc(pass.word)? } else { PassUrl::parse_http(pass.word)? };
        url.check(location, context)?;
        Ok(url)
    }

    fn parse_http(word: &'a Word) -> Result<PassUrl<'a>> {
        let (is_tls, rest) = match word.text().split_once("://") {
            Some(("http", rest)) => (false, rest),
            Some(("https", rest)) => (true, rest),
            _ => return Err(word.expected("a URL that starts with http:// or https://")),
        };
        let (host, path) = split_host(rest);
        Ok(PassUrl { word, is_grpc: false, is_tls, host, path })
    }

    fn parse_grpc(word: &'a Word) -> Result<PassUrl<'a>> {
        let (is_tls, rest) = match word.text().split_once("://") {
            None => (false, word.text()),
            Some(("grpc", rest)) => (false, rest),
            Some(("grpcs", rest)) => (true, rest),
            Some(_) => return Err(word.expected("an address, or a URL that starts with grpc:// or grpcs://")),
        };
        let (host, path) = split_host(rest);
        Ok(PassUrl { word, is_grpc: true, is_tls, host, path })
    }

    fn check(&self, location: &LocationPattern, context: Context) -> Result<()> {
        if self.path.is_empty() {
            return Ok(());
        }
        if self.is_grpc {
            return Err(self.word.error("\"grpc_pass\" cannot have a URI"));
        }
        // A regular expression has no prefix for the path to replace.
        if location.is_regex {
            return Err(self
                .word
                .error("in a location with a regular expression, \"proxy_pass\" cannot have a URI"));
        }
        if location.is_named || matches!(context, Context::LocationIf | Context::LimitExcept) {
            return Err(self.word.error(
                "in \"limit_except\", a named location or an \"if\", \"proxy_pass\" cannot have a URI",
            ));
        }
        // The path goes into the request line as it is written.
        if !self.path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#') {
            return Err(self.word.error("the URI has characters that need percent-encoding"));
        }
        Ok(())
    }

    /// Returns the port that the URL gives, or else the default port.
    pub(super) fn port(&self) -> u16 {
        let port = self.host.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
        port.unwrap_or(self.default_port())
    }

    /// Returns the port for a host that is given without one.
    pub(super) fn default_port(&self) -> u16 {
        if self.is_tls { 443 } else { 80 }
    }
}

/// Splits the text after a URL's `://` into the host and the path. The host of `unix:SOCKET:PATH` is `unix:SOCKET`.
pub(super) fn split_host(text: &str) -> (&str, &str) {
    if let Some(after_prefix) = text.strip_prefix("unix:") {
        return match after_prefix.split_once(':') {
            Some((socket, path)) => (&text[.."unix:".len() + socket.len()], path),
            None => (text, ""),
        };
    }
    text.split_at(text.find('/').unwrap_or(text.len()))
}
