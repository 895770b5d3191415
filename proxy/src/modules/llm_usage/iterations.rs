//! Adding up Anthropic's `usage.iterations`, which has an entry for each time that a model ran for one reply.
//!
//! The reply's own counts leave some of those out: the compaction of a long conversation, the advice of another
//! model, and an attempt that a model declined before a *fallback* model answered. A client can ask for any of them.

use super::tokens::{Count, Counts, Tokens};
use crate::json::{Kind, Value};

/// One list of iterations, as far as it has been read.
#[derive(Clone, Default)]
pub(super) struct Iterations {
    /// The sum of the iterations that have ended.
    all: Tokens,
    /// The sum of those of them that have output.
    with_output: Tokens,
    /// The model that has answered in place of the requested one, if there is such a model.
    fallback_model: Option<Vec<u8>>,
    current: Iteration,
}

#[derive(Clone, Default)]
struct Iteration {
    counts: Counts,
    model: Vec<u8>,
    is_fallback: bool,
}

/// What a value in the list means.
#[derive(Clone, Copy)]
pub(super) enum IterationField {
    /// A whole entry, which is found after the values inside it.
    Entry,
    Type,
    Model,
    Count(Count),
}

impl Iterations {
    pub(super) fn visit(&mut self, field: IterationField, value: &Value<'_>) {
        match field {
            IterationField::Entry => self.end_iteration(),
            IterationField::Type => {
                self.current.is_fallback = value.text().is_some_and(|name| *name == *b"fallback_message");
            }
            IterationField::Model if value.kind == Kind::String => {
                self.current.model = value.text().unwrap_or_default().into_owned();
            }
            IterationField::Model => {}
            IterationField::Count(count) => {
                self.current.counts.report(count, value.number());
            }
        }
    }

    fn end_iteration(&mut self) {
        let iteration = std::mem::take(&mut self.current);
        let tokens = iteration.counts.tokens().unwrap_or_default();
        self.all = self.all.plus(tokens);
        if tokens.output > 0 {
            self.with_output = self.with_output.plus(tokens);
        }
        if iteration.is_fallback {
            self.fallback_model = Some(iteration.model);
        }
    }

    /// Returns the tokens to bill. An attempt that was declined before any output reports its input, but Anthropic
    /// charges for that only in some cases, which the list does not show.
    pub(super) fn tokens(&self) -> Tokens {
        if self.fallback_model.is_some() { self.with_output } else { self.all }
    }

    pub(super) fn fallback_model(&self) -> Option<&[u8]> {
        self.fallback_model.as_deref().filter(|model| !model.is_empty())
    }
}
