//! Taking a request through the phases: choosing its server and its location, and running their handlers
//! until one responds.

use http::header::HOST;
use http::{StatusCode, Version};
use pingora::Result;
use pingora::http::RequestHeader;
use regex::bytes::Regex;
use shmeter_pingora::RequestInfo;
use shmeter_pingora::request::head;
use shmeter_pingora::request::prepared::Refusal;
use shmeter_pingora::request::target::{self, Target};
use shmeter_pingora::vars::Text;

use super::handler::{Action, Phase};
use super::location::Location;
use super::request::{Request, status_error};
use super::response::Response;
use super::server::{Port, VirtualServer};
use super::uri;

/// How many internal redirects one request may follow. As in nginx, more than this is taken for a loop.
const MAX_INTERNAL_REDIRECTS: usize = 10;

/// The phases that make the response.
const CONTENT_PHASES: &[Phase] = &[Phase::PreContent, Phase::Content, Phase::DefaultContent];

/// The server and the location that a request has reached.
pub(super) struct Routing {
    server: &'static VirtualServer,
    /// Until a location has been chosen, this is the server's *fallback*: the location that is compiled from
    /// the directives of the `server` block itself.
    pub(super) location: &'static Location,
    /// Whether the request's host is well formed, and is present if the HTTP version needs one.
    has_valid_host: bool,
}

impl Routing {
    /// Chooses among the servers of `port` by the request's host. A request with an invalid host gets the
    /// default server.
    pub(super) fn choose_server(port: &'static Port, request: &mut Request) -> Routing {
        let host = lowercase_host(request.head());
        let mut server = &port.default_server;
        if let Some(host) = &host
            && let Some((named_server, regex)) = port.servers_by_name.find(host)
        {
            server = named_server;
            if let Some(regex) = regex {
                set_capture_variables(regex, host, &mut request.info);
            }
        }
        request.info.set_server_name(server.name.clone());
        request.apply_settings(&server.fallback.settings);
        Routing { server, location: &server.fallback, has_valid_host: host.is_some() }
    }

    /// Runs the phases until a handler responds.
    pub(super) async fn produce_response(&mut self, request: &mut Request) -> Result<Response> {
        let mut action = run_phases(self.location, &[Phase::PostRead], request).await?;
        // A post-read handler may replace the client's address with one from a header such as
        // `X-Forwarded-For`. An invalid request is refused only after that, so that it is still logged with
        // the client's real address.
        if let Some(refusal) = Refusal::of(request.head()) {
            return Err(status_error(refusal.status));
        }
        if !self.has_valid_host {
            return Err(status_error(StatusCode::BAD_REQUEST));
        }
        if matches!(action, Action::Continue) {
            action = run_phases(self.location, &[Phase::ServerRewrite], request).await?;
        }
        if matches!(action, Action::Continue) {
            action = self.run_location_phases(request).await?;
        }

        let mut redirects = 0;
        loop {
            let target = match action {
                Action::Respond(response) => return Ok(response),
                Action::Continue => return Response::for_status(StatusCode::NOT_FOUND),
                Action::Redirect(target) => target,
            };
            redirects += 1;
            if redirects > MAX_INTERNAL_REDIRECTS {
                let path = String::from_utf8_lossy(Target::of(request.head()).path);
                log::error!(
                    "a request for {path} was redirected internally more than {MAX_INTERNAL_REDIRECTS} times"
                );
                return Err(status_error(StatusCode::INTERNAL_SERVER_ERROR));
            }
            request.info.redirect_to(target);
            action = self.run_location_phases(request).await?;
        }
    }

