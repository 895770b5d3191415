//! Choosing a request's server and location, as nginx does.

use pingora::protocols::http::ServerSession;
use regex::bytes::Regex;

use super::Ctx;
use crate::RequestInfo;
use crate::conf::http::Http;
use crate::conf::location::{Action, Location, Locations};
use crate::net::target::{self, Target};
use crate::vars::Text;

/// Sets the location, and says whether the request's host and path are valid.
pub(super) fn choose(http: &'static Http, session: &ServerSession, ctx: &mut Ctx) -> bool {
    let local = session.server_addr().and_then(|local| local.as_inet());
    let Some(port) = local.and_then(|&local| http.port(local)) else { return false };
    let request = session.req_header();
    let needs_host = request.version == http::Version::HTTP_11;
    let host = target::host(request)
        .filter(|host| !(needs_host && host.is_empty()))
        .map(|host| host.iter().map(u8::to_ascii_lowercase).collect::<Text>());
    let named = host.as_ref().and_then(|host| {
        let (server, pattern) = port.by_name.find(host)?;
        pattern.into_iter().for_each(|pattern| capture(pattern, host, &mut ctx.trace));
        Some(server)
    });
    let server = named.unwrap_or(&port.default);
    ctx.trace.set_server_name(server.name.clone());
    ctx.location = Some(&server.own);
    let (Some(_), Some(path)) = (host, target::normalize(Target::of(request).path)) else { return false };
    if matches!(server.own.action, Action::NotFound) {
        search(&server.locations, &path, ctx);
    }
    true
}

/// Narrows the location down among `locations`. Returns whether the choice is settled, so that no
/// regular expression further out may override it.
fn search(locations: &'static Locations, path: &[u8], ctx: &mut Ctx) -> bool {
    if let Some(exact) = locations.exact.get(path) {
        ctx.location = Some(exact);
        return true;
    }
    let lacks_slash = |location: &Location| {
        matches!(location.action, Action::Proxy(..))
            && location.pattern.as_bytes().strip_suffix(b"/") == Some(path)
    };
    let longest = locations.prefixes.iter().find(|location| path.starts_with(location.pattern.as_bytes()));
    if longest.is_none_or(|longest| longest.pattern.len() < path.len())
        && let Some(near) = locations.prefixes.iter().find(|location| lacks_slash(location))
    {
        (ctx.location, ctx.needs_slash) = (Some(near), true);
        return true;
    }
    if let Some(longest) = longest {
        ctx.location = Some(longest);
        if search(&longest.nested, path, ctx) {
            return true;
        } else if longest.is_final {
            return false;
        }
    }
    let Some((pattern, location)) = locations.patterns.iter().find(|(pattern, _)| pattern.is_match(path))
    else {
        return false;
    };
    ctx.location = Some(location);
    capture(pattern, path, &mut ctx.trace);
    search(&location.nested, path, ctx);
    true
}

fn capture(pattern: &Regex, text: &[u8], trace: &mut RequestInfo) {
    let Some(groups) = (pattern.captures_len() > 1).then(|| pattern.captures(text)).flatten() else { return };
    for (number, name) in pattern.capture_names().enumerate().skip(1) {
        let value = groups.get(number).map_or(&b""[..], |group| group.as_bytes());
        trace.set_variable(number.to_string(), value);
        name.into_iter().for_each(|name| trace.set_variable(name, value));
    }
}
