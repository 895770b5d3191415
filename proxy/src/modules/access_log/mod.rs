//! `access_log` and `log_format`: writing a line about each request to a file or to syslog.

mod file;
mod format;
mod path;
mod settings;

pub(super) use self::settings::AccessLogs;
