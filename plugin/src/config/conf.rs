//! Loading a whole conf for the plugin.
//!
//! The `ConfigSnapshot` records each file that the master process reads for a conf, and each host name that
//! it resolves. A worker can then build the same conf without reading or resolving them again.
//! `ConfigSnapshot::live` creates a snapshot that starts empty, and that reads and resolves on demand.

use std::fs::File;
use std::net::SocketAddr;
use std::path::Path;

use http::HeaderName;
use shmeter::store::StoreError;
use shmeter::usage::Quota;
use shmeter::{Metrics, Reclaim};

use super::credentials;
use super::listener::{self, ListenerConf};
use super::metric::{self, MetricConf};
use super::metrics::{self, MetricsConf};
use super::push::{self, PushConf};
use super::quota::{self, QuotaConf};
use super::store::{self, StoreConf};
use super::usage::{self, UsageConf};
use super::zone::{self, ZoneConf};
use crate::syntax::{
    Block, ConfError, ConfigSnapshot, Context, Directive, DirectiveSpec, Grammar, ParsedConf, Result, Span,
    Word,
};
use crate::vars::{MAP_DIRECTIVES, VariableRegistry};

/// As in nginx, a `map` goes inside `http`. The plugin reads nothing else in that block.
const HTTP_DIRECTIVES: &[DirectiveSpec] = &[DirectiveSpec::new("http", &[Context::Top])];

/// A conf file that has been read and checked.
///
/// The file may have `shm_zone`, the `metrics`, `store` and `usage` blocks, and an `http` block that holds
/// `map`s. The directives for proxying and for worker processes belong to the `shmeter-proxy` crate, and are
/// errors here. That crate has a `Conf` of its own, which is accepted wherever this one is.
pub struct Conf {
    #[doc(hidden)]
    pub zone: ZoneConf,
    #[doc(hidden)]
    pub listener: ListenerConf,
    #[doc(hidden)]
    pub metrics: MetricsConf,
    push: PushConf,
    #[doc(hidden)]
    pub store: StoreConf,
    pub(crate) usage: Option<UsageConf>,
    /// The headers that `$upstream_http_NAME` reads anywhere in the conf. A request keeps only these headers
    /// of its upstream's response.
    pub(crate) upstream_headers: Vec<HeaderName>,
}

/// The addresses and files that the proxy's part of a conf has taken, and that the plugin's part must avoid.
#[derive(Default)]
pub struct ProxyResources<'a> {
    /// The addresses that servers listen on, each with the `listen` that names it.
    pub addresses: Vec<(SocketAddr, Span)>,
    /// The pid file and the logs.
    pub files: Vec<&'a Path>,
}

impl Conf {
    /// Reads the file at `path`, and the files that it includes.
    pub fn load(path: impl AsRef<Path>) -> Result<Conf, ConfError> {
        Conf::load_with_variables(path, Vec::<String>::new())
    }

    /// Like [`Conf::load`], for a conf that may use `$NAME` for each of `variables`. A proxy sets those
    /// variables with [`RequestInfo::set_variable`](crate::RequestInfo::set_variable).
    pub fn load_with_variables(
        path: impl AsRef<Path>,
        variables: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Conf, ConfError> {
        let variables: Vec<String> = variables.into_iter().map(Into::into).collect();
        let mut snapshot = ConfigSnapshot::live(path.as_ref())?;
        let parsed = ParsedConf::parse(&mut snapshot);
        parsed.read(|directives| Conf::read_standalone(directives, &variables, &mut snapshot))
    }

    /// Reads a conf that has only the plugin's directives. `program_variables` are the names of the variables
    /// that the user's own program sets for each request.
    fn read_standalone(
        directives: &[Directive],
        program_variables: &[String],
        snapshot: &mut ConfigSnapshot,
    ) -> Result<Conf> {
        let mut grammar = Conf::grammar();
        grammar
            .set_outer_hint(" (a conf for proxying or for worker processes needs the Conf of shmeter-proxy)");
        let top = Block::top(directives, &grammar)?;
        let zone = ZoneConf::read(top, snapshot)?;
        let mut variables = VariableRegistry::default();
        variables.define_program_variables(program_variables)?;
        variables.define_maps(top.enter_optional("http", Context::Http)?)?;
        let conf = Conf::read(top, zone, variables, &ProxyResources::default(), snapshot)?;
        if let Some(Err(diagnostic)) = conf.listener.identity {
            return Err(diagnostic);
        }
        Ok(conf)
    }
}

/// These methods are not part of the public API. `shmeter-proxy` uses them to build on this conf.
#[doc(hidden)]
impl Conf {
    /// Returns the grammar of the plugin's directives.
    pub fn grammar() -> Grammar {
        let mut grammar = Grammar::default();
        for table in [
            zone::DIRECTIVES,
            metrics::DIRECTIVES,
            metric::DIRECTIVES,
            push::DIRECTIVES,
            listener::DIRECTIVES,
            credentials::DIRECTIVES,
            store::DIRECTIVES,
            usage::DIRECTIVES,
            quota::DIRECTIVES,
            HTTP_DIRECTIVES,
            MAP_DIRECTIVES,
        ] {
            grammar.add(table);
        }
        grammar
    }

