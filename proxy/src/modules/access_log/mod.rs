//! `access_log` and `log_format`: writing a line about each request to a file.

mod file;
mod format;
mod settings;

pub(super) use self::settings::AccessLogs;
