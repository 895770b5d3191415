//! `root` and `alias`: mapping a request's path to the path of a file.
//!
//! Every path that the module opens is built here, and this file keeps those paths inside the root. A `Scope`
//! is a read-only view of a request, from which variables get their values.

use std::cell::Cell;
use std::os::unix::ffi::OsStringExt;

use shmeter_pingora::syntax::{Block, Result, Word};
use shmeter_pingora::vars::{Scope, Stage, Template, Text};

use super::disk::Disk;
use crate::http::{LoadContext, is_safe_path, render_safe_path};

thread_local! {
    /// Whether this thread is rendering a root. A root could otherwise recurse for ever, through a `map` that
    /// reads `$document_root`.
    static IS_RENDERING: Cell<bool> = const { Cell::new(false) };
}

/// A compiled `root` or `alias`.
pub(super) struct Root {
    path: Template,
    /// The folder at which a relative `path` starts, with a final slash.
    base: Vec<u8>,
    pub(super) mapping: Mapping,
    pub(super) disk: Disk,
}

/// Which part of a request's path is appended to the root.
pub(super) enum Mapping {
    /// All of it. This is `root`.
    Root,
    /// What follows this prefix. This is `alias` in a location without a regular expression.
    PrefixAlias(Box<[u8]>),
    /// None of it. This is `alias` in a location with a regular expression.
    RegexAlias,
}

impl Root {
    /// Reads the block's own `root` or `alias`, if it has either.
    pub(super) fn read(block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<Option<Root>> {
        let location = &context.location;
        let (word, mapping) = match (block.argument("root")?, block.argument("alias")?) {
            (None, None) => return Ok(None),
            (Some(_), Some(alias)) => return Err(alias.error("give \"root\" or \"alias\", not both")),
            (Some(root), None) => (root, Mapping::Root),
            (None, Some(alias)) if location.is_regex => (alias, Mapping::RegexAlias),
            (None, Some(alias)) if location.is_named => {
                return Err(
                    alias.error("a named location has no prefix for \"alias\" to replace; use \"root\"")
                );
            }
            (None, Some(alias)) => (alias, Mapping::PrefixAlias(location.text.as_bytes().into())),
        };
        check_variables(word)?;
        Ok(Some(Root {
            path: context.variables.compile(word, Stage::Start)?,
            base: context.snapshot.absolute_path("").into_os_string().into_vec(),
            mapping,
            disk: Disk::new(),
        }))
    }

    /// Returns `$document_root`, which is an absolute path. The result is `None` if the root's variables leave
    /// nothing of it but slashes, or add a `..` to it.
    pub(super) fn render(&self, scope: &Scope<'_>) -> Option<Text> {
        let mut root = match self.path.literal() {
            Some(literal) => Text::from_slice(literal.as_bytes()),
            None => self.render_variables(scope)?,
        };
        if !root.starts_with(b"/") {
            root.insert_from_slice(0, &self.base);
        }
        if matches!(self.mapping, Mapping::Root) && root.ends_with(b"/") {
            root.pop();
        }
        Some(root)
    }

    fn render_variables(&self, scope: &Scope<'_>) -> Option<Text> {
        if IS_RENDERING.replace(true) {
            return None;
        }
        let root = render_safe_path(&self.path, scope);
        IS_RENDERING.set(false);
        // With an empty variable, `$folder/` would be the root of the whole file system.
        root.filter(|root| root.iter().any(|&byte| byte != b'/'))
    }

    /// Returns `$request_filename`, the file for the request's current path. The result is `None` if that
    /// file would be outside the root.
    pub(super) fn file_for(&self, scope: &Scope<'_>, request_path: &[u8]) -> Option<Text> {
        let name: &[u8] = match &self.mapping {
            Mapping::Root => request_path,
            Mapping::PrefixAlias(prefix) => request_path.strip_prefix(&prefix[..])?,
            Mapping::RegexAlias if scope.info.is_path_inside_alias() => request_path,
            Mapping::RegexAlias => b"",
        };
        join(self.render(scope)?, name)
    }
}

fn check_variables(word: &Word) -> Result<()> {
    if word.text().is_empty() {
        return Err(word.expected("a path"));
    }
    for name in ["document_root", "realpath_root", "request_filename"] {
        if word.text().contains(&format!("${name}")) || word.text().contains(&format!("${{{name}}}")) {
            return Err(word.error(format!("\"${name}\" comes from the root, so the root cannot use it")));
        }
    }
    Ok(())
}

/// Refuses a name in `index` or `try_files` that could never match, because it has `..`.
pub(super) fn check_written_name(word: &Word) -> Result<()> {
    if is_safe_path(word.text().as_bytes()) {
        return Ok(());
    }
    Err(word.error("files are served only from inside the root, so a name cannot have \"..\""))
}

/// Appends `name`, which a client may have chosen, to `folder`. The result is `None` unless it is `folder`
/// itself or something inside `folder`.
pub(super) fn join(mut folder: Text, name: &[u8]) -> Option<Text> {
    // With no slash between them, `/srv/www` and `-private/key` would name a file beside the folder.
    let stays_inside = name.is_empty() || name.starts_with(b"/") || folder.ends_with(b"/");
    if !stays_inside || !is_safe_path(name) {
        return None;
    }
    folder.extend_from_slice(name);
    Some(folder)
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Component, Path};

    use super::*;

    #[test]
    fn no_name_leads_out_of_its_folder() {
        let pieces = ["/", ".", "..", "a", "\0", "-b", "%2e", "\\"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let name: String = (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            for folder in ["/srv/www", "/srv/www/"] {
                let Some(joined) = join(Text::from_slice(folder.as_bytes()), name.as_bytes()) else {
                    continue;
                };
                accepted += 1;
                let path = Path::new(OsStr::from_bytes(&joined));
                assert!(path.starts_with("/srv/www"), "{path:?}");
                assert!(path.components().all(|part| part != Component::ParentDir), "{path:?}");
                assert!(!joined.contains(&0), "{path:?}");
            }
        }
        assert!(accepted > 1000);
    }
}
