//! Resolving the names of variables while a conf is loaded, and compiling arguments into templates.
//!
//! A *template* is an argument that has been split into literal text and variables, to be rendered for each
//! request. A `Stage` is how far a request has come, which decides what variables have a value. A `Word` is a
//! directive's name or one argument, with its place in the conf.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::HeaderName;

use super::geo::Geo;
use super::map::Map;
use super::reserved::is_reserved;
use super::settable::Settable;
use super::split_clients::SplitClients;
use super::template::Template;
use super::token::TokenField;
use super::variable::{DerivedVariable, Stage, Variable, VariableSpec};
use super::{compatible, standard};
use crate::syntax::{
    Block, Context, Directive, DirectiveSpec, Regex, Result, Span, Word, closest_name, nginx,
};

/// The directives that [`VariableRegistry::define_maps`] reads. Each defines a variable that is computed from
/// others, and this file calls all three *maps*.
pub const MAP_DIRECTIVES: &[DirectiveSpec] = &[
    DirectiveSpec::new("map", &[Context::Http]),
    DirectiveSpec::new("geo", &[Context::Http]),
    DirectiveSpec::new("split_clients", &[Context::Http]),
];

/// The directives that can define a variable.
const DEFINING_DIRECTIVES: &[&str] = &[
    "map",
    "set",
    "geo",
    "split_clients",
    "auth_request_set",
    "auth_jwt_claim_set",
    "auth_jwt_header_set",
    "json_value",
    "location",
    "server_name",
    "rewrite",
    "if",
];

/// The limit on a chain of maps in which each uses the next. Evaluating a chain recurses.
const MAX_MAP_DEPTH: usize = 16;
/// The limit on the variables that one template may read. Without a limit, maps that each use the next map
/// twice would take exponential time to evaluate.
const MAX_VARIABLE_READS: u32 = 10_000;

/// The variables that a conf may use.
///
/// As in nginx, a variable may be used above its definition. So a loader first defines every variable, by
/// calling the `define_` methods in the order in which they appear below. Only then does it compile
/// templates.
pub struct VariableRegistry<'conf> {
    /// The variables whose names are fixed in the code: those that every conf has, such as `$status`, and
    /// those of the proxy's modules.
    fixed: Vec<&'static VariableSpec>,
    /// The names of the variables that the proxy sets for each request: the groups of regular expressions,
    /// and the variables of a program that embeds this crate.
    assigned: BTreeSet<String>,
    /// The variables that directives such as `set` assign, by their names in lower case.
    settable: BTreeMap<String, Settable>,
    /// The variables of `auth_jwt_claim_set` and `auth_jwt_header_set`.
    token_fields: BTreeMap<String, Arc<TokenField>>,
    maps: BTreeMap<&'conf str, MapState<'conf>>,
    /// How many maps are being compiled now, each because the previous one uses it.
    maps_in_progress: usize,
    /// The headers that the templates so far read through `$upstream_http_NAME`.
    upstream_headers: Vec<HeaderName>,
    /// The warnings of [`VariableRegistry::compile_or_warn`] so far.
    warnings: BTreeSet<String>,
    /// Whether a template so far reads a value from the request's body before the request is proxied.
    needs_request_body_early: Arc<AtomicBool>,
}

/// A map is compiled when it is first used, so that the maps which it uses are compiled before it.
enum MapState<'conf> {
    Pending(&'conf Directive),
    InProgress,
    Compiled(Arc<dyn DerivedVariable>),
}

impl Default for VariableRegistry<'_> {
    /// Creates a registry with the standard variables.
    fn default() -> Self {
        VariableRegistry {
            fixed: standard::VARIABLES.iter().chain(compatible::VARIABLES).collect(),
            assigned: BTreeSet::new(),
            settable: BTreeMap::new(),
            token_fields: BTreeMap::new(),
            maps: BTreeMap::new(),
            maps_in_progress: 0,
            upstream_headers: Vec::new(),
            warnings: BTreeSet::new(),
            needs_request_body_early: Arc::default(),
        }
    }
}

impl<'conf> VariableRegistry<'conf> {
    /// The prefixes of the variables that stand for a header, a query argument, a cookie or a claim. All the
    /// variables with one prefix are a *family*.
    pub const FAMILIES: [&'static str; 10] = [
        "http_",
        "sent_http_",
        "sent_trailer_",
        "upstream_http_",
        "upstream_trailer_",
        "upstream_cookie_",
        "arg_",
        "cookie_",
        "jwt_claim_",
        "jwt_header_",
    ];

