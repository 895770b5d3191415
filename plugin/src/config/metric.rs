//! One `counter`, `gauge`, `histogram`, `summary` or `event` block inside `metrics`.
//!
//! A block both declares a metric and gives a rule for writing the metric from a request. Several blocks may
//! have the same name. They then share the metric, and each contributes its rule.
//!
//! A *template* is an argument that may hold variables, such as `$host$uri`. A `Spec` is the `shmeter`
//! library's description of a metric. A `Word` is a directive's name or one argument, with its place in the
//! conf.

use std::collections::HashMap;
use std::time::Duration;

use shmeter::{Kind, Spec};

use super::value::ValueRule;
use crate::syntax::Context::{self, Counter, Event, Gauge, Histogram, Metrics, Summary};
use crate::syntax::{Block, Directive, DirectiveSpec, Result, Word, values};
use crate::vars::{Condition, Stage, Template, VariableRegistry};

/// The blocks of the metrics that have series. An `event` has none, because each occurrence is stored
/// separately.
const WITH_SERIES: &[Context] = &[Counter, Gauge, Histogram, Summary];
const ANY_METRIC: &[Context] = &[Counter, Gauge, Histogram, Summary, Event];

pub(super) const DIRECTIVES: &[DirectiveSpec] = &[
    DirectiveSpec::new("counter", &[Metrics]),
    DirectiveSpec::new("gauge", &[Metrics]),
    DirectiveSpec::new("histogram", &[Metrics]),
    DirectiveSpec::new("summary", &[Metrics]),
    DirectiveSpec::new("event", &[Metrics]),
    DirectiveSpec::new("help", ANY_METRIC),
    DirectiveSpec::new("when", ANY_METRIC),
    DirectiveSpec::new("flush", ANY_METRIC),
    DirectiveSpec::new("label", WITH_SERIES),
    DirectiveSpec::new("value", WITH_SERIES),
    DirectiveSpec::new("expire", WITH_SERIES),
    DirectiveSpec::new("max_series", WITH_SERIES),
    DirectiveSpec::new("exemplar", &[Counter, Histogram]),
    DirectiveSpec::new("in_flight", &[Gauge]),
    DirectiveSpec::new("buckets", &[Histogram]),
    DirectiveSpec::new("native", &[Histogram]),
    DirectiveSpec::new("field", &[Event]),
];

/// The greatest ratio between the bounds of neighbouring buckets of a `native` histogram, unless the conf
/// gives a `factor`.
const DEFAULT_NATIVE_FACTOR: f64 = 1.1;

/// A metric that the conf declares. A setting that is `None` takes the default of [`Spec`].
pub(crate) struct MetricConf {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    /// The label names, in the order of the metric's first block.
    pub(crate) labels: Vec<String>,
    /// The labels marked `keep`. Once the metric can create no more series, writes with new label values go
    /// to overflow series, which keep the values of these labels only. With `tenant` kept, for example, the
    /// excess is still counted by tenant.
    kept_labels: Vec<String>,
    help: Option<String>,
    buckets: Option<Vec<f64>>,
    native_factor: Option<f64>,
    exemplar_label: Option<String>,
    expire: Option<Duration>,
    /// `Some(None)` is `max_series off`.
    max_series: Option<Option<u32>>,
    /// The length of the windows in which the metric is flushed to the store.
    flush: Option<Duration>,
    /// One rule for each block that has the metric's name.
    pub(crate) rules: Vec<MetricRule>,
}

/// What one block writes to its metric for each request.
pub(crate) struct MetricRule {
    /// The rule applies to the requests for which all of these hold.
    pub(crate) conditions: Vec<Condition>,
    /// Each label's value, by the label's name.
    pub(crate) labels: HashMap<String, Template>,
    /// The amount to write. `None` stands for 1.
    pub(crate) value: Option<ValueRule>,
    /// The value of the exemplar's label, such as a trace id.
    pub(crate) exemplar: Option<Template>,
}

