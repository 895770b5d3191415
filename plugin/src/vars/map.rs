//! The `map` directive, which defines a variable by looking up the value of other variables in a table.
//!
//! A *template* is an argument that may hold variables, such as `$host$uri`. A `Scope` is the view of one
//! request from which variables are read. A template's `Requirements` are checked when the conf is loaded.
//! They say how far a request must have come for the template to have a value, how many variables it reads,
//! and how deeply its maps nest.

use super::matcher::Matcher;
use super::remembered::RememberedMaps;
use super::scope::Scope;
use super::template::Template;
use super::variable::{DerivedVariable, Requirements, Stage, Text};
use crate::syntax::{Directive, Regex, Result, TooCostly, Word};

/// A compiled `map SOURCE $NAME { KEY VALUE; ... }`. The lookup runs each time that the variable is read,
/// unless a directive such as `if` has read it, after which the request remembers the value.
pub(super) struct Map {
    source: Template,
    entries: Matcher<Template>,
    default: Template,
    /// Whether the map has `hostnames`.
    has_host_names: bool,
    /// Whether a request may remember the value. That is not so if the map has `volatile`, or reads a variable
    /// that has no value until later in the request.
    may_be_remembered: bool,
    requirements: Requirements,
}

impl Map {
    /// Reads a `map` block. `compile` turns a word (one argument in the conf) into a template. If the word is
    /// the value of an entry whose key is a regular expression, `compile` also gets that expression, so that
    /// the value can use its groups, as in `~^/(\w+) $1;`.
    pub(super) fn read(
        directive: &Directive,
        mut compile: impl FnMut(&Word, Option<&Regex>) -> Result<Template>,
    ) -> Result<Map> {
        let [source, _name] = directive.block_args()?;
        let source = compile(source, None)?;
        let lines = directive.required_body()?;
        let has_host_names = lines.iter().any(|line| is_flag(line, "hostnames"));
        let mut entries = if has_host_names { Matcher::with_wildcards() } else { Matcher::for_text() };
        let mut default = None;
        // A lookup renders one value, so `of_values` keeps, for each requirement, the greatest among the
        // values.
        let mut of_values = Requirements::default();

        for line in lines {
            if is_flag(line, "hostnames") || is_flag(line, "volatile") {
                continue;
            }
            let [value] = line.args()?;
            let mut compile_value = |regex: Option<&Regex>| {
                let template = compile(value, regex)?;
                of_values = greater_of(of_values, template.requirements());
                Ok(template)
            };
            let is_new = match line.name.text() {
                "default" => default.replace(compile_value(None)?).is_none(),
                _ => entries.insert(&line.name, compile_value)?,
            };
            if !is_new {
                return Err(line.error(format!("{} is given twice in this map", line.name)));
            }
        }

        // A lookup renders the source and then one value, so their reads add up. The map adds one level of
        // nesting.
        let of_source = source.requirements();
        let requirements = Requirements {
            stage: of_source.stage.max(of_values.stage),
            variable_reads: of_source.variable_reads + of_values.variable_reads,
            map_depth: 1 + of_source.map_depth.max(of_values.map_depth),
            reads_token: of_source.reads_token || of_values.reads_token,
        };
        let is_volatile = lines.iter().any(|line| is_flag(line, "volatile"));
        let may_be_remembered =
            !is_volatile && requirements.stage == Stage::Start && !requirements.reads_token;
        let default = default.unwrap_or_default();
        Ok(Map { source, entries, default, has_host_names, may_be_remembered, requirements })
    }
}

impl DerivedVariable for Map {
    fn requirements(&self) -> Requirements {
        self.requirements
    }

    fn append(&self, scope: &Scope<'_>, output: &mut Text) {
        match scope.info.state().get::<RememberedMaps>() {
            Some(remembered) if self.may_be_remembered => {
                let address = std::ptr::from_ref(self).addr();
                remembered.append(address, output, |output| self.look_up(scope, output));
            }
            _ => self.look_up(scope, output),
        }
    }
}

impl Map {
    /// Appends the value for the source as it is now.
    fn look_up(&self, scope: &Scope<'_>, output: &mut Text) {
        let source = self.source.render(scope);
        // `example.com.` is the same host as `example.com`.
        let key = match source.strip_suffix(b".") {
            Some(name) if self.has_host_names => name,
            _ => &source[..],
        };
        let (value, regex) = match self.entries.try_find(key) {
            Ok(found) => found.unwrap_or((&self.default, None)),
            Err(TooCostly) => {
                scope.info.record_abandoned_match();
                (&self.default, None)
            }
        };
        // Extracting groups costs more than matching, and a literal value cannot use them.
        let captures = match regex {
            Some(regex) if !value.is_literal() => regex.captures(key).unwrap_or_default(),
            _ => None,
        };
        value.append_with_captures(scope, captures.as_ref(), output);
    }
}

/// Returns whether a line of a map is only the word `flag`, and so is an option and not an entry.
fn is_flag(line: &Directive, flag: &str) -> bool {
    line.name.text() == flag && line.args::<0>().is_ok()
}

fn greater_of(left: Requirements, right: Requirements) -> Requirements {
    Requirements {
        stage: left.stage.max(right.stage),
        variable_reads: left.variable_reads.max(right.variable_reads),
        map_depth: left.map_depth.max(right.map_depth),
        reads_token: left.reads_token || right.reads_token,
    }
}
