//! A list of the media types to which a feature applies, as in `gzip_types`.

use std::sync::Arc;

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use shmeter_pingora::syntax::{Block, Directive, Result};

/// Media types such as `text/html`. The type `*` stands for all, and for a message that has none.
#[derive(Clone)]
pub(crate) struct MediaTypes(Arc<[Box<str>]>);

impl MediaTypes {
    pub(crate) fn new<'a>(types: impl IntoIterator<Item = &'a str>) -> MediaTypes {
        MediaTypes(types.into_iter().map(Box::from).collect())
    }

    /// Replaces the inherited types, if `block` has any directive `name`. As in nginx, the directives of one
    /// block add up, and `text/html` is always included.
    pub(crate) fn merge(&mut self, block: Block<'_>, name: &str) -> Result<()> {
        let mut types = Vec::new();
        for directive in block.all(name) {
            types.extend(directive.args_between(1, Directive::ANY_NUMBER)?.iter().map(|word| word.text()));
        }
        if !types.is_empty() {
            types.push("text/html");
            *self = MediaTypes::new(types);
        }
        Ok(())
    }

    /// Returns whether the list has the type in the `Content-Type` of `headers`. Parameters such as `charset`
    /// are ignored.
    pub(crate) fn matches(&self, headers: &HeaderMap) -> bool {
        let media_type = media_type(headers);
        self.0.iter().any(|listed| &**listed == "*" || listed.as_bytes().eq_ignore_ascii_case(media_type))
    }
}

/// Returns the `Content-Type` of `headers` without its parameters. The result is empty if there is none.
pub(crate) fn media_type(headers: &HeaderMap) -> &[u8] {
    let value = headers.get(CONTENT_TYPE).map(|value| value.as_bytes()).unwrap_or_default();
    value.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii()
}
