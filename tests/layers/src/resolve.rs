//! Works out which module defines the item that a path refers to, by following `use` lines,
//! re-exports and globs. This is a small imitation of the compiler's name resolution.

use crate::modules::{ModuleId, ModuleTree, ROOT};

/// What a name or a path can refer to.
#[derive(Clone, Copy)]
enum Target {
    Module(ModuleId),
    /// An item that the given module defines, or a part of such an item (a variant or a method).
    ItemIn(ModuleId),
    /// Something in another crate, or a name that is not an item at all, such as a local variable.
    Outside,
}

/// Returns the modules that define what `path` refers to when it is written in module `from`.
///
/// The list is empty if the path refers to a module or leads out of the crate. It has several entries
/// only if the name has several meanings, as when `cfg` attributes choose between two re-exports.
pub(crate) fn defining_modules(tree: &ModuleTree, from: ModuleId, path: &[String]) -> Vec<ModuleId> {
    let mut resolver = Resolver { tree, lookups_in_progress: Vec::new() };
    let mut modules = Vec::new();
    for target in resolver.resolve_path(from, path) {
        if let Target::ItemIn(module) = target {
            modules.push(module);
        }
    }
    modules
}

struct Resolver<'a> {
    tree: &'a ModuleTree,
    /// The names whose `use` lines are being followed, each with its module. Such lines can lead back
    /// to where they started, as with two modules that glob-import each other.
    lookups_in_progress: Vec<(ModuleId, String)>,
}

impl Resolver<'_> {
    /// Returns all that `path` can refer to in module `from`. One name can be both a module and a function.
    fn resolve_path(&mut self, from: ModuleId, path: &[String]) -> Vec<Target> {
        let Some((first, rest)) = path.split_first() else {
            return Vec::new();
        };
        let mut targets = self.look_up(from, first, from);
        if targets.is_empty() {
            return vec![Target::Outside];
        }
        for segment in rest {
            let Some(module) = first_module(&targets) else {
                // The remaining segments name a part of the item that has been found.
                break;
            };
            targets = self.look_up(module, segment, from);
            if targets.is_empty() {
                // The crate compiles, so the item exists. A macro in the module must have defined it.
                return vec![Target::ItemIn(module)];
            }
        }
        targets
    }

    /// Returns all that `name` can refer to in `module`, leaving out what is not visible to code in the
    /// module `viewer`.
    fn look_up(&mut self, module: ModuleId, name: &str, viewer: ModuleId) -> Vec<Target> {
        let scope = &self.tree.modules[module];
        match name {
            "crate" => return vec![Target::Module(ROOT)],
            // A glob such as `a::*` refers to the module `a`, even if a function has the same name.
            "self" | "*" => return vec![Target::Module(module)],
            "super" => return vec![scope.parent.map_or(Target::Outside, Target::Module)],
            _ => {}
        }
        // A module's private names are visible to the module itself and to its descendants.
        let sees_private = self.tree.modules[viewer].path.starts_with(&scope.path);

        let mut targets = Vec::new();
        if let Some(&child) = scope.children.get(name) {
            targets.push(Target::Module(child));
        }
        for definition in &scope.definitions {
            if definition.name == name && (sees_private || !definition.is_private) {
                targets.push(Target::ItemIn(module));
            }
        }

        let lookup = (module, name.to_owned());
        if self.lookups_in_progress.contains(&lookup) {
            return targets;
        }
        self.lookups_in_progress.push(lookup);
        // A leaf is one path of a `use` line: `use a::{b, c::*};` has two. A glob's leaf has no name.
        let visible_uses = scope.uses.iter().filter(|leaf| sees_private || leaf.is_reexport);
        for leaf in visible_uses.clone() {
            if leaf.name.as_deref() == Some(name) {
                targets.extend(self.resolve_path(module, &leaf.path.segments));
            }
        }
        // A name that is defined or imported explicitly shadows the names that globs bring in.
        if targets.is_empty() {
            for glob in visible_uses.filter(|leaf| leaf.name.is_none()) {
                let sources = self.resolve_path(module, &glob.path.segments);
                if let Some(source) = first_module(&sources) {
                    targets.extend(self.look_up(source, name, module));
                }
            }
        }
        self.lookups_in_progress.pop();
        targets
    }
}

fn first_module(targets: &[Target]) -> Option<ModuleId> {
    targets.iter().find_map(|target| match target {
        Target::Module(module) => Some(*module),
        Target::ItemIn(_) | Target::Outside => None,
    })
}
