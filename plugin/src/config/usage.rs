//! The `usage` block, which meters what each tenant uses, for billing.
//!
//! A *meter* is one named quantity that is measured for each tenant. It is either a flow, which is an amount
//! that adds up over a day, such as requests, or a stock, which is an amount that is held, such as stored
//! bytes. The totals are kept in the ledger, which is part of the store.
//!
//! A *resource* is one of a tenant's things, such as a bucket. A *template* is an argument that may hold
//! variables, such as `$host$uri`. `Stage::End` says that a template is rendered when the request has ended.

use std::time::Duration;

use shmeter::usage::{LedgerConfig, check_meter_name};

use super::quota::{QuotaConf, check_enforcement};
use super::store::parse_name;
use super::value::ValueRule;
use crate::syntax::{Block, Context, Directive, DirectiveSpec, Result, Word, values};
use crate::vars::{Condition, Stage, Template, VariableRegistry};

pub(super) const DIRECTIVES: &[DirectiveSpec] = &[
    DirectiveSpec::new("usage", &[Context::Top]),
    DirectiveSpec::new("tenant", &[Context::Usage]),
    DirectiveSpec::new("resource", &[Context::Usage]),
    DirectiveSpec::new("flow", &[Context::Usage]),
    DirectiveSpec::new("stock", &[Context::Usage]),
    DirectiveSpec::new("max_tenants", &[Context::Usage]),
    DirectiveSpec::new("max_resources", &[Context::Usage]),
    DirectiveSpec::new("reconcile", &[Context::Usage]),
    DirectiveSpec::new("keep", &[Context::Usage]),
    DirectiveSpec::new("keep_months", &[Context::Usage]),
    DirectiveSpec::new("expect_instances", &[Context::Usage]),
    DirectiveSpec::new("value", &[Context::Meter]),
    DirectiveSpec::new("when", &[Context::Meter]),
];

/// The limit on the number of `flow` and `stock` directives together. Directives that write to the same meter
/// count separately.
const MAX_METERS: usize = 64;
/// The limit on `max_resources`. Redis reads all of a tenant's resources in one call, and serves no other
/// client during that call.
const MAX_RESOURCES: u32 = 100_000;
/// The limit on `keep_months`, which is a hundred years.
const MAX_KEPT_MONTHS: u32 = 1200;
/// The largest amount that the ledger takes.
const MAX_AMOUNT: f64 = ((1_u64 << 53) - 1) as f64;
const DEFAULT_RECONCILE_TICK: Duration = Duration::from_secs(60);
const DEFAULT_RECONCILE_CYCLE: Duration = Duration::from_secs(1800);

