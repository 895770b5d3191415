//! Choosing the `Content-Type` of a response that the proxy makes itself, from the extension of the request's
//! path.

use std::collections::HashMap;
use std::sync::Arc;

use http::HeaderValue;
use shmeter_pingora::vars::Text;

use super::request::Request;

/// The type of each extension. The extensions are in lower case, and have no dot.
pub(crate) type TypeTable = HashMap<Box<[u8]>, HeaderValue, rapidhash::fast::RandomState>;

/// The `types` and the `default_type` of a block.
#[derive(Clone, Default)]
pub(crate) struct ContentTypes {
    /// `None` if the conf has no `types`, in which case nginx's three built-in types apply.
    pub(crate) by_extension: Option<Arc<TypeTable>>,
    pub(crate) default: Option<HeaderValue>,
}

impl ContentTypes {
    /// Returns whether the conf has `types` or `default_type` for the block.
    pub(crate) fn is_configured(&self) -> bool {
        self.by_extension.is_some() || self.default.is_some()
    }

    /// Returns the type for a decoded `path`.
    pub(crate) fn for_path(&self, path: &[u8]) -> HeaderValue {
        let by_extension = extension(path).and_then(|extension| self.for_extension(extension));
        by_extension.or_else(|| self.default.clone()).unwrap_or(HeaderValue::from_static("text/plain"))
    }

    fn for_extension(&self, extension: &[u8]) -> Option<HeaderValue> {
        let mut lowercase = Text::from_slice(extension);
        lowercase.make_ascii_lowercase();
        match (&self.by_extension, &lowercase[..]) {
            (Some(table), extension) => table.get(extension).cloned(),
            (None, b"html") => Some(HeaderValue::from_static("text/html")),
            (None, b"gif") => Some(HeaderValue::from_static("image/gif")),
            (None, b"jpg") => Some(HeaderValue::from_static("image/jpeg")),
            (None, _) => None,
        }
    }
}

impl Request {
    /// Returns the type that `types` and `default_type` give the request's path. The result is `None` if the
    /// location has neither directive.
    pub(crate) fn content_type(&self) -> Option<HeaderValue> {
        let types = self.info.location_setting::<ContentTypes>()?;
        let path = self.scope().path()?;
        Some(types.for_path(&path))
    }
}

/// Returns what follows the last dot of the path's last segment. A dot that starts the segment does not count.
fn extension(path: &[u8]) -> Option<&[u8]> {
    let name = path.rsplit(|&byte| byte == b'/').next()?;
    let dot = memchr::memrchr(b'.', name).filter(|&dot| dot > 0)?;
    Some(&name[dot + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_type_follows_the_last_extension_of_the_last_segment() {
        let types = ContentTypes::default();
        assert_eq!(types.for_path(b"/a.gif.HTML"), "text/html");
        for path in ["/a.html/b", "/.html", "/a.html/", "/html", "/a."] {
            assert_eq!(types.for_path(path.as_bytes()), "text/plain", "{path}");
        }
    }
}
