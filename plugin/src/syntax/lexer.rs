//! Splits the text of one file into words and punctuation, by nginx's rules.
//!
//! The lexer skips comments, resolves quotes and escapes, and expands `${env:NAME}`. A *word* is a
//! directive's name or one argument. A *span* is a range of bytes in a file, at which an error can point.

use std::env::VarError;

use super::diagnostic::{Diagnostic, Result, Span};
use super::snapshot::{MAX_CONF_BYTES, too_large_message};
use super::word::Word;

/// What follows the `$` in a reference to an environment variable.
const ENVIRONMENT_OPENER: &str = "{env:";

pub(super) enum Token {
    Word(Word),
    Semicolon(Span),
    OpenBrace(Span),
    CloseBrace(Span),
    EndOfFile,
}

pub(super) struct Lexer<'a> {
    /// The file's index among the conf's files, which goes into each span.
    file: u32,
    text: &'a str,
    /// The part of `text` that has not been read yet.
    rest: &'a str,
    /// How many bytes environment variables have added so far. These bytes count toward the conf's size
    /// limit.
    pub(super) expanded_bytes: usize,
    /// Why the latest word lacks the value of an environment variable. The rest of the file can still be read,
    /// so this mistake is left here for the parser to take.
    pub(super) environment_error: Option<Diagnostic>,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(file: u32, text: &'a str) -> Self {
        Lexer { file, text, rest: text, expanded_bytes: 0, environment_error: None }
    }

    pub(super) fn next_token(&mut self) -> Result<Token> {
        let skipped = self.skip_blanks_and_comments();
        // For punctuation, this picks the token's constructor, which is called below once the span is known.
        let punctuation = match self.rest.chars().next() {
            None => return Ok(Token::EndOfFile),
            Some(';') => Token::Semicolon,
            Some('{') => Token::OpenBrace,
            Some('}') => Token::CloseBrace,
            Some(_) => {
                let starts_line = skipped.contains('\n');
                return self.read_word(starts_line).map(Token::Word);
            }
        };
        let start = self.offset();
        self.next_char();
        Ok(punctuation(self.span_from(start)))
    }

    /// Moves to the next token, and returns the text that was skipped.
    fn skip_blanks_and_comments(&mut self) -> &'a str {
        let before = self.rest;
        self.rest = self.rest.trim_ascii_start();
        while self.rest.starts_with('#') {
            self.rest = self.rest.trim_start_matches(|c| c != '\n').trim_ascii_start();
        }
        &before[..before.len() - self.rest.len()]
    }

    /// Reads one word, which may be quoted. `starts_line` says that a line break comes between the previous
    /// token and this word. The word keeps that fact, so that an error about a surplus argument can suggest
    /// that the line before lacks its `;`.
    fn read_word(&mut self, starts_line: bool) -> Result<Word> {
        let start = self.offset();
        let quote = if self.rest.starts_with(['"', '\'']) { self.next_char() } else { None };
        let mut text = String::new();
        // The ranges of `text` that come from `${env:NAME}`. The word keeps them so that a `$` in such a
        // range is not later read as a request variable such as `$host`, and so that error messages do not
        // quote a value that may be secret.
        let mut environment_parts = Vec::new();

        while quote.is_some() || !self.is_at_end_of_word() {
            let char_start = self.offset();
            let Some(c) = self.next_char() else {
                return Err(self.span_from(start).error("this quote is never closed"));
            };
            match c {
                _ if Some(c) == quote => break,
                '\\' => self.read_escape(&mut text),
                '$' if self.rest.starts_with(ENVIRONMENT_OPENER) => {
                    let value = self.read_environment_variable(char_start)?;
                    environment_parts.push(text.len()..text.len() + value.len());
                    text.push_str(&value);
                }
                // The brace in `${name}` is part of the word, and opens no block.
                '$' if self.rest.starts_with('{') => {
                    self.next_char();
                    text.push_str("${");
                }
                '\0' => {
                    let message = "there is a NUL byte here; is this a text file?";
                    return Err(self.span_from(char_start).error(message));
                }
                // Decoding the file put this character in place of bytes that are not UTF-8.
                char::REPLACEMENT_CHARACTER => {
                    return Err(self
                        .span_from(char_start)
                        .error("this is not UTF-8; save the file as UTF-8"));
                }
                _ => text.push(c),
            }
        }

        let span = self.span_from(start);
        // Only a quoted word can stop short of a delimiter, as in `"a"b`. The `)` that ends the condition
        // `if ($a = "b")` may follow the quote, and is a word of its own.
        if !self.is_at_end_of_word() && !self.rest.starts_with(')') {
            return Err(span.error("a space or \";\" must follow the closing quote"));
        }
        Ok(Word { text: text.into(), span, starts_line, environment_parts: environment_parts.into() })
    }

    /// Reads the character after a backslash, and appends what the two stand for to `text`.
    fn read_escape(&mut self, text: &mut String) {
        match self.next_char() {
            Some(c @ ('"' | '\'' | '\\')) => text.push(c),
            Some('n') => text.push('\n'),
            Some('r') => text.push('\r'),
            Some('t') => text.push('\t'),
            // Any other backslash stays, because regular expressions need `\.` and `\d`.
            Some(c) => text.extend(['\\', c]),
            None => text.push('\\'),
        }
    }

    /// Reads the rest of a `${env:NAME}` whose `$` is at `start`, and returns the variable's value.
    fn read_environment_variable(&mut self, start: u32) -> Result<String> {
        let inside = &self.rest[ENVIRONMENT_OPENER.len()..];
        self.rest = inside.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let name = &inside[..inside.len() - self.rest.len()];
        if name.is_empty() || self.next_char() != Some('}') {
            let message = "write this as ${env:NAME}, with letters, digits and \"_\"";
            return Err(self.span_from(start).error(message));
        }

        let span = self.span_from(start);
        let value = match std::env::var(name) {
            Ok(value) => value,
            Err(error) => {
                let cause = match error {
                    VarError::NotPresent => "is not set",
                    VarError::NotUnicode(_) => "is not UTF-8",
                };
                let diagnostic = span.error(format!("the environment variable {name} {cause}"));
                self.environment_error.get_or_insert(diagnostic);
                String::new()
            }
        };
        self.expanded_bytes += value.len();
        if self.expanded_bytes > MAX_CONF_BYTES {
            return Err(span.error(too_large_message()));
        }
        Ok(value)
    }

    /// Returns whether an unquoted word ends here. As in nginx, a `}` does not end a word.
    fn is_at_end_of_word(&self) -> bool {
        self.rest.chars().next().is_none_or(|c| c.is_ascii_whitespace() || c == ';' || c == '{')
    }

    fn next_char(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    /// Returns how many bytes of the file have been read.
    fn offset(&self) -> u32 {
        (self.text.len() - self.rest.len()) as u32
    }

    /// Returns the span from `start` to the current position.
    fn span_from(&self, start: u32) -> Span {
        Span { file: self.file, start, end: self.offset() }
    }
}
