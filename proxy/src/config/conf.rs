//! A whole conf, and the ways to load all of it or a part of it.
//!
//! The *plugin* is the `shmeter-pingora` crate, which reads the blocks about metrics. A `ConfigSnapshot`
//! records the files and resolved host names that a conf was built from, so that every worker can build the
//! same conf. A *live* snapshot fills itself from the file system and DNS as the conf is read. The copy that
//! a worker receives is not live: it gives only what the master has already read.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use shmeter_pingora::config::{ListenerConf, ProxyResources};
use shmeter_pingora::syntax::{
    Block, ConfError, ConfigSnapshot, Context, Directive, Grammar, ParsedConf, Result, Span,
};
use shmeter_pingora::vars::VariableRegistry;

use super::command_line::live_snapshot;
use super::guards::{GuardReport, ProxyKind};
use super::http_block::{self, HttpConf};
use super::processes::{self, ProcessesConf};
use super::runtime_files::{self, RuntimeFiles};
use super::tuning::{self, TuningNames};
use super::worker_settings::{self, WorkerUser};
use super::{limit_except, locations, settings};
use crate::logs::Destination;
use crate::modules;
use crate::net::tls::{Expiry, Identity, TicketKeys};

/// A conf file that has been read and checked.
///
/// This wraps the [`Conf`](shmeter_pingora::Conf) of the `shmeter-pingora` crate, and is accepted wherever
/// that type is. It adds the directives for worker processes and for proxying, so one file can serve both the
/// `shmeter` program and a proxy of your own.
pub struct Conf {
    /// The part of the conf that is about metrics, to which this type dereferences.
    plugin: shmeter_pingora::Conf,
    /// What the conf was built from. The master sends this to its workers, which build the same conf from it.
    pub(crate) snapshot: Arc<ConfigSnapshot>,
    pub(crate) pid_file: PathBuf,
    /// Where the conf gives the pid file's path.
    pub(super) pid_span: Span,
    pub(crate) processes: ProcessesConf,
    pub(crate) http: HttpConf,
    /// The certificates of the `metrics` block.
    pub(crate) metrics_identity: Option<Identity>,
    /// The keys with which every listener encrypts its TLS session tickets.
    pub(crate) ticket_keys: TicketKeys,
    /// The directives of nginx that the conf has, and that have no effect.
    pub(crate) tuning: TuningNames,
    pub(super) guards: GuardReport,
}

/// What it means for a conf to have no `http` block.
#[derive(Clone, Copy, PartialEq, Eq)]
enum HttpBlock {
    /// The master takes the addresses to listen on from the block. Without the block, the conf must have a
    /// `metrics` block, and the master runs only readers.
    Required,
    /// The conf is for the user's own Pingora server, which sets up its listeners in code.
    Optional,
}

