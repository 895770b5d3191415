//! The command line.

mod answers;
mod api;
mod examples;
mod harmless;
mod manual;
mod query;
mod rows;
mod status;
mod table;
mod top;
mod units;
mod usage;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;
use rustix::process::Signal;
use shmeter::{Scrape, Scraper};

use self::api::Api;
use crate::admin::Role;
use crate::process::pid_file::Running;
use crate::process::{logger, master, worker};
use crate::{Conf, Failure, Program};

const DEFAULT_CONFS: [&str; 2] = ["conf/shmeter.conf", "/etc/shmeter/shmeter.conf"];

/// A reverse proxy with Prometheus metrics in shared memory. With no command, it runs in the foreground.
#[derive(Parser)]
#[command(name = "shmeter", version)]
struct Cli {
    /// The conf file [default: conf/shmeter.conf, then /etc/shmeter/shmeter.conf]
    #[arg(short, long, global = true, value_name = "FILE", display_order = 100)]
    conf: Option<PathBuf>,

    /// Check the conf, and touch nothing
    #[arg(short, long, conflicts_with = "signal")]
    test: bool,

    /// Signal the running master, and wait for the outcome
    #[arg(short, long)]
    signal: Option<Request>,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Request {
    /// Take up the conf as it is now
    Reload,
    /// Exit once the open requests are done
    Quit,
    /// Exit now
    Stop,
}

#[derive(Subcommand)]
enum Command {
    /// Show the workers, how full the zone is, the store's health and each metric's series
    Status(status::Args),
    /// Show live rates, errors and latency, by route and by upstream
    ///
    /// The keys r, e, l and n sort by rate, errors, latency and name. q, Esc and Ctrl-C quit.
    Top(top::Args),
    /// Show what the store holds of a metric and has not shipped
    Query(query::Args),
    /// Show what each tenant has used
    Usage(usage::Args),
    /// Print the zone as Prometheus text, whether or not anything is running
    Dump,
    /// Check every structure in a stopped zone, and report leaked space
    Verify,
    /// Print a script that completes these commands in a shell
    Completions {
        /// The shell that it is for
        shell: Shell,
    },
    /// Print the manual page, as roff
    Man,
    #[command(hide = true)]
    Worker { role: RoleArg },
}

#[derive(Clone, Copy, ValueEnum)]
enum RoleArg {
    Writer,
    Reader,
}

impl From<RoleArg> for Role {
    fn from(role: RoleArg) -> Role {
        match role {
            RoleArg::Writer => Role::Writer,
            RoleArg::Reader => Role::Reader,
        }
    }
}

pub(crate) fn main(program: &Program) -> ExitCode {
    let matches = examples::add_to(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if cli.command.is_some() && (cli.test || cli.signal.is_some()) {
        Cli::command().error(clap::error::ErrorKind::ArgumentConflict, "-t and -s take no command").exit();
    }
    match run(cli, program) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            logger::fatal(&failure);
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli, program: &Program) -> Result<(), Failure> {
    let conf = || {
        let found = || DEFAULT_CONFS.iter().map(PathBuf::from).find(|path| path.exists());
        cli.conf
            .clone()
            .or_else(found)
            .ok_or_else(|| format!("there is no {}; name a conf with -c", DEFAULT_CONFS.join(" or ")))
    };
    let api = || Api::of(&conf()?);
    match (&cli.command, cli.signal) {
        (Some(Command::Worker { role }), _) => worker::run(Role::from(*role), program),
        (Some(Command::Dump), _) => dump(&zone_of(&conf()?)?),
        (Some(Command::Verify), _) => verify(&zone_of(&conf()?)?),
        (Some(Command::Status(args)), _) => say(&args.run(&api()?)?),
        (Some(Command::Top(args)), _) => args.run(api()?),
        (Some(Command::Query(args)), _) => say(&args.run(&api()?)?),
        (Some(Command::Usage(args)), _) => say(&args.run(&api()?)?),
        (Some(Command::Completions { shell }), _) => say(&completions(*shell)),
        (Some(Command::Man), _) => say(&manual::page(public())?),
        (None, Some(request)) => signal(&conf()?, request),
        (None, None) if cli.test => {
            say(&format!("{}: the conf is ok", Conf::load_for(&conf()?, program)?.inputs.path.display()))
        }
        (None, None) => master::run(&conf()?, program),
    }
}

fn say(text: &str) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{}", text.trim_end_matches('\n')) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// The command line without its hidden commands, which `clap_complete` would offer.
fn public() -> clap::Command {
    let whole = Cli::command();
    let shown = whole.get_subcommands().filter(|command| !command.is_hide_set());
    clap::Command::new("shmeter").version(crate::VERSION).args(whole.get_arguments()).subcommands(shown)
}

fn completions(shell: Shell) -> String {
    // It panics if a write fails, so it is not given standard output.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public(), "shmeter", &mut script);
    String::from_utf8_lossy(&script).into()
}

fn zone_of(conf: &Path) -> Result<PathBuf, Failure> {
    let (paths, mistake) = Conf::paths_of(conf)?;
    mistake.map_or(Ok(paths.zone), |mistake| Err(mistake.into()))
}

fn signal(conf: &Path, request: Request) -> Result<(), Failure> {
    let (paths, mistake) = Conf::paths_of(conf)?;
    // The mistake may come before the `pid` directive, in which case it is why there is no master.
    let master = Running::find(&paths.pid).map_err(|failure| mistake.map_or(failure, Failure::from))?;
    match request {
        Request::Reload => master.reload(),
        Request::Quit => master.end(Signal::QUIT),
        Request::Stop => master.end(Signal::INT),
    }
}

fn dump(zone: &Path) -> Result<(), Failure> {
    match Scraper::open(zone)?.write(&Scrape::default(), io::stdout().lock()) {
        Err(shmeter::Error::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

fn verify(zone: &Path) -> Result<(), Failure> {
    let report = shmeter::shm::verify(zone)?;
    let (tables, records, leaked) = (report.tables, report.records, report.leaked);
    let note = if leaked > 0 { ", which the next start frees" } else { "" };
    say(&format!(
        "{}: ok, with {tables} tables, {records} records and {leaked} bytes leaked{note}",
        zone.display()
    ))
}
