//! `proxy_cookie_domain`, `proxy_cookie_path` and `proxy_cookie_flags`: rewriting an upstream's `Set-Cookie`.

use std::borrow::Cow;
use std::sync::Arc;

use shmeter_pingora::syntax::values::Case;
use shmeter_pingora::syntax::{self, Directive};
use shmeter_pingora::vars::{Stage, Template, VariableRegistry};

use super::substitution::{Pattern, Substitution};
use crate::http::Request;

/// What a flag does to one attribute of a cookie.
#[derive(Clone, Copy)]
enum Change {
    /// Adds the attribute, with this value if there is one.
    Set(Option<&'static str>),
    Remove,
}

/// Each flag of `proxy_cookie_flags`, with the attribute that it changes. If a rule has several flags for one
/// attribute, the first in this table applies.
const FLAGS: [(&str, &str, Change); 8] = [
    ("secure", "Secure", Change::Set(None)),
    ("nosecure", "Secure", Change::Remove),
    ("httponly", "HttpOnly", Change::Set(None)),
    ("nohttponly", "HttpOnly", Change::Remove),
    ("samesite=strict", "SameSite", Change::Set(Some("Strict"))),
    ("samesite=lax", "SameSite", Change::Set(Some("Lax"))),
    ("samesite=none", "SameSite", Change::Set(Some("None"))),
    ("nosamesite", "SameSite", Change::Remove),
];

/// A block's rules for cookies. In each list, the first rule that matches applies.
#[derive(Clone, Default)]
pub(super) struct CookieRules {
    pub(super) domains: Arc<[Substitution]>,
    pub(super) paths: Arc<[Substitution]>,
    pub(super) flags: Arc<[FlagRule]>,
}

/// One `proxy_cookie_flags COOKIE FLAG...`.
pub(super) struct FlagRule {
    cookie: Pattern,
    flags: Vec<Template>,
}

impl FlagRule {
    pub(super) fn read(
        directive: &Directive,
        variables: &mut VariableRegistry<'_>,
    ) -> syntax::Result<FlagRule> {
        directive.args_between(2, 4)?;
        let (cookie, words) = directive.first_arg_and_rest(4)?;
        let mut flags = Vec::new();
        for word in words {
            // A misspelt flag would leave a cookie without the protection that the conf means it to have.
            let is_known = FLAGS.iter().any(|(flag, ..)| flag.eq_ignore_ascii_case(word.text()));
            if !is_known && !word.has_variable() {
                return Err(word.expected(&format!("one of {}", FLAGS.map(|(flag, ..)| flag).join(", "))));
            }
            flags.push(variables.compile(word, Stage::Response)?);
        }
        Ok(FlagRule { cookie: Pattern::read(cookie, Case::Insensitive, variables)?, flags })
    }
}

impl CookieRules {
    pub(super) fn is_empty(&self) -> bool {
        self.domains.is_empty() && self.paths.is_empty() && self.flags.is_empty()
    }

    /// Returns the new value of a `Set-Cookie`, or `None` if no rule applies to it.
    pub(super) fn rewrite(&self, request: &mut Request, header: &[u8]) -> pingora::Result<Option<Vec<u8>>> {
        let Some(mut cookie) = Cookie::parse(header) else { return Ok(None) };
        let mut has_changed = false;
        for attribute in &mut cookie.attributes {
            if let Some(value) = self.new_value(request, attribute)? {
                attribute.value = Some(value.into());
                has_changed = true;
            }
        }
        for rule in self.flags.iter() {
            if rule.cookie.matches_name(request, cookie.pair.name)? {
                let flags: Vec<_> = rule.flags.iter().map(|flag| flag.render(&request.scope())).collect();
                has_changed |= cookie.apply_flags(&flags);
                break;
            }
        }
        Ok(has_changed.then(|| cookie.to_bytes()))
    }

    fn new_value(&self, request: &mut Request, attribute: &Pair<'_>) -> pingora::Result<Option<Vec<u8>>> {
        let Some(value) = &attribute.value else { return Ok(None) };
        let is_domain = attribute.is_named("domain");
        if !is_domain && !attribute.is_named("path") {
            return Ok(None);
        }
        let rules = if is_domain { &self.domains } else { &self.paths };
        for rule in rules.iter() {
            let replaced =
                if is_domain { rule.apply_to_domain(request, value)? } else { rule.apply(request, value)? };
            if replaced.is_some() {
                return Ok(replaced);
            }
        }
        Ok(None)
    }
}

/// The value of a `Set-Cookie`, taken apart.
pub(super) struct Cookie<'a> {
    /// The cookie's own name and value.
    pair: Pair<'a>,
    attributes: Vec<Pair<'a>>,
}

