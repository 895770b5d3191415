//! The check as a whole: reads a crate, and reports what breaks its layers.
//!
//! A crate's *layers* are its top-level modules, in a declared order that says which may import which. The
//! rules that declare the order are also called the table of layers.

use std::path::Path;

use crate::cycles::{Cycle, file_cycles, folder_cycles};
use crate::imports::{Import, find_imports};
use crate::layers::Layers;
use crate::modules::{LoadError, ModuleTree, ROOT};

/// One way in which a crate's source disagrees with its layers.
#[derive(Debug, thiserror::Error)]
pub enum Violation {
    /// The crate has a top-level module that no rule mentions.
    #[error("the module `{0}` is missing from the table of layers")]
    UndeclaredModule(String),
    /// A rule mentions a name that is not a top-level module of the crate.
    #[error("the table of layers names `{0}`, which is not a top-level module")]
    UnknownModule(String),
    /// A module imports from a module that is not below it.
    #[error("an import points the wrong way: {0}")]
    WrongWay(Import),
    /// Files import each other.
    #[error("these files form a cycle: {0}")]
    FileCycle(Cycle),
    /// Folders import each other, or a folder and a file beside it do.
    #[error("these folders and files form a cycle: {0}")]
    FolderCycle(Cycle),
}

/// Checks the crate whose `lib.rs` is in `source_folder`, and returns every violation.
///
/// Each of `rules` orders some top-level modules. `"a < b < c"` means that `b` may import `a`, and that
/// `c` may import both. A list such as `"a, b < c"` stands for each of its members, and does not let
/// the members import each other. Rules combine, so `"a < b"` and `"b < c"` let `c` import `a`.
/// `lib.rs` may import any module, and no module may import an item that `lib.rs` defines.
pub fn check(source_folder: &Path, rules: &[&str]) -> Result<Vec<Violation>, LoadError> {
    let tree = ModuleTree::load(source_folder)?;
    let layers = Layers::parse(rules);
    let imports = find_imports(&tree);
    let mut violations = Vec::new();

    let top_level_modules = &tree.modules[ROOT].children;
    for module in top_level_modules.keys() {
        if layers.find(module).is_none() {
            violations.push(Violation::UndeclaredModule(module.clone()));
        }
    }
    for module in layers.modules() {
        if !top_level_modules.contains_key(module) {
            violations.push(Violation::UnknownModule(module.to_owned()));
        }
    }
    for import in &imports {
        if layers.forbid(import) {
            violations.push(Violation::WrongWay(import.clone()));
        }
    }
    violations.extend(file_cycles(&imports).into_iter().map(Violation::FileCycle));
    violations.extend(folder_cycles(&imports).into_iter().map(Violation::FolderCycle));
    Ok(violations)
}
