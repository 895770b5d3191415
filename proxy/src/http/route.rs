//! A `route` that reads variables. The *route* is the name under which the built-in metrics count a request.
//!
//! A request that enters a location has the location's pattern as its route. A route with variables replaces that
//! twice: once the location's rewrite directives have run, so that `$route` has a value while the request is
//! served, and for good when the response begins. The plugin's `Recorder` applies the cap on such routes.

use pingora::http::ResponseHeader;
use shmeter_pingora::vars::{Stage, Text};

use super::request::Request;

impl Request {
    /// Counts the request as in flight in its location. The gauges' labels may read `$route`, so this first sets a
    /// variable route, if the route's variables have values already.
    #[inline]
    pub(super) fn start_counting(&mut self) {
        if self.unsettled_route.is_some_and(|route| route.stage() == Stage::Start)
            && let Some(text) = self.render_route(None)
        {
            self.thread.recorder.set_provisional_route(&mut self.info, &text);
        }
        self.thread.recorder.start_request(&self.session, &mut self.info);
    }

    /// Gives the request its final route, unless it has that. `response` is the head that is about to be sent.
    #[inline]
    pub(super) fn settle_route(&mut self, response: Option<&ResponseHeader>) {
        if self.unsettled_route.is_some()
            && let Some(text) = self.render_route(response)
        {
            self.unsettled_route = None;
            self.thread.recorder.set_final_route(&mut self.info, &text);
        }
    }

    /// Returns the text of the location's route, if that has variables and has not been settled.
    #[inline(never)]
    pub(super) fn render_route(&mut self, response: Option<&ResponseHeader>) -> Option<Text> {
        let route = self.unsettled_route?;
        // Inside the directive, `$route` is the location's pattern, and not the result of an earlier rendering.
        self.info.set_route(self.settings.route.clone());
        let scope = match response {
            Some(response) => self.scope().with_response(response),
            None => self.scope(),
        };
        Some(route.render(&scope))
    }
}