    /// Adds the variables of one of the proxy's modules.
    pub fn define_fixed(&mut self, variables: &'static [VariableSpec]) {
        self.fixed.extend(variables);
    }

    /// Adds the variables that a program which embeds this crate sets with `RequestInfo::set_variable`.
    pub fn define_program_variables(&mut self, names: &[String]) -> Result<()> {
        for name in names {
            if !is_name(name) || self.is_taken_by_built_in(name) {
                let message = format!("the program's variable {name:?} is invalid or already defined");
                return Err(Span::default().error(message));
            }
            self.assigned.insert(name.clone());
        }
        Ok(())
    }

    /// Adds the groups of the regular expression of a location or a server name, both by number and by name.
    /// Errors point at `pattern`, the word that `regex` was compiled from.
    pub fn define_captures(&mut self, regex: &Regex, pattern: &Word) -> Result<()> {
        // Group 0 is the whole match, which has no variable.
        for (number, name) in regex.group_names().enumerate().skip(1) {
            self.assigned.insert(number.to_string());
            let Some(name) = name else { continue };
            if self.is_taken_by_built_in(name) {
                return Err(pattern.error(format!("the variable \"${name}\" is already defined")));
            }
            self.assigned.insert(name.into());
        }
        Ok(())
    }

    /// Adds `$1` to `$9`, whether or not any regular expression has that many groups.
    pub fn define_numbered_groups(&mut self) {
        self.assigned.extend((1..=9).map(|number| number.to_string()));
    }

