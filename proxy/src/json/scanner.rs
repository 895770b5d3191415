//! Finding the JSON documents in a body that arrives in chunks.
//!
//! The body's format is told from its lines, because servers often get `Content-Type` wrong:
//!
//! | A line that starts with | Is |
//! |---|---|
//! | `data:` | Part of a server-sent event, which a blank line ends. The event's `data` lines hold a document. |
//! | `{` or `[` | The start of a *bare* document, unless the body has had a `data:` line |
//! | Anything else | Passed over, unless it continues a bare document |
//!
//! A malformed document is passed over too, and the scanner goes on with the next line or event.

use memchr::{memchr2, memrchr2};

use super::parser::{BYTE_ORDER_MARK, Parser, Progress};
use super::paths::PathTree;
use super::value::Visitor;

const DATA_PREFIX: &[u8] = b"data:";

/// The state of reading one body.
pub(crate) struct Scanner {
    parser: Parser,
    line: Line,
    layout: Layout,
    /// The length of the chunks before the current one.
    length: u64,
    /// Whether the last byte was a carriage return, so that a line feed now is part of the same line break.
    is_after_return: bool,
    /// Where the open server-sent event starts.
    event_start: Option<u64>,
    /// The events before this position are parsed without a new search for the visitor's marker.
    searched_to: u64,
}

/// What the current line is, as far as it has been read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Line {
    Unread,
    /// The line has this many bytes, which are the start of [`DATA_PREFIX`].
    Prefix(usize),
    Json,
    Ignored,
}

/// How the body's documents are laid out, as far as that is known.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// No document has reached the end of a line yet.
    Unknown,
    /// A bare document ends with its line. So a document that is cut off does not take the next with it.
    Lines,
    /// A bare document has had several lines. An indented line is then part of a document, and never starts one.
    Indented,
    Events,
}

impl Scanner {
    /// Creates a scanner. `is_line_based` says that the body claims to be NDJSON or server-sent events.
    pub(crate) fn new(is_line_based: bool) -> Scanner {
        Scanner {
            parser: Parser::default(),
            line: Line::Unread,
            layout: if is_line_based { Layout::Lines } else { Layout::Unknown },
            length: 0,
            is_after_return: false,
            event_start: None,
            searched_to: 0,
        }
    }

    /// Reads the next `chunk` of the body. Every call must have the same `paths`.
    pub(crate) fn scan<V: Visitor>(&mut self, chunk: &[u8], paths: &PathTree<V::Field>, visitor: &mut V) {
        let mut rest = chunk;
        while let Some(&byte) = rest.first() {
            let length = match self.line {
                Line::Unread => self.start_line(rest, visitor),
                Line::Prefix(length) => self.read_prefix(length, byte),
                Line::Json | Line::Ignored => self.read_line(rest, paths, visitor),
            };
            if let Some(&last) = rest[..length].last() {
                self.is_after_return = last == b'\r';
            }
            self.length += length as u64;
            rest = &rest[length..];
        }
    }

    /// Notes the end of the body, which also ends an event that lacks its blank line.
    pub(crate) fn finish(&mut self, visitor: &mut impl Visitor) {
        self.end_event(self.length, visitor);
    }

    /// Returns where in the body the server-sent event starts that has begun and not ended, if there is one.
    pub(crate) fn open_event_start(&self) -> Option<u64> {
        self.event_start
    }

    /// Decides what the line at the start of `rest` is, and returns how many bytes that has used up.
    fn start_line(&mut self, rest: &[u8], visitor: &mut impl Visitor) -> usize {
        let passed = self.pass_unmarked_events(rest, visitor);
        if passed > 0 {
            return passed;
        }
        let has_events = self.layout == Layout::Events;
        let may_indent = matches!(self.layout, Layout::Unknown | Layout::Lines);
        match rest[0] {
            b'\n' if self.is_after_return => return 1,
            _ if !has_events && self.parser.is_in_document() => self.line = Line::Json,
            b'\r' | b'\n' => {
                self.end_event(self.length + 1, visitor);
                return 1;
            }
            byte if may_indent && (byte.is_ascii_whitespace() || BYTE_ORDER_MARK.contains(&byte)) => {
                return 1;
            }
            b'{' | b'[' if !has_events => {
                self.event_start = None;
                self.line = Line::Json;
            }
            // These are the initials of an event's fields: `data`, `event`, `id` and `retry`.
            b'd' | b'e' | b'i' | b'r' => {
                self.event_start.get_or_insert(self.length);
                self.line = Line::Prefix(0);
            }
            _ => self.line = Line::Ignored,
        }
        0
    }

