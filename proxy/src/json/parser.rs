//! A JSON parser that is given a document in pieces of any size, and reports the values at the wanted paths.
//!
//! The parser follows the grammar only in the arrays and objects that a wanted path leads through. In any other
//! it just finds the strings and counts the brackets. That is quicker, and needs no memory however deep they are
//! nested.
//!
//! The parser accepts what common servers accept beyond the standard: a byte order mark, `NaN` and `Infinity`, and
//! any bytes inside a string. It refuses whatever could make another parser see a different structure, such as a
//! comment or a single quote.

use std::ops::Range;

use memchr::memchr2;

use super::paths::{NodeId, PathTree, ROOT};
use super::recent::RecentInput;
use super::value::{Kind, Value, Visitor, unquote};

/// UTF-8's byte order mark.
pub(super) const BYTE_ORDER_MARK: [u8; 3] = [0xEF, 0xBB, 0xBF];

/// What has come of a piece of input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    /// The whole piece has been read, and no document has ended in it.
    NeedsMore,
    /// A document has ended after this many bytes of the piece. The parser is ready for another.
    Ended(usize),
    /// The input is not JSON. The parser stays in this state until it is reset.
    Failed,
}

/// The state of reading a document, which must be an array or an object.
#[derive(Default)]
pub(crate) struct Parser {
    state: State,
    /// The open arrays and objects that a wanted path leads through, outermost first.
    containers: Vec<Container>,
    /// How many other arrays and objects are open inside the last of `containers`.
    unwanted_depth: u64,
    /// The place in the tree of the next or the current value, if a wanted path leads there.
    node: Option<NodeId>,
    /// Where the current string or literal starts.
    token_start: u64,
    /// Whether the last piece ended with a backslash that escapes the next byte of a string.
    is_escaping: bool,
    recent: RecentInput,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    BeforeDocument,
    /// After a `{` or a `[`.
    BeforeFirstItem,
    BeforeKey,
    InKey,
    BeforeColon,
    BeforeValue,
    InString,
    /// In a number, `true`, `false` or `null`.
    InLiteral,
    AfterValue,
    InUnwanted,
    InUnwantedString,
    /// The document's last byte has just been read.
    Ended,
    Failed,
}

struct Container {
    node: NodeId,
    is_object: bool,
    start: u64,
    /// The number of the current member or element, from 0.
    index: u64,
}

/// One piece of input, with how far it has been read and where its values go.
struct Input<'a, V: Visitor> {
    piece: &'a [u8],
    index: usize,
    paths: &'a PathTree<V::Field>,
    visitor: &'a mut V,
}

impl Parser {
    /// Reads the next `piece` of the input, up to the end of the document. Every call must have the same `paths`.
    pub(crate) fn feed<V: Visitor>(
        &mut self,
        piece: &[u8],
        paths: &PathTree<V::Field>,
        visitor: &mut V,
    ) -> Progress {
        let mut input = Input { piece, index: 0, paths, visitor };
        loop {
            match self.state {
                State::Failed => return Progress::Failed,
                State::Ended => {
                    self.state = State::BeforeDocument;
                    self.recent.forget(input.index);
                    return Progress::Ended(input.index);
                }
                _ if input.index == piece.len() => {
                    self.recent.remember(piece);
                    return Progress::NeedsMore;
                }
                State::InKey => self.read_key(&mut input),
                State::InString => self.read_string(&mut input),
                State::InLiteral => self.read_literal(&mut input),
                State::InUnwanted | State::InUnwantedString => self.pass_unwanted(&mut input),
                _ => self.read_punctuation(&mut input),
            }
        }
    }

    /// Returns whether a document has begun, and has neither ended nor failed.
    pub(super) fn is_in_document(&self) -> bool {
        !matches!(self.state, State::BeforeDocument | State::Failed)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.state == State::Failed
    }

    /// Gives up the current document, and prepares for the start of another.
    pub(super) fn reset(&mut self) {
        self.state = State::BeforeDocument;
        self.containers.clear();
        self.unwanted_depth = 0;
        self.is_escaping = false;
        self.recent.forget(0);
    }

    /// Reads one byte between tokens, which may be the first of a key or a value.
    fn read_punctuation<V: Visitor>(&mut self, input: &mut Input<'_, V>) {
        let byte = input.piece[input.index];
        self.token_start = self.recent.position(input.index);
        input.index += 1;
        let is_in_object = self.containers.last().is_some_and(|container| container.is_object);
        let closing_bracket = if is_in_object { b'}' } else { b']' };

        match (self.state, byte) {
            (_, b' ' | b'\t' | b'\r' | b'\n') => {}
            (State::BeforeDocument, b'{' | b'[') => {
                self.node = Some(ROOT);
                self.start_value(byte);
            }
            (State::BeforeDocument, _) if BYTE_ORDER_MARK.contains(&byte) => {}
            (State::BeforeFirstItem | State::AfterValue, _) if byte == closing_bracket => {
                self.close_container(input);
            }
            (State::BeforeFirstItem | State::BeforeKey, b'"') if is_in_object => self.state = State::InKey,
            (State::BeforeColon, b':') => self.state = State::BeforeValue,
            (State::BeforeValue, _) if is_in_object => self.start_value(byte),
            (State::BeforeFirstItem | State::BeforeValue, _) if !is_in_object => {
                let array = self.containers.last();
                self.node = array.and_then(|array| input.paths.element(array.node, array.index));
                self.start_value(byte);
            }
            (State::AfterValue, b',') => {
                if let Some(container) = self.containers.last_mut() {
                    container.index += 1;
                }
                self.state = if is_in_object { State::BeforeKey } else { State::BeforeValue };
            }
            _ => self.state = State::Failed,
        }
    }

