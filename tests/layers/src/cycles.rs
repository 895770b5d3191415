//! Finds cycles among a crate's imports, both between files and between folders.
//!
//! Folders can form a cycle although no files do: `a/one.rs` may import `b/one.rs` while `b/two.rs`
//! imports `a/two.rs`. Neither folder can then be understood, or moved, without the other.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::graph::Graph;
use crate::imports::Import;

/// Files or folders of which each imports all the others, directly or indirectly.
#[derive(Debug)]
pub struct Cycle {
    /// The files and folders, sorted, and relative to the crate's source folder.
    pub members: Vec<PathBuf>,
    /// The imports that lead from one member to another.
    pub imports: Vec<Import>,
}

impl fmt::Display for Cycle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members: Vec<_> = self.members.iter().map(|member| member.to_string_lossy()).collect();
        write!(formatter, "{}", members.join(", "))?;
        for import in &self.imports {
            write!(formatter, "\n    {import}")?;
        }
        Ok(())
    }
}

/// An import, seen as an arrow between two files or folders.
struct Edge<'a> {
    from: &'a Path,
    to: &'a Path,
    import: &'a Import,
}

/// Returns the cycles between files.
pub(crate) fn file_cycles(imports: &[Import]) -> Vec<Cycle> {
    let edges: Vec<_> =
        imports.iter().map(|import| Edge { from: &import.from, to: &import.to, import }).collect();
    find_cycles(&edges)
}

/// Returns the cycles that include a folder. The other members are folders or files with the same parent.
pub(crate) fn folder_cycles(imports: &[Import]) -> Vec<Cycle> {
    let mut edges = Vec::new();
    for import in imports {
        let from = largest_part_without(&import.from, &import.to);
        let to = largest_part_without(&import.to, &import.from);
        edges.push(Edge { from, to, import });
    }
    let mut cycles = find_cycles(&edges);
    // `file_cycles` reports the cycles that consist only of files. A member with no extension is a folder.
    cycles.retain(|cycle| cycle.members.iter().any(|member| member.extension().is_none()));
    cycles
}

/// Returns the outermost folder that holds `file` but not `other`, or `file` itself if there is none.
fn largest_part_without<'a>(file: &'a Path, other: &Path) -> &'a Path {
    let parts = file.ancestors().take_while(|part| !other.starts_with(part));
    parts.last().unwrap_or(file)
}

fn find_cycles(edges: &[Edge<'_>]) -> Vec<Cycle> {
    let mut graph = Graph::new();
    for edge in edges {
        graph.add_edge(edge.from, edge.to);
    }
    let mut cycles = Vec::new();
    for mut component in graph.strongly_connected_components() {
        // A node that is on no cycle is a strongly connected component by itself.
        if component.len() == 1 {
            continue;
        }
        component.sort();
        let is_inside = |edge: &&Edge<'_>| component.contains(&edge.from) && component.contains(&edge.to);
        let imports = edges.iter().filter(is_inside).map(|edge| edge.import.clone()).collect();
        let members = component.into_iter().map(Path::to_owned).collect();
        cycles.push(Cycle { members, imports });
    }
    cycles
}
