//! Writing access logs: one line for each request, in one write, from any process.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;

use crate::conf::access_log::AccessLog;
use crate::vars::{Scope, Text};
use crate::{Conf, Failure};

pub(crate) struct AccessLogs(Vec<Log>);

struct Log {
    path: PathBuf,
    file: RwLock<Option<File>>,
    is_failing: AtomicBool,
}

impl AccessLogs {
    /// They are not open yet.
    pub(crate) fn of(conf: &Conf) -> AccessLogs {
        let log = |(path, _): &(PathBuf, _)| Log {
            path: path.clone(),
            file: RwLock::default(),
            is_failing: false.into(),
        };
        AccessLogs(conf.http.log_files.iter().map(log).collect())
    }

    /// Opens each anew, as after a rotation. One that cannot be opened stays as it was.
    pub(crate) fn open(&self) -> Result<(), Failure> {
        let open = |Log { path, file, .. }: &Log| {
            // These cannot be opened by name if they are sockets, as under systemd.
            let opened = match path.to_str() {
                Some("/dev/stdout") => rustix::io::dup(std::io::stdout()).map(File::from).map_err(Into::into),
                Some("/dev/stderr") => rustix::io::dup(std::io::stderr()).map(File::from).map_err(Into::into),
                _ => File::options().append(true).create(true).open(path),
            };
            *file.write() = Some(
                opened.map_err(|error| format!("cannot open the access log {}: {error}", path.display()))?,
            );
            Ok(())
        };
        self.0.iter().map(open).reduce(Result::and).unwrap_or(Ok(()))
    }

    pub(super) fn write(&self, log: &AccessLog, scope: &Scope<'_>) {
        if log.condition.as_ref().is_some_and(|condition| matches!(&condition.render(scope)[..], b"" | b"0"))
        {
            return;
        }
        let mut line = Text::new();
        log.format.parts.iter().for_each(|part| part.append_escaped(scope, log.format.escape, &mut line));
        line.push(b'\n');
        let Log { path, file, is_failing } = &self.0[log.file];
        let written = file.read().as_ref().map_or(Ok(()), |mut file| file.write_all(&line));
        if let (false, Err(error)) = (is_failing.swap(written.is_err(), Relaxed), written) {
            log::error!("cannot write the access log {}: {error}", path.display());
        }
    }
}
