//! The `quota` blocks of the `usage` block, and the arguments of the `enforce_quota` directives that name them.
//!
//! A *template* is an argument that may hold variables. A quota is checked before its request is served, so its
//! templates are compiled for `Stage::Start`.

use shmeter::usage::{QuotaPeriod, check_quota_name};

use crate::syntax::{Block, Context, Directive, DirectiveSpec, Result, Word, did_you_mean};
use crate::vars::{Stage, Template, VariableRegistry};

pub(super) const DIRECTIVES: &[DirectiveSpec] = &[
    DirectiveSpec::new("quota", &[Context::Usage]),
    DirectiveSpec::new("flow", &[Context::Quota]),
    DirectiveSpec::new("limit", &[Context::Quota]),
    DirectiveSpec::new("period", &[Context::Quota]),
];

const MAX_QUOTAS: usize = 64;

/// One `quota` block.
#[derive(Clone)]
pub(crate) struct QuotaConf {
    pub(crate) name: String,
    pub(crate) flow: String,
    pub(crate) period: QuotaPeriod,
    /// This is empty if the conf leaves the limit to a writer that has no conf, such as OpenResty.
    pub(crate) limit: Template,
}

/// What the text of a `limit` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    Off,
    At(u64),
}

impl Limit {
    /// Returns `None` unless `text` is `off` or a whole number.
    pub(crate) fn parse(text: &[u8]) -> Option<Limit> {
        if text == b"off" {
            return Some(Limit::Off);
        }
        // Rust's parser would also take a leading `+`.
        if !text.first()?.is_ascii_digit() {
            return None;
        }
        str::from_utf8(text).ok()?.parse().ok().map(Limit::At)
    }

    pub(crate) fn amount(self) -> Option<u64> {
        match self {
            Limit::Off => None,
            Limit::At(amount) => Some(amount),
        }
    }
}

impl QuotaConf {
    /// Reads the quotas of the `usage` block, whose flows are called `flows`.
    pub(super) fn read_all(
        top: Block<'_>,
        usage: Block<'_>,
        flows: &[&str],
        variables: &mut VariableRegistry<'_>,
    ) -> Result<Vec<QuotaConf>> {
        let needs_limit = top.all("http").next().is_some();
        let mut quotas: Vec<QuotaConf> = Vec::new();
        for directive in usage.all("quota") {
            let [name] = directive.block_args()?;
            check_name(name, &quotas)?;
            let block = usage.enter(directive, Context::Quota)?;
            let lacks = |names: &'static [&'static str; 1]| {
                directive.error(format!("a quota needs a \"{}\"", names[0])).for_lack_of(names)
            };

            let flow = block.argument("flow")?.ok_or_else(|| lacks(&["flow"]))?;
            if !flows.contains(&flow.text()) {
                let hint = did_you_mean(flow.text(), flows.iter().copied());
                let message = format!("the \"usage\" block has no flow {flow}{hint}");
                return Err(flow.error(message).for_undefined(flow.text(), &["flow"]));
            }
            let period = block.value("period", parse_period)?.ok_or_else(|| lacks(&["period"]))?;
            let limit = block.value("limit", |word| compile_limit(word, variables))?;
            if limit.is_none() && needs_limit {
                return Err(lacks(&["limit"]));
            }
            let limit = limit.unwrap_or_default();
            quotas.push(QuotaConf { name: name.text().into(), flow: flow.text().into(), period, limit });
        }
        Ok(quotas)
    }

    /// Returns the limit, if it is the same for every tenant.
    pub(crate) fn fixed_limit(&self) -> Option<Limit> {
        Limit::parse(self.limit.literal()?.as_bytes())
    }
}

fn check_name(name: &Word, earlier: &[QuotaConf]) -> Result<()> {
    check_quota_name(name.text()).map_err(|error| name.error(error))?;
    if matches!(name.text(), "off" | "dry_run") {
        return Err(
            name.error(format!("a quota cannot be called {name}, which \"enforce_quota\" gives a meaning"))
        );
    }
    if earlier.iter().any(|quota| quota.name == name.text()) {
        return Err(name.error(format!("the quota {name} is given twice")));
    }
    if earlier.len() == MAX_QUOTAS {
        return Err(name.error(format!("there are more than the limit of {MAX_QUOTAS} quotas")));
    }
    Ok(())
}

