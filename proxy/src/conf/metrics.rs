//! The `metrics` block.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use http::HeaderName;
use shmeter::{Kind, Schema, Spec};

use super::access::Access;
use super::block::{self, Block};
use super::credentials::Credentials;
use super::error::{Place, Result};
use super::http::Http;
use super::inputs::Inputs;
use super::lexer::Word;
use super::tls::{self, Identity};
use super::tree::Directive;
use super::values;
use crate::builtin;
use crate::vars::{Condition, Names, Phase, Template};

const DEFAULT_PORT: u16 = 9145;
const DEFAULT_FACTOR: f64 = 1.1;

pub(crate) struct MetricsConf {
    pub(crate) listen: Vec<SocketAddr>,
    /// Those of them that take TLS.
    pub(crate) secure: Vec<SocketAddr>,
    pub(crate) identity: Option<Identity>,
    pub(crate) credentials: Credentials,
    pub(crate) access: Access,
    pub(crate) admin: bool,
    pub(crate) prefix: String,
    pub(crate) builtin: bool,
    pub(crate) reclaim_interval: Duration,
    pub(crate) declared: Vec<Declared>,
    /// Those that any `$upstream_http_NAME` in the whole conf reads.
    pub(crate) upstream_headers: Vec<HeaderName>,
}

/// A metric, and the blocks that feed it.
pub(crate) struct Declared {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    /// In the order of the first block.
    pub(crate) labels: Vec<String>,
    kept: Vec<String>,
    buckets: Option<Vec<f64>>,
    help: Option<String>,
    expire: Option<Duration>,
    max_series: Option<Option<u32>>,
    flush: Option<Duration>,
    native: Option<f64>,
    /// The name of their label.
    exemplar: Option<String>,
    pub(crate) feeds: Vec<Feed>,
}

/// What one block writes.
pub(crate) struct Feed {
    pub(crate) when: Vec<Condition>,
    pub(crate) labels: HashMap<String, Template>,
    /// With its scale. `None` is the number 1.
    pub(crate) value: Option<(Template, f64)>,
    pub(crate) exemplar: Option<Template>,
}

impl MetricsConf {
    pub(super) fn read(
        directive: Option<&Directive>,
        http: Option<&Http>,
        mut names: Names<'_>,
        inputs: &mut Inputs,
    ) -> Result<MetricsConf> {
        let body = directive.map(Directive::block::<0>).transpose()?.map_or(&[][..], |(_, body)| body);
        let block = Block::new(body, &block::METRICS)?;
        let builtin = block.value("builtin", values::switch)?.unwrap_or(true);
        let word = block.word("prefix")?;
        let prefix = word.map_or("shmeter_", |word| &word.text);
        let schema = builtin::schema(prefix, builtin);
        let schema = schema.map_err(|error| {
            word.map_or_else(Place::default, |word| word.place)
                .fault(format!("the prefix is invalid: {error}"))
        })?;
        let identity = tls::identity(block, inputs)?;
        let (listen, secure) = read_listen(block, http, identity.is_some(), inputs)?;
        Ok(MetricsConf {
            listen,
            secure,
            identity,
            credentials: Credentials::read(block, inputs)?,
            access: Access::read(block)?.unwrap_or_default(),
            admin: block.value("admin", values::switch)?.unwrap_or(false),
            prefix: prefix.into(),
            builtin,
            reclaim_interval: block
                .value("reclaim_interval", values::positive_time)?
                .unwrap_or(Duration::from_secs(1)),
            declared: read_declared(block, schema, builtin.then_some(prefix), &mut names)?,
            upstream_headers: names.into_upstream_headers(),
        })
    }
}

/// All the addresses, and those that take TLS.
fn read_listen(
    block: Block<'_>,
    http: Option<&Http>,
    has_identity: bool,
    inputs: &mut Inputs,
) -> Result<(Vec<SocketAddr>, Vec<SocketAddr>)> {
    let clash = |address| http.and_then(|http| http.ports.iter().find(|port| overlap(port.address, address)));
    let (mut all, mut secure): (Vec<SocketAddr>, Vec<SocketAddr>) = Default::default();
    for directive in block.all("listen") {
        let (word, options) = directive.first_and_rest(2)?;
        match options {
            [option] if &*option.text != "ssl" => return Err(option.unsupported()),
            [ssl] if !has_identity => return Err(ssl.fault("this needs \"ssl_certificate\" in \"metrics\"")),
            _ => {}
        }
        for address in values::listen_addresses(word, DEFAULT_PORT, inputs)? {
            if clash(address).is_some() || all.iter().any(|&other| overlap(other, address)) {
                return Err(word.fault(format!("another \"listen\" already takes {address}")));
            }
            all.push(address);
            secure.extend(options.first().map(|_| address));
        }
    }
    if all.is_empty() {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, DEFAULT_PORT));
        if let Some(port) = clash(address) {
            return Err(port
                .place
                .fault(format!("metrics are served on {address}; give \"metrics\" another \"listen\"")));
        }
        all.push(address);
    }
    Ok((all, secure))
}

