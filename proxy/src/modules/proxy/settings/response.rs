//! The directives that change an upstream's response on its way to the client.

use http::HeaderName;
use shmeter_pingora::syntax::{Directive, Result, values};

use super::super::cookies::FlagRule;
use super::super::redirects::RedirectRule;
use super::super::response::ResponseRules;
use super::super::substitution::Substitution;
use super::family::FamilyBlock;
use crate::http::LoadContext;

/// The headers that `proxy_ignore_headers` may name. nginx acts on the others in its cache, its buffering, its
/// rate limit and its recoding. shmeter always ignores those.
const IGNORABLE_HEADERS: [&str; 9] = [
    "X-Accel-Redirect",
    "X-Accel-Expires",
    "X-Accel-Limit-Rate",
    "X-Accel-Buffering",
    "X-Accel-Charset",
    "Expires",
    "Cache-Control",
    "Set-Cookie",
    "Vary",
];

pub(super) fn merge(
    rules: &mut ResponseRules,
    block: FamilyBlock<'_>,
    context: &mut LoadContext<'_, '_>,
) -> Result<()> {
    block.merge_list("proxy_hide_header", &mut rules.hidden_headers, parse_header_name)?;
    block.merge_list("proxy_pass_header", &mut rules.passed_headers, parse_header_name)?;
    block.merge_value("proxy_intercept_errors", &mut rules.intercepts_errors, values::switch)?;
    block.merge_value("proxy_accel_redirect", &mut rules.allows_accel_redirect, values::switch)?;
    merge_ignored_headers(rules, block)?;

    let variables = &mut *context.variables;
    block.merge_list_or_off("proxy_redirect", &mut rules.redirects, |directive| {
        RedirectRule::read(directive, variables)
    })?;
    block.merge_list_or_off("proxy_cookie_domain", &mut rules.cookies.domains, |directive| {
        Substitution::read_for_domain(directive, variables)
    })?;
    block.merge_list_or_off("proxy_cookie_path", &mut rules.cookies.paths, |directive| {
        Substitution::read(directive, variables)
    })?;
    block.merge_list_or_off("proxy_cookie_flags", &mut rules.cookies.flags, |directive| {
        FlagRule::read(directive, variables)
    })
}

fn parse_header_name(directive: &Directive) -> Result<HeaderName> {
    let [name] = directive.args()?;
    values::header_name(name)
}

fn merge_ignored_headers(rules: &mut ResponseRules, block: FamilyBlock<'_>) -> Result<()> {
    let directives = block.all("proxy_ignore_headers");
    if !directives.is_empty() {
        rules.ignores_accel_redirect = false;
    }
    for directive in directives {
        for name in directive.args_between(1, Directive::ANY_NUMBER)? {
            if !IGNORABLE_HEADERS.iter().any(|known| known.eq_ignore_ascii_case(name.text())) {
                return Err(name.expected(&format!("one of {}", IGNORABLE_HEADERS.join(", "))));
            }
            rules.ignores_accel_redirect |= name.text().eq_ignore_ascii_case("X-Accel-Redirect");
        }
    }
    Ok(())
}
