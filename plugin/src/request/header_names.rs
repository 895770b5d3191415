//! Which names a request's headers may have.
//!
//! Many servers treat `X_User` or `X.User` as `X-User`, which a client could use to forge a trusted header. So
//! by default, as in nginx, a header with such a name is in no variable, and is not passed to an upstream.

use http::HeaderName;

/// The characters that the name of a request's header may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HeaderNames {
    /// Letters, digits and hyphens.
    #[default]
    Strict,
    /// Those, and underscores.
    WithUnderscores,
    /// Whatever HTTP allows.
    Any,
}

impl HeaderNames {
    /// Returns whether a header called `name` counts.
    #[inline]
    pub fn admits(self, name: &HeaderName) -> bool {
        let mut unusual =
            name.as_str().bytes().filter(|byte| !matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        match self {
            HeaderNames::Strict => unusual.next().is_none(),
            HeaderNames::WithUnderscores => unusual.all(|byte| byte == b'_'),
            HeaderNames::Any => true,
        }
    }
}

/// Returns whether `name` becomes `with_hyphens` when its underscores are replaced with hyphens.
pub(crate) fn is_spelling_of(name: &HeaderName, with_hyphens: &HeaderName) -> bool {
    let replaced = name.as_str().bytes().map(|byte| if byte == b'_' { b'-' } else { byte });
    replaced.eq(with_hyphens.as_str().bytes())
}
