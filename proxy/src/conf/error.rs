//! What is wrong with a conf, and where.

use std::fmt;
use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;

/// Characters of a long source line that are shown on each side of the fault.
const CONTEXT: usize = 100;

/// A file of the conf, as it was read.
pub(crate) struct File {
    pub(crate) path: PathBuf,
    pub(crate) text: String,
}

/// A range of bytes in one of the conf's files.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    pub(crate) file: u32,
    pub(crate) start: u32,
    pub(crate) end: u32,
}

impl Place {
    pub(crate) fn fault(self, cause: impl ToString) -> Fault {
        Fault { place: self, cause: cause.to_string() }
    }
}

/// A [`ConfError`] that has yet to be given its source line.
#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) place: Place,
    pub(crate) cause: String,
}

pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;

/// A mistake in a conf. It displays as `file:line: cause`, with the source line below.
#[derive(Clone, Debug)]
pub struct ConfError(String);

impl ConfError {
    pub(crate) fn unplaced(cause: String) -> ConfError {
        ConfError(printable(&cause))
    }

    pub(crate) fn new(fault: &Fault, files: &[File]) -> ConfError {
        let Place { file, start, end } = fault.place;
        let Some((File { path, .. }, (before, after))) = files
            .get(file as usize)
            .and_then(|file| Some((file, file.text.split_at_checked(start as usize)?)))
        else {
            return ConfError::unplaced(fault.cause.clone());
        };
        let line = 1 + before.matches('\n').count();
        let left = before.rsplit('\n').next().unwrap_or_default();
        let whole_line = discreet(&format!("{left}{}", after.split('\n').next().unwrap_or_default()));
        let before_fault = left.chars().count();
        let left = &left[left.char_indices().rev().nth(CONTEXT).map_or(0, |(at, _)| at)..];
        let right: String = after.chars().take_while(|&c| c != '\n').take(CONTEXT).collect();
        let indent: String = left.chars().map(|c| if c == '\t' { c } else { ' ' }).collect();
        let marked = right.char_indices().take_while(|&(at, _)| at < end.saturating_sub(start) as usize);
        let marks = "^".repeat(marked.count().max(1));
        let shown = whole_line.chars().skip(before_fault - left.chars().count());
        let shown: String = shown.take(left.chars().count() + right.chars().count()).collect();
        let head = printable(&format!("{}:{line}: {}", path.display(), discreet(&fault.cause)));
        let (source, margin) = (printable(&shown), " ".repeat(line.to_string().len()));
        ConfError(format!("{head}\n  {line} | {source}\n  {margin} | {indent}{marks}"))
    }
}

/// Puts a star for each character that may be part of a password or a token.
fn discreet(text: &str) -> String {
    static SECRETS: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let in_urls = r#"://([^ "']*@[^ "';?]*\?[^ "';]*)|://([^ "']*)@|://[^ "';?]*\?([^ "';]*)"#;
        // The causes that show how a header is written spell it in capitals.
        Regex::new(&format!("{in_urls}|header=NAME: VALUE|header=(.*)")).ok()
    });
    let found = SECRETS.iter().flat_map(|secrets| secrets.captures_iter(text));
    let mut spans =
        found.filter_map(|groups| Some(groups.iter().skip(1).flatten().next()?.range())).peekable();
    let mask = |(at, c)| {
        while spans.next_if(|span| span.end <= at).is_some() {}
        if spans.peek().is_some_and(|span| span.start <= at) { '*' } else { c }
    };
    text.char_indices().map(mask).collect()
}

/// Keeps a conf's control characters away from terminals and logs.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\t' { '\u{fffd}' } else { c }).collect()
}

impl fmt::Display for ConfError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ConfError {}

/// `; did you mean "x"?` for the nearest of `known`, or nothing if none is near.
pub(crate) fn hint<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let (wrong, reach) = (wrong.to_ascii_lowercase(), (wrong.len() / 3).clamp(1, 4));
    let near = known.into_iter().filter(|name| name.len().abs_diff(wrong.len()) <= reach && name.len() < 100);
    near.map(|name| (strsim::osa_distance(&wrong, name), name))
        .filter(|&(distance, _)| distance <= reach)
        .min()
        .map_or_else(String::new, |(_, name)| format!("; did you mean \"{name}\"?"))
}