impl Conf {
    /// Reads the file at `path` and the files that it includes, and resolves its host names. The file need
    /// not have an `http` block.
    ///
    /// Your own proxy does not follow the conf's locations. So a directive that would protect one, such as
    /// `auth_basic`, is an error, except that `deny` only logs a warning.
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
        let snapshot = ConfigSnapshot::live(path.as_ref())?;
        Conf::parse_and_read(snapshot, &variables, HttpBlock::Optional, |conf| {
            conf.guards.check(ProxyKind::Custom)
        })
    }

    /// Loads the conf at `path` for the master. `program_variables` are the variables that the user's own
    /// proxy sets.
    pub(crate) fn load_for_master(
        path: &Path,
        program_variables: &[String],
        proxy: ProxyKind,
    ) -> Result<Conf, ConfError> {
        Conf::load_and_check(path, program_variables, |conf| conf.guards.check(proxy))
    }

    /// Loads the conf at `path` as the master would, and then calls `check` on it. The mistakes that `check`
    /// finds are reported along with the conf's own.
    pub(super) fn load_and_check(
        path: &Path,
        program_variables: &[String],
        check: impl Fn(&Conf) -> Result<()>,
    ) -> Result<Conf, ConfError> {
        Conf::parse_and_read(live_snapshot(path)?, program_variables, HttpBlock::Required, check)
    }

    /// Builds a conf from a snapshot, as a worker does from the snapshot that the master sends.
    pub(crate) fn from_snapshot(
        snapshot: ConfigSnapshot,
        program_variables: &[String],
    ) -> Result<Conf, ConfError> {
        Conf::parse_and_read(snapshot, program_variables, HttpBlock::Required, |_| Ok(()))
    }

    /// Builds a conf from these bytes alone, reading no file and resolving no name.
    #[cfg(any(test, fuzzing))]
    pub fn from_bytes(bytes: &[u8]) -> Result<Conf, ConfError> {
        Conf::from_snapshot(ConfigSnapshot::from_bytes(bytes), &[])
    }

    fn parse_and_read(
        mut snapshot: ConfigSnapshot,
        program_variables: &[String],
        http_block: HttpBlock,
        check: impl Fn(&Conf) -> Result<()>,
    ) -> Result<Conf, ConfError> {
        let parsed = ParsedConf::parse(&mut snapshot);
        parsed.read(|directives| {
            let conf = Conf::read(directives, &mut snapshot, program_variables, http_block)?;
            check(&conf)?;
            Ok(conf)
        })
    }

    fn read(
        directives: &[Directive],
        snapshot: &mut ConfigSnapshot,
        program_variables: &[String],
        http_block: HttpBlock,
    ) -> Result<Conf> {
        let grammar = grammar();
        let top = Block::top(directives, &grammar)?;
        let tuning = tuning::check(top)?;
        let mut files = RuntimeFiles::read(top, snapshot)?;
        let lacks_http = http_block == HttpBlock::Required && top.single("http")?.is_none();
        files.zone.has_outside_writers = lacks_http;
        let processes = ProcessesConf::read(top, &files, snapshot)?;

        let mut variables = fixed_variables();
        variables.define_program_variables(program_variables)?;
        let http = HttpConf::read(top.enter_optional("http", Context::Http)?, &mut variables, snapshot)?;

        // The plugin refuses a metrics address or a sink's file that clashes with one of these resources.
        let mut resources = ProxyResources { addresses: http.addresses.clone(), files: vec![&files.pid] };
        let error_logs = processes.error_log.logs.iter().map(|log| (&log.destination, log.span));
        let access_logs = http.log_files.iter().map(|(destination, span)| (destination, *span));
        for (destination, span) in error_logs.chain(access_logs) {
            if let Some(path) = destination.own_file() {
                files.check_log(path, span, snapshot)?;
                resources.files.push(path);
            }
        }
        let plugin = shmeter_pingora::Conf::read(top, files.zone.clone(), variables, &resources, snapshot)?;
        let metrics_identity = Identity::read(top.enter_optional("metrics", Context::Metrics)?, snapshot)?;
        let ticket_keys = TicketKeys::new(http.identities.iter().chain(&metrics_identity), snapshot)?;

        // A missing `http` block was read as an empty one above. This error has no directive to point at, and
        // is reported only if the other blocks have been read without an error.
        if lacks_http && top.single("metrics")?.is_none() {
            let message = "there is no \"http\" block, nor a \"metrics\" block for running readers only";
            return Err(Span::default().error(message).for_lack_of(&["http", "metrics"]));
        }
        // Only a master can give up root for its workers, and a conf must not seem to do so when it does not.
        if let Some(directive) = top.single("user")?
            && processes.worker.user.is_some()
            && http_block == HttpBlock::Optional
        {
            return Err(
                directive.error("\"user\" needs shmeter's master process; start this program as that user")
            );
        }
        if let Some(directive) = top.single("reader_processes")?
            && processes.readers > 1
            && plugin.flushes_to_memory()
        {
            let message = "several readers cannot share the memory store; give \"store\" a Redis \"url\", or have one reader";
            return Err(directive.error(message).for_lack_elsewhere_of(&["store", "url"]));
        }
        Ok(Conf {
            plugin,
            snapshot: Arc::new(snapshot.clone()),
            pid_file: files.pid,
            pid_span: files.pid_span,
            processes,
            http,
            metrics_identity,
            ticket_keys,
            tuning,
            guards: GuardReport::of(
                top.enter_optional("http", Context::Http)?,
                top.enter_optional("usage", Context::Usage)?,
            ),
        })
    }

    /// Returns where the conf's logs go: the top-level error logs, and with `includes_http` also the logs that
    /// the `http` block names.
    pub(crate) fn log_destinations(&self, includes_http: bool) -> Vec<Destination> {
        let error_logs = self.processes.error_log.logs.iter();
        let mut destinations: Vec<Destination> = error_logs.map(|log| log.destination.clone()).collect();
        if includes_http {
            destinations.extend(self.http.log_files.iter().map(|(destination, _)| destination.clone()));
        }
        destinations
    }

    /// Lists when each certificate expires that the conf presents, to clients or to upstream servers.
    pub(crate) fn certificate_expiries(&self) -> impl Iterator<Item = &Expiry> {
        let identities = self.http.identities.iter().chain(&self.http.client_identities);
        identities.chain(&self.metrics_identity).flat_map(Identity::expiries)
    }

    /// Returns the text of this conf's files, with any secrets masked.
    pub(crate) fn listing(&self) -> String {
        ParsedConf::parse(&mut ConfigSnapshot::clone(&self.snapshot)).listing()
    }

    /// Reads only `user` from the conf at `path`, for the commands that open the zone, which is that user's.
    pub(crate) fn load_worker_user(path: &Path) -> Result<Option<WorkerUser>, ConfError> {
        let mut snapshot = live_snapshot(path)?;
        let mut parsed = ParsedConf::parse(&mut snapshot);
        parsed.directives.retain(|directive| directive.name.text() == "user");

        let grammar = grammar();
        let user = Block::top(&parsed.directives, &grammar).and_then(|top| WorkerUser::read(top, &snapshot));
        user.map_err(|diagnostic| parsed.render(&diagnostic))
    }

    /// Reads only `pid` and `shm_zone` from the conf at `path`, for the commands that act on an instance's
    /// files.
    ///
    /// A mistake elsewhere in the conf must not keep anyone from stopping a running instance. So a syntax
    /// error does not fail the call, but is returned as the second value. The paths then come only from the
    /// directives before the error.
    pub(crate) fn load_runtime_files(path: &Path) -> Result<(RuntimeFiles, Option<ConfError>), ConfError> {
        let mut snapshot = live_snapshot(path)?;
        let mut parsed = ParsedConf::parse(&mut snapshot);
        parsed.directives.retain(|directive| matches!(directive.name.text(), "pid" | "shm_zone"));

        let grammar = grammar();
        let files =
            Block::top(&parsed.directives, &grammar).and_then(|top| RuntimeFiles::read(top, &snapshot));
        let files = files.map_err(|diagnostic| parsed.render(&diagnostic))?;
        Ok((files, parsed.check_syntax().err()))
    }

    /// Reads only what a command needs from the conf at `path` in order to call the reader's API.
    ///
    /// The rest of the conf may be in the middle of an edit, or may use variables that only the user's own
    /// proxy defines.
    pub(crate) fn load_listener(path: &Path) -> Result<ListenerConf, ConfError> {
        const NEEDED: [&str; 5] =
            ["listen", "ssl_certificate", "ssl_certificate_key", "auth_token_file", "api_token_file"];

        let mut snapshot = live_snapshot(path)?;
        let mut parsed = ParsedConf::parse(&mut snapshot);
        parsed.directives.retain(|directive| directive.name.text() == "metrics");
        // With no `metrics` block the defaults apply, but a syntax error may have hidden the block.
        if parsed.directives.is_empty() {
            parsed.check_syntax()?;
        }
        for body in parsed.directives.iter_mut().filter_map(|metrics| metrics.body.as_mut()) {
            body.retain(|directive| NEEDED.contains(&directive.name.text()));
        }

        let grammar = grammar();
        // The `http` block has been dropped, so the list of the proxy's own addresses to avoid is empty.
        let listener = Block::top(&parsed.directives, &grammar)
            .and_then(|top| top.enter_optional("metrics", Context::Metrics))
            .and_then(|metrics| ListenerConf::read(metrics, &[], &mut snapshot));
        listener.map_err(|diagnostic| parsed.render(&diagnostic))
    }
}

