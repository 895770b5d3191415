//! `sub_filter` and its settings: replacing text in the bodies of responses.

mod replacer;

use std::sync::Arc;

use http::header::{ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_LENGTH, ETAG, LAST_MODIFIED};
use pingora::http::ResponseHeader;
use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, values};
use shmeter_pingora::vars::{Scope, Stage, Template, VariableRegistry};

use self::replacer::{Replacement, Replacer};
use crate::http::header::weaken_etag;
use crate::http::{BodyFilter, LoadContext, Location, MediaTypes, Module, ResponseFilter};

/// The settings of `sub_filter` for one block.
#[derive(Clone)]
pub(super) struct SubFilter {
    rules: Arc<[Rule]>,
    /// Whether each rule replaces only the first occurrence of its text.
    replaces_once: bool,
    keeps_last_modified: bool,
    types: MediaTypes,
}

/// A compiled `sub_filter OLD NEW`.
struct Rule {
    old: Template,
    new: Template,
}

impl Default for SubFilter {
    fn default() -> SubFilter {
        SubFilter {
            rules: Arc::default(),
            replaces_once: true,
            keeps_last_modified: false,
            types: MediaTypes::new(["text/html"]),
        }
    }
}

impl Module for SubFilter {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("sub_filter", Context::INHERITED),
        DirectiveSpec::new("sub_filter_last_modified", Context::INHERITED),
        DirectiveSpec::new("sub_filter_once", Context::INHERITED),
        DirectiveSpec::new("sub_filter_types", Context::INHERITED),
    ];

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        let mut rules = Vec::new();
        for directive in block.all("sub_filter") {
            rules.push(Rule::read(directive, context.variables)?);
        }
        if !rules.is_empty() {
            self.rules = rules.into();
        }
        block.merge_value("sub_filter_once", &mut self.replaces_once, values::switch)?;
        block.merge_value("sub_filter_last_modified", &mut self.keeps_last_modified, values::switch)?;
        self.types.merge(block, "sub_filter_types")
    }

    fn install(&self, location: &mut Location) {
        if !self.rules.is_empty() {
            location.add_filter(self.clone());
        }
    }
}

impl Rule {
    fn read(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<Rule> {
        let [old, new] = directive.args()?;
        if old.text().is_empty() {
            return Err(old.error("the text to replace is empty"));
        }
        let old = variables.compile_or_warn(old, Stage::Response)?;
        let new = variables.compile_or_warn(new, Stage::Response)?;
        Ok(Rule { old, new })
    }
}

impl SubFilter {
    fn applies_to(&self, head: &ResponseHeader) -> bool {
        let is_empty = head.headers.get(CONTENT_LENGTH).is_some_and(|length| length == "0");
        // A chance match in compressed bytes would corrupt the body.
        let is_compressed = head.headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity");
        !is_empty && !is_compressed && self.types.matches(&head.headers)
    }
}

impl ResponseFilter for SubFilter {
    fn filter_head(
        &self,
        scope: Scope<'_>,
        head: &mut ResponseHeader,
    ) -> pingora::Result<Option<Box<dyn BodyFilter>>> {
        if !self.applies_to(head) {
            return Ok(None);
        }
        let scope = scope.with_response(head);
        let mut replacements = Vec::new();
        for rule in self.rules.iter() {
            let old = rule.old.render(&scope).into_vec();
            let new = rule.new.render(&scope).into_vec();
            replacements.push(Replacement { old, new });
        }

        head.remove_header(&CONTENT_LENGTH);
        head.remove_header(&ACCEPT_RANGES);
        if self.keeps_last_modified {
            weaken_etag(head)?;
        } else {
            head.remove_header(&LAST_MODIFIED);
            head.remove_header(&ETAG);
        }
        Ok(Some(Box::new(Replacer::new(replacements, self.replaces_once))))
    }

    fn needs_content_type(&self) -> bool {
        true
    }

    fn changes_length(&self, _scope: Scope<'_>, head: &ResponseHeader) -> bool {
        self.applies_to(head)
    }
}