/// The settings of the `usage` block. A setting that is `None` takes the default of [`LedgerConfig`].
pub struct UsageConf {
    /// Who is billed for a request. A request whose tenant is empty is not metered.
    pub(crate) tenant: Template,
    /// Which of the tenant's resources a request uses. The template is empty if the conf has no `resource`.
    pub(crate) resource: Template,
    /// One rule for each `flow` and `stock`. Rules that have the same name write to the same meter.
    pub(crate) rules: Vec<MeterRule>,
    pub(crate) quotas: Vec<QuotaConf>,
    /// The limit on the ledger's tenants. Further tenants are metered together as `_overflow`.
    max_tenants: Option<u32>,
    /// The limit on each tenant's resources. Further resources are metered together as `_overflow`.
    max_resources: Option<u32>,
    reconcile: Option<ReconcileSchedule>,
    /// How long the ledger keeps past days, and idle tenants that hold no stock.
    keep: Option<Duration>,
    /// How many past months the ledger keeps.
    keep_months: Option<u32>,
    /// The `instance` names of the hosts that should be in the ledger.
    expected_instances: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MeterKind {
    Flow,
    Stock,
}

/// What one `flow` or `stock` directive writes to its meter for each request.
#[derive(Clone)]
pub(crate) struct MeterRule {
    pub(crate) name: String,
    pub(crate) kind: MeterKind,
    /// The rule applies to the requests for which all of these hold.
    pub(crate) conditions: Vec<Condition>,
    /// The amount to write. `None` stands for 1.
    pub(crate) value: Option<ValueRule>,
}

/// How often the tenants' totals in the ledger are added up afresh from their resources, and corrected if
/// they were wrong. A share of the tenants is checked every `tick`, so that all of them are checked in each
/// `cycle`.
#[derive(Clone, Copy)]
struct ReconcileSchedule {
    tick: Duration,
    cycle: Duration,
}

impl UsageConf {
    /// Reads the `usage` block, if the top level of the conf has one.
    pub(super) fn read(top: Block<'_>, variables: &mut VariableRegistry<'_>) -> Result<Option<UsageConf>> {
        let Some(directive) = top.single("usage")? else {
            check_enforcement(top, &[], None, variables)?;
            return Ok(None);
        };
        let [] = directive.block_args()?;
        let block = top.enter(directive, Context::Usage)?;
        let tenant = block
            .argument("tenant")?
            .ok_or_else(|| directive.error("\"usage\" needs a \"tenant\"").for_lack_of(&["tenant"]))?;

        let mut rules = Vec::new();
        for meter in block.all_of(["flow", "stock"]) {
            let rule = MeterRule::read(block, meter, &rules, variables)?;
            rules.push(rule);
        }
        if rules.is_empty() {
            return Err(directive
                .error("\"usage\" needs a \"flow\" or a \"stock\"")
                .for_lack_of(&["flow", "stock"]));
        }

        let flows = rules.iter().filter(|rule| rule.kind == MeterKind::Flow);
        let flow_names: Vec<&str> = flows.map(|rule| rule.name.as_str()).collect();
        let quotas = QuotaConf::read_all(top, block, &flow_names, variables)?;
        check_enforcement(top, &quotas, Some(tenant), variables)?;

        Ok(Some(UsageConf {
            tenant: variables.compile(tenant, Stage::End)?,
            resource: block
                .value("resource", |word| variables.compile(word, Stage::End))?
                .unwrap_or_default(),
            rules,
            quotas,
            max_tenants: block.value("max_tenants", |word| values::integer(word, 1..=u32::MAX))?,
            max_resources: block.value("max_resources", |word| values::integer(word, 1..=MAX_RESOURCES))?,
            reconcile: block.single("reconcile")?.map(ReconcileSchedule::read).transpose()?,
            keep: block.value("keep", values::positive_time)?,
            keep_months: block.value("keep_months", |word| values::integer(word, 1..=MAX_KEPT_MONTHS))?,
            expected_instances: read_expected_instances(block)?,
        }))
    }

    /// Returns the settings with which the flush keeps the ledger.
    pub(super) fn ledger_config(&self) -> LedgerConfig {
        let mut ledger = LedgerConfig::new().expect_instances(&self.expected_instances);
        if let Some(max) = self.max_tenants {
            ledger = ledger.max_tenants(max);
        }
        if let Some(max) = self.max_resources {
            ledger = ledger.max_resources(max);
        }
        if let Some(schedule) = self.reconcile {
            ledger = ledger.reconcile(schedule.tick, schedule.cycle);
        }
        if let Some(age) = self.keep {
            ledger = ledger.keep(age);
        }
        if let Some(count) = self.keep_months {
            ledger = ledger.keep_months(count);
        }
        ledger
    }

    /// Returns the distinct names of the flows, in the conf's order.
    pub(crate) fn flow_names(&self) -> Vec<String> {
        self.meter_names(MeterKind::Flow)
    }

    /// Returns the distinct names of the stocks, in the conf's order.
    pub(crate) fn stock_names(&self) -> Vec<String> {
        self.meter_names(MeterKind::Stock)
    }

    /// Returns whether the flow called `name` adds exactly 1 for every request that has a tenant.
    pub(crate) fn counts_every_request(&self, name: &str) -> bool {
        let mut rules = self.rules.iter().filter(|rule| rule.name == name);
        match (rules.next(), rules.next()) {
            (Some(rule), None) => rule.conditions.is_empty() && rule.adds_one(),
            _ => false,
        }
    }

    fn meter_names(&self, kind: MeterKind) -> Vec<String> {
        let mut names = Vec::new();
        for rule in &self.rules {
            if rule.kind == kind && !names.contains(&rule.name) {
                names.push(rule.name.clone());
            }
        }
        names
    }
}

impl MeterRule {
    /// Returns whether the rule's amount is always 1.
    pub(crate) fn adds_one(&self) -> bool {
        self.value.as_ref().is_none_or(ValueRule::is_one)
    }

