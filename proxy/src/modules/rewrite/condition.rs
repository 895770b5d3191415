//! The condition of an `if`: `($VAR)`, `($VAR OPERATOR OPERAND)`, or a file test such as `(-f PATH)`.

use std::ffi::OsString;
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;

use http::StatusCode;
use shmeter_pingora::syntax::values::Case;
use shmeter_pingora::syntax::{Diagnostic, Directive, Result, Word};
use shmeter_pingora::vars::{Template, VariableRegistry};

use super::options::StepOptions;
use super::pattern::Pattern;
use crate::http::{Request, status_error};

/// The bit of a file's mode that lets its owner execute it, which is the bit that nginx's `-x` tests.
const OWNER_MAY_EXECUTE: u32 = 0o100;

pub(super) struct Condition {
    /// The variable, or the path of the file.
    subject: Template,
    test: Test,
    /// Whether the operator starts with `!`.
    is_negated: bool,
}

enum Test {
    /// The subject is neither empty nor `0`.
    IsTrue,
    Equals(Template),
    Matches(Pattern),
    /// The subject names something that exists, and for which the function returns true.
    File(fn(&Metadata) -> bool),
}

impl Condition {
    pub(super) fn read(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<Condition> {
        let words = words_in_parentheses(directive)?;
        // As in nginx, any variable may be read, with whatever value it has so far.
        let mut compile = |word: &Word| variables.compile_for_script(word);
        let (subject, test, operator) = match &words[..] {
            [operator, path] if !operator.has_variable() => {
                (path, Test::File(parse_file_test(operator)?), operator.text())
            }
            [subject, ..] if !subject.text().starts_with('$') => {
                return Err(subject.expected("a variable, such as $host"));
            }
            [subject] => (subject, Test::IsTrue, ""),
            [subject, operator, operand] => {
                let test = match (operator.text(), case_of(operator)) {
                    (_, Some(case)) => Test::Matches(Pattern::read(operand, case)?),
                    ("=" | "!=", _) => Test::Equals(compile(operand)?),
                    _ => return Err(operator.expected("one of = != ~ ~* !~ !~*")),
                };
                (subject, test, operator.text())
            }
            _ => return Err(malformed(directive)),
        };
        // `($a=b)` would otherwise be a text that is never empty, and so would always hold.
        if !matches!(test, Test::File(_)) && subject.text().contains(['=', '~', '!']) {
            return Err(malformed(directive));
        }
        Ok(Condition { subject: compile(subject)?, test, is_negated: operator.starts_with('!') })
    }

    /// Reads only the regular expression of an `if`, if it has one.
    pub(super) fn read_pattern(directive: &Directive) -> Result<Option<Pattern>> {
        let words = words_in_parentheses(directive)?;
        let [_subject, operator, operand] = &words[..] else {
            return Ok(None);
        };
        case_of(operator).map(|case| Pattern::read(operand, case)).transpose()
    }

    pub(super) async fn holds(&self, request: &mut Request, options: StepOptions) -> pingora::Result<bool> {
        let passes = match &self.test {
            Test::IsTrue => self.subject.is_true(&request.scope()),
            Test::Equals(operand) => {
                self.subject.render(&request.scope()) == options.render(operand, request)
            }
            Test::Matches(pattern) => {
                let subject = self.subject.render(&request.scope());
                pattern.matches(&subject, request, options.is_logged)?
            }
            Test::File(accepts) => {
                let path = options.render(&self.subject, request).into_vec();
                read_metadata(path).await?.as_ref().is_some_and(accepts)
            }
        };
        Ok(passes != self.is_negated)
    }
}

/// Returns the arguments of an `if` without their parentheses, which may or may not be words of their own.
fn words_in_parentheses(directive: &Directive) -> Result<Vec<Word>> {
    directive.required_body()?;
    let mut words = directive.arguments.to_vec();
    match words.first_mut() {
        Some(first) if first.text() == "(" => drop(words.remove(0)),
        Some(first) if first.text().starts_with('(') => *first = first.skip_bytes(1),
        _ => return Err(malformed(directive)),
    }
    match words.last_mut() {
        Some(last) if last.text() == ")" => drop(words.pop()),
        Some(last) if last.text().ends_with(')') => *last = last.first_bytes(last.text().len() - 1),
        _ => return Err(malformed(directive)),
    }
    Ok(words)
}

fn malformed(directive: &Directive) -> Diagnostic {
    directive.error("write the condition as ($VAR), ($VAR OPERATOR OPERAND) or (-f PATH), with those spaces")
}

/// Returns how an operator treats letter case, if it is one of those for a regular expression.
fn case_of(operator: &Word) -> Option<Case> {
    match operator.text() {
        "~" | "!~" => Some(Case::Sensitive),
        "~*" | "!~*" => Some(Case::Insensitive),
        _ => None,
    }
}

fn parse_file_test(operator: &Word) -> Result<fn(&Metadata) -> bool> {
    match operator.text() {
        "-f" | "!-f" => Ok(Metadata::is_file),
        "-d" | "!-d" => Ok(Metadata::is_dir),
        "-e" | "!-e" => Ok(|metadata| metadata.is_file() || metadata.is_dir()),
        "-x" | "!-x" => Ok(|metadata| metadata.permissions().mode() & OWNER_MAY_EXECUTE != 0),
        _ => Err(operator.expected("a file test: -f, -d, -e or -x, with or without a \"!\" before it")),
    }
}

/// Returns the metadata of the file at `path`, or `None` if that cannot be read. The call is made on another
/// thread, so that a slow disk does not hold up this thread's other requests.
async fn read_metadata(path: Vec<u8>) -> pingora::Result<Option<Metadata>> {
    let task = tokio::task::spawn_blocking(move || {
        let path = OsString::from_vec(path);
        let result = std::fs::metadata(&path);
        if let Err(error) = &result {
            // A client can cause each of these by what it asks for.
            let is_absent = matches!(
                error.kind(),
                ErrorKind::NotFound
                    | ErrorKind::NotADirectory
                    | ErrorKind::InvalidFilename
                    | ErrorKind::InvalidInput
            );
            if !is_absent {
                log::error!("an \"if\" cannot test the file {path:?}: {error}");
            }
        }
        result.ok()
    });
    task.await.map_err(|_| status_error(StatusCode::INTERNAL_SERVER_ERROR))
}
