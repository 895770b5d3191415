//! Rendering each distinct template once per request, however many metrics use it as a label.
//!
//! At load time, a [`TemplateSet`] gives equal templates the same [`TemplateId`]. For each request, a
//! [`RenderCache`] on the stack keeps the text of the templates that have been rendered so far.
//!
//! A *template* is an argument that may hold variables, such as `$host$uri`. A `Scope` is the view of one
//! request from which variables are read.

use std::ops::Range;

use smallvec::SmallVec;

use super::scope::Scope;
use super::template::Template;
use super::variable::Text;

/// How many items fit on the stack in `RenderCache::ranges`, and in the list that `with_texts` builds. A
/// longer list moves to the heap.
const INLINE_TEMPLATES: usize = 32;

/// A list of distinct templates.
#[derive(Default)]
pub(crate) struct TemplateSet(Vec<Template>);

/// A template's index in a [`TemplateSet`].
#[derive(Clone, Copy)]
pub(crate) struct TemplateId(usize);

impl TemplateSet {
    /// Returns the id of `template`, adding the template unless the set has an equal one.
    pub(crate) fn insert(&mut self, template: Template) -> TemplateId {
        if let Some(index) = self.0.iter().position(|known| *known == template) {
            return TemplateId(index);
        }
        self.0.push(template);
        TemplateId(self.0.len() - 1)
    }
}

/// The text of the templates that one request has needed so far.
pub(crate) struct RenderCache<'a> {
    templates: &'a TemplateSet,
    /// The rendered templates, one after another.
    text: Text,
    /// For each template id, the template's range in `text`, or `None` if the template is not rendered yet.
    ranges: SmallVec<[Option<Range<usize>>; INLINE_TEMPLATES]>,
}

impl<'a> RenderCache<'a> {
    #[inline]
    pub(crate) fn new(templates: &'a TemplateSet) -> Self {
        RenderCache { templates, text: Text::new(), ranges: SmallVec::new() }
    }

    /// Renders each of the templates `ids` that is not in the cache yet.
    #[inline]
    pub(crate) fn render(&mut self, ids: &[TemplateId], scope: &Scope<'_>) {
        for &TemplateId(index) in ids {
            while self.ranges.len() <= index {
                self.ranges.push(None);
            }
            let range = &mut self.ranges[index];
            if range.is_none() {
                let start = self.text.len();
                self.templates.0[index].append(scope, &mut self.text);
                *range = Some(start..self.text.len());
            }
        }
    }

    /// Calls `use_texts` with the text of each of the templates `ids`, which [`RenderCache::render`] must
    /// have rendered.
    #[inline]
    pub(crate) fn with_texts<R>(&self, ids: &[TemplateId], use_texts: impl FnOnce(&[&[u8]]) -> R) -> R {
        let text = self.text.as_slice();
        let ranges = self.ranges.as_slice();
        let mut texts = SmallVec::<[&[u8]; INLINE_TEMPLATES]>::new();
        for &TemplateId(index) in ids {
            let range = ranges[index].clone().unwrap_or_default();
            texts.push(&text[range]);
        }
        use_texts(&texts)
    }
}
