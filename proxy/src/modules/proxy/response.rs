//! What a location does with an upstream's response: hiding headers, rewriting redirects and cookies, and
//! replacing the response with that of another location.

use std::sync::Arc;

use http::header::{LOCATION, REFRESH, SET_COOKIE};
use http::{HeaderName, HeaderValue};
use pingora::Result;
use pingora::http::ResponseHeader;
use smallvec::SmallVec;

use super::accel_redirect::{self, X_ACCEL_REDIRECT};
use super::cookies::CookieRules;
use super::redirects::{self, RedirectRule};
use super::url::Url;
use crate::http::header::header_value;
use crate::http::{Action, Request, Response, mark_own_location};

#[derive(Clone)]
pub(super) struct ResponseRules {
    /// `proxy_hide_header`.
    pub(super) hidden_headers: Arc<[HeaderName]>,
    /// `proxy_pass_header`, which overrides both `hidden_headers` and the hiding of `X-Accel-*`.
    pub(super) passed_headers: Arc<[HeaderName]>,
    pub(super) redirects: Arc<[RedirectRule]>,
    pub(super) cookies: CookieRules,
    /// `proxy_intercept_errors`.
    pub(super) intercepts_errors: bool,
    /// `proxy_accel_redirect`.
    pub(super) allows_accel_redirect: bool,
    /// Whether `proxy_ignore_headers` names `X-Accel-Redirect`.
    pub(super) ignores_accel_redirect: bool,
}

impl Default for ResponseRules {
    fn default() -> ResponseRules {
        ResponseRules {
            hidden_headers: Arc::default(),
            passed_headers: Arc::default(),
            redirects: Arc::new([RedirectRule::Default]),
            cookies: CookieRules::default(),
            intercepts_errors: false,
            allows_accel_redirect: false,
            ignores_accel_redirect: false,
        }
    }
}

impl ResponseRules {
    /// Hides and rewrites the headers of an interim or a final response from `pass`.
    pub(super) fn edit_head(
        &self,
        pass: &Url,
        request: &mut Request,
        head: &mut ResponseHeader,
    ) -> Result<()> {
        let mut to_remove = SmallVec::<[HeaderName; 4]>::new();
        let mut to_rewrite = SmallVec::<[HeaderName; 2]>::new();
        for name in head.headers.keys() {
            if self.hides(name) {
                // `choose_action` needs this header, and then drops the whole response.
                let is_followed = self.follows_accel_redirect()
                    && name == X_ACCEL_REDIRECT
                    && !head.status.is_informational();
                if !is_followed {
                    to_remove.push(name.clone());
                }
            } else if name == LOCATION || name == REFRESH || (name == SET_COOKIE && !self.cookies.is_empty())
            {
                to_rewrite.push(name.clone());
            }
        }
        for name in &to_rewrite {
            self.rewrite_headers(pass, request, head, name)?;
        }
        for name in &to_remove {
            head.remove_header(name);
        }
        Ok(())
    }

    /// Decides whether the client gets `response`, an error page, or what `X-Accel-Redirect` names.
    pub(super) fn choose_action(&self, request: &Request, mut response: Response) -> Result<Action> {
        let status = response.head().status;
        if self.intercepts_errors && status.as_u16() >= 300 && request.has_error_page(status) {
            response.allow_error_page();
        } else if self.follows_accel_redirect()
            && let Some(target) = response.head().headers.get(X_ACCEL_REDIRECT)
        {
            return accel_redirect::follow(target, response.head());
        }
        Ok(Action::Respond(response))
    }

    fn follows_accel_redirect(&self) -> bool {
        self.allows_accel_redirect && !self.ignores_accel_redirect
    }

    fn hides(&self, name: &HeaderName) -> bool {
        // `X-Accel-*` headers are meant for the proxy, and may name private paths.
        let is_hidden = name.as_str().starts_with("x-accel-") || self.hidden_headers.contains(name);
        is_hidden && !self.passed_headers.contains(name)
    }

    /// Rewrites each of the response's headers called `name`, which is `Location`, `Refresh` or `Set-Cookie`.
    fn rewrite_headers(
        &self,
        pass: &Url,
        request: &mut Request,
        head: &mut ResponseHeader,
        name: &HeaderName,
    ) -> Result<()> {
        let mut values = SmallVec::<[HeaderValue; 1]>::new();
        let mut has_changed = false;
        for value in head.headers.get_all(name) {
            let new_value = if name == SET_COOKIE {
                self.cookies.rewrite(request, value.as_bytes())?
            } else {
                redirects::rewrite(&self.redirects, pass, request, name, value.as_bytes())?
            };
            has_changed |= new_value.is_some();
            values.push(new_value.map_or_else(|| value.clone(), |text| header_value(&text)));
        }
        if !has_changed {
            return Ok(());
        }
        let spelling = match name.as_str() {
            "location" => "Location",
            "refresh" => "Refresh",
            _ => "Set-Cookie",
        };
        head.remove_header(name);
        for value in values {
            head.append_header(spelling, value)?;
        }
        if name == LOCATION {
            mark_own_location(head);
        }
        Ok(())
    }
}