    /// Adds the variable `word`, such as `$tenant`, to which a directive gives a value with
    /// `RequestInfo::set_variable`. Returns the name without its `$`. Many directives may set one variable.
    pub fn define_settable<'word>(&mut self, word: &'word Word) -> Result<&'word str> {
        self.define_settable_at(word, Stage::Start)
    }

    /// Like [`VariableRegistry::define_settable`], for a variable that gets its value only at `known_at`.
    pub fn define_settable_at<'word>(&mut self, word: &'word Word, known_at: Stage) -> Result<&'word str> {
        let name = settable_name(word)?;
        if self.is_taken_by_built_in(name) {
            return Err(word.error(format!("the variable {word} is built in, and cannot be set")));
        }
        let variable = Settable {
            name: name.into(),
            known_at,
            fallback: None,
            should_warn: Arc::new(AtomicBool::new(false)),
        };
        let variable = self.settable.entry(name.to_ascii_lowercase()).or_insert(variable);
        variable.known_at = variable.known_at.max(known_at);
        Ok(name)
    }

    /// Returns a flag that is set if any template needs a value of [`Stage::RequestBody`] at [`Stage::Start`]. The
    /// module that defines such values must then read the body first. The flag is final once the conf has loaded.
    pub fn needs_request_body_early(&self) -> Arc<AtomicBool> {
        self.needs_request_body_early.clone()
    }

    /// Returns whether a value that is known at `known_at` can be had at `stage`, and arranges for that.
    fn make_known(&self, known_at: Stage, stage: Stage) -> bool {
        if known_at == Stage::RequestBody && stage == Stage::Start {
            self.needs_request_body_early.store(true, Ordering::Relaxed);
            return true;
        }
        known_at <= stage
    }

    /// Has a warning logged if a request reads the settable variable `name` before it has set it.
    pub fn warn_if_uninitialized(&mut self, name: &str) {
        if let Some(variable) = self.settable.get(&name.to_ascii_lowercase()) {
            variable.should_warn.store(true, Ordering::Relaxed);
        }
    }

    /// Adds the variable `word`, which reads `field` of the request's verified token.
    pub fn define_token_field(&mut self, word: &Word, field: TokenField) -> Result<()> {
        let name = settable_name(word)?;
        if self.is_taken_by_built_in(name) || self.token_fields.insert(name.into(), Arc::new(field)).is_some()
        {
            return Err(word.error(format!("the variable {word} is already defined")));
        }
        Ok(())
    }

    /// Adds and compiles each `map`, `geo` and `split_clients` of the `http` block.
    pub fn define_maps(&mut self, http: Block<'conf>) -> Result<()> {
        let mut defined = Vec::new();
        for directive in http.all_of(["map", "geo", "split_clients"]) {
            let word = match directive.name.text() {
                "geo" => Geo::source_and_name(directive)?.1,
                _ => &directive.block_args::<2>()?[1],
            };
            let name = settable_name(word)?;
            let is_taken = self.is_taken_by_built_in(name)
                || self.assigned.contains(name)
                || self.token_fields.contains_key(name)
                || self.maps.contains_key(name);
            if is_taken {
                return Err(word.error(format!("the variable {word} is already defined")));
            }
            self.maps.insert(name, MapState::Pending(directive));
            defined.push((name, word));
        }
        // Compiling every map now finds the mistakes in the maps that nothing uses.
        for (name, word) in defined {
            self.find_map(name, word)?;
        }
        Ok(())
    }

    /// Lists the names of the variables that have fixed names.
    pub fn fixed_names(&self) -> impl Iterator<Item = &'static str> {
        self.fixed.iter().map(|spec| spec.name)
    }

    /// Returns the headers that `$upstream_http_NAME` reads anywhere in the conf. A request keeps only these
    /// headers of its upstream's response.
    pub fn into_upstream_headers(self) -> Vec<HeaderName> {
        self.upstream_headers
    }

    /// Compiles `word` into a template that will be rendered at `stage`. A variable that has no value by that
    /// stage is an error.
    pub fn compile(&mut self, word: &Word, stage: Stage) -> Result<Template> {
        self.compile_with_captures(word, stage, None)
    }

    /// Like [`VariableRegistry::compile`], but a variable that has no final value by `stage` only causes a
    /// warning. As in nginx, the template then reads the value that the variable has so far.
    pub fn compile_or_warn(&mut self, word: &Word, stage: Stage) -> Result<Template> {
        let template = self.compile(word, Stage::End)?;
        if !self.make_known(template.requirements().stage, stage) {
            self.warnings
                .insert(format!("{word} is used before its value is final, so it may be empty or 0"));
        }
        Ok(template)
    }

    /// Compiles an argument of `set`, `if` or `rewrite`. Those run when a request starts, but may read any variable,
    /// and get the value that it has so far.
    pub fn compile_for_script(&mut self, word: &Word) -> Result<Template> {
        let template = self.compile(word, Stage::End)?;
        self.make_known(template.requirements().stage, Stage::Start);
        Ok(template)
    }

    /// Lists the warnings of [`VariableRegistry::compile_or_warn`].
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.warnings.iter().map(String::as_str)
    }

    /// Like [`VariableRegistry::compile`], for a value of a map, which may also use the groups of
    /// `map_regex`.
    fn compile_with_captures(
        &mut self,
        word: &Word,
        stage: Stage,
        map_regex: Option<&Regex>,
    ) -> Result<Template> {
        let mut template = Template::default();
        for piece in split_pieces(word)? {
            let name = match piece {
                SourcePiece::Literal(text) => {
                    template.push_literal(text);
                    continue;
                }
                SourcePiece::Variable(name) => name,
            };
            let variable = self.resolve(name, word, map_regex)?;
            if !self.make_known(variable.requirements().stage, stage) {
                let reason = match stage {
                    Stage::Start | Stage::RequestBody => "when a request starts, which is when this is used",
                    Stage::Response | Stage::End => "until a request ends, which is after this is used",
                };
                return Err(word.error(format!("\"${name}\" is not known {reason}")));
            }
            template.push_variable(variable);
            if template.requirements().variable_reads > MAX_VARIABLE_READS {
                let message = format!("this reads more than the limit of {MAX_VARIABLE_READS} variables");
                return Err(word.error(message));
            }
        }
        Ok(template)
    }

    /// Finds the variable called `name`, which `word` uses. The conf's own variables come first, so they
    /// shadow built-in variables of the same name.
    fn resolve(&mut self, name: &str, word: &Word, map_regex: Option<&Regex>) -> Result<Variable> {
        if let Some(index) = map_regex.and_then(|regex| find_group(regex, name)) {
            return Ok(Variable::MapCapture(index));
        }
        let found = self.find_unless_set(name, word)?;
        if let Some(settable) = self.settable.get(&name.to_ascii_lowercase()) {
            return Ok(Variable::Derived(Arc::new(Settable { fallback: found, ..settable.clone() })));
        }
        found.ok_or_else(|| word.error(self.explain_unknown(name)).for_undefined(name, DEFINING_DIRECTIVES))
    }

    /// Finds what `name` means for a request in which no directive has set it.
    fn find_unless_set(&mut self, name: &str, word: &Word) -> Result<Option<Variable>> {
        if let Some(map) = self.find_map(name, word)? {
            return Ok(Some(Variable::Derived(map)));
        }
        if let Some(field) = self.token_fields.get(name) {
            return Ok(Some(Variable::Derived(field.clone())));
        }
        if self.assigned.contains(name) {
            return Ok(Some(Variable::Assigned(name.into())));
        }
        let Some(variable) = self.find_fixed(name).map(Variable::Fixed).or_else(|| parse_family_member(name))
        else {
            return Ok(None);
        };
        if let Some(field) = variable.upstream_field()
            && !self.upstream_headers.contains(&field)
        {
            self.upstream_headers.push(field);
        }
        Ok(Some(variable))
    }

    /// Returns whether `name` is that of a built-in variable which the conf's own variables may not shadow.
    fn is_taken_by_built_in(&self, name: &str) -> bool {
        self.find_fixed(name).is_some() && is_reserved(name)
    }

    fn find_fixed(&self, name: &str) -> Option<&'static VariableSpec> {
        self.fixed.iter().copied().find(|spec| spec.name.eq_ignore_ascii_case(name))
    }

    /// Returns the map called `name`, compiling the map if this is its first use. Errors point at `used_in`.
    fn find_map(&mut self, name: &str, used_in: &Word) -> Result<Option<Arc<dyn DerivedVariable>>> {
        let (name, directive) = match self.maps.get_key_value(name) {
            None => return Ok(None),
            Some((_, MapState::Compiled(map))) => return Ok(Some(map.clone())),
            Some((_, MapState::InProgress)) => {
                return Err(used_in.error(format!("the map \"${name}\" depends on itself")));
            }
            Some((&name, &MapState::Pending(directive))) => (name, directive),
        };
        let too_deep = || used_in.error(format!("maps are nested past the limit of {MAX_MAP_DEPTH}"));
        if self.maps_in_progress == MAX_MAP_DEPTH {
            return Err(too_deep());
        }

        self.maps.insert(name, MapState::InProgress);
        self.maps_in_progress += 1;
        // `Stage::End` lets the map use any variable. The map's own stage is the latest among its variables,
        // and each template that uses the map is checked against that stage.
        let map: Arc<dyn DerivedVariable> = match directive.name.text() {
            "geo" => Arc::new(Geo::read(directive, |word| self.compile(word, Stage::End))?),
            "split_clients" => {
                Arc::new(SplitClients::read(directive, |word| self.compile(word, Stage::End))?)
            }
            _ => Arc::new(Map::read(directive, |word, regex| {
                self.compile_with_captures(word, Stage::End, regex)
            })?),
        };
        self.maps_in_progress -= 1;

        // A chain may continue through maps that were compiled earlier, which `maps_in_progress` does not
        // count. So the whole chain's length is checked here.
        if map.requirements().map_depth > MAX_MAP_DEPTH {
            return Err(too_deep());
        }
        self.maps.insert(name, MapState::Compiled(map.clone()));
        Ok(Some(map))
    }

    fn explain_unknown(&self, name: &str) -> String {
        if let Some(message) = nginx::variable_error_message(name) {
            return message;
        }
        let mut known: Vec<&str> = self.fixed_names().collect();
        known.extend(self.maps.keys());
        known.extend(self.settable.keys().map(String::as_str));
        known.extend(self.token_fields.keys().map(String::as_str));
        known.extend(self.assigned.iter().map(String::as_str));
        match closest_name(name, known) {
            Some(closest) => format!("unknown variable \"${name}\"; did you mean \"${closest}\"?"),
            None => format!("unknown variable \"${name}\""),
        }
    }
}

