//! Reads a crate into a tree of modules, by following `mod` lines from `lib.rs`. The file for `mod a;` is
//! `a.rs` or else `a/mod.rs`, in the parent module's folder. `#[path]` attributes are ignored. Each module
//! records the names that it defines and the paths that it mentions.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use syn::visit::Visit;
use syn::{Ident, Item, ItemMod, Visibility};

use crate::paths::{PathCollector, SourcePath, UseLeaf, is_test_only};

/// Why a crate's source could not be read.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// A file that a `mod` line calls for is missing or unreadable.
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, #[source] std::io::Error),
    /// A file is not valid Rust.
    #[error("cannot parse {}:{}: {}", .0.display(), .1.span().start().line, .1)]
    Parse(PathBuf, #[source] syn::Error),
}

/// The position of a module in [`ModuleTree::modules`].
pub(crate) type ModuleId = usize;

/// The module of `lib.rs`.
pub(crate) const ROOT: ModuleId = 0;

/// An item, other than a module, that a module defines.
pub(crate) struct Definition {
    pub(crate) name: String,
    /// Whether the item lacks `pub`, so that only its module and that module's descendants see it.
    pub(crate) is_private: bool,
}

/// A module, which either has a file of its own or is written inline in its parent's.
#[derive(Default)]
pub(crate) struct Module {
    /// The names that lead from the root to this module, such as `["store", "redis"]`.
    pub(crate) path: Vec<String>,
    /// The file that holds the module, relative to the crate's source folder.
    pub(crate) file: PathBuf,
    pub(crate) parent: Option<ModuleId>,
    pub(crate) children: BTreeMap<String, ModuleId>,
    pub(crate) definitions: Vec<Definition>,
    /// What the module's `use` lines import, with one entry for each name or glob.
    pub(crate) uses: Vec<UseLeaf>,
    /// The paths that appear in the module outside `use` lines, such as `crate::a::f` in the call
    /// `crate::a::f()`. Like a `use` line, each makes the module depend on what it names.
    pub(crate) inline_paths: Vec<SourcePath>,
}

/// All the modules of a crate, except those under `#[cfg(test)]`.
pub(crate) struct ModuleTree {
    source_folder: PathBuf,
    pub(crate) modules: Vec<Module>,
}

impl ModuleTree {
    /// Reads the crate whose `lib.rs` is in `source_folder`.
    pub(crate) fn load(source_folder: &Path) -> Result<ModuleTree, LoadError> {
        let mut tree = ModuleTree { source_folder: source_folder.to_owned(), modules: Vec::new() };
        let root = Module { file: PathBuf::from("lib.rs"), ..Module::default() };
        let items = tree.parse(&root.file)?;
        tree.add_module(root, &items)?;
        Ok(tree)
    }

    fn parse(&self, file: &Path) -> Result<Vec<Item>, LoadError> {
        let path = self.source_folder.join(file);
        let text = std::fs::read_to_string(&path).map_err(|error| LoadError::Read(path.clone(), error))?;
        let syntax = syn::parse_file(&text).map_err(|error| LoadError::Parse(path, error))?;
        Ok(syntax.items)
    }

    /// Adds `module`, whose contents are `items`, and all of its descendants.
    fn add_module(&mut self, module: Module, items: &[Item]) -> Result<ModuleId, LoadError> {
        let id = self.modules.len();
        self.modules.push(module);

        let mut collector = PathCollector::default();
        for item in items {
            if is_test_only(item) {
                continue;
            }
            if let Item::Mod(declaration) = item {
                let child = self.add_child(id, declaration)?;
                self.modules[id].children.insert(declaration.ident.to_string(), child);
                continue;
            }
            if let Some(definition) = definition_of(item) {
                self.modules[id].definitions.push(definition);
            }
            collector.visit_item(item);
        }
        self.modules[id].uses = collector.uses;
        self.modules[id].inline_paths = collector.inline_paths;
        Ok(id)
    }

    /// Adds the module that `parent` declares with `declaration`.
    fn add_child(&mut self, parent: ModuleId, declaration: &ItemMod) -> Result<ModuleId, LoadError> {
        let mut path = self.modules[parent].path.clone();
        path.push(declaration.ident.to_string());
        let mut child = Module { path, parent: Some(parent), ..Module::default() };

        if let Some((_braces, items)) = &declaration.content {
            child.file = self.modules[parent].file.clone();
            return self.add_module(child, items);
        }

        let stem: PathBuf = child.path.iter().collect();
        child.file = stem.with_extension("rs");
        if !self.source_folder.join(&child.file).exists() {
            child.file = stem.join("mod.rs");
        }
        let items = self.parse(&child.file)?;
        self.add_module(child, &items)
    }
}

/// Returns what `item` defines, or `None` for an item that has no name, such as an `impl` block.
fn definition_of(item: &Item) -> Option<Definition> {
    let define = |name: &Ident, visibility: &Visibility| Definition {
        name: name.to_string(),
        is_private: matches!(visibility, Visibility::Inherited),
    };
    match item {
        Item::Const(item) => Some(define(&item.ident, &item.vis)),
        Item::Enum(item) => Some(define(&item.ident, &item.vis)),
        Item::Fn(item) => Some(define(&item.sig.ident, &item.vis)),
        Item::Macro(item) => item.ident.as_ref().map(|name| define(name, &Visibility::Inherited)),
        Item::Static(item) => Some(define(&item.ident, &item.vis)),
        Item::Struct(item) => Some(define(&item.ident, &item.vis)),
        Item::Trait(item) => Some(define(&item.ident, &item.vis)),
        Item::Type(item) => Some(define(&item.ident, &item.vis)),
        Item::Union(item) => Some(define(&item.ident, &item.vis)),
        _ => None,
    }
}
