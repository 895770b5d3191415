//! `location` blocks.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use http::StatusCode;
use regex::bytes::Regex;

use super::block::{self, Block};
use super::error::Result;
use super::http::Reading;
use super::lexer::Word;
use super::pass::Pass;
use super::settings::Settings;
use super::tree::Directive;
use super::values;
use crate::vars::{Names, Phase, Template};

pub(crate) struct Location {
    /// The value of `$route`.
    pub(crate) route: Arc<str>,
    /// Empty for a server's own.
    pub(crate) pattern: Box<str>,
    /// Whether it is a `^~` prefix, which regular expressions do not override.
    pub(crate) is_final: bool,
    pub(crate) settings: Settings,
    pub(crate) action: Action,
    pub(crate) nested: Locations,
}

pub(crate) enum Action {
    NotFound,
    /// A body, or for a redirect its target.
    Return(StatusCode, Option<Template>),
    Proxy(Pass),
}

/// The locations directly inside a server or another location.
#[derive(Default)]
pub(crate) struct Locations {
    pub(crate) exact: HashMap<Box<[u8]>, Location>,
    /// The longest first.
    pub(crate) prefixes: Vec<Location>,
    pub(crate) patterns: Vec<(Regex, Location)>,
}

/// A location's modifier and pattern. The space between them is optional, as in nginx.
pub(crate) fn modifier_and_pattern(directive: &Directive) -> Result<(&'static str, Word)> {
    let mut modifiers = ["=", "^~", "~*", "~", ""].into_iter();
    match &*directive.words {
        [modifier, pattern] => match modifiers.find(|&own| own == &*modifier.text) {
            Some(modifier) => Ok((modifier, pattern.after(0))),
            None => Err(modifier.is_not("a location's modifier: =, ^~, ~ or ~*")),
        },
        [both] => {
            let modifier = modifiers.find(|own| both.text.starts_with(own)).unwrap_or_default();
            Ok((modifier, both.after(modifier.len())))
        }
        _ => Err(directive.miscount(1, 2)),
    }
}

impl Locations {
    pub(super) fn read(
        parent_block: Block<'_>,
        parent: &Location,
        reading: &mut Reading<'_, '_>,
    ) -> Result<Locations> {
        let (mut locations, mut prefixes) = (Locations::default(), HashMap::new());
        for directive in parent_block.all("location") {
            let (modifier, pattern) = modifier_and_pattern(directive)?;
            let location = Location::read(directive, modifier, &pattern, parent, reading)?;
            let same = match modifier {
                "~" | "~*" => {
                    locations.patterns.push((values::regex(&pattern, modifier == "~*")?, location));
                    continue;
                }
                _ if !pattern.text.starts_with('/') => {
                    return Err(pattern.is_not("a path that starts with \"/\""));
                }
                _ if !pattern.text.starts_with(&*parent.pattern) => {
                    return Err(pattern.fault(format!("the location {pattern} is outside the one around it")));
                }
                "=" => locations.exact.insert(pattern.text.as_bytes().into(), location),
                _ => prefixes.insert(pattern.text.clone(), location),
            };
            if same.is_some() {
                return Err(pattern.fault(format!("the location {pattern} is given twice")));
            }
        }
        locations.prefixes = prefixes.into_values().collect();
        locations.prefixes.sort_unstable_by_key(|location| Reverse(location.pattern.len()));
        Ok(locations)
    }
}

impl Location {
    pub(super) fn of_server(
        block: Block<'_>,
        settings: &Settings,
        reading: &mut Reading<'_, '_>,
    ) -> Result<Location> {
        let settings = settings.refined(block, reading)?;
        let action =
            block.one("return")?.map(|directive| read_return(directive, reading.names)).transpose()?;
        Ok(Location {
            route: settings.route.clone().filter(|_| action.is_some()).unwrap_or_default(),
            pattern: Box::default(),
            is_final: false,
            settings,
            action: action.unwrap_or(Action::NotFound),
            nested: Locations::default(),
        })
    }

    fn read(
        directive: &Directive,
        modifier: &str,
        pattern: &Word,
        parent: &Location,
        reading: &mut Reading<'_, '_>,
    ) -> Result<Location> {
        let block = Block::new(directive.body()?, &block::LOCATION)?;
        if let Some(nested) = block.all("location").next().filter(|_| modifier == "=") {
            return Err(nested.fault("a location cannot be inside an exact one"));
        }
        let settings = parent.settings.refined(block, reading)?;
        let proxy = Pass::read(block, modifier, &settings, reading)?.map(Action::Proxy);
        let reply =
            block.one("return")?.map(|directive| read_return(directive, reading.names)).transpose()?;
        let mut location = Location {
            route: settings.route.clone().unwrap_or_else(|| Arc::from(&*pattern.text)),
            pattern: pattern.text.clone(),
            is_final: modifier == "^~",
            settings,
            action: reply.or(proxy).unwrap_or(Action::NotFound),
            nested: Locations::default(),
        };
        location.nested = Locations::read(block, &location, reading)?;
        Ok(location)
    }
}

fn read_return(directive: &Directive, names: &mut Names<'_>) -> Result<Action> {
    let (first, rest) = directive.first_and_rest(2)?;
    let is_url = ["http://", "https://", "$scheme"].iter().any(|start| first.text.starts_with(start));
    let (status, text) = match first.text.parse::<StatusCode>() {
        Ok(status) if !status.is_informational() => (status, rest.first()),
        _ if is_url && rest.is_empty() => (StatusCode::FOUND, Some(first)),
        _ => return Err(first.is_not("a status from 200 to 999, or a URL")),
    };
    Ok(Action::Return(status, text.map(|text| names.template(text, Phase::Start)).transpose()?))
}
