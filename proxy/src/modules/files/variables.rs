//! The variables that describe where a request's file is. Each is empty in a location that has no `root` or
//! `alias`, and for a request that would lead out of the root.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use shmeter_pingora::vars::{Scope, Stage, Text, VariableSpec};

use super::root::Root;

pub(super) const VARIABLES: &[VariableSpec] = &[
    VariableSpec::text("document_root", Stage::Start, document_root),
    VariableSpec::text("realpath_root", Stage::Start, realpath_root),
    VariableSpec::text("request_filename", Stage::Start, request_filename),
];

fn render_root(scope: &Scope<'_>) -> Option<Text> {
    scope.info.location_setting::<Arc<Root>>()?.render(scope)
}

fn document_root(scope: &Scope<'_>, output: &mut Text) {
    if let Some(root) = render_root(scope) {
        output.extend_from_slice(&root);
    }
}

/// A variable is read synchronously, so this is the one place where the serving thread may wait for the disk.
fn realpath_root(scope: &Scope<'_>, output: &mut Text) {
    if let Some(root) = render_root(scope)
        && let Ok(resolved) = std::fs::canonicalize(OsStr::from_bytes(&root))
    {
        output.extend_from_slice(resolved.as_os_str().as_bytes());
    }
}

fn request_filename(scope: &Scope<'_>, output: &mut Text) {
    if let Some(root) = scope.info.location_setting::<Arc<Root>>()
        && let Some(path) = scope.path()
        && let Some(file) = root.file_for(scope, &path)
    {
        output.extend_from_slice(&file);
    }
}