    fn start_value(&mut self, first_byte: u8) {
        self.state = match (first_byte, self.node) {
            (b'"', _) => State::InString,
            (b'{' | b'[', Some(node)) => {
                let is_object = first_byte == b'{';
                self.containers.push(Container { node, is_object, start: self.token_start, index: 0 });
                State::BeforeFirstItem
            }
            (b'{' | b'[', None) => {
                self.unwanted_depth = 1;
                State::InUnwanted
            }
            _ if is_literal_byte(first_byte) => State::InLiteral,
            _ => State::Failed,
        };
    }

    fn close_container<V: Visitor>(&mut self, input: &mut Input<'_, V>) {
        let is_empty = self.state == State::BeforeFirstItem;
        if let Some(container) = self.containers.pop() {
            self.node = Some(container.node);
            self.token_start = container.start;
            self.end_value(if container.is_object { Kind::Object } else { Kind::Array }, is_empty, input);
        }
        if self.containers.is_empty() {
            self.state = State::Ended;
        }
    }

    fn read_key<V: Visitor>(&mut self, input: &mut Input<'_, V>) {
        if !self.pass_string(input) {
            return;
        }
        let span = self.token_span(input.index);
        self.node = match (self.containers.last(), self.recent.text(span, input.piece)) {
            (Some(object), Some(key)) => input.paths.member(object.node, &unquote(key)),
            _ => None,
        };
        self.state = State::BeforeColon;
    }

    fn read_string<V: Visitor>(&mut self, input: &mut Input<'_, V>) {
        if self.pass_string(input) {
            let span = self.token_span(input.index);
            let is_empty = span.end - span.start == "\"\"".len() as u64;
            self.end_value(Kind::String, is_empty, input);
        }
    }

    fn read_literal<V: Visitor>(&mut self, input: &mut Input<'_, V>) {
        let rest = &input.piece[input.index..];
        let Some(length) = rest.iter().position(|&byte| !is_literal_byte(byte)) else {
            input.index = input.piece.len();
            return;
        };
        input.index += length;
        let span = self.token_span(input.index);
        let kind = match self.recent.text(span, input.piece) {
            Some(b"null") => Kind::Null,
            Some(b"false") => Kind::False,
            Some(b"true") => Kind::True,
            // Only a number can be too long to have a text.
            Some([b'0'..=b'9' | b'-', ..] | b"NaN" | b"Infinity") | None => Kind::Number,
            Some(_) => {
                self.state = State::Failed;
                return;
            }
        };
        self.end_value(kind, false, input);
    }

    /// Reports the value that has just ended, if it is wanted.
    fn end_value<V: Visitor>(&mut self, kind: Kind, is_empty: bool, input: &mut Input<'_, V>) {
        self.state = State::AfterValue;
        let Some(node) = self.node else { return };
        for &field in input.paths.fields(node) {
            let span = self.token_span(input.index);
            let json = self.recent.text(span.clone(), input.piece);
            input.visitor.visit(field, &Value { kind, span, is_empty, json });
        }
    }

    /// Moves towards the end of an array or an object that no wanted path leads through.
    fn pass_unwanted<V: Visitor>(&mut self, input: &mut Input<'_, V>) {
        if self.state == State::InUnwantedString {
            if !self.pass_string(input) {
                return;
            }
            self.state = State::InUnwanted;
        }
        while self.state == State::InUnwanted
            && let Some(&byte) = input.piece.get(input.index)
        {
            input.index += 1;
            match byte {
                b'"' => self.state = State::InUnwantedString,
                b'{' | b'[' => self.unwanted_depth += 1,
                b'}' | b']' if self.unwanted_depth == 1 => self.state = State::AfterValue,
                b'}' | b']' => self.unwanted_depth -= 1,
                b',' | b':' | b' ' | b'\t' | b'\r' | b'\n' => {}
                _ if is_literal_byte(byte) => {}
                _ => self.state = State::Failed,
            }
        }
    }

    /// Moves past the closing quote of the current string, and returns whether the piece has that quote.
    fn pass_string<V: Visitor>(&mut self, input: &mut Input<'_, V>) -> bool {
        while input.index < input.piece.len() {
            if self.is_escaping {
                self.is_escaping = false;
                input.index += 1;
                continue;
            }
            let rest = &input.piece[input.index..];
            let Some(distance) = memchr2(b'"', b'\\', rest) else { break };
            input.index += distance + 1;
            if rest[distance] == b'"' {
                return true;
            }
            self.is_escaping = true;
        }
        input.index = input.piece.len();
        false
    }

    /// Returns the span of the current token, which ends before the byte at `index` in the current piece.
    fn token_span(&self, index: usize) -> Range<u64> {
        self.token_start..self.recent.position(index)
    }
}

fn is_literal_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.')
}
