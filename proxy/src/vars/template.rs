//! Text with variables in it.

use regex::bytes::Captures;

use super::{Escape, Phase, Scope, Text, Var};

#[derive(Clone, PartialEq)]
pub(super) enum Piece {
    Literal(String),
    Var(Var),
}

#[derive(Clone, Default)]
pub(crate) struct Template {
    pub(super) pieces: Vec<Piece>,
    /// When all of its variables are known.
    pub(super) phase: Phase,
    /// The most variables that rendering it reads, those in maps included.
    pub(super) cost: u32,
}

impl Template {
    pub(super) fn push_literal(&mut self, text: &str) {
        match self.pieces.last_mut() {
            _ if text.is_empty() => {}
            Some(Piece::Literal(last)) => last.push_str(text),
            _ => self.pieces.push(Piece::Literal(text.into())),
        }
    }

    pub(crate) fn is_literal(&self) -> bool {
        self.cost == 0
    }

    /// Its text, if it has no variable.
    pub(crate) fn literal(&self) -> Option<&str> {
        if let [Piece::Literal(text)] = &self.pieces[..] { Some(text) } else { None }
    }

    /// How many maps deep it goes.
    pub(super) fn depth(&self) -> usize {
        let depth = |piece: &Piece| if let Piece::Var(Var::Map(map)) = piece { map.depth } else { 0 };
        self.pieces.iter().map(depth).max().unwrap_or(0)
    }

    pub(crate) fn render(&self, scope: &Scope<'_>) -> Text {
        let mut text = Text::new();
        self.append(scope, &mut text);
        text
    }

    #[inline]
    pub(crate) fn append(&self, scope: &Scope<'_>, out: &mut Text) {
        self.append_with_groups(scope, None, out);
    }

    /// Only the variables are escaped.
    pub(crate) fn append_escaped(&self, scope: &Scope<'_>, escape: Escape, out: &mut Text) {
        for piece in &self.pieces {
            match piece {
                Piece::Literal(text) => out.extend_from_slice(text.as_bytes()),
                Piece::Var(var) => {
                    let mut text = Text::new();
                    scope.append(var, None, &mut text);
                    escape.append(&text, out);
                }
            }
        }
    }

    pub(super) fn append_with_groups(
        &self,
        scope: &Scope<'_>,
        groups: Option<&Captures<'_>>,
        out: &mut Text,
    ) {
        for piece in &self.pieces {
            match piece {
                Piece::Literal(text) => out.extend_from_slice(text.as_bytes()),
                Piece::Var(var) => scope.append(var, groups, out),
            }
        }
    }

    /// `None` if the text is empty, and NaN if it is not a number.
    pub(crate) fn number(&self, scope: &Scope<'_>) -> Option<f64> {
        if let [Piece::Var(Var::Numeric(numeric))] = self.pieces[..] {
            return scope.quantity(numeric).map(|quantity| quantity.to_f64());
        }
        let text = self.render(scope);
        let parsed = || std::str::from_utf8(&text).ok()?.parse().ok();
        (!text.is_empty()).then(|| parsed().unwrap_or(f64::NAN))
    }
}
