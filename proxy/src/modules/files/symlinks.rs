//! `disable_symlinks`: refusing to open a file whose path goes through a symbolic link.
//!
//! A `Scope` is a read-only view of a request, from which variables get their values.

use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::{self, Errno};
use shmeter_pingora::syntax::{Directive, Result};
use shmeter_pingora::vars::{Scope, Stage, Template, VariableRegistry};

/// The flags for a folder that is opened only to look up a name in it.
const LOOKUP: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Which links are refused.
#[derive(Clone, Copy)]
enum Refused {
    All,
    /// Those whose owner is not the owner of what they point to.
    IfNotOwner,
}

/// A compiled `disable_symlinks on|if_not_owner [from=PREFIX]`.
#[derive(Clone)]
pub(super) struct DisableSymlinks {
    refused: Refused,
    /// The start of a path in which links are allowed. This may be empty.
    from: Template,
}

impl DisableSymlinks {
    /// Reads the directive. The result is `None` for `off`.
    pub(super) fn read(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<Option<Self>> {
        let (mode, from) = match directive.first_arg_and_rest(2)? {
            (first, [second]) if first.parameter("from").is_some() => (second, Some(first)),
            (first, rest) => (first, rest.first()),
        };
        let refused = match (mode.text(), from) {
            ("on", _) => Refused::All,
            ("if_not_owner", _) => Refused::IfNotOwner,
            ("off", None) => return Ok(None),
            ("off", Some(from)) => return Err(from.error("\"off\" takes no parameter")),
            _ => return Err(mode.expected("on, off or if_not_owner")),
        };
        let Some(from) = from else {
            return Ok(Some(DisableSymlinks { refused, from: Template::default() }));
        };
        let prefix = from.parameter("from").ok_or_else(|| from.unsupported_parameter())?;
        Ok(Some(DisableSymlinks { refused, from: variables.compile(&prefix, Stage::Start)? }))
    }

    /// Returns the check for the absolute `path`, which a request is about to open.
    pub(super) fn check_for(&self, scope: &Scope<'_>, path: &[u8]) -> SymlinkCheck {
        let from = self.from.render(scope);
        let is_prefix = match path.strip_prefix(&from[..]) {
            Some(rest) => rest.is_empty() || rest.starts_with(b"/") || from.ends_with(b"/"),
            None => false,
        };
        SymlinkCheck { refused: self.refused, trusted_length: if is_prefix { from.len() } else { 0 } }
    }
}

/// How one path is to be checked for links.
#[derive(Clone, Copy)]
pub(super) struct SymlinkCheck {
    refused: Refused,
    /// How many bytes at the start of the path are not checked.
    trusted_length: usize,
}

impl SymlinkCheck {
    /// Opens `path` with `flags`, or fails with `ELOOP` at a refused link. This waits for the disk.
    ///
    /// Each name is opened in the folder that was opened before it, so a folder that has been checked cannot
    /// be exchanged for a link.
    pub(super) fn open(self, path: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
        let (trusted, checked) = path.split_at_checked(self.trusted_length).ok_or(Errno::INVAL)?;
        let mut names = checked.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        let Some(last_name) = names.next_back() else { return fs::open(path, flags, Mode::empty()) };

        let start: &[u8] = if trusted.is_empty() { b"/" } else { trusted };
        let mut folder = fs::open(start, LOOKUP, Mode::empty())?;
        for name in names {
            folder = self.open_in(&folder, name, LOOKUP)?;
        }
        if path.ends_with(b"/") {
            let last_folder = self.open_in(&folder, last_name, LOOKUP)?;
            return fs::openat(&last_folder, ".", flags, Mode::empty());
        }
        self.open_in(&folder, last_name, flags)
    }

    fn open_in(self, folder: &OwnedFd, name: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
        // With `PATH`, `NOFOLLOW` opens a link itself. Without `PATH`, it fails with `ELOOP`.
        match fs::openat(folder, name, flags | OFlags::NOFOLLOW, Mode::empty()) {
            Ok(opened) if FileType::from_raw_mode(fs::fstat(&opened)?.st_mode) != FileType::Symlink => {
                return Ok(opened);
            }
            Ok(_) | Err(Errno::LOOP) => {}
            Err(error) => return Err(error),
        }
        if matches!(self.refused, Refused::All) {
            return Err(Errno::LOOP);
        }
        let target = fs::openat(folder, name, flags, Mode::empty())?;
        let link = fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if link.st_uid != fs::fstat(&target)?.st_uid {
            return Err(Errno::LOOP);
        }
        Ok(target)
    }
}
