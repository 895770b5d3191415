//! Looking through a whole conf, for a module whose work in one block depends on a directive in another.

use shmeter_pingora::syntax::{Block, Directive};

/// Returns whether `block`, or any block inside it, has a directive `name` that passes `test`.
pub(crate) fn has_directive(block: Block<'_>, name: &str, test: fn(&Directive) -> bool) -> bool {
    block.all(name).any(test) || block.inner_blocks().any(|inner| has_directive(inner, name, test))
}
