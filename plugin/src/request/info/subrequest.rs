//! What a *subrequest*, which the proxy makes to itself on a client's behalf, shares with the client's request.

use pingora::http::RequestHeader;

use super::RequestInfo;

#[doc(hidden)]
impl RequestInfo {
    /// Returns the info for a subrequest of this request, whose head is `head`. The subrequest has the same
    /// client, id and variables, but a path and upstream attempts of its own.
    pub fn for_subrequest(&self, head: &RequestHeader) -> RequestInfo {
        // The id is made on first use, and the two requests must not each make one.
        self.request_id();
        let mut info = RequestInfo {
            started: self.started,
            id: self.id.clone(),
            main_head: Some(Box::new(head.clone())),
            client: self.client,
            client_port: self.client_port,
            limits: self.limits,
            token: self.token.clone(),
            server_name: self.server_name.clone(),
            header_names: self.header_names,
            variables: self.variables.clone(),
            ..RequestInfo::default()
        };
        info.clear_numbered_groups();
        info
    }

    /// Takes over the variables that a `subrequest` has set. As in nginx, `$1` to `$9` stay this request's own.
    pub(crate) fn adopt_variables(&mut self, subrequest: &RequestInfo) {
        let is_numbered_group = |name: &str| name.starts_with(|c: char| c.is_ascii_digit());
        self.variables.retain(|(name, _)| is_numbered_group(name));
        let named = subrequest.variables.iter().filter(|(name, _)| !is_numbered_group(name));
        self.variables.extend(named.cloned());
    }
}