    /// Reads the `metrics`, `store` and `usage` blocks.
    ///
    /// `shmeter-proxy` must first compile its own templates (arguments that contain variables) with
    /// `variables`. That registry notes each `$upstream_http_NAME` that it compiles, and this method stores
    /// the list in `upstream_headers`, so that requests keep those headers.
    pub fn read(
        top: Block<'_>,
        zone: ZoneConf,
        mut variables: VariableRegistry<'_>,
        proxy: &ProxyResources<'_>,
        snapshot: &mut ConfigSnapshot,
    ) -> Result<Conf> {
        let usage = UsageConf::read(top, &mut variables)?;
        let metrics_block = top.enter_optional("metrics", Context::Metrics)?;
        let listener = ListenerConf::read(metrics_block, &proxy.addresses, snapshot)?;
        let metrics = MetricsConf::read(metrics_block, &mut variables)?;

        let conf_path = snapshot.path().to_owned();
        let mut files_in_use = vec![conf_path.as_path(), &zone.path];
        files_in_use.extend(&proxy.files);
        let store_block = top.enter_optional("store", Context::Store)?;
        let store = StoreConf::read(store_block, &files_in_use, snapshot)?;
        let instance = store_block.argument("instance")?.map(Word::text);
        let push = PushConf::read(metrics_block, instance, snapshot)?;

        let has_quotas = usage.as_ref().is_some_and(|usage| !usage.quotas.is_empty());
        if has_quotas && store.is_in_memory() && snapshot.is_live() {
            log::warn!(
                "the store is in memory, so a restart forgets what each tenant has used of its quotas; give \
                 \"store\" a Redis \"url\""
            );
        }

        Ok(Conf {
            zone,
            listener,
            metrics,
            push,
            store,
            usage,
            upstream_headers: variables.into_upstream_headers(),
        })
    }

    pub(crate) fn quotas(&self) -> &[QuotaConf] {
        self.usage.as_ref().map_or(&[], |usage| &usage.quotas)
    }

    /// Notes in the zone that its totals under the conf's quotas are from before this start.
    pub fn expect_quota_totals(&self, metrics: &Metrics) {
        for quota in self.quotas_in(metrics) {
            quota.expect_load();
        }
    }

    /// Blocks until a reader has loaded the totals under the conf's quotas, or has had its time to try.
    pub fn wait_for_quota_totals(&self, metrics: &Metrics) {
        Quota::wait_until_loaded(&self.quotas_in(metrics));
    }

    fn quotas_in(&self, metrics: &Metrics) -> Vec<Quota> {
        // Only an invalid name is an error, and the conf has none.
        self.quotas().iter().filter_map(|quota| metrics.find_quota(&quota.name).ok().flatten()).collect()
    }

    /// Returns whether anything is flushed to a store that lives only in the reader's memory.
    pub fn flushes_to_memory(&self) -> bool {
        let flushes = self.usage.is_some() || self.metrics.declared.iter().any(MetricConf::is_flushed);
        flushes && self.store.is_in_memory()
    }

    /// Builds the reader's background loop, which reclaims expired series, flushes, ships and pushes.
    ///
    /// `handover_file` is the file through which one reader process passes a memory store to the next.
    pub fn build_reclaim(
        &self,
        metrics: &Metrics,
        handover_file: Option<File>,
    ) -> Result<Reclaim, StoreError> {
        let mut flush = self.store.build_flush()?;
        if let Some(file) = handover_file {
            flush = flush.hand_over_through(file);
        }
        if let Some(usage) = &self.usage {
            flush = flush.usage(usage.ledger_config());
        }
        let reclaim = Reclaim::new(metrics).interval(self.metrics.reclaim_interval).flush(flush);
        Ok(self.push.add_to(reclaim))
    }
}
