//! The conf file: nginx's syntax, checked whole before anything is started.

pub(crate) mod access;
pub(crate) mod access_log;
mod block;
pub(crate) mod credentials;
pub(crate) mod error;
pub(crate) mod http;
pub(crate) mod inputs;
pub(crate) mod lexer;
pub(crate) mod location;
pub(crate) mod metrics;
pub(crate) mod nginx;
pub(crate) mod pass;
pub(crate) mod process;
mod real_ip;
pub(crate) mod settings;
pub(crate) mod store;
#[cfg(test)]
mod tests;
pub(crate) mod tls;
pub(crate) mod tree;
pub(crate) mod upstream;
pub(crate) mod usage;
pub(crate) mod values;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use shmeter::store::StoreError;
use shmeter::{Flush, Metrics, Reclaim};

use self::block::{Block, TOP};
pub use self::error::ConfError;
use self::error::{File, Place, Result};
use self::http::Http;
use self::inputs::Inputs;
use self::metrics::MetricsConf;
use self::process::{Paths, Processes};
use self::store::StoreConf;
use self::tree::{Directive, Parser};
use self::usage::UsageConf;
use crate::Program;
use crate::vars::Names;

/// A conf file, read and checked.
pub struct Conf {
    pub(crate) inputs: Arc<Inputs>,
    pub(crate) paths: Paths,
    pub(crate) processes: Processes,
    pub(crate) metrics: Arc<MetricsConf>,
    pub(crate) store: StoreConf,
    pub(crate) usage: Option<UsageConf>,
    pub(crate) http: Http,
}

impl Conf {
    /// Reads the file at `path` and those that it includes, and resolves its host names. For a proxy
    /// of your own, it needs no `http` block.
    pub fn load(path: impl AsRef<Path>) -> Result<Conf, ConfError> {
        Conf::load_with_variables(path, [""; 0])
    }

