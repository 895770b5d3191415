//! `limit_req_zone` and `limit_conn_zone`, and opening their limiters when a process starts.
//!
//! A *limit zone* is not a file of its own, as it is in nginx. Its keys are in the one shared-memory zone that
//! also holds the metrics, and its size caps its share of that.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use http::StatusCode;
use shmeter::limits::{ConcurrencyLimiter, Rate, RateLimiter};
use shmeter::{Counter, Overridable};
use shmeter_pingora::builtin;
use shmeter_pingora::request::limits::LimitStatus;
use shmeter_pingora::syntax::{Block, Directive, Result, Word, did_you_mean, values};
use shmeter_pingora::vars::{Stage, Template, Text, VariableRegistry};

use super::policy::Timing;
use crate::http::{Request, Service, ServiceContext, ServiceError, status_error};

/// The smallest size of a limit zone, which is nginx's.
const MIN_SIZE: u64 = 32 << 10;

/// A limit zone, whose limiter has the type `L`.
pub(super) struct LimitZone<L> {
    pub(super) name: Box<str>,
    key: Template,
    size: u64,
    /// Set when the process starts.
    opened: OnceLock<Opened<L>>,
}

struct Opened<L> {
    limiter: L,
    /// The counter of delayed and refused requests, or `None` under `builtin off`.
    limited_requests: Option<Overridable<Counter>>,
}

/// A `limit_req_zone`.
pub(super) struct RequestZone {
    pub(super) zone: LimitZone<RateLimiter>,
    rate: Rate,
    /// The largest `burst` that the conf uses with this zone. It grows while the conf is read.
    max_burst: AtomicU32,
}

/// A `limit_conn_zone`.
pub(super) type ConnectionZone = LimitZone<ConcurrencyLimiter>;

/// All the limit zones of a conf.
#[derive(Clone, Default)]
pub(super) struct Zones {
    requests: Vec<Arc<RequestZone>>,
    connections: Vec<Arc<ConnectionZone>>,
}

impl<L> LimitZone<L> {
    /// Reads the key and the `zone=NAME:SIZE` of `directive`. Each other parameter is passed to `read_other`.
    fn read(
        directive: &Directive,
        variables: &mut VariableRegistry<'_>,
        mut read_other: impl FnMut(&Word) -> Result<()>,
    ) -> Result<LimitZone<L>> {
        let (key, parameters) = directive.first_arg_and_rest(Directive::ANY_NUMBER)?;
        let key = variables.compile(key, Stage::Start)?;
        let mut name_and_size = None;
        for parameter in parameters {
            match parameter.parameter("zone") {
                Some(value) => name_and_size = Some(parse_name_and_size(&value)?),
                None => read_other(parameter)?,
            }
        }
        let Some((name, size)) = name_and_size else {
            return Err(directive.error(format!("{} needs zone=NAME:SIZE after its key", directive.name)));
        };
        Ok(LimitZone { name, key, size, opened: OnceLock::new() })
    }

    pub(super) fn timing(&self) -> Timing {
        if self.key.reads_token() { Timing::AfterAuthentication } else { Timing::BeforeAuthentication }
    }

    /// Appends the request's key to `key`, which stays empty if the request is exempt.
    #[inline]
    pub(super) fn render_key(&self, request: &mut Request, key: &mut Text) -> pingora::Result<()> {
        self.key.append(&request.scope(), key);
        // A map that has given up on a costly match has taken its default, which may exempt the request.
        if request.info.take_abandoned_match() {
            return Err(status_error(StatusCode::INTERNAL_SERVER_ERROR));
        }
        Ok(())
    }

    /// Returns the limiter. A writer opens it before it serves any request, so this does not fail there.
    #[inline]
    pub(super) fn limiter(&self) -> pingora::Result<&L> {
        let opened = self.opened.get().ok_or_else(|| status_error(StatusCode::INTERNAL_SERVER_ERROR))?;
        Ok(&opened.limiter)
    }

    /// Counts a request that this zone has delayed or refused.
    pub(super) fn count(&self, status: LimitStatus) {
        let limited_requests = self.opened.get().and_then(|opened| opened.limited_requests.as_ref());
        if let Some(counter) = limited_requests.and_then(Overridable::get) {
            counter.inc([&*self.name, status.as_str()]);
        }
    }

    fn open(&self, limiter: L, limited_requests: &Option<Overridable<Counter>>) {
        if let Some(counter) = limited_requests.as_ref().and_then(Overridable::get) {
            // Adding zero creates the series, so that a query can see the first refusal as an increase.
            counter.inc_by([&*self.name, LimitStatus::Rejected.as_str()], 0);
        }
        self.opened.get_or_init(|| Opened { limiter, limited_requests: limited_requests.clone() });
    }
}

