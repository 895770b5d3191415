//! Choosing the location for a path, by nginx's rules.
//!
//! 1. An exact location (`= /path`) wins at once.
//! 2. Otherwise the longest matching prefix is remembered, and the locations nested in that prefix are
//!    searched.
//! 3. Unless the prefix was written with `^~`, the regular expressions are tried in the conf's order. The
//!    first that matches wins over the prefix.

mod prefix_map;

use std::collections::HashMap;

use shmeter_pingora::syntax::{Regex, TooCostly};

use self::prefix_map::PrefixMap;
use super::location::Location;

/// How a location's pattern is compared with a path.
pub(crate) enum LocationKind {
    /// `location = /path`.
    Exact,
    /// `location /prefix`.
    Prefix,
    /// `location ^~ /prefix`, which the regular expressions beside it do not override.
    PreferredPrefix,
    /// `location ~ REGEX` or `location ~* REGEX`.
    Regex(Regex),
    /// `location @NAME`, which no path matches. Only an internal redirect reaches it.
    Named,
}

/// The locations that are directly inside a server or another location.
#[derive(Default)]
pub(crate) struct LocationTree {
    exact: HashMap<Box<[u8]>, Location>,
    prefixes: PrefixMap<PrefixNode>,
    regexes: Vec<RegexNode>,
    /// Only a server has named locations. The keys start with `@`.
    named: HashMap<Box<[u8]>, Location>,
}

struct PrefixNode {
    /// Whether the prefix was written with `^~`, so that this level's regular expressions are not tried.
    is_preferred: bool,
    /// Boxing the location keeps the nodes small, so that a search touches less memory.
    location: Box<Location>,
    nested: Box<LocationTree>,
}

struct RegexNode {
    regex: Regex,
    location: Location,
    nested: LocationTree,
}

/// The result of a search for a path.
#[derive(Default)]
pub(super) struct LocationMatch<'a> {
    /// `None` if no location matches.
    pub(super) location: Option<&'a Location>,
    /// The location's prefix, if the path is that prefix without its final slash. The request is then to be
    /// redirected to this prefix.
    pub(super) path_with_slash: Option<&'a str>,
    /// The regular expressions with groups that matched on the way to the location, from the outermost. The
    /// caller sets variables such as `$1` from them.
    pub(super) regexes: Vec<&'a Regex>,
}

/// Whether the regular expressions of the enclosing levels may still override what a search has found.
#[derive(PartialEq, Eq)]
enum Outcome {
    Final,
    MayBeOverridden,
}

impl LocationTree {
    /// Adds a location with the locations that are `nested` in it. Returns `false` if this level already has
    /// the same name or exact path, or the same prefix with or without `^~`. A regular expression may be repeated.
    ///
    /// `nested` is dropped for an exact or named location, inside which a conf may not put other locations.
    #[must_use]
    pub(crate) fn insert(
        &mut self,
        kind: LocationKind,
        pattern: &str,
        location: Location,
        nested: LocationTree,
    ) -> bool {
        let is_preferred = match kind {
            LocationKind::Exact => return self.exact.insert(pattern.as_bytes().into(), location).is_none(),
            LocationKind::Named => return self.named.insert(pattern.as_bytes().into(), location).is_none(),
            LocationKind::Regex(regex) => {
                self.regexes.push(RegexNode { regex, location, nested });
                return true;
            }
            LocationKind::Prefix => false,
            LocationKind::PreferredPrefix => true,
        };
        let node = PrefixNode { is_preferred, location: Box::new(location), nested: Box::new(nested) };
        self.prefixes.insert(pattern, node)
    }

    /// Finds the location for a normalized `path`.
    pub(super) fn find(&self, path: &[u8]) -> Result<LocationMatch<'_>, TooCostly> {
        let mut found = LocationMatch::default();
        self.search(path, &mut found)?;
        Ok(found)
    }

    /// Finds the location called `name`, which starts with `@`.
    pub(super) fn find_named(&self, name: &[u8]) -> Option<&Location> {
        self.named.get(name)
    }

    /// Improves `found` with the best location at this level or below, if any matches.
    fn search<'a>(&'a self, path: &[u8], found: &mut LocationMatch<'a>) -> Result<Outcome, TooCostly> {
        if let Some(location) = self.exact.get(path) {
            found.location = Some(location);
            return Ok(Outcome::Final);
        }

        let longest = self.prefixes.longest_prefix(path);
        let is_whole_path = longest.is_some_and(|(prefix, _)| prefix.len() == path.len());
        // As in nginx, a request for `/app` is redirected to a location `/app/` that has `proxy_pass`, unless a
        // location has the prefix `/app` itself.
        if !is_whole_path
            && let Some((prefix, node)) = self.prefixes.with_slash_added(path)
            && node.location.redirects_to_slash
        {
            found.location = Some(&node.location);
            found.path_with_slash = Some(prefix);
            return Ok(Outcome::Final);
        }

        if let Some((_, node)) = longest {
            found.location = Some(&node.location);
            let outcome = node.nested.search(path, found)?;
            if outcome == Outcome::Final || node.is_preferred {
                return Ok(outcome);
            }
        }

        for node in &self.regexes {
            if !node.regex.is_match(path)? {
                continue;
            }
            found.location = Some(&node.location);
            if node.regex.has_groups() {
                found.regexes.push(&node.regex);
            }
            node.nested.search(path, found)?;
            return Ok(Outcome::Final);
        }
        Ok(Outcome::MayBeOverridden)
    }
}