    /// The same, for a conf that may use `$NAME` for each of `variables`. A proxy sets those with
    /// [`RequestInfo::set_variable`](crate::RequestInfo::set_variable).
    pub fn load_with_variables(
        path: impl AsRef<Path>,
        variables: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Conf, ConfError> {
        let mut inputs = live_inputs(path.as_ref())?;
        (inputs.variables, inputs.needs_http) = (variables.into_iter().map(Into::into).collect(), false);
        Conf::from_inputs(inputs)
    }

    pub(crate) fn load_for(path: &Path, program: &Program) -> Result<Conf, ConfError> {
        let mut inputs = live_inputs(path)?;
        inputs.variables.clone_from(&program.variables);
        Conf::from_inputs(inputs)
    }

    /// The reader's loop. `handover` is where a memory store passes from one reader to the next.
    pub(crate) fn reclaim(
        &self,
        metrics: &Metrics,
        handover: Option<std::fs::File>,
    ) -> Result<Reclaim, StoreError> {
        let flush = handover.into_iter().fold(self.store.flush()?, Flush::hand_over_through);
        let flush = self.usage.iter().map(UsageConf::ledger).fold(flush, Flush::usage);
        Ok(Reclaim::new(metrics).interval(self.metrics.reclaim_interval).flush(flush))
    }

    pub(crate) fn from_inputs(mut inputs: Inputs) -> Result<Conf, ConfError> {
        let (top, files, parsed) = parse(&mut inputs);
        parsed.and_then(|()| Conf::build(&top, inputs)).map_err(|fault| ConfError::new(&fault, &files))
    }

    /// Builds a conf from these bytes alone, reading no file and resolving no name.
    #[cfg(any(test, fuzzing))]
    pub fn from_bytes(bytes: &[u8]) -> Result<Conf, ConfError> {
        Conf::from_inputs(Inputs::of_bytes(bytes))
    }

    fn build(top: &[Directive], mut inputs: Inputs) -> Result<Conf> {
        let block = Block::new(top, &TOP)?;
        let paths = Paths::read(block, &inputs)?;
        let processes = Processes::read(block, &paths, &inputs)?;
        let http = block.one("http")?;
        let mut names =
            Names::new(http.and_then(|http| http.body.as_deref()).unwrap_or_default(), &inputs.variables)?;
        let built = http.map(|http| Http::read(http, &mut names, &mut inputs)).transpose()?;
        let usage = block.one("usage")?.map(|usage| UsageConf::read(usage, &mut names)).transpose()?;
        let metrics = MetricsConf::read(block.one("metrics")?, built.as_ref(), names, &mut inputs)?;
        let built = built.or_else(|| (!inputs.needs_http).then(Http::default));
        let http = built.ok_or_else(|| Place::default().fault("there is no \"http\" block"))?;
        let own = [&paths.pid, &paths.zone, &inputs.path].into_iter().chain(&processes.log.file);
        let mut own: Vec<&PathBuf> = own.collect();
        // Two logs can share a file.
        if let Some((_, place)) = http.log_files.iter().find(|(log, _)| own[..3].contains(&log)) {
            return Err(place.fault("the log must be another file than the conf, the zone and the pid file"));
        }
        own.extend(http.log_files.iter().map(|(log, _)| log).filter(|log| !log.starts_with("/dev")));
        let store = StoreConf::read(block.one("store")?, &own, &inputs)?;
        let conf = Conf {
            inputs: Arc::new(inputs),
            paths,
            processes,
            metrics: Arc::new(metrics),
            store,
            usage,
            http,
        };
        match block.one("reader_processes")? {
            Some(readers) if conf.processes.readers > 1 && conf.flushes_to_memory() => Err(readers.fault(
                "several readers cannot share the memory store; give \"store\" a Redis \"url\", or have one reader",
            )),
            _ => Ok(conf),
        }
    }

    pub(crate) fn flushes_to_memory(&self) -> bool {
        self.store.is_in_memory()
            && (self.usage.is_some() || self.metrics.declared.iter().any(metrics::Declared::is_flushed))
    }

    /// Where the instance of the conf at `path` keeps its files, and the conf's syntax error if it
    /// has one. A mistake elsewhere in the conf must not keep anyone from a running instance.
    pub(crate) fn paths_of(path: &Path) -> Result<(Paths, Option<ConfError>), ConfError> {
        let mut inputs = live_inputs(path)?;
        let (mut top, files, parsed) = parse(&mut inputs);
        top.retain(|directive| matches!(&*directive.name.text, "pid" | "shm_zone"));
        let paths = Block::new(&top, &TOP).and_then(|block| Paths::read(block, &inputs));
        let placed = |fault| ConfError::new(&fault, &files);
        Ok((paths.map_err(placed)?, parsed.err().map(placed)))
    }

    /// The `metrics` block of the conf at `path`, with only what it takes to ask the reader. The rest
    /// may be for somebody else's proxy, with variables of its own, or be in the middle of an edit.
    pub(crate) fn listener_of(path: &Path) -> Result<MetricsConf, ConfError> {
        const NEEDED: [&str; 5] =
            ["listen", "ssl_certificate", "ssl_certificate_key", "auth_token_file", "api_token_file"];
        let mut inputs = live_inputs(path)?;
        let (mut top, files, parsed) = parse(&mut inputs);
        top.retain(|directive| &*directive.name.text == "metrics");
        for body in top.iter_mut().filter_map(|metrics| metrics.body.as_mut()) {
            let all = std::mem::take(body).into_iter();
            *body = all.filter(|directive| NEEDED.contains(&&*directive.name.text)).collect();
        }
        // The block may be in what could not be read.
        let found = if top.is_empty() { parsed } else { Ok(()) };
        let listener = found.and_then(|()| {
            let metrics = Block::new(&top, &TOP)?.one("metrics")?;
            MetricsConf::read(metrics, None, Names::new(&[], &[])?, &mut inputs)
        });
        listener.map_err(|fault| ConfError::new(&fault, &files))
    }
}

fn live_inputs(path: &Path) -> Result<Inputs, ConfError> {
    Inputs::live(path)
        .map_err(|error| ConfError::unplaced(format!("cannot read {}: {error}", path.display())))
}

/// The top-level directives as far as they could be read, and the files that they came from.
fn parse(inputs: &mut Inputs) -> (Vec<Directive>, Vec<File>, Result<()>) {
    let (path, mut top) = (inputs.path.clone(), Vec::new());
    let mut parser = Parser::new(inputs);
    let parsed = parser.file(&path, Place::default(), 0, &mut top);
    (top, parser.files, parsed)
}
