//! The `metrics` block: which metrics there are, and how often expired series are reclaimed.
//!
//! The same block also configures the reader's listener, which `listener.rs` reads.

use std::collections::HashMap;
use std::time::Duration;

use shmeter::{Kind, Schema};

use super::metric::{MetricConf, same_label_names};
use super::routes::RouteLimit;
use crate::builtin;
use crate::syntax::{Block, Context, Directive, DirectiveSpec, Result, Span, Word, values};
use crate::vars::VariableRegistry;

pub(super) const DIRECTIVES: &[DirectiveSpec] = &[
    DirectiveSpec::new("metrics", &[Context::Top]),
    DirectiveSpec::new("prefix", &[Context::Metrics]),
    DirectiveSpec::new("builtin", &[Context::Metrics]),
    DirectiveSpec::new("builtin_buckets", &[Context::Metrics]),
    DirectiveSpec::new("max_routes", &[Context::Metrics]),
    DirectiveSpec::new("reclaim_interval", &[Context::Metrics]),
];

const DEFAULT_PREFIX: &str = "shmeter_";
const DEFAULT_RECLAIM_INTERVAL: Duration = Duration::from_secs(1);

/// The metrics of a conf.
pub struct MetricsConf {
    /// What the names of the built-in metrics start with.
    pub prefix: String,
    /// Whether the built-in metrics about traffic are on.
    pub builtin: bool,
    /// The upper bounds of the built-in histograms, or `None` for the default.
    pub builtin_buckets: Option<Vec<f64>>,
    /// The cap on the routes that variables produce.
    pub route_limit: RouteLimit,
    /// How often a reader looks for expired series.
    pub(super) reclaim_interval: Duration,
    /// The conf's own metrics, in the order in which each first appears.
    pub(crate) declared: Vec<MetricConf>,
}

/// Reads `builtin_buckets BOUND...`, whose bounds follow the same rules as those of any histogram.
fn read_builtin_buckets(directive: &Directive) -> Result<Vec<f64>> {
    let words = directive.args_between(1, Directive::ANY_NUMBER)?;
    let bounds: Vec<f64> = words.iter().map(values::number).collect::<Result<_>>()?;
    builtin::check_buckets(&bounds).map_err(|error| directive.error(error))?;
    Ok(bounds)
}

impl MetricsConf {
    pub(super) fn read(block: Block<'_>, variables: &mut VariableRegistry<'_>) -> Result<MetricsConf> {
        let prefix = block.argument("prefix")?;
        let mut conf = MetricsConf {
            prefix: prefix.map_or(DEFAULT_PREFIX, Word::text).into(),
            builtin: block.value("builtin", values::switch)?.unwrap_or(true),
            builtin_buckets: block.single("builtin_buckets")?.map(read_builtin_buckets).transpose()?,
            route_limit: RouteLimit::read(block)?,
            reclaim_interval: block
                .value("reclaim_interval", values::positive_time)?
                .unwrap_or(DEFAULT_RECLAIM_INTERVAL),
            declared: Vec::new(),
        };
        let schema = builtin::schema(&conf.prefix, conf.builtin).map_err(|error| {
            let span = prefix.map_or_else(Span::default, Word::span);
            span.error(format!("the prefix is invalid: {error}"))
        })?;
        conf.read_declared(block, schema, variables)?;
        Ok(conf)
    }

    /// Returns whether one of the conf's own metrics is called `name`.
    pub(crate) fn declares(&self, name: &str) -> bool {
        self.declared.iter().any(|metric| metric.name == name)
    }

    /// Lists the conf's own metrics that have a limit on their series, each with its name and that limit.
    pub(crate) fn series_limits(&self) -> impl Iterator<Item = (&str, u32)> {
        // Only a metric with labels can have more than one series.
        let with_series =
            self.declared.iter().filter(|metric| !metric.labels.is_empty() && metric.kind != Kind::Event);
        with_series.filter_map(|metric| Some((metric.name.as_str(), metric.spec().series_limit()?)))
    }

    /// Reads the blocks that declare metrics. `schema` is the set of metrics declared so far, which starts
    /// with the built-in ones. It rejects a declaration that clashes with an earlier one.
    fn read_declared(
        &mut self,
        block: Block<'_>,
        mut schema: Schema,
        variables: &mut VariableRegistry<'_>,
    ) -> Result<()> {
        let mut index_by_name: HashMap<String, usize> = HashMap::new();
        for directive in block.all_of(["counter", "gauge", "histogram", "summary", "event"]) {
            let [name] = directive.block_args()?;
            let mut metric = MetricConf::read(block, directive, variables)?;
            let earlier_index = index_by_name.get(&metric.name).copied();

            // Several blocks may declare one metric, and are merged. A later block may list the same labels
            // in another order, so it is given the first block's order, or `schema` would report a clash.
            if let Some(index) = earlier_index
                && same_label_names(&self.declared[index].labels, &metric.labels)
            {
                metric.labels.clone_from(&self.declared[index].labels);
            }
            self.add_to_schema(&mut schema, &metric, name)?;

            if let Some(index) = earlier_index {
                self.declared[index].merge(metric, name)?;
            } else {
                index_by_name.insert(metric.name.clone(), self.declared.len());
                self.declared.push(metric);
            }
        }
        Ok(())
    }

    /// Adds `metric` to `schema`. An error points at `name`, the argument that names the metric in the conf.
    fn add_to_schema(&self, schema: &mut Schema, metric: &MetricConf, name: &Word) -> Result<()> {
        let spec = metric.spec();
        let Err(error) = schema.add(metric.kind, &spec) else {
            return Ok(());
        };
        // `builtin off` removes only the built-in metrics about traffic, so the error suggests it only if the
        // clash is with one of those.
        if self.builtin && builtin::clashes_only_with_traffic(&self.prefix, metric.kind, &spec) {
            return Err(
                name.error(format!("{error}; free the name with \"builtin off\", or another \"prefix\""))
            );
        }
        // Another block of the same metric may lack what would make the two agree.
        Err(name.error(error).for_lack_elsewhere_of(&["label", "field", "buckets", "native", "in_flight"]))
    }
}
