//! Lists which files of a crate import which. Two checks work on this list: that no files import each other
//! in a cycle, and that no file imports from a layer that it may not use.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use crate::modules::ModuleTree;
use crate::resolve::defining_modules;

/// The first place at which one file names an item that another file defines.
#[derive(Clone, Debug)]
pub struct Import {
    /// The importing file, relative to the crate's source folder.
    pub from: PathBuf,
    /// The line in the importing file.
    pub line: usize,
    /// The path of the item, as the importing file writes it.
    pub item: String,
    /// The file that defines the item, relative to the crate's source folder.
    pub to: PathBuf,
}

impl fmt::Display for Import {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Import { from, line, item, to } = self;
        write!(formatter, "{}:{line} imports `{item}` from {}", from.display(), to.display())
    }
}

/// Returns one import for each pair of an importing file and a file that it imports from, sorted by the
/// importing file.
pub(crate) fn find_imports(tree: &ModuleTree) -> Vec<Import> {
    let mut first_imports = BTreeMap::new();
    for (id, module) in tree.modules.iter().enumerate() {
        // A `pub use` only passes a name on, and does not count as an import. The inline paths are those that
        // the code writes outside `use` lines. A leaf is one path of a `use` line: `use a::{b, c}` has two.
        let private_uses = module.uses.iter().filter(|leaf| !leaf.is_reexport);
        let paths = private_uses.map(|leaf| &leaf.path).chain(&module.inline_paths);
        for path in paths {
            for definer in defining_modules(tree, id, &path.segments) {
                let defining_file = &tree.modules[definer].file;
                if *defining_file == module.file {
                    continue;
                }
                first_imports.entry((&module.file, defining_file)).or_insert_with(|| Import {
                    from: module.file.clone(),
                    line: path.line,
                    item: path.segments.join("::"),
                    to: defining_file.clone(),
                });
            }
        }
    }
    first_imports.into_values().collect()
}