impl Deref for Conf {
    type Target = shmeter_pingora::Conf;

    fn deref(&self) -> &shmeter_pingora::Conf {
        &self.plugin
    }
}

impl From<Conf> for shmeter_pingora::Conf {
    fn from(conf: Conf) -> shmeter_pingora::Conf {
        conf.plugin
    }
}

/// Returns the grammar of every directive, including nginx's tuning, which has no effect.
fn grammar() -> Grammar {
    let mut grammar = grammar_with_effect();
    tuning::add_to_grammar(&mut grammar);
    grammar
}

/// Returns the grammar of the plugin's directives, those that `crate::config` reads, and each module's. A
/// module is one feature of the proxy, such as `return` or `add_header`.
pub(super) fn grammar_with_effect() -> Grammar {
    let mut grammar = shmeter_pingora::Conf::grammar();
    for table in [
        runtime_files::DIRECTIVES,
        processes::DIRECTIVES,
        worker_settings::DIRECTIVES,
        http_block::DIRECTIVES,
        crate::net::tls::DIRECTIVES,
        locations::DIRECTIVES,
        limit_except::DIRECTIVES,
        settings::DIRECTIVES,
    ] {
        grammar.add(table);
    }
    for module in modules::all() {
        grammar.add(module.directives());
    }
    grammar
}

/// Returns a registry with the variables that every conf has: the standard ones, and those of each module.
pub(super) fn fixed_variables<'conf>() -> VariableRegistry<'conf> {
    let mut variables = VariableRegistry::default();
    for module in modules::all() {
        variables.define_fixed(module.variables());
    }
    variables
}
