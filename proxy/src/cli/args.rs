//! The definition of the `shmeter` command line, for `clap`.
//!
//! The doc comments on [`Cli`], and on the fields and variants in this file, are the text of `--help` and of
//! the manual page. A command that has options defines them in its own file.

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;

use super::query::QueryArgs;
use super::status::StatusArgs;
use super::top::TopArgs;
use super::usage::UsageArgs;
use shmeter_pingora::admin::Role;

/// A reverse proxy with Prometheus metrics in shared memory. With no command, it runs in the foreground.
#[derive(Parser)]
#[command(name = "shmeter", version)]
pub(super) struct Cli {
    /// The conf file [default: conf/shmeter.conf, then /etc/shmeter/shmeter.conf]
    #[arg(short, long, global = true, value_name = "FILE", display_order = 100)]
    pub(super) conf: Option<PathBuf>,

    /// Check the conf, and touch nothing
    #[arg(short, long, conflicts_with = "signal")]
    pub(super) test: bool,

    /// Check the conf, and print all of its files with any secrets masked
    #[arg(short = 'T', conflicts_with = "signal")]
    pub(super) test_and_list: bool,

    /// Print only errors when checking the conf
    #[arg(short)]
    pub(super) quiet: bool,

    /// The folder at which relative paths start, including that of -c
    #[arg(short, global = true, value_name = "FOLDER", display_order = 101)]
    pub(super) prefix: Option<PathBuf>,

    /// Top-level directives to add to the conf, such as "daemon off;"
    #[arg(short = 'g', global = true, value_name = "DIRECTIVES", display_order = 102)]
    pub(super) directives: Option<String>,

    /// The error log to use if the conf names none, or cannot be loaded
    #[arg(short, value_name = "FILE")]
    pub(super) error_log: Option<PathBuf>,

    /// Print version, like -V
    #[arg(short = 'v')]
    pub(super) short_version: bool,

    /// Signal the running master, and wait for the outcome
    #[arg(short, long)]
    pub(super) signal: Option<SignalArg>,

    #[command(subcommand)]
    pub(super) command: Option<Command>,
}

/// The values of `-s`. Those that nginx has mean the same there.
#[derive(Clone, Copy, ValueEnum)]
pub(super) enum SignalArg {
    /// Take up the conf as it is now
    Reload,
    /// Move to the program file that is now installed, and refuse no connection
    Upgrade,
    /// Open the log files again, after they have been rotated
    Reopen,
    /// Exit once the open requests are done
    Quit,
    /// Exit now
    Stop,
}

/// The subcommands.
#[derive(Subcommand)]
pub(super) enum Command {
    /// Show the workers, how full the zone is, the store's health and each metric's series
    Status(StatusArgs),
    /// Show live rates, errors and latency, by route and by upstream
    ///
    /// The keys r, e, l and n sort by rate, errors, latency and name. q, Esc and Ctrl-C quit.
    Top(TopArgs),
    /// Show what the store holds of a metric and has not shipped
    Query(QueryArgs),
    /// Show what each tenant has used
    Usage(UsageArgs),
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
    // The master process starts each worker process by running this program again with this command.
    #[command(hide = true)]
    Worker { role: RoleArg },
}

/// The argument of `shmeter worker`. It mirrors [`Role`], so that `shmeter-pingora`, which defines `Role`,
/// need not depend on `clap`.
#[derive(Clone, Copy, ValueEnum)]
pub(super) enum RoleArg {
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

/// Returns the command line's definition without its hidden commands, for the completion scripts and the
/// manual page. `clap_complete` would otherwise offer the hidden commands.
pub(super) fn public_definition() -> clap::Command {
    let full = Cli::command();
    let visible_commands = full.get_subcommands().filter(|command| !command.is_hide_set());
    clap::Command::new("shmeter")
        .version(shmeter_pingora::builtin::VERSION)
        .args(full.get_arguments())
        .subcommands(visible_commands)
}
