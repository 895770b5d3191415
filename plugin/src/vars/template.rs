//! Text with variables in it, such as `$host$uri`, compiled once and rendered for each request.
//!
//! A `Scope` is the view of one request from which variables are read.

use super::scope::Scope;
use super::variable::{Requirements, Stage, Text, Variable};
use crate::syntax::Captures;

#[derive(Clone, PartialEq)]
enum Piece {
    Literal(String),
    Variable(Variable),
}

/// A sequence of literal text and variables. [`VariableRegistry::compile`](super::VariableRegistry::compile)
/// creates a template, and the default template is empty.
#[derive(Clone, Default)]
pub struct Template {
    pieces: Vec<Piece>,
    /// The first stage of a request at which all the variables have values, how many variables one rendering
    /// reads, and how long a chain of maps it follows. These are checked when the conf is loaded.
    requirements: Requirements,
}

/// The requirements follow from the pieces, so only the pieces are compared.
impl PartialEq for Template {
    fn eq(&self, other: &Template) -> bool {
        self.pieces == other.pieces
    }
}

impl Template {
    pub(super) fn push_literal(&mut self, text: &str) {
        if let Some(Piece::Literal(last)) = self.pieces.last_mut() {
            last.push_str(text);
        } else if !text.is_empty() {
            self.pieces.push(Piece::Literal(text.into()));
        }
    }

    pub(super) fn push_variable(&mut self, variable: Variable) {
        let added = variable.requirements();
        self.requirements.stage = self.requirements.stage.max(added.stage);
        self.requirements.variable_reads += added.variable_reads;
        self.requirements.map_depth = self.requirements.map_depth.max(added.map_depth);
        self.requirements.reads_token |= added.reads_token;
        self.pieces.push(Piece::Variable(variable));
    }

    pub(super) fn requirements(&self) -> Requirements {
        self.requirements
    }

    /// Returns the first stage of a request at which all of the template's variables have values.
    pub fn stage(&self) -> Stage {
        self.requirements.stage
    }

    /// Returns whether the template has no variables.
    pub fn is_literal(&self) -> bool {
        self.requirements.variable_reads == 0
    }

    /// Returns whether the template may read a JSON Web Token, which has no value until authentication.
    pub fn reads_token(&self) -> bool {
        self.requirements.reads_token
    }

    /// Returns the template's text, if the template is not empty and has no variables.
    pub fn literal(&self) -> Option<&str> {
        match &self.pieces[..] {
            [Piece::Literal(text)] => Some(text),
            _ => None,
        }
    }

    /// Returns the template's text for a request.
    pub fn render(&self, scope: &Scope<'_>) -> Text {
        let mut text = Text::new();
        self.append(scope, &mut text);
        text
    }

    /// Returns whether the text for a request is neither empty nor `0`, which is how nginx tests a condition.
    pub fn is_true(&self, scope: &Scope<'_>) -> bool {
        !matches!(&self.render(scope)[..], b"" | b"0")
    }

    /// Appends the template's text for a request to `output`.
    #[inline]
    pub fn append(&self, scope: &Scope<'_>, output: &mut Text) {
        self.append_with_captures(scope, None, output);
    }

    /// Like [`Template::append`], for a template that is the value of an entry in a `map`. `captures` has the
    /// groups that the entry's regular expression matched, which the template may use, as in `$1`.
    pub(super) fn append_with_captures(
        &self,
        scope: &Scope<'_>,
        captures: Option<&Captures<'_>>,
        output: &mut Text,
    ) {
        for piece in &self.pieces {
            match piece {
                Piece::Literal(text) => output.extend_from_slice(text.as_bytes()),
                Piece::Variable(variable) => variable.append(scope, captures, output),
            }
        }
    }

    /// Like [`Template::append`], but each variable's value goes through `append_escaped`. Literal text comes
    /// from the conf and not from a client, so it is appended unescaped.
    pub fn append_escaping(
        &self,
        scope: &Scope<'_>,
        output: &mut Text,
        append_escaped: impl Fn(&[u8], &mut Text),
    ) {
        self.append_escaping_where(|_| true, scope, output, append_escaped);
    }

    /// Like [`Template::append_escaping`], but only the values of `$1` to `$9` are escaped.
    pub fn append_escaping_groups(
        &self,
        scope: &Scope<'_>,
        output: &mut Text,
        append_escaped: impl Fn(&[u8], &mut Text),
    ) {
        self.append_escaping_where(Variable::is_numbered_group, scope, output, append_escaped);
    }

    fn append_escaping_where(
        &self,
        is_escaped: impl Fn(&Variable) -> bool,
        scope: &Scope<'_>,
        output: &mut Text,
        append_escaped: impl Fn(&[u8], &mut Text),
    ) {
        for piece in &self.pieces {
            match piece {
                Piece::Literal(text) => output.extend_from_slice(text.as_bytes()),
                Piece::Variable(variable) if is_escaped(variable) => {
                    let mut value = Text::new();
                    variable.append(scope, None, &mut value);
                    append_escaped(&value, output);
                }
                Piece::Variable(variable) => variable.append(scope, None, output),
            }
        }
    }

    /// Returns the template's text for a request as a number. The result is `None` if the text is empty, and
    /// NaN if the text is not a number.
    pub(crate) fn number(&self, scope: &Scope<'_>) -> Option<f64> {
        // A lone numeric variable, such as `$request_time`, is read without being formatted and parsed again.
        if let [Piece::Variable(variable)] = &self.pieces[..]
            && let Some(get) = variable.number_getter()
        {
            return get(scope).map(|number| number.to_f64());
        }
        let text = self.render(scope);
        if text.is_empty() {
            return None;
        }
        let parsed = std::str::from_utf8(&text).ok().and_then(|text| text.parse().ok());
        Some(parsed.unwrap_or(f64::NAN))
    }
}