impl RequestZone {
    fn read(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<RequestZone> {
        let mut rate = None;
        let zone = LimitZone::read(directive, variables, |parameter| {
            let value = parameter.parameter("rate").ok_or_else(|| parameter.unsupported_parameter())?;
            rate = Some(parse_rate(&value)?);
            Ok(())
        })?;
        let rate =
            rate.ok_or_else(|| directive.error("\"limit_req_zone\" needs a rate, such as rate=10r/s"))?;
        Ok(RequestZone { zone, rate, max_burst: AtomicU32::new(0) })
    }

    /// Notes that a `limit_req` uses this zone with `burst`.
    pub(super) fn allow_burst(&self, burst: u32) {
        self.max_burst.fetch_max(burst, Relaxed);
    }
}

fn parse_name_and_size(word: &Word) -> Result<(Box<str>, u64)> {
    let Some((name, _)) = word.text().split_once(':').filter(|(name, _)| !name.is_empty()) else {
        return Err(word.expected("a name and a size, such as api:10m"));
    };
    let size_word = word.skip_bytes(name.len() + 1);
    let size = values::size(&size_word)?;
    if size < MIN_SIZE {
        return Err(size_word.expected("a size of at least 32k"));
    }
    Ok((name.into(), size))
}

/// Parses `10r/s` or `30r/m`. As in nginx, a bare number is a rate per second.
fn parse_rate(word: &Word) -> Result<Rate> {
    let (count, unit) = word.text().split_once("r/").unwrap_or((word.text(), "s"));
    match (count.parse::<u32>(), unit) {
        (Ok(count @ 1..), "s") => Ok(Rate::per_second(count)),
        (Ok(count @ 1..), "m") => Ok(Rate::per_minute(count)),
        _ => Err(word.expected("a whole number of requests a second or a minute, such as 10r/s or 30r/m")),
    }
}

impl Zones {
    /// Reads the limit zones of the `http` block.
    pub(super) fn read(http: Block<'_>, variables: &mut VariableRegistry<'_>) -> Result<Zones> {
        let mut zones = Zones::default();
        for directive in http.all("limit_req_zone") {
            let zone = RequestZone::read(directive, variables)?;
            zones.check_is_new(&zone.zone.name, directive)?;
            zones.requests.push(Arc::new(zone));
        }
        for directive in http.all("limit_conn_zone") {
            let zone =
                ConnectionZone::read(directive, variables, |other| Err(other.unsupported_parameter()))?;
            zones.check_is_new(&zone.name, directive)?;
            zones.connections.push(Arc::new(zone));
        }
        Ok(zones)
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        let of_requests = self.requests.iter().map(|zone| &*zone.zone.name);
        of_requests.chain(self.connections.iter().map(|zone| &*zone.name))
    }

    fn has(&self, name: &str) -> bool {
        self.names().any(|known| known == name)
    }

    fn check_is_new(&self, name: &str, directive: &Directive) -> Result<()> {
        if self.has(name) {
            return Err(directive.error(format!("the limit zone {name:?} is declared twice")));
        }
        Ok(())
    }

    /// Returns the `limit_req_zone` called `name`. `used` has the names that the block has used so far.
    pub(super) fn for_requests(&self, name: &Word, used: &mut Vec<Box<str>>) -> Result<Arc<RequestZone>> {
        find(&self.requests, |zone| &zone.zone.name, name, &["limit_req_zone"], used)
    }

    /// Returns the `limit_conn_zone` called `name`. `used` has the names that the block has used so far.
    pub(super) fn for_connections(
        &self,
        name: &Word,
        used: &mut Vec<Box<str>>,
    ) -> Result<Arc<ConnectionZone>> {
        find(&self.connections, |zone| &zone.name, name, &["limit_conn_zone"], used)
    }
}

fn find<Z>(
    zones: &[Arc<Z>],
    name_of: fn(&Z) -> &str,
    name: &Word,
    declared_by: &'static [&'static str; 1],
    used: &mut Vec<Box<str>>,
) -> Result<Arc<Z>> {
    let Some(zone) = zones.iter().find(|zone| name_of(zone) == name.text()) else {
        let [directive] = declared_by;
        let hint = did_you_mean(name.text(), zones.iter().map(|zone| name_of(zone)));
        let message = format!("no \"{directive}\" declares the zone {name}{hint}");
        return Err(name.error(message).for_lack_elsewhere_of(declared_by));
    };
    if used.iter().any(|earlier| **earlier == *name.text()) {
        return Err(name.error(format!("this block has two limits with the zone {name}")));
    }
    used.push(name.text().into());
    Ok(zone.clone())
}

impl Service for Zones {
    /// The master removes the metrics that it has not declared, so it opens the limiters to keep theirs. That
    /// also restores the time for which keys are kept, if a failed reload has changed it.
    fn remove_stale_series(&self, context: &ServiceContext) -> std::result::Result<(), ServiceError> {
        self.start(context)?;
        let metrics = &context.metrics;
        let mut labelled_by_zone = Vec::new();
        if self.names().next().is_some() {
            labelled_by_zone.push(builtin::LIMIT_OVERFLOWS);
            labelled_by_zone.extend(context.has_builtin_metrics.then_some(builtin::LIMITED_REQUESTS));
        }
        for metric in labelled_by_zone {
            if let Some(counter) = metrics.overridable_counter(metric.spec(metrics))?.get() {
                counter.retain(|labels| labels.first().is_some_and(|name| self.has(name)));
            }
        }
        Ok(())
    }

    fn start(&self, context: &ServiceContext) -> std::result::Result<(), ServiceError> {
        let metrics = &context.metrics;
        let mut limited_requests = None;
        if context.has_builtin_metrics && self.names().next().is_some() {
            limited_requests = Some(metrics.overridable_counter(builtin::LIMITED_REQUESTS.spec(metrics))?);
        }
        for request_zone in &self.requests {
            let RequestZone { zone, rate, max_burst } = &**request_zone;
            let limiter = metrics.rate_limiter(&zone.name, zone.size, *rate, max_burst.load(Relaxed))?;
            zone.open(limiter, &limited_requests);
        }
        for zone in &self.connections {
            zone.open(metrics.concurrency_limiter(&zone.name, zone.size)?, &limited_requests);
        }
        Ok(())
    }
}