    /// Reads the `byte` that follows the first `length` bytes of [`DATA_PREFIX`], unless the line differs there.
    fn read_prefix(&mut self, length: usize, byte: u8) -> usize {
        if byte != DATA_PREFIX[length] {
            self.line = Line::Ignored;
            return 0;
        }
        self.line = Line::Prefix(length + 1);
        if length + 1 == DATA_PREFIX.len() {
            self.line = Line::Json;
            self.layout = Layout::Events;
        }
        1
    }

    /// Reads as much of the current line as `rest` has, with its line break, and returns the length of that.
    fn read_line<V: Visitor>(&mut self, rest: &[u8], paths: &PathTree<V::Field>, visitor: &mut V) -> usize {
        let line_break = memchr2(b'\r', b'\n', rest);
        if self.line == Line::Json {
            self.parse(&rest[..line_break.unwrap_or(rest.len())], paths, visitor);
        }
        let Some(line_break) = line_break else { return rest.len() };
        if self.line == Line::Json {
            self.end_json_line(paths, visitor);
        }
        self.line = Line::Unread;
        line_break + 1
    }

    fn parse<V: Visitor>(&mut self, mut json: &[u8], paths: &PathTree<V::Field>, visitor: &mut V) {
        while !json.is_empty() && !self.parser.has_failed() {
            match self.parser.feed(json, paths, visitor) {
                Progress::NeedsMore => return,
                Progress::Ended(length) => json = &json[length..],
                Progress::Failed => visitor.abandon_document(),
            }
        }
    }

    fn end_json_line<V: Visitor>(&mut self, paths: &PathTree<V::Field>, visitor: &mut V) {
        let is_in_document = self.parser.is_in_document();
        if self.layout == Layout::Unknown {
            self.layout = if is_in_document { Layout::Indented } else { Layout::Lines };
        }
        if is_in_document && self.layout != Layout::Lines {
            self.parse(b"\n", paths, visitor);
        }
        let is_given_up = match self.layout {
            Layout::Events => false,
            Layout::Indented => self.parser.has_failed(),
            Layout::Unknown | Layout::Lines => true,
        };
        if is_given_up {
            self.end_document(visitor);
        }
    }

    fn end_document(&mut self, visitor: &mut impl Visitor) {
        if self.parser.is_in_document() {
            visitor.abandon_document();
        }
        self.parser.reset();
    }

    /// Ends the open event, if there is one, at the position `end`.
    fn end_event(&mut self, end: u64, visitor: &mut impl Visitor) {
        if let Some(start) = self.event_start.take() {
            self.end_document(visitor);
            visitor.end_event(start..end);
        }
    }

    /// Returns the length of the whole events at the start of `rest` that lack the visitor's marker.
    ///
    /// This is what makes a long stream cheap. The events are neither parsed nor split into lines.
    fn pass_unmarked_events(&mut self, rest: &[u8], visitor: &impl Visitor) -> usize {
        let is_between_events = self.layout == Layout::Events && self.event_start.is_none();
        if !is_between_events || self.length < self.searched_to {
            return 0;
        }
        let Some(marker) = visitor.marker() else { return 0 };
        let unmarked = &rest[..marker.find(rest).unwrap_or(rest.len())];
        self.searched_to = self.length + unmarked.len() as u64;
        length_through_last_blank_line(unmarked)
    }
}

/// Returns the length of `text` up to the first byte of the break of its last blank line, or 0 if it has none.
fn length_through_last_blank_line(mut text: &[u8]) -> usize {
    while let Some(index) = memrchr2(b'\r', b'\n', text) {
        // Any two bytes of line breaks in a row have a blank line between them, except CR and then LF.
        if let [.., b'\n', b'\n' | b'\r'] | [.., b'\r', b'\r'] = text[..=index] {
            return index + 1;
        }
        text = &text[..index];
    }
    0
}
