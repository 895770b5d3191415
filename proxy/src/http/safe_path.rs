//! Keeping the text that a client has chosen from leading a path out of its folder.
//!
//! A `Scope` is a read-only view of a request, from which variables get their values.

use shmeter_pingora::vars::{Scope, Template, Text};

/// Returns whether `path` has neither a `..` segment nor a NUL.
pub(crate) fn is_safe_path(path: &[u8]) -> bool {
    count_parent_segments(path) == 0 && !path.contains(&0)
}

/// Renders the path of a file or a folder. The result is `None` if variables add a `..` segment or a NUL to it.
pub(crate) fn render_safe_path(template: &Template, scope: &Scope<'_>) -> Option<Text> {
    let path = template.render(scope);
    if is_safe_path(&path) {
        return Some(path);
    }
    // The conf itself may write `..`. Rendering each variable as a plain name leaves only those.
    let mut written = Text::new();
    template.append_escaping(scope, &mut written, |_, output| output.push(b'x'));
    let has_only_written_parents = count_parent_segments(&path) == count_parent_segments(&written);
    (has_only_written_parents && !path.contains(&0)).then_some(path)
}

fn count_parent_segments(path: &[u8]) -> usize {
    path.split(|&byte| byte == b'/').filter(|segment| *segment == b"..").count()
}
