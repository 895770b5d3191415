//! Working out the change to a request's JSON that makes an OpenAI-style stream end with its token counts.
//!
//! The change sets `stream_options.include_usage` to `true`, and leaves every other byte as it was.
//!
//! The upstream's parser may not read the request as this one does. Of two members with one key, it may take
//! either. It may ignore the letter case of keys, or take `1` for `true`. So a request counts as a stream if *any*
//! reading makes it one, and *every* member that could be read as `include_usage` is set.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::LazyLock;

use crate::json::{Kind, Parser, PathTree, Progress, Value, Visitor};

/// The most changes to one request. Only a request that repeats its keys needs more than one.
const MAX_SPLICES: usize = 64;

/// A value in the request. `is_exact` is false if its key is only similar to the proper one.
#[derive(Clone, Copy)]
enum Field {
    Request,
    Stream,
    Prompt,
    Options { is_exact: bool },
    IncludeUsage { is_exact: bool },
}

static PATHS: LazyLock<PathTree<Field>> = LazyLock::new(|| {
    PathTree::from_patterns(&[
        ("", Field::Request),
        ("~stream", Field::Stream),
        ("~messages", Field::Prompt),
        ("~prompt", Field::Prompt),
        ("stream_options", Field::Options { is_exact: true }),
        ("stream_options.include_usage", Field::IncludeUsage { is_exact: true }),
        ("stream_options.~include_usage", Field::IncludeUsage { is_exact: false }),
        ("~stream_options", Field::Options { is_exact: false }),
        ("~stream_options.include_usage", Field::IncludeUsage { is_exact: true }),
        ("~stream_options.~include_usage", Field::IncludeUsage { is_exact: false }),
    ])
});

/// What a request's body has turned out to be.
pub(super) enum Finding {
    /// The request is not for a stream, asks for the counts itself, or is cut off so that no server can parse it.
    NeedsNoChange,
    NeedsChange(Change),
    /// The request repeats its keys so often that it is not worth changing.
    TooRepetitive,
    /// The body is not JSON as this parser knows it. The upstream may still make sense of it.
    Unreadable,
}

/// Reads a request's body, a piece at a time.
#[derive(Default)]
pub(super) struct RequestReader {
    parser: Parser,
    /// How the parser has stopped, if it has. Servers refuse or ignore whatever follows the first document.
    end: Option<Progress>,
    facts: Facts,
}

#[derive(Default)]
struct Facts {
    may_stream: bool,
    has_prompt: bool,
    has_options: bool,
    /// What `include_usage` says in the options that are being read, if they have that very key.
    include_usage: Option<bool>,
    client_wants_usage: bool,
    splices: VecDeque<Splice>,
}

/// Text that takes the place of a span of the body. The span may be empty.
struct Splice {
    span: Range<u64>,
    text: &'static str,
}

impl RequestReader {
    pub(super) fn read(&mut self, piece: &[u8]) {
        if self.end.is_none() {
            let progress = self.parser.feed(piece, &PATHS, &mut self.facts);
            self.end = Some(progress).filter(|&progress| progress != Progress::NeedsMore);
        }
    }

    /// Returns whether the request has `messages` or a `prompt`, as a request for a completion does.
    pub(super) fn has_prompt(&self) -> bool {
        self.facts.has_prompt
    }

    pub(super) fn finish(self) -> Finding {
        let Facts { may_stream, client_wants_usage, splices, .. } = self.facts;
        match self.end {
            Some(Progress::Failed) => Finding::Unreadable,
            None => Finding::NeedsNoChange,
            _ if !may_stream || splices.is_empty() => Finding::NeedsNoChange,
            _ if splices.len() > MAX_SPLICES => Finding::TooRepetitive,
            _ => Finding::NeedsChange(Change { client_wants_usage, splices, position: 0 }),
        }
    }
}

impl Visitor for Facts {
    type Field = Field;

    fn visit(&mut self, field: Field, value: &Value<'_>) {
        let before_closing_brace = value.span.end - 1..value.span.end - 1;
        match field {
            Field::Stream => self.may_stream |= may_mean_true(value),
            Field::Prompt => self.has_prompt = true,
            Field::IncludeUsage { is_exact } => {
                if is_exact {
                    self.include_usage = Some(may_mean_true(value));
                }
                if value.kind != Kind::True {
                    self.splice(value.span.clone(), "true");
                }
            }
            Field::Options { is_exact } => {
                let include_usage = self.include_usage.take();
                if is_exact {
                    self.has_options = true;
                    self.client_wants_usage = include_usage == Some(true);
                }
                if value.kind != Kind::Object || value.is_empty {
                    self.splice(value.span.clone(), r#"{"include_usage":true}"#);
                } else if include_usage.is_none() {
                    self.splice(before_closing_brace, r#","include_usage":true"#);
                }
            }
            Field::Request if !self.has_options => {
                self.splice(before_closing_brace, r#","stream_options":{"include_usage":true}"#);
            }
            Field::Request => {}
        }
    }
}

impl Facts {
    fn splice(&mut self, span: Range<u64>, text: &'static str) {
        // One splice past the limit is enough to show that there are too many.
        if self.splices.len() <= MAX_SPLICES {
            self.splices.push_back(Splice { span, text });
        }
    }
}

/// Returns whether some server would take `value` for true. Even the string `"false"` is true to a script.
pub(super) fn may_mean_true(value: &Value<'_>) -> bool {
    !matches!(value.kind, Kind::Null | Kind::False) && value.number() != Some(0.0)
}

/// The change to one request, which is made while its body is read for a second time.
pub(super) struct Change {
    /// Whether the client has asked for the counts, though not in a way that every server would accept.
    pub(super) client_wants_usage: bool,
    /// The splices that are still to be finished, in the order of the body.
    splices: VecDeque<Splice>,
    /// How much of the body has been read.
    position: u64,
}

impl Change {
    /// Returns what becomes of the next `piece` of the body.
    pub(super) fn apply(&mut self, piece: &[u8]) -> Vec<u8> {
        let piece_start = self.position;
        self.position += piece.len() as u64;
        let index_of = |position: u64| piece.len().min(position.saturating_sub(piece_start) as usize);

        let mut output = Vec::new();
        let mut next_index = 0;
        while let Some(splice) = self.splices.front().filter(|splice| splice.span.start < self.position) {
            output.extend_from_slice(&piece[next_index..index_of(splice.span.start)]);
            next_index = index_of(splice.span.end);
            // A span that goes on into the next piece gets its text there.
            if splice.span.end > self.position {
                break;
            }
            output.extend_from_slice(splice.text.as_bytes());
            self.splices.pop_front();
        }
        output.extend_from_slice(&piece[next_index..]);
        output
    }
}

/// Looks through a body that is not JSON for any sign that it could ask for a stream.
#[derive(Default)]
pub(super) struct StreamHint {
    last_letters: [u8; 5],
    pub(super) is_found: bool,
}

impl StreamHint {
    pub(super) fn read(&mut self, piece: &[u8]) {
        // UTF-16 and UTF-32 have zeros between the letters.
        for &byte in piece.iter().filter(|&&byte| byte != 0) {
            self.last_letters.rotate_left(1);
            self.last_letters[4] = byte.to_ascii_lowercase();
            // The `s` is left out because `ſ` can stand for it. An escape can stand for any letter.
            self.is_found |= &self.last_letters == b"tream" || matches!(byte, b'\\' | b'%');
        }
    }
}
