//! From the names in a conf to variables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use http::HeaderName;
use regex::bytes::Regex;

use super::template::{Piece, Template};
use super::{FIXED, Map, Phase, Var};
use crate::conf::error::{Place, Result, hint};
use crate::conf::lexer::Word;
use crate::conf::location::modifier_and_pattern;
use crate::conf::tree::Directive;
use crate::conf::{nginx, values};

const MAX_MAP_DEPTH: usize = 16;
/// Maps that each use the next one twice would make a single variable take for ever.
const MAX_COST: u32 = 10_000;

/// The variables that a conf may use. As in nginx, one may be used above its definition.
#[derive(Default)]
pub(crate) struct Names<'conf> {
    maps: BTreeMap<&'conf str, MapState<'conf>>,
    captures: BTreeSet<String>,
    upstream_headers: BTreeSet<String>,
    /// How many maps are being read, each for the sake of the one before.
    depth: usize,
}

enum MapState<'conf> {
    Unread(&'conf Directive),
    Reading,
    Read(Arc<Map>),
}

impl<'conf> Names<'conf> {
    /// Finds what the contents of the `http` block define, besides the variables `of_program`.
    pub(crate) fn new(http: &'conf [Directive], of_program: &[String]) -> Result<Names<'conf>> {
        if let Some(name) = of_program
            .iter()
            .find(|name| is_fixed(name) || name.is_empty() || !name.chars().all(is_name_char))
        {
            return Err(Place::default()
                .fault(format!("the program's variable {name:?} is invalid or already defined")));
        }
        let mut names = Names { captures: of_program.iter().cloned().collect(), ..Names::default() };
        names.find_captures(http)?;
        let mut defined = Vec::new();
        for map in http.iter().filter(|directive| &*directive.name.text == "map") {
            let ([_, word], _) = map.block()?;
            let name =
                word.text.strip_prefix('$').filter(|name| name.starts_with(|c: char| !c.is_ascii_digit()));
            let name = name
                .filter(|name| name.chars().all(is_name_char))
                .ok_or_else(|| word.is_not("a variable's name, such as $tier"))?;
            if is_fixed(name)
                || names.captures.contains(name)
                || names.maps.insert(name, MapState::Unread(map)).is_some()
            {
                return Err(word.fault(format!("the variable {word} is already defined")));
            }
            defined.push((name, word));
        }
        for (name, word) in defined {
            names.map(name, word)?;
        }
        Ok(names)
    }

    fn find_captures(&mut self, block: &[Directive]) -> Result<()> {
        for directive in block {
            let patterns: Vec<Word> = match &*directive.name.text {
                "server" => Vec::new(),
                "location" => {
                    let (modifier, pattern) = modifier_and_pattern(directive)?;
                    modifier.starts_with('~').then_some(pattern).into_iter().collect()
                }
                "server_name" => directive
                    .words
                    .iter()
                    .filter(|name| name.text.starts_with('~'))
                    .map(|name| name.after(name.text.len() - name.text.trim_start_matches(['~', '*']).len()))
                    .collect(),
                _ => continue,
            };
            for pattern in patterns {
                for (number, name) in values::regex(&pattern, false)?.capture_names().enumerate().skip(1) {
                    if let Some(name) = name.filter(|name| is_fixed(name)) {
                        return Err(pattern.fault(format!("the variable \"${name}\" is already defined")));
                    }
                    self.captures.extend(name.map(String::from).into_iter().chain([number.to_string()]));
                }
            }
            self.find_captures(directive.body.as_deref().unwrap_or_default())?;
        }
        Ok(())
    }

    /// The upstream's headers that have to be kept until a request ends.
    pub(crate) fn into_upstream_headers(self) -> Vec<HeaderName> {
        self.upstream_headers.iter().filter_map(|name| name.parse().ok()).collect()
    }

    /// Compiles text that is to be rendered in `phase`.
    pub(crate) fn template(&mut self, word: &Word, phase: Phase) -> Result<Template> {
        self.template_with_groups(word, phase, None)
    }

    /// Like [`Names::template`], for text that may name the groups of `pattern`.
    pub(super) fn template_with_groups(
        &mut self,
        word: &Word,
        phase: Phase,
        pattern: Option<&Regex>,
    ) -> Result<Template> {
        let mut template = Template::default();
        let (mut at, end) = (0, word.text.len());
        for verbatim in word.verbatim.iter().cloned().chain(std::iter::once(end..end)) {
            let mut rest = &word.text[at..verbatim.start];
            while let Some((literal, after)) = rest.split_once('$') {
                template.push_literal(literal);
                let name;
                (name, rest) = split_name(after)
                    .ok_or_else(|| word.fault("a \"${\" must have a name and a \"}\" after it"))?;
                if name.is_empty() {
                    template.push_literal("$");
                    continue;
                }
                let (var, known) = self.variable(name, word, pattern)?;
                if known > phase {
                    return Err(word.fault(format!("\"${name}\" is not known {}", phase.described())));
                }
                template.phase = template.phase.max(known);
                template.cost += 1 + if let Var::Map(map) = &var { map.cost } else { 0 };
                if template.cost > MAX_COST {
                    return Err(word.fault(format!("this reads more than the limit of {MAX_COST} variables")));
                }
                template.pieces.push(Piece::Var(var));
            }
            template.push_literal(rest);
            at = verbatim.end;
            template.push_literal(&word.text[verbatim]);
        }
        Ok(template)
    }

    fn variable(&mut self, name: &str, word: &Word, pattern: Option<&Regex>) -> Result<(Var, Phase)> {
        let is_group = |(number, own): (usize, Option<&str>)| own == Some(name) || name.parse() == Ok(number);
        if let Some(group) =
            pattern.and_then(|pattern| pattern.capture_names().enumerate().position(is_group))
        {
            return Ok((Var::MapGroup(group), Phase::Start));
        }
        if let Some(map) = self.map(name, word)? {
            return Ok((Var::Map(map.clone()), map.phase));
        }
        if self.captures.contains(name) {
            return Ok((Var::Capture(name.into()), Phase::Start));
        }
        if let Some((_, var, phase)) = FIXED.into_iter().find(|(own, ..)| own.eq_ignore_ascii_case(name)) {
            return Ok((var, phase));
        }
        let after = |family: &str| name.strip_prefix(family).filter(|rest| !rest.is_empty());
        let header = |family: &str| after(family)?.replace('_', "-").parse::<HeaderName>().ok();
        if let Some(header) = header("upstream_http_") {
            self.upstream_headers.insert(header.to_string());
            return Ok((Var::UpstreamHttp(header), Phase::Response));
        }
        None.or_else(|| Some((Var::Http(header("http_")?), Phase::Start)))
            .or_else(|| Some((Var::SentHttp(header("sent_http_")?), Phase::Response)))
            .or_else(|| Some((Var::Arg(after("arg_")?.into()), Phase::Start)))
            .or_else(|| Some((Var::Cookie(after("cookie_")?.into()), Phase::Start)))
            .ok_or_else(|| word.fault(nginx::variable(name).unwrap_or_else(|| self.unknown(name))))
    }

    fn unknown(&self, name: &str) -> String {
        let defined = self.maps.keys().copied().chain(self.captures.iter().map(String::as_str));
        let hint = hint(name, FIXED.map(|(own, ..)| own).into_iter().chain(defined));
        format!("unknown variable \"${name}\"{}", hint.replacen('"', "\"$", 1))
    }

    /// The map called `name`, which `user` needs.
    fn map(&mut self, name: &str, user: &Word) -> Result<Option<Arc<Map>>> {
        let (name, directive) = match self.maps.get_key_value(name) {
            None => return Ok(None),
            Some((_, MapState::Read(map))) => return Ok(Some(map.clone())),
            Some((_, MapState::Reading)) => {
                return Err(user.fault(format!("the map \"${name}\" depends on itself")));
            }
            Some((&name, &MapState::Unread(directive))) => (name, directive),
        };
        let too_deep = || user.fault(format!("maps are nested past the limit of {MAX_MAP_DEPTH}"));
        if self.depth == MAX_MAP_DEPTH {
            return Err(too_deep());
        }
        self.maps.insert(name, MapState::Reading);
        self.depth += 1;
        let map = Arc::new(Map::read(directive, self)?);
        self.depth -= 1;
        if map.depth > MAX_MAP_DEPTH {
            return Err(too_deep());
        }
        self.maps.insert(name, MapState::Read(map.clone()));
        Ok(Some(map))
    }
}

impl Phase {
    fn described(self) -> &'static str {
        match self {
            Phase::Start => "when a request starts, which is when this is used",
            Phase::Response | Phase::End => "until a request ends, which is after this is used",
        }
    }
}

fn is_fixed(name: &str) -> bool {
    FIXED.iter().any(|(own, ..)| own.eq_ignore_ascii_case(name))
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Splits what follows a `$` into a name, which is empty if there is none, and the rest.
fn split_name(text: &str) -> Option<(&str, &str)> {
    match text.strip_prefix('{') {
        Some(inside) => {
            inside.split_once('}').filter(|(name, _)| !name.is_empty() && name.chars().all(is_name_char))
        }
        None if text.starts_with(|c: char| c.is_ascii_digit()) => Some(text.split_at(1)),
        None => Some(text.split_at(text.find(|c| !is_name_char(c)).unwrap_or(text.len()))),
    }
}
