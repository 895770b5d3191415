//! The `shmeter` command line.
//!
//! `args` defines the options and commands, and `run` dispatches to them. The commands fall into groups:
//!
//! | Commands | Work by | File |
//! |---|---|---|
//! | none, `-t`, `-s` | Starting the master process, checking its conf, or signalling it | `run` |
//! | `status`, `top`, `query`, `usage` | Calling the running instance's JSON API | Named after the command |
//! | `dump`, `verify` | Opening the zone (the shared-memory file that holds the metrics) directly | `zone` |
//! | `completions`, `man` | Rendering the definitions in `args` | `completions`, `manual` |
//!
//! `api_client` calls the API, `error` defines the errors, `examples` lists the examples in the help, and the
//! other files format output. Label values and tenant names come from the proxy's clients, so all text from
//! the API goes through `sanitize` before it is printed.

mod api_client;
mod args;
mod completions;
mod error;
mod examples;
mod json_table;
mod manual;
mod output;
mod query;
mod quotas;
mod run;
mod sanitize;
mod status;
mod table;
mod top;
mod units;
mod usage;
mod usage_notes;
mod warnings;
mod zone;

pub(crate) use self::run::main;
