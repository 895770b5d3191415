//! Replacing an error, or the default response for a status, with what `error_page` names.
//!
//! The *page* is the response of another location, or a redirect of the client.

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderValue, StatusCode};
use pingora::{Error, Result};
use shmeter_pingora::request::prepared::Refusal;
use shmeter_pingora::vars::Text;

use super::error_page::{ErrorPage, SentStatus};
use super::failure::{log_if_unexpected, status_for_error, status_on_the_wire};
use super::handler::Outcome;
use super::redirect::Redirect;
use super::request::{Request, RequestSettings};
use super::response::{CLOSE_WITHOUT_RESPONSE, Origin, Response, is_redirect, mark_own_location};

/// The headers of an error that its page keeps, because the status would be of no use without them.
const KEPT_HEADERS: [&str; 5] = ["Allow", "Content-Range", "Location", "Retry-After", "WWW-Authenticate"];

/// What one request remembers of the errors that pages have replaced.
#[derive(Default)]
pub(super) struct ErrorHandling {
    /// Whether any further error is sent as it is.
    pub(super) is_finished: bool,
    kept_headers: Vec<(&'static str, HeaderValue)>,
    /// The settings of the location that failed, under whose route the request is to be counted.
    failed_location: Option<&'static RequestSettings>,
    /// The text of that location's route at the time of the failure, if the route has variables.
    failed_route: Option<Text>,
}

impl ErrorHandling {
    /// Returns what the location's `error_page`s make of `result`, which is `result` itself if none applies.
    pub(super) fn apply(&mut self, result: Result<Response>, request: &mut Request) -> Result<Outcome> {
        let status = match &result {
            Ok(response) => response.allows_error_page.then_some(response.head.status),
            Err(error) => replaceable_status(error, request),
        };
        let settings = request.settings;
        let page = status.and_then(|status| settings.error_pages.find(status));
        let (Some(status), Some(page)) = (status, page) else {
            return result.map(Outcome::Respond);
        };
        if self.is_finished {
            // The conf does not want the upstream's own body for this status to be seen.
            return match result {
                Ok(response) if response.origin == Origin::Upstream => Response::for_status(status),
                other => other,
            }
            .map(Outcome::Respond);
        }

        self.is_finished = !settings.error_pages.is_recursive;
        request.replaced_status = Some(status);
        match result {
            Ok(response) => self.keep_headers(&response),
            Err(error) => abandon(&error, status, request)?,
        }
        self.go_to_page(page, status_on_the_wire(status), request)
    }

    fn keep_headers(&mut self, response: &Response) {
        self.kept_headers.clear();
        for name in KEPT_HEADERS {
            // As in nginx, only this one of an upstream's headers outlives the upstream's response.
            if response.origin == Origin::Local || name == "WWW-Authenticate" {
                let values = response.head.headers.get_all(name).into_iter();
                self.kept_headers.extend(values.map(|value| (name, value.clone())));
            }
        }
    }

    fn go_to_page(&mut self, page: &ErrorPage, status: StatusCode, request: &mut Request) -> Result<Outcome> {
        request.error_page_status = match page.sent_status {
            SentStatus::OfError => Some(status),
            SentStatus::OfPage => None,
            SentStatus::Fixed(status) => Some(status),
        };
        request.info.record_replaced_status(request.error_page_status.unwrap_or(status).as_u16());
        // With a bare `=`, the other location takes the request over. Otherwise it only supplies a body, and
        // a dashboard should show the error under the route that had it.
        if page.sent_status != SentStatus::OfPage && self.failed_location.is_none() {
            self.failed_location = Some(request.settings);
            self.failed_route = request.render_route(None);
        }

        let target = page.target.render(&request.scope());
        match target.first() {
            Some(b'/') => Ok(Outcome::Redirect(Redirect::parse(&target).as_get())),
            Some(b'@') => Ok(Outcome::Redirect(Redirect::parse(&target))),
            _ => {
                let status = match page.sent_status {
                    SentStatus::Fixed(status) if is_redirect(status) => status,
                    _ => StatusCode::FOUND,
                };
                Response::redirect(status, &target).map(Outcome::Respond)
            }
        }
    }

    /// Gives the request's last result the status, the headers and the route of the error that it replaces.
    pub(super) fn finish(self, result: Result<Response>, request: &mut Request) -> Result<Response> {
        if let Some(settings) = self.failed_location {
            request.info.set_route(settings.route.clone());
            request.info.set_record(settings.record);
            request.unsettled_route = None;
            if let Some(text) = &self.failed_route {
                request.thread.recorder.set_final_route(&mut request.info, text);
            }
        }
        let mut response = result?;
        // If the page is missing, or redirects the client, that status is the one to send.
        let has_own_status = response.allows_error_page && response.origin == Origin::Local;
        if let Some(status) = request.error_page_status
            && !has_own_status
        {
            response.replace_status(status)?;
        }

        let mut missing_headers = self.kept_headers;
        missing_headers.retain(|(name, _)| !response.head.headers.contains_key(*name));
        for (name, value) in missing_headers {
            if name == "Location" {
                mark_own_location(&mut response.head);
            }
            response.head.append_header(name, value)?;
        }
        Ok(response)
    }
}

/// Returns the status of `error`, unless the client is past being sent a page.
fn replaceable_status(error: &Error, request: &Request) -> Option<StatusCode> {
    let status = StatusCode::from_u16(status_for_error(error)?).ok()?;
    let needs_response = Refusal::of(request.head()).is_none_or(|refusal| refusal.needs_response);
    let closes_at_once = status == CLOSE_WITHOUT_RESPONSE || status == StatusCode::REQUEST_TIMEOUT;
    (needs_response && !closes_at_once).then_some(status)
}

/// Makes a request that has failed with `error` fit to be sent to another location.
fn abandon(error: &Error, status: StatusCode, request: &mut Request) -> Result<()> {
    log_if_unexpected(error);
    let is_refused = Refusal::of(request.head()).is_some();
    // After a malformed request, the proxy cannot be sure where the next request starts.
    if is_refused || status.is_client_error() {
        request.session.set_keepalive(None);
    }
    // What a refused head says about its body must not reach an upstream.
    if is_refused {
        request.session.req_header_mut().remove_header(&CONTENT_LENGTH);
        request.session.req_header_mut().remove_header(&TRANSFER_ENCODING);
    }
    // A named location keeps the request's path, and needs a valid one.
    if is_refused || request.scope().path().is_none() {
        request.set_uri(b"/", None)?;
    }
    Ok(())
}