/// Returns the name in `word`, such as `tier` in `$tier`, which a directive defines or sets.
pub fn settable_name(word: &Word) -> Result<&str> {
    let name = word.text().strip_prefix('$').unwrap_or_default();
    if !is_name(name) || starts_with_digit(name) {
        return Err(word.expected("a variable's name, such as $tier"));
    }
    Ok(name)
}

/// Parses a name that starts with one of [`VariableRegistry::FAMILIES`], such as `http_user_agent`.
fn parse_family_member(name: &str) -> Option<Variable> {
    let lowercase = name.to_ascii_lowercase();
    let family = VariableRegistry::FAMILIES.into_iter().find(|family| lowercase.starts_with(family))?;
    let member = &name[family.len()..];
    // As in nginx, `$arg_` is the query argument whose name is empty.
    if member.is_empty() && family != "arg_" {
        return None;
    }
    // As in nginx, `_` stands for `-`. A name that no header can have makes the variable unknown.
    let header = || member.replace('_', "-").parse::<HeaderName>().ok();
    match family {
        "http_" => header().map(Variable::RequestHeader),
        "sent_http_" => header().map(Variable::ResponseHeader),
        // `add_trailer` sets a variable of this name for each trailer that it sends.
        "sent_trailer_" => Some(Variable::Assigned(name.to_ascii_lowercase().into())),
        "upstream_http_" => header().map(Variable::UpstreamHeader),
        "upstream_trailer_" => header().map(Variable::UpstreamTrailer),
        "upstream_cookie_" => Some(Variable::UpstreamCookie(member.into())),
        "arg_" => Some(Variable::QueryArgument(member.into())),
        "cookie_" => Some(Variable::Cookie(member.into())),
        "jwt_claim_" => Some(Variable::Derived(Arc::new(TokenField::Claim(vec![member.into()])))),
        "jwt_header_" => Some(Variable::Derived(Arc::new(TokenField::Header(vec![member.into()])))),
        _ => None,
    }
}

