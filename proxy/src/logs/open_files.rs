//! The files that a log keeps open when its path has variables. Clients may choose those variables, so the
//! number of open files is bounded.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

use super::layout::{FileCacheLimits, LinePath, as_path};
use super::open::open_for_append;
use super::output::Output;

/// The paths that a log has written to lately.
#[derive(Default)]
pub(super) struct OpenFiles {
    entries: HashMap<Box<[u8]>, Entry>,
    /// When the inactive paths were last looked for.
    last_sweep: Option<Instant>,
}

struct Entry {
    uses: u32,
    last_use: Instant,
    /// The file and when it was opened, if it is being kept open.
    open: Option<(Output, Instant)>,
}

impl OpenFiles {
    /// Appends `line` to the file at `path`, which is created if it is missing.
    pub(super) fn append(
        &mut self,
        path: LinePath<'_>,
        line: &[u8],
        limits: Option<FileCacheLimits>,
    ) -> io::Result<()> {
        let Some(limits) = limits else { return open(path)?.write_whole(line) };
        let now = Instant::now();
        self.forget_inactive(now, limits.inactive);

        let mut entry =
            self.entries.remove(path.file).unwrap_or(Entry { uses: 0, last_use: now, open: None });
        let still_valid = entry.open.take().filter(|(_, opened)| now.duration_since(*opened) < limits.valid);
        let (mut output, opened) = match still_valid {
            Some(open) => open,
            None => (open(path)?, now),
        };
        output.write_whole(line)?;

        entry.uses = entry.uses.saturating_add(1);
        entry.last_use = now;
        if entry.uses >= limits.min_uses {
            entry.open = Some((output, opened));
        }
        if self.entries.len() >= limits.max_files {
            self.forget_least_recently_used();
        }
        self.entries.insert(path.file.into(), entry);
        Ok(())
    }

    fn forget_inactive(&mut self, now: Instant, inactive: Duration) {
        if self.last_sweep.is_none_or(|last| now.duration_since(last) >= inactive) {
            self.entries.retain(|_, entry| now.duration_since(entry.last_use) < inactive);
            self.last_sweep = Some(now);
        }
    }

    fn forget_least_recently_used(&mut self) {
        let oldest = self.entries.iter().min_by_key(|(_, entry)| entry.last_use);
        if let Some(path) = oldest.map(|(path, _)| path.clone()) {
            self.entries.remove(&path);
        }
    }
}

/// Opens a line's file. An error names the path, escaped because a client may have chosen it.
fn open(path: LinePath<'_>) -> io::Result<Output> {
    if !path.required_folder.is_empty() && !as_path(path.required_folder).is_dir() {
        let folder = path.required_folder.escape_ascii();
        return Err(io::Error::other(format!("the request's root \"{folder}\" is not a folder")));
    }
    match open_for_append(as_path(path.file), OFlags::CREATE) {
        Ok(file) => Ok(Output::File(file)),
        Err(errno) => Err(io::Error::other(format!("cannot open \"{}\": {errno}", path.file.escape_ascii()))),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn only_the_latest_files_that_have_been_used_enough_stay_open() {
        let folder = tempfile::tempdir().unwrap();
        let hour = Duration::from_secs(3600);
        let limits = FileCacheLimits { max_files: 2, inactive: hour, min_uses: 2, valid: hour };
        let mut files = OpenFiles::default();
        for name in ["old", "old", "busy", "busy", "once"] {
            let file = folder.path().join(name);
            let path = LinePath { file: file.as_os_str().as_bytes(), required_folder: b"" };
            files.append(path, b"line\n", Some(limits)).unwrap();
        }

        let open: Vec<_> = files.entries.iter().filter(|(_, entry)| entry.open.is_some()).collect();
        assert!(matches!(open[..], [(path, _)] if path.ends_with(b"/busy")));
        assert_eq!(std::fs::read_to_string(folder.path().join("old")).unwrap(), "line\nline\n");
    }
}