/// `NAME` or `NAME=VALUE`.
struct Pair<'a> {
    name: &'a [u8],
    value: Option<Cow<'a, [u8]>>,
}

impl<'a> Pair<'a> {
    fn parse(text: &'a [u8]) -> Pair<'a> {
        let mut parts = text.splitn(2, |&byte| byte == b'=').map(<[u8]>::trim_ascii);
        Pair { name: parts.next().unwrap_or_default(), value: parts.next().map(Cow::from) }
    }

    fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name.as_bytes())
    }

    fn append_to(&self, output: &mut Vec<u8>) {
        output.extend_from_slice(self.name);
        if let Some(value) = &self.value {
            output.push(b'=');
            output.extend_from_slice(value);
        }
    }
}

impl<'a> Cookie<'a> {
    /// Returns `None` if `header` does not start with `NAME=VALUE`.
    pub(super) fn parse(header: &'a [u8]) -> Option<Cookie<'a>> {
        let mut pairs = header.split(|&byte| byte == b';').map(Pair::parse);
        let pair = pairs.next().filter(|pair| pair.value.is_some())?;
        Some(Cookie { pair, attributes: pairs.collect() })
    }

    /// Applies those of `flags` that are in [`FLAGS`], and returns whether there were any.
    pub(super) fn apply_flags(&mut self, flags: &[impl AsRef<[u8]>]) -> bool {
        let mut changed_attributes = Vec::new();
        for (flag, attribute, change) in FLAGS {
            let is_given = flags.iter().any(|given| given.as_ref().eq_ignore_ascii_case(flag.as_bytes()));
            if is_given && !changed_attributes.contains(&attribute) {
                changed_attributes.push(attribute);
                match change {
                    Change::Set(value) => self.set(attribute, value),
                    Change::Remove => self.attributes.retain(|pair| !pair.is_named(attribute)),
                }
            }
        }
        !changed_attributes.is_empty()
    }

    fn set(&mut self, name: &'static str, value: Option<&'static str>) {
        let new_pair = || Pair { name: name.as_bytes(), value: value.map(|value| value.as_bytes().into()) };
        if !self.attributes.iter().any(|pair| pair.is_named(name)) {
            self.attributes.push(new_pair());
        }
        let Some(value) = value else { return };
        for pair in self.attributes.iter_mut().filter(|pair| pair.is_named(name)) {
            if !pair.value.as_ref().is_some_and(|old| old.eq_ignore_ascii_case(value.as_bytes())) {
                *pair = new_pair();
            }
        }
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut output = Vec::new();
        self.pair.append_to(&mut output);
        for attribute in &self.attributes {
            output.extend_from_slice(b"; ");
            attribute.append_to(&mut output);
        }
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_flags(header: &str, flags: &[&str]) -> String {
        let mut cookie = Cookie::parse(header.as_bytes()).unwrap();
        cookie.apply_flags(flags);
        String::from_utf8(cookie.to_bytes()).unwrap()
    }

    #[test]
    fn flags_add_replace_and_remove_attributes() {
        assert_eq!(with_flags("a=b", &["samesite=lax", "secure"]), "a=b; Secure; SameSite=Lax");
        assert_eq!(
            with_flags("a=b;secure ; samesite", &["secure", "samesite=none"]),
            "a=b; secure; SameSite=None"
        );
        assert_eq!(with_flags("secure=1; Secure; HttpOnly", &["nosecure", "unknown"]), "secure=1; HttpOnly");
    }

    #[test]
    fn any_cookie_gets_its_flags_and_keeps_its_value() {
        let pieces = ["a", "=", ";", " ", "\t", "Secure", "samesite", "lax", "\"", "é"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let header: String =
                (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let Some(before) = Cookie::parse(header.as_bytes()) else { continue };
            let rewritten = with_flags(&header, &["nosecure", "samesite=strict"]);
            let after = Cookie::parse(rewritten.as_bytes()).unwrap();
            assert_eq!((after.pair.name, &after.pair.value), (before.pair.name, &before.pair.value));
            assert!(rewritten.contains("; SameSite=Strict"), "{header}");
            assert!(!after.attributes.iter().any(|pair| pair.is_named("secure")), "{header}");
        }
    }
}
