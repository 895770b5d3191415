//! Finding out whether a request asks for its work to be done in the background.
//!
//! OpenAI's responses and Gemini's interactions answer such a request at once, with no counts. The counts are in
//! the stored result, which the client may fetch many times, or never. So the work cannot be billed exactly once.

use std::sync::LazyLock;

use super::stream_options::may_mean_true;
use crate::json::{Parser, PathTree, Progress, Value, Visitor};

static PATHS: LazyLock<PathTree<()>> = LazyLock::new(|| PathTree::from_patterns(&[("~background", ())]));

/// Reads a request's body, a piece at a time.
#[derive(Default)]
pub(super) struct BackgroundReader {
    parser: Parser,
    /// How the parser has stopped, if it has. Servers refuse or ignore whatever follows the first document.
    end: Option<Progress>,
    flag: Flag,
}

#[derive(Default)]
struct Flag {
    is_set: bool,
}

impl BackgroundReader {
    pub(super) fn read(&mut self, piece: &[u8]) {
        if self.end.is_none() {
            let progress = self.parser.feed(piece, &PATHS, &mut self.flag);
            self.end = Some(progress).filter(|&progress| progress != Progress::NeedsMore);
        }
    }

    /// Returns whether some server could read `"background": true` in the body.
    pub(super) fn asks_for_background(&self) -> bool {
        self.flag.is_set
    }

    /// Returns whether the body is not JSON as this parser knows it. The upstream may still make sense of it.
    pub(super) fn is_unreadable(&self) -> bool {
        self.end == Some(Progress::Failed)
    }
}

impl Visitor for Flag {
    type Field = ();

    fn visit(&mut self, (): (), value: &Value<'_>) {
        self.is_set |= may_mean_true(value);
    }
}
