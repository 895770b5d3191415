//! The error that users see for a mistake in a conf: the file, the line, the cause and the source text.
//!
//! These errors end up in terminals and logs, so passwords and tokens are masked and control characters
//! are replaced.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;

use super::diagnostic::{Diagnostic, Span};

/// How many characters of a long source line are shown on each side of the start of the mistake.
const CONTEXT_CHARS: usize = 100;

/// One of the conf's files, as the parser read it.
pub(super) struct SourceFile {
    pub(super) path: PathBuf,
    pub(super) text: String,
}

/// The mistakes in a conf. Each displays as `file:line: cause`, with the source line below.
#[derive(Clone, Debug)]
pub struct ConfError(String);

impl ConfError {
    /// Creates an error that has no source line, such as that of a main file that cannot be read.
    pub(super) fn without_source(message: &str) -> ConfError {
        ConfError(replace_control_characters(message))
    }

    /// Joins several errors into one, which ends with the line `summary`.
    pub(super) fn list<'a>(
        errors: impl Iterator<Item = &'a ConfError>,
        summary: Option<&'a str>,
    ) -> ConfError {
        let texts: Vec<&str> = errors.map(ConfError::text).chain(summary).collect();
        ConfError(texts.join("\n"))
    }

    pub(super) fn text(&self) -> &str {
        &self.0
    }

    /// Creates the error for `diagnostic`, quoting the line of `files` that the diagnostic points at.
    pub(super) fn new(diagnostic: &Diagnostic, files: &[SourceFile]) -> ConfError {
        let Diagnostic { span, message, .. } = diagnostic;
        let message = mask_secrets(message);
        let Some(file) = files.get(span.file as usize) else {
            return ConfError::without_source(&message);
        };
        let Some(excerpt) = Excerpt::new(&file.text, *span) else {
            return ConfError::without_source(&message);
        };

        let Excerpt { line_number, source, underline } = excerpt;
        let heading = format!("{}:{line_number}: {message}", file.path.display());
        let heading = replace_control_characters(&heading);
        let margin = " ".repeat(line_number.to_string().len());
        ConfError(format!("{heading}\n  {line_number} | {source}\n  {margin} | {underline}"))
    }
}

impl fmt::Display for ConfError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for ConfError {}

/// The part of a source line that an error quotes.
struct Excerpt {
    line_number: usize,
    source: String,
    /// The line to print below `source`, with a `^` under each character of the mistake.
    underline: String,
}

impl Excerpt {
    /// Returns `None` if `span` does not start at a character of `text`.
    fn new(text: &str, span: Span) -> Option<Excerpt> {
        let (before, after) = text.split_at_checked(span.start as usize)?;
        let line_number = 1 + before.matches('\n').count();
        let line_before = before.rsplit('\n').next().unwrap_or_default();
        let line_after = after.split('\n').next().unwrap_or_default();

        // The line is masked before it is shortened, because half a URL would not be recognised as one.
        let masked_line = mask_secrets(&format!("{line_before}{line_after}"));
        let column = line_before.chars().count();
        let first_shown = column.saturating_sub(CONTEXT_CHARS);
        let source: String = masked_line.chars().take(column + CONTEXT_CHARS).skip(first_shown).collect();

        // Tabs stay tabs, so that the `^` characters line up with the source whatever the terminal's tab
        // width is.
        let indent: String =
            line_before.chars().skip(first_shown).map(|c| if c == '\t' { c } else { ' ' }).collect();
        let span_bytes = span.end.saturating_sub(span.start) as usize;
        let marked = line_after.char_indices().take(CONTEXT_CHARS).filter(|&(offset, _)| offset < span_bytes);
        let marks = "^".repeat(marked.count().max(1));

        Some(Excerpt {
            line_number,
            source: replace_control_characters(&source),
            underline: format!("{indent}{marks}"),
        })
    }
}

/// Matches the places where a conf may hold a secret. Each alternative captures its secret in a group, except
/// for the literal text `header=NAME: VALUE`, which has no group and so is not masked.
static SECRETS: LazyLock<Regex> = LazyLock::new(|| {
    let alternatives = [
        // A URL with both a login and a query.
        r#"://([^ ]*@[^ "';?]*\?[^ "';]*)"#,
        // A URL's login. The password may contain a quotation mark.
        "://([^ ]*)@",
        // A URL's query.
        r#"://[^ "';?]*\?([^ "';]*)"#,
        // Our own messages show how to write a sink's header with this placeholder, which is no secret.
        "header=NAME: VALUE",
        // A sink's header.
        "header=(.*)",
    ];
    Regex::new(&alternatives.join("|")).expect("the pattern is a valid constant")
});

/// Replaces each character that may be part of a password or a token with `*`.
fn mask_secrets(text: &str) -> String {
    let mut masked = String::with_capacity(text.len());
    let mut copied_up_to = 0;
    for secret in secret_ranges(text) {
        masked.push_str(&text[copied_up_to..secret.start]);
        copied_up_to = secret.end;
        masked.extend(text[secret].chars().map(|_| '*'));
    }
    masked.push_str(&text[copied_up_to..]);
    masked
}

/// Returns where the secrets in `text` are, in order.
fn secret_ranges(text: &str) -> impl Iterator<Item = Range<usize>> {
    SECRETS.captures_iter(text).filter_map(|groups| {
        let secret = groups.iter().skip(1).flatten().next()?;
        Some(secret.range())
    })
}

/// Replaces control characters other than tabs, so that a conf cannot send commands to a terminal or forge
/// a line of a log.
fn replace_control_characters(text: &str) -> String {
    let is_unsafe = |c: char| c.is_control() && c != '\t';
    text.replace(is_unsafe, "\u{fffd}")
}
