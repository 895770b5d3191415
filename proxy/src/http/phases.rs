//! Taking a request through the phases: choosing its server and its location, and running their handlers
//! until one responds.

use http::header::HOST;
use http::{Method, StatusCode, Version};
use pingora::Result;
use pingora::http::RequestHeader;
use shmeter_pingora::request::head;
use shmeter_pingora::request::prepared::Refusal;
use shmeter_pingora::vars::Text;

use super::error_handling::ErrorHandling;
use super::handler::{Action, Outcome, Phase};
use super::location::Location;
use super::redirect::{Redirect, RedirectTarget, add_carried_headers};
use super::request::{Request, status_error, too_costly};
use super::response::Response;
use super::script::{AfterScript, Answer};
use super::server::{Port, VirtualServer};
use super::uri;
use crate::net::ConnectionFacts;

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
    /// The status for a request whose host is malformed, is wrongly absent, or is too costly to match.
    host_error: Option<StatusCode>,
    /// Whether the request has been rewritten or redirected, and so may reach `internal` locations.
    is_internal: bool,
    /// How many internal redirects the request has followed, counting each location that a `rewrite` has left.
    redirects: usize,
}

impl Routing {
    /// Chooses among the servers of `port` by the request's host. A request with an invalid host gets the
    /// default server.
    pub(super) fn choose_server(port: &'static Port, request: &mut Request) -> Routing {
        let (server, host_error) = match find_server(port, request) {
            Ok(server) => (server, None),
            Err(status) => (&*port.default_server, Some(status)),
        };
        Routing::start(server, host_error, request)
    }

    fn start(
        server: &'static VirtualServer,
        host_error: Option<StatusCode>,
        request: &mut Request,
    ) -> Routing {
        request.server = Some(server);
        request.info.set_server_name(server.name.clone());
        request.info.set_slashes(server.fallback.settings.slashes);
        request.apply_settings(&server.fallback.settings);
        Routing { server, location: &server.fallback, host_error, is_internal: false, redirects: 0 }
    }

    /// Runs the phases, and follows internal redirects and error pages, until there is a response to send.
    pub(super) async fn produce_response(&mut self, request: &mut Request) -> Result<Response> {
        match self.run_first_pass(request).await {
            Ok(Outcome::Respond(response)) if !response.allows_error_page || !request.has_error_pages() => {
                Ok(response)
            }
            // This future is boxed, so that its state does not enlarge every request's future.
            outcome => Box::pin(self.follow_redirects(outcome, request)).await,
        }
    }

    /// Produces the response to a subrequest, which starts as an internal redirect to `target`.
    pub(super) async fn run_subrequest(
        server: &'static VirtualServer,
        target: Redirect,
        request: &mut Request,
    ) -> Result<Response> {
        Routing::start(server, None, request).follow_redirects(Ok(Outcome::Redirect(target)), request).await
    }

    async fn run_first_pass(&mut self, request: &mut Request) -> Result<Outcome> {
        let outcome = run_phases(self.location, &[Phase::PostRead], request).await?;
        // A post-read handler may replace the client's address with one from a header such as
        // `X-Forwarded-For`. An invalid request is refused only after that, so that it is still logged with
        // the client's real address.
        if let Some(refusal) = Refusal::of(request.head()) {
            // 497 is nginx's status for plain HTTP at a TLS port, by which `error_page` can tell that apart.
            if ConnectionFacts::of(&request.session).is_some_and(|facts| facts.lacks_tls) {
                return Err(pingora::Error::new(pingora::ErrorType::HTTPStatus(497)));
            }
            return Err(status_error(refusal.status));
        }
        if let Some(status) = self.host_error {
            return Err(status_error(status));
        }
        match outcome {
            Some(outcome) => Ok(outcome),
            None => self.run_from_server(request).await,
        }
    }

    /// Moves the request on from `outcome` until it has a response or an error that no page replaces.
    async fn follow_redirects(
        &mut self,
        mut outcome: Result<Outcome>,
        request: &mut Request,
    ) -> Result<Response> {
        let clients_method = request.head().method.clone();
        let mut errors = ErrorHandling::default();
        let mut carried_headers = Vec::new();
        let result = loop {
            errors.is_finished |= self.redirects > MAX_INTERNAL_REDIRECTS;
            let next = match outcome {
                Ok(Outcome::Redirect(redirect)) => Ok(Outcome::Redirect(redirect)),
                Ok(Outcome::Respond(response)) => errors.apply(Ok(response), request),
                Err(error) => errors.apply(Err(error), request),
            };
            outcome = match next {
                Ok(Outcome::Redirect(mut redirect)) => {
                    carried_headers.append(&mut redirect.response_headers);
                    self.follow(redirect, request).await
                }
                Ok(Outcome::Respond(response)) => break Ok(response),
                Err(error) => break Err(error),
            };
        };
        request.session.req_header_mut().set_method(clients_method);
        let mut response = errors.finish(result, request)?;
        add_carried_headers(&mut response, carried_headers)?;
        Ok(response)
    }