    /// Reads `flow NAME;`, `flow NAME { ... }` or `stock NAME { ... }`. `earlier` are the rules above this
    /// one.
    fn read<'a>(
        usage: Block<'a>,
        directive: &'a Directive,
        earlier: &[MeterRule],
        variables: &mut VariableRegistry<'_>,
    ) -> Result<MeterRule> {
        // A second argument on the same line is probably a misplaced amount, as in `flow bytes $bytes_sent;`,
        // so its error shows the right form. One on a new line suggests a missing `;`, which the count of
        // arguments reports below.
        if directive.arguments.get(1).is_some_and(|amount| !amount.starts_line()) {
            let form = format!("{} NAME {{ value AMOUNT; }}", directive.name.text());
            return Err(directive.error(format!("an amount goes in a block; write this as \"{form}\"")));
        }
        let ([name], block) = if directive.body.is_some() {
            (directive.block_args()?, usage.enter(directive, Context::Meter)?)
        } else {
            (directive.args()?, usage.empty(Context::Meter))
        };
        let kind = if directive.name.text() == "stock" { MeterKind::Stock } else { MeterKind::Flow };

        check_meter_name(name.text()).map_err(|error| name.error(error))?;
        if earlier.iter().any(|other| other.name == name.text() && other.kind != kind) {
            return Err(name.error(format!("{name} cannot be both a flow and a stock")));
        }
        if earlier.len() == MAX_METERS {
            return Err(name.error(format!("there are more than the limit of {MAX_METERS} flows and stocks")));
        }
        let value =
            block.single("value")?.map(|value| read_whole_value(name, value, variables)).transpose()?;
        if value.is_none() && kind == MeterKind::Stock {
            return Err(name.error("a stock needs \"value\"").for_lack_of(&["value"]));
        }
        let conditions = Condition::read_all(block, variables, Stage::End)?;
        Ok(MeterRule { name: name.text().into(), kind, conditions, value })
    }
}

/// Reads the names of every `expect_instances NAME...` in the `usage` block.
fn read_expected_instances(usage: Block<'_>) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for directive in usage.all("expect_instances") {
        for word in directive.args_between(1, Directive::ANY_NUMBER)? {
            names.push(parse_name(word)?);
        }
    }
    Ok(names)
}

/// Reads the `value` of the meter `name`. Refuses a constant that the ledger would refuse for every request,
/// and warns of a value that the ledger would refuse for most.
fn read_whole_value(
    name: &Word,
    directive: &Directive,
    variables: &mut VariableRegistry<'_>,
) -> Result<ValueRule> {
    let (rule, constant) = ValueRule::read(directive, variables)?;
    if directive.arguments.first().is_some_and(|word| rule.gives_fractions(word)) {
        log::warn!(
            "the value of the meter {name} is seldom a whole number, and any other amount is dropped; \
            add round=up, round=down or round=nearest"
        );
    }
    let Some(constant) = constant else {
        return Ok(rule);
    };
    if constant.amount < 0.0 || constant.amount.fract() != 0.0 {
        return Err(constant.word.error("usage is counted in whole numbers, from 0"));
    }
    if constant.amount > MAX_AMOUNT {
        return Err(constant.word.error("an amount of usage can be at most 2^53 - 1"));
    }
    Ok(rule)
}

impl ReconcileSchedule {
    /// Reads `reconcile [tick=TIME] [cycle=TIME]`, which needs at least one of the two options.
    fn read(directive: &Directive) -> Result<ReconcileSchedule> {
        let mut tick = None;
        let mut cycle = None;
        for option in directive.args_between(1, 2)? {
            match (option.parameter("tick"), option.parameter("cycle")) {
                (Some(time), _) if tick.is_none() => tick = Some(values::positive_time(&time)?),
                (_, Some(time)) if cycle.is_none() => cycle = Some(values::positive_time(&time)?),
                _ => {
                    let message = format!("{option} is unexpected; give tick=TIME and cycle=TIME, once each");
                    return Err(option.error(message));
                }
            }
        }
        // If only `tick` is given, and it exceeds the default cycle, the cycle equals the tick. If only
        // `cycle` is given, and it is below the default tick, the tick equals the cycle. So the check below
        // can fail only if both are given.
        let cycle = cycle.unwrap_or(DEFAULT_RECONCILE_CYCLE.max(tick.unwrap_or_default()));
        let tick = tick.unwrap_or(DEFAULT_RECONCILE_TICK.min(cycle));
        if tick > cycle {
            return Err(directive.error("the cycle must be at least one tick"));
        }
        Ok(ReconcileSchedule { tick, cycle })
    }
}
