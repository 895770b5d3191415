//! A value that has been found at a wanted path, and the trait for the code that wants it.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memchr;
use memchr::memmem::Finder;

/// The most bytes of JSON that a key or a value may take up, if its text is to be read.
pub(super) const MAX_TEXT_BYTES: usize = 4096;

/// The type of a JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Null,
    False,
    True,
    Number,
    String,
    Array,
    Object,
}

/// A value that has just ended. An array or an object is therefore found after the values inside it.
pub(crate) struct Value<'a> {
    pub(crate) kind: Kind,
    /// Where the value is, in bytes from the start of the parser's input.
    pub(crate) span: Range<u64>,
    /// Whether the value is a string, an array or an object with nothing in it.
    pub(crate) is_empty: bool,
    /// The value as it is written, or `None` if that is longer than [`MAX_TEXT_BYTES`].
    pub(super) json: Option<&'a [u8]>,
}

impl<'a> Value<'a> {
    /// Returns the characters of a string, or any other value as it is written. The result is `None` if the value
    /// is too long.
    pub(crate) fn text(&self) -> Option<Cow<'a, [u8]>> {
        let json = self.json?;
        Some(if self.kind == Kind::String { unquote(json) } else { Cow::Borrowed(json) })
    }

    /// Returns the value, if it is a number.
    pub(crate) fn number(&self) -> Option<f64> {
        let json = self.json.filter(|_| self.kind == Kind::Number)?;
        std::str::from_utf8(json).ok()?.parse().ok()
    }
}

/// Returns the characters of `string`, which includes its quotes. A string with a malformed escape is returned
/// with its escapes as they are.
pub(super) fn unquote(string: &[u8]) -> Cow<'_, [u8]> {
    let [b'"', inside @ .., b'"'] = string else { return Cow::Borrowed(string) };
    if memchr(b'\\', inside).is_none() {
        return Cow::Borrowed(inside);
    }
    match serde_json::from_slice::<String>(string) {
        Ok(text) => Cow::Owned(text.into_bytes()),
        Err(_) => Cow::Borrowed(inside),
    }
}

/// Receives the wanted values of a body, in the order in which they end.
pub(crate) trait Visitor {
    /// What the visitor calls the values at one path.
    type Field: Copy;

    /// Receives a value. The document that has the value may still turn out to be malformed.
    fn visit(&mut self, field: Self::Field, value: &Value<'_>);

    /// Notes that a document is malformed, or has been cut off.
    fn abandon_document(&mut self) {}

    /// Notes the end of a server-sent event, which takes up `span` of the body.
    fn end_event(&mut self, _span: Range<u64>) {}

    /// Returns a text that is in every further server-sent event which matters to the visitor, if there is such
    /// a text. Events that lack the text may then be passed over, which is far quicker than parsing them.
    fn marker(&self) -> Option<&'static Finder<'static>> {
        None
    }
}
