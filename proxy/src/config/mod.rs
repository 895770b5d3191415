//! Loading a whole conf: the directives about processes, the `http` block, and the blocks about metrics. The
//! last of these are read by calling the `shmeter-pingora` crate.
//!
//! The code here reads only the structure of `http`, which is its servers, locations and `listen`s. The
//! directives of each feature, such as the access log, are read by that feature's code in `modules/`.

mod billing_mistakes;
mod command_line;
mod conf;
mod dry_run;
mod error_log;
mod file_access;
mod guards;
mod http_block;
mod limit_except;
mod listen;
mod listen_options;
mod locations;
#[cfg(test)]
mod manual_tests;
mod processes;
#[cfg(test)]
mod recovery_tests;
#[cfg(test)]
mod rewrite_tests;
mod runtime_files;
mod settings;
#[cfg(test)]
mod tests;
mod tuning;
mod worker_settings;

pub(crate) use self::command_line::set_flags;
pub use self::conf::Conf;
pub(crate) use self::dry_run::dry_run;
pub(crate) use self::error_log::ErrorLogConf;
pub(crate) use self::guards::ProxyKind;
pub(crate) use self::worker_settings::WorkerUser;
