//! What an LLM's reply has said so far: its model, its token counts, and whether those are final.
//!
//! A reply is one JSON *document*, or a stream of them. Every value is looked for at its exact path from the top of
//! a document, so nothing that a model writes can pass for a count.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use http::StatusCode;
use memchr::memmem::Finder;

use super::iterations::{IterationField, Iterations};
use super::tokens::{Count, Counts, GEMINI_COUNTS, INTERACTION_COUNTS, OLLAMA_COUNTS, Tokens, USAGE_COUNTS};
use crate::json::{Kind, PathTree, Value, Visitor};

/// What a value in a reply means.
#[derive(Clone, Copy)]
pub(super) enum Field {
    Document,
    Model,
    Count(Count),
    /// A count that only the completions APIs have. No other API's event is there because the proxy asked for it.
    CompletionsUsage,
    /// The counts with which Anthropic opens a stream, which leave out the output.
    OpeningUsage,
    /// One of the alternative answers, which every part of an answer in a stream is inside.
    Choice,
    FinishReason,
    /// Text that the model has written.
    Text,
    /// Other output, such as a call of a tool.
    Structure,
    Iteration(IterationField),
}

const FIELDS: [(&str, Field); 29] = [
    // OpenAI's chat and completions.
    ("", Field::Document),
    ("model", Field::Model),
    ("usage.prompt_tokens", Field::CompletionsUsage),
    ("choices.*", Field::Choice),
    ("choices.*.finish_reason", Field::FinishReason),
    ("choices.*.text", Field::Text),
    ("choices.*.delta.content", Field::Text),
    ("choices.*.delta.reasoning", Field::Text),
    ("choices.*.delta.reasoning_content", Field::Text),
    ("choices.*.delta.refusal", Field::Text),
    ("choices.*.delta.audio", Field::Structure),
    ("choices.*.delta.function_call", Field::Structure),
    ("choices.*.delta.tool_calls", Field::Structure),
    // OpenAI's responses.
    ("response.model", Field::Model),
    ("delta", Field::Text),
    // Anthropic.
    ("message.model", Field::Model),
    ("message.usage", Field::OpeningUsage),
    ("delta.text", Field::Text),
    ("delta.thinking", Field::Text),
    ("delta.partial_json", Field::Text),
    ("usage.iterations.*", Field::Iteration(IterationField::Entry)),
    ("usage.iterations.*.type", Field::Iteration(IterationField::Type)),
    ("usage.iterations.*.model", Field::Iteration(IterationField::Model)),
    // Gemini's interactions, whose text is at `delta.text` too.
    ("interaction.model", Field::Model),
    // Ollama.
    ("response", Field::Text),
    ("thinking", Field::Text),
    ("message.content", Field::Text),
    ("message.thinking", Field::Text),
    ("message.tool_calls", Field::Structure),
];

const GEMINI_FIELDS: [(&str, Field); 4] = [
    ("modelVersion", Field::Model),
    ("candidates.*", Field::Choice),
    ("candidates.*.finishReason", Field::FinishReason),
    ("candidates.*.content.parts", Field::Structure),
];

/// The paths of all the values in a reply that matter.
pub(super) static PATHS: LazyLock<PathTree<Field>> = LazyLock::new(|| {
    let mut patterns = Vec::from(FIELDS.map(|(path, field)| (path.to_owned(), field)));
    for (path, count) in USAGE_COUNTS {
        for parent in ["usage", "response.usage", "message.usage"] {
            patterns.push((format!("{parent}.{path}"), Field::Count(count)));
        }
        patterns.push((format!("usage.iterations.*.{path}"), Field::Iteration(IterationField::Count(count))));
    }
    for (path, count) in INTERACTION_COUNTS {
        for parent in ["usage", "interaction.usage"] {
            patterns.push((format!("{parent}.{path}"), Field::Count(count)));
        }
    }
    patterns.extend(OLLAMA_COUNTS.map(|(path, count)| (path.to_owned(), Field::Count(count))));
    // Unless it is asked for server-sent events, Gemini streams one array, whose elements are the documents.
    patterns.push(("*".to_owned(), Field::Document));
    for prefix in ["", "*."] {
        patterns.extend(GEMINI_FIELDS.map(|(path, field)| (format!("{prefix}{path}"), field)));
        for (path, count) in GEMINI_COUNTS {
            patterns.push((format!("{prefix}usageMetadata.{path}"), Field::Count(count)));
        }
    }
    PathTree::from_patterns(&patterns)
});

/// The text that is in the key of every count in a server-sent event, as in `input_tokens` and `promptTokenCount`.
/// The word `usage` would not do, because OpenAI puts `"usage":null` in every event. Ollama's keys lack this text,
/// but Ollama's own API sends no such events.
static MARKER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("oken"));

