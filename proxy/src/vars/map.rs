//! `map`.

use super::{Matcher, Names, Phase, Scope, Template, Text};
use crate::conf::error::Result;
use crate::conf::tree::Directive;

pub(super) struct Map {
    source: Template,
    values: Matcher<Template>,
    default: Template,
    /// These three are the most that any lookup needs, as for a [`Template`].
    pub(super) phase: Phase,
    pub(super) cost: u32,
    pub(super) depth: usize,
}

impl Map {
    pub(super) fn read(directive: &Directive, names: &mut Names<'_>) -> Result<Map> {
        let ([source, _], body) = directive.block()?;
        let is_flag = |line: &Directive, flag: &str| &*line.name.text == flag && line.args::<0>().is_ok();
        let source = names.template(source, Phase::End)?;
        let mut values = Matcher::new(body.iter().any(|line| is_flag(line, "hostnames")));
        let (mut default, mut phase, mut cost, mut depth) = (None, source.phase, 0, source.depth());
        // No value is cached, so every map is already `volatile`.
        for line in body.iter().filter(|line| !is_flag(line, "hostnames") && !is_flag(line, "volatile")) {
            let [value] = line.args()?;
            let mut compile = |pattern: Option<&_>| {
                let value = names.template_with_groups(value, Phase::End, pattern)?;
                (phase, cost, depth) =
                    (phase.max(value.phase), cost.max(value.cost), depth.max(value.depth()));
                Ok(value)
            };
            let is_new = match &*line.name.text {
                "default" => default.replace(compile(None)?).is_none(),
                _ => values.insert(&line.name, compile)?,
            };
            if !is_new {
                return Err(line.fault(format!("{} is given twice in this map", line.name)));
            }
        }
        Ok(Map {
            cost: source.cost + cost,
            source,
            values,
            default: default.unwrap_or_default(),
            phase,
            depth: depth + 1,
        })
    }

    pub(super) fn append(&self, scope: &Scope<'_>, out: &mut Text) {
        let source = self.source.render(scope);
        let (value, pattern) = self.values.find(&source).unwrap_or((&self.default, None));
        let groups = pattern.filter(|_| !value.is_literal()).and_then(|pattern| pattern.captures(&source));
        value.append_with_groups(scope, groups.as_ref(), out);
    }
}

/// A conf has each map once.
impl PartialEq for Map {
    fn eq(&self, other: &Map) -> bool {
        std::ptr::eq(self, other)
    }
}
