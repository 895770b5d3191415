//! Reading `location` blocks into the tree in which each request's location is looked up.

use shmeter_pingora::syntax::values::{self, Case};
use shmeter_pingora::syntax::{Block, ConfigSnapshot, Context, Directive, DirectiveSpec, Result, Word};

use super::limit_except::build_location;
use super::settings::BlockSettings;
use crate::http::{LoadContext, LocationKind, LocationPattern, LocationTree};

pub(super) const DIRECTIVES: &[DirectiveSpec] =
    &[DirectiveSpec::new("location", &[Context::Server, Context::Location])];

/// The words that may precede a location's pattern. `~*` comes before `~`, because the first that fits is
/// used. The empty string stands for no modifier, and fits any pattern.
const MODIFIERS: [&str; 5] = ["=", "^~", "~*", "~", ""];

/// Reads the `location`s that are directly inside `parent_block`, which is a `server` or a `location`.
///
/// `parent_pattern` is the pattern of the enclosing location, and is empty for a server.
pub(super) fn read_locations(
    parent_block: Block<'_>,
    parent_settings: &BlockSettings,
    parent_pattern: &str,
    context: &mut LoadContext<'_, '_>,
) -> Result<LocationTree> {
    let mut tree = LocationTree::default();
    for directive in parent_block.all("location") {
        let (kind, pattern) = read_kind_and_pattern(directive)?;
        let is_regex = matches!(kind, LocationKind::Regex(_));
        let is_named = matches!(kind, LocationKind::Named);
        let block = parent_block.enter(directive, Context::Location)?;
        if let Some(nested) = block.all("location").next() {
            match kind {
                LocationKind::Exact => return Err(nested.error("a location cannot be inside an exact one")),
                LocationKind::Named => return Err(nested.error("a location cannot be inside a named one")),
                _ => {}
            }
        }
        if is_named && parent_block.context() != Context::Server {
            return Err(pattern.error("a named location must be directly in a \"server\""));
        }
        if !is_regex && !is_named {
            check_path(&pattern, parent_pattern, context.snapshot)?;
        }

        // `merged` calls each feature's module to read its directives in this block. Some modules need the
        // pattern, and find it in `context.location`. For example, `proxy_pass` replaces the part of a
        // request's path that the pattern matched.
        context.location = LocationPattern { text: pattern.text().into(), is_regex, is_named };
        let settings = parent_settings.merged(block, context)?;

        // The pattern is the location's `$route`, unless a `route` directive applies.
        let mut location = build_location(block, &settings, pattern.text(), context)?;
        // As in nginx, an `if` is a location of its own, with the settings of this one and its own on top.
        for condition in block.all("if") {
            let branch = settings.merged(block.enter(condition, Context::LocationIf)?, context)?;
            location.branches.push(build_location(block, &branch, pattern.text(), context)?);
        }
        context.location = LocationPattern::default();

        let nested = read_locations(block, &settings, pattern.text(), context)?;
        let is_new = tree.insert(kind, pattern.text(), location, nested);
        if !is_new {
            return Err(pattern.error(format!("the location {pattern} is given twice")));
        }
    }
    Ok(tree)
}

/// Reads the arguments of `location [MODIFIER] PATTERN`. As in nginx, the space after the modifier is
/// optional.
pub(super) fn read_kind_and_pattern(directive: &Directive) -> Result<(LocationKind, Word)> {
    let (modifier, pattern) = match &*directive.arguments {
        [modifier, pattern] if MODIFIERS.contains(&modifier.text()) => (modifier.text(), pattern.clone()),
        [modifier, _] => return Err(modifier.expected("a location's modifier: =, ^~, ~ or ~*")),
        [joined] => {
            let modifier = MODIFIERS
                .into_iter()
                .find(|modifier| joined.text().starts_with(modifier))
                .unwrap_or_default();
            (modifier, joined.skip_bytes(modifier.len()))
        }
        // The directive takes 1 or 2 arguments.
        _ => return Err(directive.wrong_argument_count(1, 2)),
    };
    let kind = match modifier {
        "=" => LocationKind::Exact,
        "^~" => LocationKind::PreferredPrefix,
        "~" => LocationKind::Regex(values::regex(&pattern, Case::Sensitive)?),
        "~*" => LocationKind::Regex(values::regex(&pattern, Case::Insensitive)?),
        _ if pattern.text().starts_with('@') => LocationKind::Named,
        _ => LocationKind::Prefix,
    };
    Ok((kind, pattern))
}

/// Refuses an exact or prefix location whose path does not start with `parent_pattern`. If the
/// enclosing location is a regular expression, its text is compared literally too. So a path inside `location
/// ~ ^/a` is always refused.
fn check_path(pattern: &Word, parent_pattern: &str, snapshot: &ConfigSnapshot) -> Result<()> {
    if pattern.text().is_empty() {
        return Err(pattern.expected("a path that starts with \"/\""));
    }
    // nginx accepts such a location too, and only an internal redirect can reach it.
    if !pattern.text().starts_with('/') && snapshot.is_live() {
        log::warn!("the location {pattern} does not start with \"/\", so no client's request matches it");
    }
    if !pattern.text().starts_with(parent_pattern) {
        return Err(pattern.error(format!("the location {pattern} is outside the one around it")));
    }
    Ok(())
}
