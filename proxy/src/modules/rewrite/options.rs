//! What the steps of a script, such as `if` and `set`, need to know about the script that runs them.

use shmeter_pingora::vars::{Template, Text};

use super::escape::render_for_url;
use crate::http::Request;

/// How a step evaluates its arguments.
#[derive(Clone, Copy)]
pub(super) struct StepOptions {
    /// The setting of `rewrite_log`.
    pub(super) is_logged: bool,
    /// As in nginx, the values of `$1` to `$9` are percent-encoded until a `rewrite` of the script has matched.
    pub(super) encodes_groups: bool,
}

impl StepOptions {
    /// Renders the value of a `set`, or the operand of an `if`.
    pub(super) fn render(self, template: &Template, request: &Request) -> Text {
        let scope = request.scope();
        if self.encodes_groups { render_for_url(template, &scope) } else { template.render(&scope) }
    }
}