/// Returns the index of the group of `regex` that has `name` as its name or as its number.
fn find_group(regex: &Regex, name: &str) -> Option<usize> {
    let mut groups = regex.group_names().enumerate();
    groups.position(|(index, group_name)| group_name == Some(name) || name.parse() == Ok(index))
}

/// A part of an argument, before the names of variables have been resolved.
enum SourcePiece<'a> {
    Literal(&'a str),
    /// A variable's name, without the `$` and any braces.
    Variable(&'a str),
}

/// Splits `word` into literal text and variables. Text that was substituted from an environment variable is
/// always literal, even if it has a `$`.
fn split_pieces(word: &Word) -> Result<Vec<SourcePiece<'_>>> {
    let text = word.text();
    let mut pieces = Vec::new();
    let mut position = 0;
    for from_environment in word.environment_parts() {
        split_written_text(&text[position..from_environment.start], word, &mut pieces)?;
        pieces.push(SourcePiece::Literal(&text[from_environment.clone()]));
        position = from_environment.end;
    }
    split_written_text(&text[position..], word, &mut pieces)?;
    Ok(pieces)
}

/// Appends the pieces of `text`, which is a part of `word` that the user wrote, to `pieces`.
fn split_written_text<'a>(mut text: &'a str, word: &Word, pieces: &mut Vec<SourcePiece<'a>>) -> Result<()> {
    while let Some((literal, after_dollar)) = text.split_once('$') {
        pieces.push(SourcePiece::Literal(literal));
        let Some((name, rest)) = split_name(after_dollar) else {
            return Err(word.error("a \"${\" must have a name and a \"}\" after it"));
        };
        // A `$` that no name follows is only a `$`.
        pieces.push(if name.is_empty() { SourcePiece::Literal("$") } else { SourcePiece::Variable(name) });
        text = rest;
    }
    pieces.push(SourcePiece::Literal(text));
    Ok(())
}

/// Splits the text after a `$` into a name, which may be empty, and the rest. Returns `None` for a `{` that
/// is not followed by a name and a `}`.
fn split_name(text: &str) -> Option<(&str, &str)> {
    if let Some(inside) = text.strip_prefix('{') {
        return inside.split_once('}').filter(|(name, _)| is_name(name));
    }
    // As in nginx, `$12` is group 1 followed by the digit 2.
    if starts_with_digit(text) {
        return Some(text.split_at(1));
    }
    let name_end = text.find(|c| !is_name_char(c)).unwrap_or(text.len());
    Some(text.split_at(name_end))
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_name_char)
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}
