//! The entry point of the command line: it parses the arguments, finds the conf, and runs the command.
//!
//! With no subcommand, `shmeter` behaves like `nginx`. It runs the master process, or with `-t` checks the
//! conf, or with `-s` signals the master that is already running.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches};
use rustix::process::Signal;
use shmeter_pingora::syntax::ConfFlags;

use super::api_client::ApiClient;
use super::args::{Cli, Command, SignalArg, public_definition};
use super::error::CommandError;
use super::output::print;
use super::{completions, examples, manual, warnings, zone};
use crate::config::{self, Conf, dry_run};
use crate::supervisor::pid_file::RunningMaster;
use crate::supervisor::{ProxyDefinition, logger, master, worker};

/// Where the conf is looked for, in order, if `-c` is not given. The first path is relative to the working
/// directory.
const DEFAULT_CONF_PATHS: &[&str] = &["conf/shmeter.conf", "/etc/shmeter/shmeter.conf"];

/// Runs the command that the process's arguments name. `proxy` says which proxy the writers run: the built-in
/// reverse proxy, or a Pingora proxy of the user's own.
pub(crate) fn main(proxy: &ProxyDefinition) -> ExitCode {
    match run(&parse_arguments(), proxy) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            logger::fatal(&error);
            ExitCode::FAILURE
        }
    }
}

fn run(cli: &Cli, proxy: &ProxyDefinition) -> Result<(), CommandError> {
    if cli.short_version {
        return print(&Cli::command().render_version());
    }
    let flags = conf_flags(cli).map_err(CommandError::Io)?;
    let conf_option = match &flags.prefix {
        Some(prefix) => Some(prefix.join(cli.conf.as_deref().unwrap_or(Path::new(DEFAULT_CONF_PATHS[0])))),
        None => cli.conf.clone(),
    };
    config::set_flags(flags);
    match &cli.command {
        Some(command) => run_subcommand(command, conf_option.as_deref(), proxy),
        None => run_without_subcommand(cli, conf_option.as_deref(), proxy),
    }
}

/// Returns the values of `-p`, `-g` and `-e`, with absolute paths.
fn conf_flags(cli: &Cli) -> std::io::Result<ConfFlags> {
    let prefix = cli.prefix.as_deref().map(std::path::absolute).transpose()?;
    let error_log = match &cli.error_log {
        Some(path) if path == Path::new("stderr") => None,
        Some(path) => Some(std::path::absolute(prefix.clone().unwrap_or_default().join(path))?),
        None => None,
    };
    Ok(ConfFlags { prefix, directives: cli.directives.clone(), error_log })
}

/// Parses the process's arguments. After `--help`, `--version` or a usage error, this exits the process.
fn parse_arguments() -> Cli {
    let matches = examples::add_to_help(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // clap's own `args_conflicts_with_subcommands` would also forbid `-c` before a subcommand.
    if cli.command.is_some() && (cli.test || cli.test_and_list || cli.signal.is_some()) {
        Cli::command().error(ErrorKind::ArgumentConflict, "-t and -s take no command").exit();
    }
    cli
}

/// Runs `command`. `conf_option` is the value of `-c`. Only the commands that need a conf look for one.
fn run_subcommand(
    command: &Command,
    conf_option: Option<&Path>,
    proxy: &ProxyDefinition,
) -> Result<(), CommandError> {
    match command {
        Command::Status(args) => print(&args.run(&api_client(conf_option)?)?),
        Command::Top(args) => args.run(api_client(conf_option)?),
        Command::Query(args) => print(&args.run(&api_client(conf_option)?)?),
        Command::Usage(args) => print(&args.run(&api_client(conf_option)?)?),
        Command::Dump => zone::dump(&find_conf(conf_option)?),
        Command::Verify => zone::verify(&find_conf(conf_option)?),
        Command::Completions { shell } => print(&completions::script(public_definition(), *shell)),
        Command::Man => print(&manual::page(public_definition())?),
        Command::Worker { role } => worker::run((*role).into(), proxy).map_err(CommandError::Worker),
    }
}

fn run_without_subcommand(
    cli: &Cli,
    conf_option: Option<&Path>,
    proxy: &ProxyDefinition,
) -> Result<(), CommandError> {
    let conf_path = find_conf(conf_option)?;
    if let Some(signal) = cli.signal {
        signal_master(&conf_path, signal)
    } else if cli.test || cli.test_and_list {
        check_conf(&conf_path, cli, proxy)
    } else {
        master::run(&conf_path, proxy).map_err(CommandError::Master)
    }
}

/// Returns the path that `-c` gave, or else the first of the default paths that exists.
fn find_conf(conf_option: Option<&Path>) -> Result<PathBuf, CommandError> {
    if let Some(path) = conf_option {
        return Ok(path.to_owned());
    }
    let existing = DEFAULT_CONF_PATHS.iter().map(PathBuf::from).find(|path| path.exists());
    existing.ok_or(CommandError::NoConf { searched: DEFAULT_CONF_PATHS })
}

/// Creates a client for the API of the instance that the conf describes.
fn api_client(conf_option: Option<&Path>) -> Result<ApiClient, CommandError> {
    let conf_path = find_conf(conf_option)?;
    let listener = Conf::load_listener(&conf_path)?;
    Ok(ApiClient::new(&listener)?)
}

/// `shmeter -t`: says that the conf could start on this host, or lists what would stop it. With `-T`, the
/// conf's text is printed if the conf could start.
fn check_conf(conf_path: &Path, cli: &Cli, proxy: &ProxyDefinition) -> Result<(), CommandError> {
    if !cli.quiet {
        warnings::print_from_now_on();
    }
    let conf = dry_run(conf_path, &proxy.variables, proxy.kind(), &|metrics, plugin| {
        proxy.declare_metrics(metrics, plugin)
    })?;
    if !conf.tuning.is_empty() {
        let names = Vec::from_iter(conf.tuning.iter().copied()).join(", ");
        log::warn!("these directives of nginx have no effect in shmeter: {names}");
    }
    if cli.test_and_list {
        return print(&conf.listing());
    }
    if cli.quiet {
        return Ok(());
    }
    print(&format!("{}: the conf is ok", conf.snapshot.path().display()))
}

/// `shmeter -s`: signals the master process that the conf's pid file names, and waits for the outcome.
///
/// This works even if the conf has a syntax error, so that a bad edit cannot keep an instance from stopping.
fn signal_master(conf_path: &Path, signal: SignalArg) -> Result<(), CommandError> {
    let (files, syntax_error) = Conf::load_runtime_files(conf_path)?;
    let master = match (RunningMaster::find(&files.pid), syntax_error) {
        (Ok(master), _) => master,
        // A syntax error before the `pid` directive hides that directive, so the wrong pid file may have been
        // read. The syntax error is then the more useful one to report.
        (Err(_), Some(syntax_error)) => return Err(CommandError::Conf(syntax_error)),
        (Err(failure), None) => return Err(CommandError::Signal(failure)),
    };
    let outcome = match signal {
        SignalArg::Reload => master.reload(),
        SignalArg::Upgrade => master.upgrade(),
        SignalArg::Reopen => master.reopen_logs(),
        SignalArg::Quit => master.shut_down(Signal::QUIT),
        SignalArg::Stop => master.shut_down(Signal::INT),
    };
    outcome.map_err(CommandError::Signal)
}
