//! Rewriting a pattern from PCRE's syntax, which nginx uses, into the syntax of Rust's regular expressions.
//!
//! The two mostly agree. This file deals with what only PCRE accepts, such as `\Q...\E`, a literal `{`, and
//! `[\w-.]`. It checks nothing: a mistake is passed on, for the compiler of the result to report.

/// The ASCII members of the Unicode properties that `\p{NAME}` may name. A pattern matches bytes, so the
/// other members could never match.
const PROPERTIES: &[(&str, &str)] = &[
    ("L", "A-Za-z"),
    ("L&", "A-Za-z"),
    ("Latin", "A-Za-z"),
    ("Ll", "a-z"),
    ("Lu", "A-Z"),
    ("N", "0-9"),
    ("Nd", "0-9"),
    ("Xan", "0-9A-Za-z"),
    ("Z", r"\x20"),
    ("Zs", r"\x20"),
];

/// Returns `pattern` in Rust's syntax.
pub(super) fn translate(pattern: &str) -> String {
    let mut translator = Translator { rest: pattern, output: String::new() };
    while let Some(c) = translator.next_char() {
        match c {
            '\\' => translator.escape(Place::OutsideClass),
            '[' => translator.class(),
            '(' => translator.group_opener(),
            '{' => translator.open_brace(),
            _ => translator.output.push(c),
        }
    }
    translator.output
}

/// Whether a part of a pattern is between the brackets of a class such as `[a-z]`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    InsideClass,
    OutsideClass,
}

/// Each method is called just after the character that starts its construct has been read.
struct Translator<'a> {
    /// The part of the pattern that has not been read yet.
    rest: &'a str,
    output: String,
}

impl<'a> Translator<'a> {
    fn next_char(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    /// Skips `prefix`, and returns whether it was there.
    fn skip(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(prefix) else { return false };
        self.rest = rest;
        true
    }

    /// Returns the text up to `end` or up to the end of the pattern, and skips that text and `end`.
    fn take_until(&mut self, end: &str) -> &'a str {
        let (text, rest) = self.rest.split_once(end).unwrap_or((self.rest, ""));
        self.rest = rest;
        text
    }

    /// Appends a pattern that matches exactly the bytes of `c`.
    fn push_literal(&mut self, c: char) {
        for byte in c.encode_utf8(&mut [0; 4]).bytes() {
            self.push_byte(byte);
        }
    }

    fn push_byte(&mut self, byte: u8) {
        self.output.push_str(&format!(r"\x{byte:02X}"));
    }

    fn escape(&mut self, place: Place) {
        let Some(c) = self.next_char() else { return self.output.push('\\') };
        match (c, place) {
            ('Q', _) => {
                for quoted in self.take_until(r"\E").chars() {
                    self.push_literal(quoted);
                }
            }
            ('E', _) => {}
            ('e', _) => self.push_byte(0x1b),
            ('h', _) => self.output.push_str(r"[\t\x20]"),
            ('H', _) => self.output.push_str(r"[^\t\x20]"),
            ('0', _) => self.octal_escape(),
            ('p' | 'P', _) => self.property(c),
            ('b', Place::InsideClass) => self.push_byte(0x08),
            ('N', Place::OutsideClass) => self.output.push_str(r"[^\n]"),
            ('Z', Place::OutsideClass) => self.output.push_str(r"(?=\n?\z)"),
            ('g' | 'k', Place::OutsideClass) if self.rest.starts_with('{') => {
                self.next_char();
                let group = self.take_until("}");
                self.output.push_str(&format!(r"\k<{group}>"));
            }
            ('x', _) if self.rest.starts_with('{') => {
                self.next_char();
                let digits = self.take_until("}");
                match u8::from_str_radix(digits, 16) {
                    Ok(byte) => self.push_byte(byte),
                    Err(_) => self.output.push_str(&format!(r"\x{{{digits}}}")),
                }
            }
            _ if c.is_ascii_alphanumeric() => self.output.extend(['\\', c]),
            _ => self.push_literal(c),
        }
    }

    /// Reads the up to two octal digits that follow `\0`.
    fn octal_escape(&mut self) {
        let length = self.rest.bytes().take(2).take_while(|byte| matches!(byte, b'0'..=b'7')).count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        self.push_byte(u8::from_str_radix(digits, 8).unwrap_or(0));
    }

    /// Reads the name after `\p`, or after `\P`, which stands for the characters that lack the property.
    fn property(&mut self, letter: char) {
        let name = if self.skip("{") {
            self.take_until("}").to_owned()
        } else {
            self.next_char().map(String::from).unwrap_or_default()
        };
        let negation = if letter == 'P' { "^" } else { "" };
        match PROPERTIES.iter().find(|(known, _)| *known == name) {
            Some((_, members)) => self.output.push_str(&format!("[{negation}{members}]")),
            None => self.output.push_str(&format!(r"\{letter}{{{name}}}")),
        }
    }

    fn group_opener(&mut self) {
        if self.skip("?#") {
            let _comment = self.take_until(")");
        } else if self.skip("?'") {
            let name = self.take_until("'");
            self.output.push_str(&format!("(?<{name}>"));
        } else {
            self.output.push('(');
        }
    }

    /// In PCRE, a `{` is literal unless it starts a count such as `{2}`, `{2,}` or `{2,5}`.
    fn open_brace(&mut self) {
        let after_min = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let has_min = after_min.len() < self.rest.len();
        let max = after_min.strip_prefix(',').unwrap_or(after_min);
        let is_closed = max.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('}');
        if has_min && is_closed {
            self.output.push('{');
        } else {
            self.push_literal('{');
        }
    }

    /// In PCRE, classes do not nest, and have no operators such as `&&` and `--`. A `-` is literal wherever
    /// it cannot make a range.
    fn class(&mut self) {
        self.output.push('[');
        if self.skip("^") {
            self.output.push('^');
        }
        // Whether the previous item is a single character, from which a range can start.
        let mut can_start_range = self.skip("]");
        if can_start_range {
            self.push_literal(']');
        }
        let mut is_range_open = false;
        loop {
            let is_set = starts_with_set(self.rest);
            let Some(c) = self.next_char() else { return };
            match c {
                ']' => return self.output.push(']'),
                '-' if can_start_range && !self.rest.starts_with(']') && !starts_with_set(self.rest) => {
                    self.output.push('-');
                    can_start_range = false;
                    is_range_open = true;
                    continue;
                }
                '\\' => self.escape(Place::InsideClass),
                '[' if is_set => {
                    let name = self.take_until("]");
                    self.output.push_str(&format!("[{name}]"));
                }
                _ if c.is_ascii_alphanumeric() => self.output.push(c),
                _ => self.push_literal(c),
            }
            can_start_range = !is_set && !is_range_open;
            is_range_open = false;
        }
    }
}

/// Returns whether `text`, which is inside a class, starts with a set of characters such as `\w` or
/// `[:digit:]`.
fn starts_with_set(text: &str) -> bool {
    if let Some(after_backslash) = text.strip_prefix('\\') {
        return after_backslash.starts_with(['d', 'D', 'h', 'H', 'p', 'P', 's', 'S', 'w', 'W']);
    }
    let Some(name_and_rest) = text.strip_prefix("[:") else { return false };
    name_and_rest.trim_start_matches(|c: char| c == '^' || c.is_ascii_lowercase()).starts_with(":]")
}
