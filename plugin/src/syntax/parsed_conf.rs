//! A parsed conf, and reading it in a way that reports all of its mistakes.
//!
//! A `Diagnostic` is one mistake and its place. A `ConfError` is the text that users see, which quotes the
//! source line of each mistake.

use std::time::{Duration, Instant};

use super::diagnostic::{Diagnostic, MAX_MISTAKES, Result, Span};
use super::directive::Directive;
use super::error::{ConfError, SourceFile};
use super::listing;
use super::parser::{self, ParserOutput};
use super::recovery::SkippedDirectives;
use super::snapshot::ConfigSnapshot;

/// How long the search for further mistakes may go on. The conf is read again for each mistake, which is slow
/// if the conf is huge.
const MAX_SEARCH_TIME: Duration = Duration::from_secs(5);

/// A conf's directives, with the text of its files for quoting in errors.
pub struct ParsedConf {
    /// The top-level directives, without those in which the parser has found a mistake. If a syntax error has
    /// stopped the parser, these are the directives that came before that error.
    pub directives: Vec<Directive>,
    files: Vec<SourceFile>,
    /// The mistakes that have been found so far.
    mistakes: Vec<Mistake>,
    skipped: SkippedDirectives,
    /// False if a syntax error has stopped the parser.
    is_complete: bool,
}

struct Mistake {
    span: Span,
    error: ConfError,
}

impl ParsedConf {
    /// Parses the snapshot's main file and the files that the main file includes.
    ///
    /// This does not fail, because the commands that only need to find a running instance can use the
    /// directives before a syntax error. [`ParsedConf::check_syntax`] and [`ParsedConf::read`] report errors.
    pub fn parse(snapshot: &mut ConfigSnapshot) -> ParsedConf {
        let ParserOutput { directives, files, recovered_errors, fatal_error } = parser::parse(snapshot);
        let mut parsed = ParsedConf {
            directives,
            files,
            mistakes: Vec::new(),
            skipped: SkippedDirectives::default(),
            is_complete: fatal_error.is_none(),
        };
        for diagnostic in &recovered_errors {
            parsed.skip_directive(diagnostic);
        }
        if let Some(diagnostic) = &fatal_error {
            parsed.add_mistake(diagnostic);
        }
        parsed
    }

    /// Returns the errors that the parser has found, if there are any.
    pub fn check_syntax(&self) -> Result<(), ConfError> {
        if self.mistakes.is_empty() {
            return Ok(());
        }
        Err(self.report(SearchEnd::Finished))
    }

    /// Calls `read` on the directives, and returns its result if the conf has no mistake.
    ///
    /// If `read` fails, it is called again without the faulty directive, and so on. The error then lists all
    /// of the mistakes, in the order of the conf.
    pub fn read<T>(mut self, mut read: impl FnMut(&[Directive]) -> Result<T>) -> Result<T, ConfError> {
        // The blocks that were open at a syntax error are not in the tree, so the rest would be misjudged.
        if !self.is_complete {
            return Err(self.report(SearchEnd::Finished));
        }
        let deadline = Instant::now() + MAX_SEARCH_TIME;
        loop {
            let diagnostic = match read(&self.directives) {
                Ok(value) if self.mistakes.is_empty() => return Ok(value),
                Ok(_) => return Err(self.report(SearchEnd::Finished)),
                Err(diagnostic) => diagnostic,
            };
            let has_skipped = self.skip_directive(&diagnostic);
            if !has_skipped {
                return Err(self.report(SearchEnd::Finished));
            }
            let has_searched_enough = self.mistakes.len() >= MAX_MISTAKES || Instant::now() >= deadline;
            if has_searched_enough || diagnostic.is_over_a_count_limit() {
                return Err(self.report(SearchEnd::CutShort));
            }
        }
    }

    /// Returns the text of all the conf's files, with any secrets masked.
    pub fn listing(&self) -> String {
        listing::list_files(&self.files)
    }

    /// Turns a diagnostic about these directives into an error that quotes the source line.
    pub fn render(&self, diagnostic: &Diagnostic) -> ConfError {
        ConfError::new(diagnostic, &self.files)
    }

    /// Notes a mistake, and takes its directive out of the tree. Returns false if it has no directive.
    fn skip_directive(&mut self, diagnostic: &Diagnostic) -> bool {
        let outcome = self.skipped.skip(diagnostic, &mut self.directives);
        if outcome.is_real_mistake {
            self.add_mistake(diagnostic);
        }
        outcome.has_skipped
    }

    fn add_mistake(&mut self, diagnostic: &Diagnostic) {
        let error = self.render(diagnostic);
        // A file that is included twice has each of its mistakes twice.
        let is_repeated = self.mistakes.iter().any(|known| known.error.text() == error.text());
        if !is_repeated {
            self.mistakes.push(Mistake { span: diagnostic.span, error });
        }
    }

    fn report(&self, end: SearchEnd) -> ConfError {
        let mut mistakes: Vec<&Mistake> = self.mistakes.iter().collect();
        mistakes.sort_by_key(|mistake| mistake.span);
        let count = mistakes.len();
        let summary = match end {
            SearchEnd::Finished if count == 1 => None,
            SearchEnd::Finished => Some(format!("the conf has {count} errors")),
            SearchEnd::CutShort => Some("the conf may have more errors than these".into()),
        };
        ConfError::list(mistakes.iter().map(|mistake| &mistake.error), summary.as_deref())
    }
}

/// How the search for a conf's mistakes has ended.
#[derive(Clone, Copy)]
enum SearchEnd {
    Finished,
    /// The search has stopped before the conf could be read to its end.
    CutShort,
}