    async fn follow(&mut self, redirect: Redirect, request: &mut Request) -> Result<Outcome> {
        self.leave_location(request)?;
        if redirect.changes_method && request.head().method != Method::HEAD {
            request.session.req_header_mut().set_method(Method::GET);
        }
        match redirect.target {
            RedirectTarget::Uri { path, query } => {
                request.set_uri(&path, query.as_deref())?;
                request.info.set_has_left_location(false);
                self.enter(&self.server.fallback, request);
                self.run_from_server(request).await
            }
            RedirectTarget::Named(name) => {
                let Some(location) = self.server.locations.find_named(&name) else {
                    log::error!("there is no location \"{}\" to redirect a request to", name.escape_ascii());
                    return Err(status_error(StatusCode::INTERNAL_SERVER_ERROR));
                };
                self.run_locations(Some(location), request).await
            }
        }
    }

    /// Counts an internal redirect, and fails if the request has had too many.
    fn leave_location(&mut self, request: &mut Request) -> Result<()> {
        self.redirects += 1;
        if self.redirects > MAX_INTERNAL_REDIRECTS {
            log::error!(
                "a request for {} was rewritten or redirected internally more than {MAX_INTERNAL_REDIRECTS} \
                times; look for a cycle of \"rewrite\", \"try_files\" or \"error_page\"",
                uri::for_log(request.head())
            );
            return Err(status_error(StatusCode::INTERNAL_SERVER_ERROR));
        }
        self.is_internal = true;
        request.info.prepare_to_move();
        Ok(())
    }

    fn enter(&mut self, location: &'static Location, request: &mut Request) {
        self.location = location;
        request.apply_settings(&location.settings);
    }

    /// Runs the server's script, and then the location that the path leads to.
    async fn run_from_server(&mut self, request: &mut Request) -> Result<Outcome> {
        if let Some(script) = &self.server.fallback.script {
            if request.scope().path().is_none() {
                return Err(status_error(StatusCode::BAD_REQUEST));
            }
            let outcome = script.run(request).await?;
            self.is_internal |= outcome.has_rewritten;
            match outcome.next {
                AfterScript::Continue | AfterScript::FindLocation => {}
                // As in nginx, a `return` in the `server` block answers whatever the size of the body.
                AfterScript::Return(answer) => {
                    request.start_counting();
                    return self.answer_if_allowed(answer, request).await;
                }
                AfterScript::Respond(response) => return response.map(Outcome::Respond),
            }
        }
        self.run_locations(None, request).await
    }

    /// Runs the phases of the `named` location, or else of the location for the request's path. If the
    /// location's script changes the path, this goes on to the location for the new path.
    async fn run_locations(
        &mut self,
        mut named: Option<&'static Location>,
        request: &mut Request,
    ) -> Result<Outcome> {
        let mut path_with_slash = None;
        let returned = loop {
            match named.take() {
                Some(location) => self.enter(location, request),
                None => path_with_slash = self.choose_location(request)?,
            }
            if let Some(outcome) = run_phases(self.location, &[Phase::Rewrite], request).await? {
                return Ok(outcome);
            }
            if self.location.is_internal && !self.is_internal {
                return Response::for_status(StatusCode::NOT_FOUND).map(Outcome::Respond);
            }
            // The fallback's script is the server's, which has run already.
            let skips_script =
                std::ptr::eq(self.location, &self.server.fallback) || path_with_slash.is_some();
            let Some(script) = self.location.script.as_ref().filter(|_| !skips_script) else {
                self.apply_limit_except(request);
                break None;
            };

            let outcome = script.run(request).await?;
            self.is_internal |= outcome.has_rewritten;
            if let Some(branch) = outcome.branch.and_then(|index| self.location.branches.get(index)) {
                self.enter(branch, request);
            }
            // nginx runs no script for a method that `limit_except` limits. So a `rewrite` or a `return` must
            // not take such a request past the guards.
            if self.apply_limit_except(request)
                && !matches!(outcome.next, AfterScript::Continue)
                && let Some(refusal) = run_phases(self.location, &[Phase::Access], request).await?
            {
                return Ok(refusal);
            }
            match outcome.next {
                AfterScript::Continue => break None,
                AfterScript::FindLocation => self.leave_location(request)?,
                AfterScript::Return(answer) => break Some(answer),
                AfterScript::Respond(response) => return response.map(Outcome::Respond),
            }
        };

        // The in-flight gauges go up only now, because their labels may use what the script has set.
        request.start_counting();
        if request.announces_oversized_body()
            && request.replaced_status != Some(StatusCode::PAYLOAD_TOO_LARGE)
        {
            return Err(status_error(StatusCode::PAYLOAD_TOO_LARGE));
        }
        if let Some(answer) = returned {
            return self.answer_if_allowed(answer, request).await;
        }
        if let Some(outcome) = run_phases(self.location, &[Phase::PreAccess, Phase::Access], request).await? {
            return Ok(outcome);
        }
        if let Some(path) = path_with_slash {
            return redirect_client_to(path, request).map(Outcome::Respond);
        }
        match run_phases(self.location, CONTENT_PHASES, request).await? {
            Some(outcome) => Ok(outcome),
            None => Response::for_status(StatusCode::NOT_FOUND).map(Outcome::Respond),
        }
    }

