//! From a file's text to words and punctuation, by nginx's rules.

use std::fmt;
use std::ops::Range;

use super::error::{Fault, Place, Result};

pub(super) enum Token {
    Word(Word),
    Semicolon,
    Open,
    Close,
    End,
}

/// A directive's name or one of its arguments, with quotes, escapes and `${env:NAME}` resolved.
#[derive(Debug)]
pub(crate) struct Word {
    pub(crate) text: Box<str>,
    pub(crate) place: Place,
    /// Whether it is the first word on its line.
    pub(super) leads: bool,
    /// The parts of `text` that came from the environment, and are never parsed.
    pub(crate) verbatim: Box<[Range<usize>]>,
}

impl Word {
    pub(crate) fn fault(&self, cause: impl ToString) -> Fault {
        self.place.fault(cause)
    }

    /// The fault of not being `what`.
    pub(crate) fn is_not(&self, what: &str) -> Fault {
        self.fault(format!("{self} is not {what}"))
    }

    /// The fault of being a parameter that its directive does not take.
    pub(crate) fn unsupported(&self) -> Fault {
        let hint = if self.leads { "; is a \";\" missing?" } else { "" };
        self.fault(format!("the parameter {self} is not supported{hint}"))
    }

    /// The value of a `name=value` argument, as a word of its own.
    pub(crate) fn parameter(&self, name: &str) -> Option<Word> {
        Some(self.after(self.text.len() - self.text.strip_prefix(name)?.strip_prefix('=')?.len()))
    }

    /// The word without its first `skip` bytes.
    pub(crate) fn after(&self, skip: usize) -> Word {
        let shift = |range: &Range<usize>| range.start.saturating_sub(skip)..range.end.saturating_sub(skip);
        let text = self.text.get(skip..).unwrap_or_default().into();
        Word { text, verbatim: self.verbatim.iter().map(shift).collect(), ..*self }
    }
}

/// For messages: quoted, cut if long, and silent on what the environment gave, which may be secret.
impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.text.char_indices().nth(80) {
            _ if !self.verbatim.is_empty() => f.write_str("the value from the environment"),
            Some((cut, _)) => write!(f, "\"{}...\"", &self.text[..cut]),
            None => write!(f, "\"{}\"", self.text),
        }
    }
}

pub(super) struct Lexer<'a> {
    file: u32,
    text: &'a str,
    rest: &'a str,
    /// What the environment has added to the text so far, in bytes.
    pub(super) growth: usize,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(file: u32, text: &'a str) -> Self {
        Lexer { file, text, rest: text, growth: 0 }
    }

    fn offset(&self) -> u32 {
        (self.text.len() - self.rest.len()) as u32
    }

    fn since(&self, start: u32) -> Place {
        Place { file: self.file, start, end: self.offset() }
    }

    fn take(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let taken = chars.next();
        self.rest = chars.as_str();
        taken
    }

    pub(super) fn next(&mut self) -> Result<(Token, Place)> {
        let before = self.rest;
        loop {
            self.rest = self.rest.trim_ascii_start();
            if !self.rest.starts_with('#') {
                break;
            }
            self.rest = self.rest.trim_start_matches(|c| c != '\n');
        }
        let (start, leads) = (self.offset(), before[..before.len() - self.rest.len()].contains('\n'));
        let token = match self.rest.chars().next() {
            None => Token::End,
            Some(';') => Token::Semicolon,
            Some('{') => Token::Open,
            Some('}') => Token::Close,
            Some(_) => return self.word(leads).map(|word| (Token::Word(word), self.since(start))),
        };
        self.take();
        Ok((token, self.since(start)))
    }

    fn word(&mut self, leads: bool) -> Result<Word> {
        let ends_word =
            |rest: &str| rest.chars().next().is_none_or(|c| c.is_ascii_whitespace() || c == ';' || c == '{');
        let start = self.offset();
        let quote = if self.rest.starts_with(['"', '\'']) { self.take() } else { None };
        let (mut text, mut verbatim) = (String::new(), Vec::new());
        while quote.is_some() || !ends_word(self.rest) {
            let at = self.offset();
            match self.take() {
                None => return Err(self.since(start).fault("this quote is never closed")),
                closing if closing == quote => break,
                Some('\\') => self.escape(&mut text),
                Some('$') if self.rest.starts_with("{env:") => {
                    let from = text.len();
                    text.push_str(&self.environment(at)?);
                    verbatim.push(from..text.len());
                }
                Some('$') if self.rest.starts_with('{') => text.extend(['$'].into_iter().chain(self.take())),
                Some('\0') => {
                    return Err(self.since(at).fault("there is a NUL byte here; is this a text file?"));
                }
                Some('\u{fffd}') => {
                    return Err(self.since(at).fault("this is not UTF-8; save the file as UTF-8"));
                }
                Some(other) => text.push(other),
            }
        }
        if !ends_word(self.rest) {
            return Err(self.since(start).fault("a space or \";\" must follow the closing quote"));
        }
        Ok(Word { text: text.into(), place: self.since(start), leads, verbatim: verbatim.into() })
    }

    /// A backslash stays where it escapes nothing, as regular expressions need.
    fn escape(&mut self, text: &mut String) {
        match self.take() {
            Some(same @ ('"' | '\'' | '\\')) => text.push(same),
            Some('n') => text.push('\n'),
            Some('r') => text.push('\r'),
            Some('t') => text.push('\t'),
            other => text.extend(['\\'].into_iter().chain(other)),
        }
    }

    /// Reads the rest of a `${env:NAME}` that began at `start`.
    fn environment(&mut self, start: u32) -> Result<String> {
        let inside = &self.rest["{env:".len()..];
        let after = inside.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let name = &inside[..inside.len() - after.len()];
        self.rest = after;
        if name.is_empty() || self.take() != Some('}') {
            return Err(self.since(start).fault("write this as ${env:NAME}, with letters, digits and \"_\""));
        }
        let value = std::env::var(name).map_err(|error| {
            let state = if error == std::env::VarError::NotPresent { "set" } else { "UTF-8" };
            self.since(start).fault(format!("the environment variable {name} is not {state}"))
        })?;
        self.growth += value.len();
        if self.growth > super::inputs::MAX_CONF_BYTES {
            return Err(self.since(start).fault(super::inputs::over_the_limit()));
        }
        Ok(value)
    }
}