    /// Chooses the location for the request's current path, and runs that location's phases.
    async fn run_location_phases(&mut self, request: &mut Request) -> Result<Action> {
        let path_with_slash = self.choose_location(request)?;
        let action = run_phases(self.location, &[Phase::Rewrite], request).await?;
        if !matches!(action, Action::Continue) {
            return Ok(action);
        }

        // The in-flight gauges go up only now, because their labels may use what the rewrite phase has set.
        request.thread.recorder.start_request(&request.session, &mut request.info);
        // As in nginx, a `return` directly in the `server` block answers whatever the size of the body.
        if request.announces_oversized_body() && !self.server.fallback.has_content_handler() {
            return Err(status_error(StatusCode::PAYLOAD_TOO_LARGE));
        }

        let action = run_phases(self.location, &[Phase::PreAccess, Phase::Access], request).await?;
        if !matches!(action, Action::Continue) {
            return Ok(action);
        }
        match path_with_slash {
            Some(path) => redirect_client_to(path, request).map(Action::Respond),
            None => run_phases(self.location, CONTENT_PHASES, request).await,
        }
    }

    /// Sets the location for the request's current path. If that location has `proxy_pass`, and the path
    /// lacks only the final slash of its prefix, as `/app` does for `location /app/`, this returns the
    /// prefix, to which the client is to be redirected.
    fn choose_location(&mut self, request: &mut Request) -> Result<Option<&'static str>> {
        let Some(path) = target::normalize(request.scope().target().path) else {
            return Err(status_error(StatusCode::BAD_REQUEST));
        };
        // The fallback has a content handler if there is a `return` directly in the `server` block. That
        // `return` answers every request, so the fallback stays chosen.
        if self.server.fallback.has_content_handler() {
            return Ok(None);
        }
        let found = self.server.locations.find(&path);
        if !found.regexes.is_empty() {
            // The path may borrow from the request, which setting a variable changes, so it is copied.
            let path = path.into_owned();
            for regex in &found.regexes {
                set_capture_variables(regex, &path, &mut request.info);
            }
        }
        self.location = found.location.unwrap_or(&self.server.fallback);
        request.apply_settings(&self.location.settings);
        Ok(found.path_with_slash)
    }
}

/// Runs the handlers that `location` has for `phases`, until one returns anything but [`Action::Continue`].
async fn run_phases(location: &'static Location, phases: &[Phase], request: &mut Request) -> Result<Action> {
    for &phase in phases {
        for handler in location.handlers(phase) {
            let action = handler.handle(request).await?;
            if !matches!(action, Action::Continue) {
                return Ok(action);
            }
        }
    }
    Ok(Action::Continue)
}

/// Returns the request's host in lower case, or `None` if the host is malformed or wrongly absent.
fn lowercase_host(head: &RequestHeader) -> Option<Text> {
    let host = head::host(head)?;
    // Only HTTP/1.0 may leave the host out, and no version may send an empty one.
    if host.is_empty() && (head.version != Version::HTTP_10 || head.headers.contains_key(HOST)) {
        return None;
    }
    let mut host = Text::from_slice(host);
    host.make_ascii_lowercase();
    Some(host)
}

/// Sets a variable for each group of `regex`, which matches `text`. Each is set by number, and by name if it
/// has a name.
fn set_capture_variables(regex: &Regex, text: &[u8], info: &mut RequestInfo) {
    // Group 0 is the whole match, which has no variable. If it is the only group, there is nothing to set.
    if regex.captures_len() == 1 {
        return;
    }
    let Some(captures) = regex.captures(text) else { return };
    for (number, name) in regex.capture_names().enumerate().skip(1) {
        let value = captures.get(number).map(|group| group.as_bytes()).unwrap_or_default();
        info.set_variable(number.to_string(), value);
        if let Some(name) = name {
            info.set_variable(name, value);
        }
    }
}

/// Creates a 301 to `path` that keeps the request's query.
fn redirect_client_to(path: &str, request: &Request) -> Result<Response> {
    let mut url = Vec::new();
    uri::append_path(&mut url, path.as_bytes());
    uri::append_query(&mut url, request.scope().target().query);
    Response::redirect(StatusCode::MOVED_PERMANENTLY, &url)
}