    /// Moves the request to the location of `limit_except` if that limits its method, and returns whether so.
    fn apply_limit_except(&mut self, request: &mut Request) -> bool {
        let location = self.location;
        let Some(limit) = &location.limit_except else { return false };
        let is_limited = !limit.exempt_methods.contains(&request.head().method);
        if is_limited {
            self.enter(&limit.location, request);
        }
        is_limited
    }

    /// Answers as a `return` says, unless the location refuses the client.
    async fn answer_if_allowed(&self, answer: &dyn Answer, request: &mut Request) -> Result<Outcome> {
        // The page for a 403 is meant for the very clients that the rules, which it may inherit, refuse.
        let is_page_for_refusal = request.replaced_status == Some(StatusCode::FORBIDDEN);
        if !is_page_for_refusal
            && let Some(outcome) = run_phases(self.location, &[Phase::ReturnAccess], request).await?
        {
            return Ok(outcome);
        }
        let response = answer.respond(request);
        // A map that has given up on a costly match has put its default into the response.
        if request.info.take_abandoned_match() {
            return Err(status_error(StatusCode::INTERNAL_SERVER_ERROR));
        }
        response.map(Outcome::Respond)
    }

    /// Sets the location for the request's current path. If that location has `proxy_pass`, and the path
    /// lacks only the final slash of its prefix, as `/app` does for `location /app/`, this returns the
    /// prefix, to which the client is to be redirected.
    fn choose_location(&mut self, request: &mut Request) -> Result<Option<&'static str>> {
        let Some(path) = request.scope().path() else {
            return Err(status_error(StatusCode::BAD_REQUEST));
        };
        let found = self.server.locations.find(&path).map_err(too_costly)?;
        if !found.regexes.is_empty() {
            // The path may borrow from the request, which setting a variable changes, so it is copied.
            let path = path.into_owned();
            for regex in &found.regexes {
                request.match_and_capture(regex, &path)?;
            }
        }
        self.enter(found.location.unwrap_or(&self.server.fallback), request);
        Ok(found.path_with_slash)
    }
}

/// Returns the server for the request's host, and sets the variables of the groups in that server's name.
/// The error is the status with which to refuse the request.
fn find_server(
    port: &'static Port,
    request: &mut Request,
) -> std::result::Result<&'static VirtualServer, StatusCode> {
    let host = lowercase_host(request.head()).ok_or(StatusCode::BAD_REQUEST)?;
    if port.servers.len() == 1 && !port.servers_by_name.has_regexes() {
        return Ok(&port.default_server);
    }
    let found = port.servers_by_name.try_find(&host).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    let Some((server, regex)) = found else {
        return Ok(&port.default_server);
    };
    if let Some(regex) = regex.filter(|regex| regex.has_groups()) {
        request.match_and_capture(regex, &host).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    }
    Ok(server)
}

/// Runs the handlers that `location` has for `phases`, until one returns anything but [`Action::Continue`].
async fn run_phases(
    location: &'static Location,
    phases: &[Phase],
    request: &mut Request,
) -> Result<Option<Outcome>> {
    for &phase in phases {
        for handler in location.handlers(phase) {
            match handler.handle(request).await? {
                Action::Continue => {}
                Action::Respond(response) => return Ok(Some(Outcome::Respond(response))),
                Action::Redirect(redirect) => return Ok(Some(Outcome::Redirect(redirect))),
            }
        }
    }
    Ok(None)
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

/// Creates a 301 to `path` that keeps the request's query.
fn redirect_client_to(path: &str, request: &Request) -> Result<Response> {
    let mut url = Vec::new();
    uri::append_path(&mut url, path.as_bytes());
    uri::append_query(&mut url, request.scope().target().query);
    Response::redirect(StatusCode::MOVED_PERMANENTLY, &url)
}
