//! A mistake in a conf, and where in the conf's files the mistake is.

/// A range of bytes in one of the conf's files.
///
/// The default span is the start of the main file. Mistakes that belong to no directive are reported there.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    /// The file's index, in the order in which the parser read the files. The main file is 0.
    pub(super) file: u32,
    pub(super) start: u32,
    pub(super) end: u32,
}

impl Span {
    /// Creates a diagnostic that points at this span.
    pub fn error(self, message: impl ToString) -> Diagnostic {
        Diagnostic { span: self, message: message.to_string() }
    }
}

/// A mistake in a conf, as the code that finds the mistake reports it.
///
/// The loader, which has the text of the files, turns a diagnostic into a [`ConfError`](crate::ConfError)
/// that quotes the source line.
#[derive(Debug)]
pub struct Diagnostic {
    pub(super) span: Span,
    pub(super) message: String,
}

/// The result of reading part of a conf.
pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// Longer names are never suggested, because comparing two names costs the product of their lengths.
const MAX_SUGGESTION_BYTES: usize = 100;

/// Returns the name among `known` that `misspelt` most resembles, if any is close enough.
pub(crate) fn closest_name<'a>(misspelt: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let misspelt = misspelt.to_ascii_lowercase();
    // A name is close enough if it is within one edit for every three bytes of `misspelt`, with a minimum of
    // 1 edit and a maximum of 4. An edit adds, removes or changes a character, or swaps two neighbours.
    let max_distance = (misspelt.len() / 3).clamp(1, 4);
    let closest = known
        .into_iter()
        .filter(|name| name.len() < MAX_SUGGESTION_BYTES)
        .filter(|name| name.len().abs_diff(misspelt.len()) <= max_distance)
        .map(|name| (strsim::osa_distance(&misspelt, name), name))
        .filter(|&(distance, _)| distance <= max_distance)
        .min();
    closest.map(|(_, name)| name)
}

/// Returns `; did you mean "NAME"?` for the end of a message, or an empty string if no name in `known`
/// resembles `misspelt`.
pub fn did_you_mean<'a>(misspelt: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    match closest_name(misspelt, known) {
        Some(name) => format!("; did you mean \"{name}\"?"),
        None => String::new(),
    }
}