/// How far the counts of a reply can be relied on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Finality {
    /// There are no counts yet, or only those that open a stream.
    #[default]
    Opening,
    /// The counts have come with a part of the answer. They are final if the reply ends here.
    Running,
    Final,
}

/// What a reply has said so far. This is kept in the request's state, where the variables read it.
#[derive(Clone, Default)]
pub(super) struct Reply {
    pub(super) status: StatusCode,
    /// Whether the body has been read to its end.
    pub(super) has_ended: bool,
    pub(super) first_token_time: Option<Duration>,
    pub(super) has_output: bool,
    pub(super) finality: Finality,
    /// The places in the body of the events that have counts and nothing else, until the filter takes them.
    pub(super) usage_events: Vec<Range<u64>>,
    model: Vec<u8>,
    /// The model that the current document names.
    next_model: Vec<u8>,
    /// Whether an earlier document has had output.
    had_output: bool,
    counts: Counts,
    /// The sum of the last list of iterations, which includes `counts`. It is zero if there has been no list.
    iteration_tokens: Tokens,
    document: Document,
    event: Event,
}

/// What the current document has had.
#[derive(Clone, Default)]
struct Document {
    has_counts: bool,
    has_completions_usage: bool,
    has_opening_usage: bool,
    has_choice: bool,
    has_finish_reason: bool,
    iterations: Option<Box<Iterations>>,
}

/// What the current server-sent event has had.
#[derive(Clone, Copy, Default)]
struct Event {
    has_counts: bool,
    /// Whether the event has anything that the client must get.
    has_more: bool,
}

impl Reply {
    /// Returns the tokens, or `None` if the reply has had no count.
    pub(super) fn tokens(&self) -> Option<Tokens> {
        Some(self.counts.tokens()?.at_least(self.iteration_tokens))
    }

    pub(super) fn model(&self) -> &[u8] {
        &self.model
    }

    /// Returns whether the current event could still turn out to have counts and nothing else.
    pub(super) fn may_be_in_usage_event(&self) -> bool {
        !self.event.has_more
    }

    fn end_document(&mut self) {
        let document = std::mem::take(&mut self.document);
        // The model is taken only from the documents that are never passed over for lack of the marker.
        if !self.next_model.is_empty() && (document.has_counts || !self.had_output) {
            self.model.clone_from(&self.next_model);
        }
        self.next_model.clear();
        self.had_output = self.has_output;

        self.event.has_counts |= document.has_counts;
        self.event.has_more |= !document.has_counts || !document.has_completions_usage;
        if !document.has_counts {
            return;
        }
        if let Some(iterations) = &document.iterations {
            self.iteration_tokens = iterations.tokens();
            // The start of a stream has named the requested model, even if another has then taken over.
            if let Some(model) = iterations.fallback_model() {
                self.model = model.to_vec();
            }
        }
        self.finality = if document.has_opening_usage {
            Finality::Opening
        } else if document.has_choice && !document.has_finish_reason {
            Finality::Running
        } else {
            Finality::Final
        };
    }

    fn note_output(&mut self) {
        self.has_output = true;
        self.event.has_more = true;
    }
}

impl Visitor for Reply {
    type Field = Field;

    fn visit(&mut self, field: Field, value: &Value<'_>) {
        let is_text = value.kind == Kind::String && !value.is_empty;
        match field {
            Field::Document => self.end_document(),
            Field::Model if is_text => {
                self.next_model.clear();
                self.next_model.extend_from_slice(&value.text().unwrap_or_default());
            }
            Field::Count(count) => self.document.has_counts |= self.counts.report(count, value.number()),
            Field::CompletionsUsage => self.document.has_completions_usage = true,
            Field::OpeningUsage => self.document.has_opening_usage = true,
            Field::Choice => {
                self.document.has_choice = true;
                self.event.has_more = true;
            }
            Field::FinishReason => self.document.has_finish_reason |= is_text,
            Field::Text if is_text => self.note_output(),
            Field::Structure if value.kind != Kind::Null && !value.is_empty => self.note_output(),
            Field::Iteration(field) => self.document.iterations.get_or_insert_default().visit(field, value),
            Field::Model | Field::Text | Field::Structure => {}
        }
    }

    fn abandon_document(&mut self) {
        self.document = Document::default();
        self.next_model.clear();
        self.had_output = self.has_output;
        self.event.has_more = true;
    }

    fn end_event(&mut self, span: Range<u64>) {
        let event = std::mem::take(&mut self.event);
        if event.has_counts && !event.has_more {
            self.usage_events.push(span);
        }
    }

    /// Once the output has begun, only the events with counts matter.
    fn marker(&self) -> Option<&'static Finder<'static>> {
        self.has_output.then(|| &*MARKER)
    }
}
