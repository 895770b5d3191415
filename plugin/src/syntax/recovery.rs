//! Finding all the mistakes in a conf, and not only the first.
//!
//! The code that reads directives stops at its first mistake, which keeps that code simple. To find the next
//! mistake, the loader *skips* the faulty directive, by taking it out of the tree, and reads the conf again.
//!
//! Skipping a directive can cause a mistake that the real conf does not have. For example, once a faulty `map`
//! has been skipped, every use of its variable is unknown. [`SkippedDirectives`] recognises such mistakes, so
//! that they are not reported.

use super::diagnostic::{Diagnostic, Missing, MissingFrom, Span, closest_name};
use super::directive::Directive;

/// The directives that have been taken out of a conf's tree.
#[derive(Default)]
pub(super) struct SkippedDirectives(Vec<Skipped>);

struct Skipped {
    directive: Directive,
    /// The name of the block that the directive was in, or `None` at the top level.
    parent: Option<Span>,
}

/// What came of trying to skip the directive that a diagnostic points at.
pub(super) struct SkipOutcome {
    /// False if the diagnostic is only a result of skipping other directives.
    pub(super) is_real_mistake: bool,
    /// False if the diagnostic points at no directive, so that reading again would find the same mistake.
    pub(super) has_skipped: bool,
}

impl SkippedDirectives {
    /// Takes the directive that `diagnostic` points at out of `tree`.
    pub(super) fn skip(&mut self, diagnostic: &Diagnostic, tree: &mut Vec<Directive>) -> SkipOutcome {
        let mut enclosing_blocks = Vec::new();
        let removed = remove_directive_at(diagnostic.span, tree, &mut enclosing_blocks);
        let parent = enclosing_blocks.last().copied();

        // A diagnostic that points at a block, such as "a histogram needs a value", is about that block's
        // contents.
        enclosing_blocks.extend(removed.as_ref().map(|directive| directive.name.span));
        let is_caused_by_skipping = diagnostic.missing.as_deref().is_some_and(|missing| {
            self.0.iter().any(|skipped| skipped.could_supply(missing, &enclosing_blocks))
        });

        let has_skipped = removed.is_some();
        if let Some(directive) = removed {
            self.0.push(Skipped { directive, parent });
        }
        SkipOutcome { is_real_mistake: !is_caused_by_skipping, has_skipped }
    }
}

impl Skipped {
    /// Returns whether this directive, once mended, may be what a mistake inside `enclosing_blocks` lacks.
    fn could_supply(&self, missing: &Missing, enclosing_blocks: &[Span]) -> bool {
        // An `include` that has failed may hold any directive.
        let is_include = self.directive.name.text() == "include";
        match &missing.place {
            MissingFrom::EnclosingBlock => {
                let is_in_scope = self.parent.is_none_or(|parent| enclosing_blocks.contains(&parent));
                is_in_scope && (is_include || is_named_like(&self.directive, missing.directives))
            }
            MissingFrom::WholeConf => is_include || is_named_like(&self.directive, missing.directives),
            MissingFrom::DefinitionOf(name) => {
                is_include || could_define(&self.directive, name, missing.directives)
            }
        }
    }
}

/// Returns whether `directive` has one of `names`, or a misspelling of one.
fn is_named_like(directive: &Directive, names: &[&str]) -> bool {
    closest_name(directive.name.text(), names.iter().copied()).is_some()
}

/// Returns whether `directive`, or one in its block, is one of `definers` and may define `name`.
fn could_define(directive: &Directive, name: &str, definers: &[&str]) -> bool {
    let name = name.to_ascii_lowercase();
    // The groups of a regular expression define `$1` and so on, without those names appearing in it.
    let is_group_number = name.bytes().all(|byte| byte.is_ascii_digit());
    let mentions_name = directive.arguments.iter().any(|argument| {
        let text = argument.text().to_ascii_lowercase();
        text.contains(&name) || (is_group_number && text.contains('('))
    });
    if mentions_name && is_named_like(directive, definers) {
        return true;
    }
    directive.body.iter().flatten().any(|inner| could_define(inner, &name, definers))
}

/// Removes and returns the directive whose name or arguments hold `span`. The names of the blocks around that
/// directive are appended to `enclosing_blocks`, outermost first.
fn remove_directive_at(
    span: Span,
    directives: &mut Vec<Directive>,
    enclosing_blocks: &mut Vec<Span>,
) -> Option<Directive> {
    if let Some(index) = directives.iter().position(|directive| has_word_at(directive, span)) {
        return Some(directives.remove(index));
    }
    for directive in directives {
        let Some(body) = &mut directive.body else {
            continue;
        };
        enclosing_blocks.push(directive.name.span);
        if let Some(removed) = remove_directive_at(span, body, enclosing_blocks) {
            return Some(removed);
        }
        enclosing_blocks.pop();
    }
    None
}

fn has_word_at(directive: &Directive, span: Span) -> bool {
    let first = directive.name.span;
    let last = directive.arguments.last().map_or(first, |argument| argument.span);
    // An empty span is the default one, which stands for the whole conf.
    let is_empty = span.start == span.end;
    !is_empty && span.file == first.file && first.start <= span.start && span.end <= last.end
}