fn parse_period(word: &Word) -> Result<QuotaPeriod> {
    match word.text() {
        "day" => Ok(QuotaPeriod::Day),
        "month" => Ok(QuotaPeriod::Month),
        _ => Err(word.expected("\"day\" or \"month\"")),
    }
}

fn compile_limit(word: &Word, variables: &mut VariableRegistry<'_>) -> Result<Template> {
    let template = compile_before_serving(word, "limit", variables)?;
    if template.is_literal() && Limit::parse(word.text().as_bytes()).is_none() {
        return Err(word.expected("a whole number, \"off\", or a variable"));
    }
    Ok(template)
}

/// Compiles the `role`, which is the tenant or the limit, and fails if it has no value until the response.
fn compile_before_serving(word: &Word, role: &str, variables: &mut VariableRegistry<'_>) -> Result<Template> {
    // Any other mistake, such as an unknown variable, gets its own message here.
    variables.compile(word, Stage::End)?;
    variables.compile(word, Stage::Start).map_err(|_| {
        word.error(format!(
            "the {role} {word} is not known until the response, and a quota is checked before that; take it from \
             \"auth_request_set\", a \"map\" or a JWT's claim"
        ))
    })
}

/// The arguments of `enforce_quota NAME... [dry_run]` or `enforce_quota off`.
pub struct EnforceQuotaArgs<'a> {
    /// The names of the quotas. There are none for `off`.
    pub names: &'a [Word],
    /// Whether requests over a quota are served all the same.
    pub is_dry_run: bool,
}

impl<'a> EnforceQuotaArgs<'a> {
    /// Reads the arguments. Whether the quotas exist is checked when the `usage` block is read.
    pub fn read(directive: &'a Directive) -> Result<EnforceQuotaArgs<'a>> {
        let (names, is_dry_run) = match directive.args_between(1, Directive::ANY_NUMBER)? {
            [only] if only.text() == "off" => return Ok(EnforceQuotaArgs { names: &[], is_dry_run: false }),
            [names @ .., last] if last.text() == "dry_run" && !names.is_empty() => (names, true),
            names => (names, false),
        };
        if let Some(word) = names.iter().find(|name| matches!(name.text(), "off" | "dry_run")) {
            return Err(
                word.error("write this as \"enforce_quota NAME... [dry_run]\" or \"enforce_quota off\"")
            );
        }
        Ok(EnforceQuotaArgs { names, is_dry_run })
    }
}

/// Checks that each `enforce_quota` in or below `block` names only `quotas`, and that the `usage` block's `tenant`
/// is known in time for it.
pub(super) fn check_enforcement(
    block: Block<'_>,
    quotas: &[QuotaConf],
    tenant: Option<&Word>,
    variables: &mut VariableRegistry<'_>,
) -> Result<()> {
    for directive in block.all("enforce_quota") {
        for name in EnforceQuotaArgs::read(directive)?.names {
            if !quotas.iter().any(|quota| quota.name == name.text()) {
                let hint = did_you_mean(name.text(), quotas.iter().map(|quota| quota.name.as_str()));
                let message = format!("there is no quota {name} in the \"usage\" block{hint}");
                return Err(name.error(message).for_lack_elsewhere_of(&["quota", "usage"]));
            }
            if let Some(tenant) = tenant {
                compile_before_serving(tenant, "tenant", variables)?;
            }
        }
    }
    block.inner_blocks().try_for_each(|inner| check_enforcement(inner, quotas, tenant, variables))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_off_or_plain_digits() {
        assert_eq!(Limit::parse(b"off"), Some(Limit::Off));
        assert_eq!(Limit::parse(b"0"), Some(Limit::At(0)));
        for text in ["", "+1", "-1", "1.5", "1e3", "1k", " 1", "1, 1", "OFF", "18446744073709551616"] {
            assert_eq!(Limit::parse(text.as_bytes()), None, "{text:?}");
        }
    }
}
