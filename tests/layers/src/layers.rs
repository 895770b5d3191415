//! The declared order of a crate's top-level modules, which says which module may import which.
//! [`check`](crate::check()) describes the notation.

use std::path::Path;

use crate::graph::Graph;
use crate::imports::Import;

/// The layers of one crate.
pub(crate) struct Layers<'a> {
    /// Has an edge from each module to each that is declared to be directly below it.
    graph: Graph<&'a str>,
}

impl<'a> Layers<'a> {
    /// Parses rules such as `"util < metrics, store < flush"`.
    pub(crate) fn parse(rules: &[&'a str]) -> Layers<'a> {
        let mut graph = Graph::new();
        for rule in rules {
            let mut lower_modules = Vec::new();
            for layer in rule.split('<') {
                let modules: Vec<&str> = layer.split(',').map(str::trim).collect();
                for &module in &modules {
                    graph.add_node(module);
                    for &lower_module in &lower_modules {
                        graph.add_edge(module, lower_module);
                    }
                }
                lower_modules = modules;
            }
        }
        Layers { graph }
    }

    /// Returns every module that the rules mention.
    pub(crate) fn modules(&self) -> impl Iterator<Item = &'a str> {
        self.graph.nodes()
    }

    /// Returns the rules' own copy of `name`, or `None` if they do not mention that module.
    pub(crate) fn find(&self, name: &str) -> Option<&'a str> {
        self.modules().find(|&module| module == name)
    }

    /// Returns whether the rules forbid `import`.
    pub(crate) fn forbid(&self, import: &Import) -> bool {
        // `lib.rs` is above every layer.
        let root = Path::new("lib.rs");
        if import.from == root {
            return false;
        }
        if import.to == root {
            return true;
        }
        match (self.layer_of(&import.from), self.layer_of(&import.to)) {
            (Some(importer), Some(definer)) => !self.graph.has_path(importer, definer),
            // `check` reports a module that the rules do not mention once, so its imports are not reported
            // too.
            _ => false,
        }
    }

    /// Returns the top-level module that `file` belongs to, if the rules mention that module.
    fn layer_of(&self, file: &Path) -> Option<&'a str> {
        let top_level_entry = Path::new(file.iter().next()?);
        let name = top_level_entry.file_stem()?.to_str()?;
        self.find(name)
    }
}
