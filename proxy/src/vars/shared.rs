//! Templates that many metrics have in common, rendered once for a request.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Scope, Template, Text};

/// No two are the same.
#[derive(Default)]
pub(crate) struct Templates(Vec<Template>);

#[derive(Clone, Copy)]
pub(crate) struct TemplateId(usize);

/// The text of those that one request has needed so far.
pub(crate) struct Rendered<'a> {
    templates: &'a Templates,
    text: Text,
    /// Where each lies in `text`.
    spans: SmallVec<[Option<Range<usize>>; 32]>,
}

impl Templates {
    pub(crate) fn intern(&mut self, template: Template) -> TemplateId {
        TemplateId(self.0.iter().position(|known| known.pieces == template.pieces).unwrap_or_else(|| {
            self.0.push(template);
            self.0.len() - 1
        }))
    }
}

impl<'a> Rendered<'a> {
    #[inline]
    pub(crate) fn new(templates: &'a Templates) -> Self {
        Rendered { templates, text: Text::new(), spans: SmallVec::new() }
    }

    #[inline]
    pub(crate) fn add(&mut self, ids: &[TemplateId], scope: &Scope<'_>) {
        for &TemplateId(id) in ids {
            while self.spans.len() <= id {
                self.spans.push(None);
            }
            self.spans[id].get_or_insert_with(|| {
                let start = self.text.len();
                self.templates.0[id].append(scope, &mut self.text);
                start..self.text.len()
            });
        }
    }

    /// Lends `then` the texts of some that have been added.
    #[inline]
    pub(crate) fn lend<R>(&self, ids: &[TemplateId], then: impl FnOnce(&[&[u8]]) -> R) -> R {
        let (mut texts, text, spans) = (SmallVec::<[&[u8]; 32]>::new(), &self.text[..], &self.spans[..]);
        ids.iter().for_each(|id| texts.push(&text[spans[id.0].clone().unwrap_or_default()]));
        then(&texts)
    }
}