impl MetricConf {
    /// Reads one block, which is `directive` inside the `metrics` block.
    ///
    /// The `shmeter` crate validates a whole [`Spec`] at once. So this adds one directive at a time and
    /// validates after each, which makes an error point at the directive that caused it.
    pub(super) fn read<'a>(
        metrics: Block<'a>,
        directive: &'a Directive,
        variables: &mut VariableRegistry<'_>,
    ) -> Result<MetricConf> {
        let [name] = directive.block_args()?;
        let (mut kind, context) = match directive.name.text() {
            "counter" => (Kind::Counter, Counter),
            "gauge" => (Kind::Gauge, Gauge),
            "summary" => (Kind::Summary, Summary),
            "event" => (Kind::Event, Event),
            // The caller passes only the five kinds of block, so this is `histogram`.
            _ => (Kind::Histogram, Histogram),
        };
        let block = metrics.enter(directive, context)?;
        if let Some(in_flight) = block.single("in_flight")? {
            let [] = in_flight.args()?;
            kind = Kind::InFlight;
        }

        let mut metric = MetricConf {
            name: name.text().into(),
            kind,
            labels: Vec::new(),
            kept_labels: Vec::new(),
            help: None,
            buckets: None,
            native_factor: None,
            exemplar_label: None,
            expire: block.value("expire", values::positive_time)?,
            max_series: block.value("max_series", parse_max_series)?,
            flush: None,
            rules: Vec::new(),
        };
        metric.validate(name)?;
        metric.read_options(block)?;

        // An in-flight gauge goes up when a request starts. Every other metric is written when the request
        // ends. A template may use only the variables that have a value by that stage.
        let stage = if kind == Kind::InFlight { Stage::Start } else { Stage::End };
        let rule = MetricRule {
            exemplar: metric.read_exemplar(block, variables)?,
            labels: metric.read_labels(block, variables, stage)?,
            conditions: Condition::read_all(block, variables, stage)?,
            value: read_value(block, name, kind, variables)?,
        };
        metric.rules.push(rule);
        Ok(metric)
    }

    /// Reads `help`, `flush`, `buckets` and `native`.
    fn read_options(&mut self, block: Block<'_>) -> Result<()> {
        if let Some(help) = block.argument("help")? {
            self.help = Some(help.text().into());
            self.validate(help)?;
        }
        if let Some(flush) = block.argument("flush")? {
            self.flush = Some(values::positive_time(flush)?);
            self.validate(flush)?;
            if flush.text().contains('M') {
                log::warn!(
                    "in \"flush\", the M of {flush} means 30 days, so the windows are not calendar months; \
                    for those, meter a flow in the \"usage\" block, and read the ledger with \
                    \"shmeter usage --month\""
                );
            }
        }
        if let Some(directive) = block.single("buckets")? {
            let bounds = directive.args_between(1, Directive::ANY_NUMBER)?;
            self.buckets = Some(bounds.iter().map(values::number).collect::<Result<_>>()?);
            self.validate(&directive.name)?;
        }
        if let Some(directive) = block.single("native")? {
            self.native_factor = Some(read_native_factor(directive)?);
            self.validate(&directive.name)?;
        }
        Ok(())
    }

    /// Reads `exemplar LABEL TEMPLATE`. The label's name becomes part of the metric, and the template is
    /// returned.
    fn read_exemplar(
        &mut self,
        block: Block<'_>,
        variables: &mut VariableRegistry<'_>,
    ) -> Result<Option<Template>> {
        let Some(directive) = block.single("exemplar")? else {
            return Ok(None);
        };
        let [label, value] = directive.args()?;
        let template = variables.compile(value, Stage::End)?;
        self.exemplar_label = Some(label.text().into());
        self.validate(label)?;
        Ok(Some(template))
    }

    /// Reads each `label NAME TEMPLATE [keep]`, or each `field NAME TEMPLATE` of an event. The names become
    /// part of the metric, and the templates are returned.
    fn read_labels(
        &mut self,
        block: Block<'_>,
        variables: &mut VariableRegistry<'_>,
        stage: Stage,
    ) -> Result<HashMap<String, Template>> {
        // A `field` has a name and a template. A `label` may also have `keep`.
        let max_arguments = if self.kind == Kind::Event { 2 } else { 3 };
        let mut templates = HashMap::new();
        for directive in block.all_of(["label", "field"]) {
            let arguments = directive.args_between(2, max_arguments)?;
            let name = &arguments[0];
            if let Some(flag) = arguments.get(2) {
                if flag.text() != "keep" {
                    return Err(flag.expected("\"keep\"; quote a value that has spaces"));
                }
                self.kept_labels.push(name.text().into());
            }
            self.labels.push(name.text().into());
            self.validate(name)?;
            templates.insert(name.text().into(), variables.compile(&arguments[1], stage)?);
        }
        Ok(templates)
    }

    /// Has the `shmeter` crate check the metric as it stands. An error points at `word`.
    fn validate(&self, word: &Word) -> Result<()> {
        self.spec().check(self.kind).map_err(|error| word.error(error))
    }

    /// Adds a later block of the same metric, whose kind, labels and buckets the caller has found to match.
    /// Errors point at `name`, the name of the later block.
    pub(super) fn merge(&mut self, later: MetricConf, name: &Word) -> Result<()> {
        merge_setting(&mut self.expire, later.expire, "expire", name)?;
        merge_setting(&mut self.max_series, later.max_series, "max_series", name)?;
        merge_setting(&mut self.flush, later.flush, "flush", name)?;
        merge_setting(&mut self.exemplar_label, later.exemplar_label, "exemplar", name)?;
        // Unlike the settings above, `help` may differ between blocks. The first one that is given is used.
        if self.help.is_none() {
            self.help = later.help;
        }
        self.kept_labels.extend(later.kept_labels);
        self.rules.extend(later.rules);
        self.validate(name)
    }

    /// Returns the spec with which to declare the metric.
    pub(crate) fn spec(&self) -> Spec {
        let mut spec = Spec::new(&self.name).labels(&self.labels).keep(&self.kept_labels);
        if let Some(help) = &self.help {
            spec = spec.help(help);
        }
        if let Some(bounds) = &self.buckets {
            spec = spec.buckets(bounds.iter().copied());
        }
        if let Some(factor) = self.native_factor {
            spec = spec.native(factor);
        }
        if let Some(label) = &self.exemplar_label {
            spec = spec.exemplar(label);
        }
        if let Some(expire) = self.expire {
            spec = spec.expire(expire);
        }
        if let Some(max_series) = self.max_series {
            spec = spec.max_series(max_series);
        }
        if let Some(window) = self.flush {
            spec = spec.flush(window);
        }
        spec
    }

    /// Returns whether the metric goes to the store. An event always does, because a scrape cannot show one.
    pub(super) fn is_flushed(&self) -> bool {
        self.flush.is_some() || self.kind == Kind::Event
    }
}

