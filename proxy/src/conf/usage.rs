//! The `usage` block.

use std::time::Duration;

use shmeter::Kind;
use shmeter::usage::{LedgerConfig, check_meter_name};

use super::block::{self, Block};
use super::error::Result;
use super::metrics::read_value;
use super::tree::Directive;
use super::values;
use crate::vars::{Condition, Names, Phase, Template};

const MAX_METERS: usize = 64;
/// A tenant's resources are read in one step, for which Redis serves nobody else.
const MAX_RESOURCES: u32 = 100_000;

/// What is not given is left to [`LedgerConfig`]'s defaults.
pub(crate) struct UsageConf {
    pub(crate) tenant: Template,
    pub(crate) resource: Template,
    /// Those with one name feed one meter.
    pub(crate) meters: Vec<Meter>,
    max_tenants: Option<u32>,
    max_resources: Option<u32>,
    reconcile: Option<(Duration, Duration)>,
    keep: Option<Duration>,
}

#[derive(Clone)]
pub(crate) struct Meter {
    pub(crate) name: String,
    pub(crate) is_stock: bool,
    pub(crate) when: Vec<Condition>,
    /// With its scale. `None` is the number 1.
    pub(crate) value: Option<(Template, f64)>,
}

impl UsageConf {
    pub(super) fn read(directive: &Directive, names: &mut Names<'_>) -> Result<UsageConf> {
        let block = Block::new(directive.block::<0>()?.1, &block::USAGE)?;
        let tenant = block.word("tenant")?.ok_or_else(|| directive.fault("\"usage\" needs a \"tenant\""))?;
        let mut meters = Vec::new();
        for meter in block.any_of(["flow", "stock"]) {
            meters.push(Meter::read(meter, &meters, names)?);
        }
        if meters.is_empty() {
            return Err(directive.fault("\"usage\" needs a \"flow\" or a \"stock\""));
        }
        Ok(UsageConf {
            tenant: names.template(tenant, Phase::End)?,
            resource: block.value("resource", |word| names.template(word, Phase::End))?.unwrap_or_default(),
            meters,
            max_tenants: block.value("max_tenants", |word| values::whole(word, 1..=u32::MAX))?,
            max_resources: block.value("max_resources", |word| values::whole(word, 1..=MAX_RESOURCES))?,
            reconcile: block.one("reconcile")?.map(read_reconcile).transpose()?,
            keep: block.value("keep", values::positive_time)?,
        })
    }

    pub(crate) fn ledger(&self) -> LedgerConfig {
        let mut ledger = self.max_tenants.into_iter().fold(LedgerConfig::new(), LedgerConfig::max_tenants);
        ledger = self.max_resources.into_iter().fold(ledger, LedgerConfig::max_resources);
        ledger =
            self.reconcile.into_iter().fold(ledger, |ledger, (tick, cycle)| ledger.reconcile(tick, cycle));
        self.keep.into_iter().fold(ledger, LedgerConfig::keep)
    }

    /// The names of the stocks, or of the flows, in the conf's order.
    pub(crate) fn names(&self, of_stocks: bool) -> Vec<String> {
        let mut names = Vec::new();
        for meter in self.meters.iter().filter(|meter| meter.is_stock == of_stocks) {
            if !names.contains(&meter.name) {
                names.push(meter.name.clone());
            }
        }
        names
    }
}

impl Meter {
    fn read(directive: &Directive, earlier: &[Meter], names: &mut Names<'_>) -> Result<Meter> {
        if directive.words.get(1).is_some_and(|amount| !amount.leads) {
            let form = format!("{} NAME {{ value AMOUNT; }}", directive.name.text);
            return Err(directive.fault(format!("an amount goes in a block; write this as \"{form}\"")));
        }
        let ([name], body) =
            if directive.body.is_some() { directive.block()? } else { (directive.args()?, &[][..]) };
        let (block, is_stock) = (Block::new(body, &block::METER)?, &*directive.name.text == "stock");
        check_meter_name(&name.text).map_err(|error| name.fault(error))?;
        if earlier.iter().any(|other| other.name == *name.text && other.is_stock != is_stock) {
            return Err(name.fault(format!("{name} cannot be both a flow and a stock")));
        } else if earlier.len() == MAX_METERS {
            return Err(name.fault(format!("there are more than the limit of {MAX_METERS} flows and stocks")));
        }
        let value = block.one("value")?.map(|value| read_value(value, Kind::Gauge, names)).transpose()?;
        match (&value, block.one("value")?.and_then(|value| value.words.first())) {
            (None, _) if is_stock => return Err(name.fault("a stock needs \"value\"")),
            (Some((template, scale)), Some(word)) if template.is_literal() && !word.text.is_empty() => {
                let amount = scaled(values::number(word)?, *scale);
                if amount < 0.0 || amount.fract() != 0.0 {
                    return Err(word.fault("usage is counted in whole numbers, from 0"));
                }
            }
            _ => {}
        }
        let when =
            block.all("when").map(|when| Condition::read(when, names, Phase::End)).collect::<Result<_>>()?;
        Ok(Meter { name: name.text.to_string(), is_stock, when, value })
    }
}

/// The product, as the whole number that it is but for rounding: 0.000123 times a million is 123.
pub(crate) fn scaled(value: f64, scale: f64) -> f64 {
    let product = value * scale;
    let is_whole = scale != 1.0 && (product - product.round()).abs() <= 4.0 * f64::EPSILON * product.abs();
    if is_whole { product.round() } else { product }
}

fn read_reconcile(directive: &Directive) -> Result<(Duration, Duration)> {
    let (mut tick, mut cycle) = (None, None);
    for word in directive.args_between(1, 2)? {
        match (word.parameter("tick"), word.parameter("cycle")) {
            (Some(time), _) if tick.is_none() => tick = Some(values::positive_time(&time)?),
            (_, Some(time)) if cycle.is_none() => cycle = Some(values::positive_time(&time)?),
            _ => {
                return Err(
                    word.fault(format!("{word} is unexpected; give tick=TIME and cycle=TIME, once each"))
                );
            }
        }
    }
    let cycle = cycle.unwrap_or(Duration::from_secs(1800).max(tick.unwrap_or_default()));
    match tick.unwrap_or(Duration::from_secs(60).min(cycle)) {
        tick if tick > cycle => Err(directive.fault("the cycle must be at least one tick")),
        tick => Ok((tick, cycle)),
    }
}
