//! A mistake in a conf, and where in the conf's files the mistake is.

/// A range of bytes in one of the conf's files.
///
/// The default span is the start of the main file. Mistakes that belong to no directive are reported there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    /// The file's index, in the order in which the parser read the files. The main file is 0.
    pub(super) file: u32,
    pub(super) start: u32,
    pub(super) end: u32,
}

impl Span {
    /// Creates a diagnostic that points at this span.
    pub fn error(self, message: impl ToString) -> Diagnostic {
        Diagnostic { span: self, message: message.to_string(), missing: None }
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
    /// What the conf lacks, if that is the mistake.
    pub(super) missing: Option<Box<Missing>>,
}

/// A directive whose absence is the cause of a diagnostic.
///
/// To find further mistakes, the loader leaves out each directive that has one. A diagnostic that says that
/// such a directive is missing would be false, and the loader uses this to recognise it.
#[derive(Debug)]
pub(super) struct Missing {
    /// The names of the directives, any one of which would do.
    pub(super) directives: &'static [&'static str],
    pub(super) place: MissingFrom,
}

/// Where a [`Missing`] directive would have to be.
#[derive(Debug)]
pub(super) enum MissingFrom {
    /// In the block that has the mistake, or in a block around that one.
    EnclosingBlock,
    /// Anywhere in the conf.
    WholeConf,
    /// Anywhere in the conf, as the definition of this name.
    DefinitionOf(String),
}

impl Diagnostic {
    /// Marks this as a mistake that one of `directives` would mend, in this block or in one around it.
    pub fn for_lack_of(self, directives: &'static [&'static str]) -> Diagnostic {
        self.with_missing(Missing { directives, place: MissingFrom::EnclosingBlock })
    }

    /// Marks this as a mistake that one of `directives` would mend, in some other part of the conf.
    pub fn for_lack_elsewhere_of(self, directives: &'static [&'static str]) -> Diagnostic {
        self.with_missing(Missing { directives, place: MissingFrom::WholeConf })
    }

    /// Marks this as the use of a `name` that one of `directives` would have to define.
    pub fn for_undefined(self, name: &str, directives: &'static [&'static str]) -> Diagnostic {
        self.with_missing(Missing { directives, place: MissingFrom::DefinitionOf(name.into()) })
    }

    fn with_missing(self, missing: Missing) -> Diagnostic {
        Diagnostic { missing: Some(Box::new(missing)), ..self }
    }

    /// Returns whether the conf has too many of something, such as metrics. Each further one would be a
    /// mistake too. Some of these messages come from the `shmeter` crate, so only their wording identifies them.
    pub(super) fn is_over_a_count_limit(&self) -> bool {
        self.message.contains("more than the limit of")
    }
}

/// The result of reading part of a conf.
pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// The most mistakes that are reported at once.
pub(super) const MAX_MISTAKES: usize = 200;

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
