//! `log_format`, which says what a line of an access log holds, and how the values in the line are escaped.
//!
//! Clients choose the values of many variables. Escaping keeps a client from breaking a line or forging
//! another.
//!
//! A `Scope` is a read-only view of a request, from which variables get their values. Formats are compiled
//! for `Stage::End`, when the request is over and every variable is known.

use std::collections::HashMap;
use std::sync::Arc;

use shmeter_pingora::syntax::{Block, Directive, Result, Word, did_you_mean};
use shmeter_pingora::vars::{Scope, Stage, Template, Text, VariableRegistry, append_display};

/// The name of the format that every conf has, and that an `access_log` uses by default.
pub(super) const DEFAULT_FORMAT_NAME: &str = "combined";
const DEFAULT_FORMAT: &str = r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent""#;

/// The formats of a conf, by name.
#[derive(Default)]
pub(super) struct LogFormats(HashMap<Box<str>, Arc<LogFormat>>);

impl LogFormats {
    /// Reads each `log_format NAME [escape=MODE] TEXT...` of the `http` block.
    pub(super) fn read(http: Block<'_>, variables: &mut VariableRegistry<'_>) -> Result<LogFormats> {
        let default_text = variables.compile(&Word::builtin(DEFAULT_FORMAT), Stage::End)?;
        let default_format = LogFormat { escape: Escape::Default, parts: vec![default_text] };
        let mut formats = HashMap::from([(DEFAULT_FORMAT_NAME.into(), Arc::new(default_format))]);

        for directive in http.all("log_format") {
            let (name, rest) = directive.first_arg_and_rest(Directive::ANY_NUMBER)?;
            let format = LogFormat::read(rest, variables)?;
            if format.parts.is_empty() {
                return Err(name.error(format!("the format {name} has no text")));
            }
            if formats.insert(name.text().into(), Arc::new(format)).is_some() {
                return Err(name.error(format!("the format {name} is already defined")));
            }
        }
        Ok(LogFormats(formats))
    }

    /// Returns the format that `name` names.
    pub(super) fn find(&self, name: &Word) -> Result<Arc<LogFormat>> {
        self.0.get(name.text()).cloned().ok_or_else(|| {
            let hint = did_you_mean(name.text(), self.0.keys().map(|known| &**known));
            name.error(format!("there is no log_format {name}{hint}"))
                .for_undefined(name.text(), &["log_format"])
        })
    }
}

pub(super) struct LogFormat {
    escape: Escape,
    /// One template for each argument. A line is the parts joined with nothing between them.
    parts: Vec<Template>,
}

impl LogFormat {
    /// Reads the arguments that follow the format's name.
    fn read(mut arguments: &[Word], variables: &mut VariableRegistry<'_>) -> Result<LogFormat> {
        let mut escape = Escape::Default;
        if let [first, rest @ ..] = arguments
            && let Some(mode) = first.parameter("escape")
        {
            escape = Escape::parse(&mode)?;
            arguments = rest;
        }
        let parts =
            arguments.iter().map(|word| variables.compile(word, Stage::End)).collect::<Result<_>>()?;
        Ok(LogFormat { escape, parts })
    }

    /// Returns the line for a request, with its newline.
    pub(super) fn render_line(&self, scope: &Scope<'_>) -> Text {
        let mut line = Text::new();
        for part in &self.parts {
            part.append_escaping(scope, &mut line, |value, line| self.escape.append(value, line));
        }
        line.push(b'\n');
        line
    }
}

/// How the values of variables are escaped.
#[derive(Clone, Copy)]
enum Escape {
    /// As in nginx, quotes, backslashes and all but printable ASCII become `\xHH`, and an empty value becomes
    /// `-`.
    Default,
    /// The value is fit to go inside a JSON string.
    Json,
    /// `escape=none`. Unlike in nginx, line breaks are still escaped, so that a request is always one line.
    OnlyLineBreaks,
}

impl Escape {
    fn parse(word: &Word) -> Result<Escape> {
        match word.text() {
            "default" => Ok(Escape::Default),
            "json" => Ok(Escape::Json),
            "none" => Ok(Escape::OnlyLineBreaks),
            _ => Err(word.expected("\"default\", \"json\" or \"none\"")),
        }
    }

    fn append(self, value: &[u8], line: &mut Text) {
        match self {
            Escape::Default if value.is_empty() => line.push(b'-'),
            Escape::Default => {
                append_with_hex_escapes(value, line, |byte| matches!(byte, b'"' | b'\\' | ..b' ' | 0x7f..))
            }
            Escape::OnlyLineBreaks => {
                append_with_hex_escapes(value, line, |byte| matches!(byte, b'\r' | b'\n'))
            }
            Escape::Json => {
                // Serializing a string cannot fail. The quotes that it adds are removed, because the text of
                // the `log_format` has its own.
                let quoted = serde_json::to_vec(&String::from_utf8_lossy(value)).unwrap_or_default();
                if let [b'"', inside @ .., b'"'] = &quoted[..] {
                    line.extend_from_slice(inside);
                }
            }
        }
    }
}

fn append_with_hex_escapes(value: &[u8], line: &mut Text, needs_escape: impl Fn(u8) -> bool) {
    for &byte in value {
        if needs_escape(byte) {
            append_display(format_args!("\\x{byte:02X}"), line);
        } else {
            line.push(byte);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn escaped(escape: Escape, value: &str) -> String {
        let mut line = Text::new();
        escape.append(value.as_bytes(), &mut line);
        String::from_utf8(line.into_vec()).unwrap()
    }

    #[test]
    fn no_mode_lets_a_value_break_its_line() {
        let value = "a\"\né";
        assert_eq!(escaped(Escape::Default, value), r"a\x22\x0A\xC3\xA9");
        assert_eq!(escaped(Escape::Json, value), r#"a\"\né"#);
        assert_eq!(escaped(Escape::OnlyLineBreaks, value), r#"a"\x0Aé"#);
    }

    #[test]
    fn only_the_default_mode_shows_an_empty_value_as_a_dash() {
        assert_eq!(escaped(Escape::Default, ""), "-");
        assert_eq!(escaped(Escape::Json, ""), "");
        assert_eq!(escaped(Escape::OnlyLineBreaks, ""), "");
    }
}
