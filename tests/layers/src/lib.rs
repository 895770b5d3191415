//! Checks that the modules of a crate form layers. `tests/workspace.rs` declares the layers of each
//! crate in this workspace, and runs the check on them.
//!
//! One file *imports* another if it names an item that the other defines, in a `use` line or in a
//! path in its code. A path is followed through re-exports to the definition, so a re-export hides
//! nothing. [`check`] reports:
//!
//! - files that import each other, directly or by way of other files;
//! - folders that import each other, and a folder and a file beside it that import each other;
//! - an import from one top-level module into another whose layer is not declared to be lower;
//! - a top-level module that has no declared layer, and a declared layer that has no module.
//!
//! These are not imports: code under `#[cfg(test)]`, `mod` lines, doc links, and re-exports (any
//! `use` with `pub`). A file that goes on to use a name that it re-exports does import that name.
//!
//! The check reads the source without compiling it, so it knows nothing of types or local variables.
//! It does not see which file defines a method that is called with a dot. It also mistakes a local
//! variable for an import if the variable shadows a function that a glob or a re-export brings in.

mod check;
mod cycles;
mod graph;
mod imports;
mod layers;
mod modules;
mod paths;
mod resolve;

pub use check::{Violation, check};
pub use cycles::Cycle;
pub use imports::Import;
pub use modules::LoadError;