/// Whether one socket would keep the other from being bound.
pub(crate) fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    let wildcard = a.ip().is_unspecified() || b.ip().is_unspecified();
    a == b || wildcard && a.port() == b.port() && a.is_ipv4() == b.is_ipv4()
}

/// There is a `traffic_prefix` if `schema` has the built-in metrics of traffic.
fn read_declared(
    block: Block<'_>,
    mut schema: Schema,
    traffic_prefix: Option<&str>,
    names: &mut Names<'_>,
) -> Result<Vec<Declared>> {
    let (mut all, mut places): (Vec<Declared>, HashMap<String, usize>) = Default::default();
    for directive in block.any_of(["counter", "gauge", "histogram", "summary", "event"]) {
        let ([name], body) = directive.block()?;
        let mut metric = Declared::read(directive, name, body, names)?;
        let place = *places.entry(metric.name.clone()).or_insert(all.len());
        if let Some(first) = all.get(place).filter(|first| same_names(&first.labels, &metric.labels)) {
            metric.labels.clone_from(&first.labels);
        }
        let spec = metric.spec();
        schema.add(metric.kind, &spec).map_err(|error| match traffic_prefix {
            Some(prefix) if builtin::clashes_only_with_traffic(prefix, metric.kind, &spec) => {
                name.fault(format!("{error}; free the name with \"builtin off\", or another \"prefix\""))
            }
            _ => name.fault(error),
        })?;
        match all.get_mut(place) {
            Some(first) => first.absorb(metric, name)?,
            None => all.push(metric),
        }
    }
    Ok(all)
}

/// Whether two lists of distinct label names differ at most in their order.
pub(crate) fn same_names(a: &[String], b: &[String]) -> bool {
    a.len() == b.len() && a.iter().all(|name| b.contains(name))
}

impl Declared {
    fn read(
        directive: &Directive,
        name: &Word,
        body: &[Directive],
        names: &mut Names<'_>,
    ) -> Result<Declared> {
        let (mut kind, context) = match &*directive.name.text {
            "counter" => (Kind::Counter, &block::COUNTER),
            "gauge" => (Kind::Gauge, &block::GAUGE),
            "summary" => (Kind::Summary, &block::SUMMARY),
            "event" => (Kind::Event, &block::EVENT),
            _ => (Kind::Histogram, &block::HISTOGRAM),
        };
        let block = Block::new(body, context)?;
        let mut phase = Phase::End;
        if let Some(in_flight) = block.one("in_flight")? {
            let [] = in_flight.args()?;
            (kind, phase) = (Kind::InFlight, Phase::Start);
        }
        let mut metric = Declared {
            name: name.text.to_string(),
            kind,
            labels: Vec::new(),
            kept: Vec::new(),
            buckets: None,
            help: None,
            expire: block.value("expire", values::positive_time)?,
            max_series: block.value("max_series", |word| match &*word.text {
                "off" => Ok(None),
                _ => values::whole(word, 1..=u32::MAX).map(Some),
            })?,
            flush: None,
            native: None,
            exemplar: None,
            feeds: Vec::new(),
        };
        // Checking after each step puts a fault on the line that brought it.
        metric.check(name)?;
        if let Some(help) = block.word("help")? {
            metric.help = Some(help.text.to_string());
            metric.check(help)?;
        }
        if let Some(flush) = block.word("flush")? {
            metric.flush = Some(values::positive_time(flush)?);
            metric.check(flush)?;
        }
        if let Some(buckets) = block.one("buckets")? {
            metric.buckets =
                Some(buckets.args_between(1, usize::MAX)?.iter().map(values::number).collect::<Result<_>>()?);
            metric.check(&buckets.name)?;
        }
        if let Some(native) = block.one("native")? {
            let factor = |word: &Word| {
                values::number(&word.parameter("factor").ok_or_else(|| word.is_not("factor=N"))?)
            };
            metric.native = Some(native.args_between(0, 1)?.first().map_or(Ok(DEFAULT_FACTOR), factor)?);
            metric.check(&native.name)?;
        }
        let mut exemplar = None;
        if let Some([name, template]) = block.one("exemplar")?.map(Directive::args).transpose()? {
            (metric.exemplar, exemplar) =
                (Some(name.text.to_string()), Some(names.template(template, phase)?));
            metric.check(name)?;
        }
        let mut labels = HashMap::new();
        for label in block.any_of(["label", "field"]) {
            let [name, template, flag @ ..] =
                label.args_between(2, if kind == Kind::Event { 2 } else { 3 })?
            else {
                continue;
            };
            match flag.first() {
                Some(flag) if &*flag.text == "keep" => metric.kept.push(name.text.to_string()),
                Some(flag) => return Err(flag.is_not("\"keep\"; quote a value that has spaces")),
                None => {}
            }
            metric.labels.push(name.text.to_string());
            metric.check(name)?;
            labels.insert(name.text.to_string(), names.template(template, phase)?);
        }
        let when =
            block.all("when").map(|when| Condition::read(when, names, phase)).collect::<Result<_>>()?;
        let value = match (block.one("value")?, kind) {
            (Some(value), Kind::InFlight) => {
                return Err(value.fault("an \"in_flight\" gauge takes no \"value\""));
            }
            (Some(value), _) => Some(read_value(value, kind, names)?),
            (None, Kind::Gauge) => return Err(name.fault("a gauge needs \"value\" or \"in_flight\"")),
            (None, Kind::Histogram | Kind::Summary) => {
                return Err(name.fault(format!("a {} needs \"value\"", kind.as_str())));
            }
            (None, _) => None,
        };
        metric.feeds.push(Feed { when, labels, value, exemplar });
        Ok(metric)
    }