/// Returns whether two lists of distinct label names differ at most in their order.
pub(crate) fn same_label_names(left: &[String], right: &[String]) -> bool {
    left.len() == right.len() && left.iter().all(|name| right.contains(name))
}

fn parse_max_series(word: &Word) -> Result<Option<u32>> {
    match word.text() {
        "off" => Ok(None),
        _ => values::integer(word, 1..=u32::MAX).map(Some),
    }
}

fn read_native_factor(directive: &Directive) -> Result<f64> {
    let Some(option) = directive.args_between(0, 1)?.first() else {
        return Ok(DEFAULT_NATIVE_FACTOR);
    };
    let factor = option.parameter("factor").ok_or_else(|| option.expected("factor=N"))?;
    values::number(&factor)
}

/// Reads the block's `value`, and fails if this `kind` of metric needs a `value` and has none, or takes none
/// and has one.
fn read_value(
    block: Block<'_>,
    name: &Word,
    kind: Kind,
    variables: &mut VariableRegistry<'_>,
) -> Result<Option<ValueRule>> {
    let Some(directive) = block.single("value")? else {
        return match kind {
            Kind::Gauge => Err(name
                .error("a gauge needs \"value\" or \"in_flight\"")
                .for_lack_of(&["value", "in_flight"])),
            Kind::Histogram | Kind::Summary => {
                Err(name.error(format!("a {} needs \"value\"", kind.as_str())).for_lack_of(&["value"]))
            }
            _ => Ok(None),
        };
    };
    if kind == Kind::InFlight {
        return Err(directive.error("an \"in_flight\" gauge takes no \"value\""));
    }
    let (rule, constant) = ValueRule::read(directive, variables)?;
    // Only a `value` that is a plain number can be checked while the conf is loaded.
    if let Some(constant) = constant
        && kind == Kind::Counter
        && constant.amount < 0.0
    {
        return Err(constant.word.error("a counter cannot add a negative number"));
    }
    Ok(Some(rule))
}

/// Takes a setting from a later block of a metric. Two blocks may both give `directive` only if they agree.
fn merge_setting<T: PartialEq>(
    setting: &mut Option<T>,
    later: Option<T>,
    directive: &str,
    name: &Word,
) -> Result<()> {
    if setting.is_none() {
        *setting = later;
    } else if later.is_some() && later != *setting {
        return Err(
            name.error(format!("an earlier block of {name} has another \"{directive}\"; give it once"))
        );
    }
    Ok(())
}