    fn check(&self, word: &Word) -> Result<()> {
        self.spec().check(self.kind).map_err(|error| word.fault(error))
    }

    /// Takes in a later block of the same shape.
    fn absorb(&mut self, later: Declared, name: &Word) -> Result<()> {
        fn agree<T: PartialEq>(
            first: &mut Option<T>,
            later: Option<T>,
            what: &str,
            name: &Word,
        ) -> Result<()> {
            match later {
                Some(later) if first.as_ref().is_some_and(|first| *first != later) => {
                    Err(name
                        .fault(format!("an earlier block of {name} has another \"{what}\"; give it once")))
                }
                later => {
                    *first = first.take().or(later);
                    Ok(())
                }
            }
        }
        agree(&mut self.expire, later.expire, "expire", name)?;
        agree(&mut self.max_series, later.max_series, "max_series", name)?;
        agree(&mut self.flush, later.flush, "flush", name)?;
        agree(&mut self.exemplar, later.exemplar, "exemplar", name)?;
        self.help = self.help.take().or(later.help);
        self.kept.extend(later.kept);
        self.feeds.extend(later.feeds);
        self.check(name)
    }

    pub(crate) fn spec(&self) -> Spec {
        let mut spec = Spec::new(&self.name).labels(&self.labels).keep(&self.kept);
        spec = self.help.iter().fold(spec, Spec::help);
        spec = self.buckets.iter().cloned().fold(spec, Spec::buckets);
        spec = self.expire.into_iter().fold(spec, Spec::expire);
        spec = self.native.into_iter().fold(spec, Spec::native);
        spec = self.exemplar.iter().fold(spec, Spec::exemplar);
        spec = self.flush.into_iter().fold(spec, Spec::flush);
        self.max_series.into_iter().fold(spec, Spec::max_series)
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.flush.is_some() || self.kind == Kind::Event
    }
}

pub(super) fn read_value(
    directive: &Directive,
    kind: Kind,
    names: &mut Names<'_>,
) -> Result<(Template, f64)> {
    let (word, options) = directive.first_and_rest(2)?;
    let scale = match options.first() {
        Some(option) => values::number(&option.parameter("scale").ok_or_else(|| option.is_not("scale=N"))?)?,
        None => 1.0,
    };
    let template = names.template(word, Phase::End)?;
    if template.is_literal()
        && !word.text.is_empty()
        && values::number(word)? * scale < 0.0
        && kind == Kind::Counter
    {
        return Err(word.fault("a counter cannot add a negative number"));
    }
    Ok((template, scale))
}
