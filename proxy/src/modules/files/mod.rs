//! Static files: `root`, `alias`, `index`, `try_files`, `types` and the directives that go with them.
//!
//! Unlike nginx, this module has no default root. A location serves files only if the conf gives it a `root`
//! or an `alias`.
//!
//! Start with `serve.rs`, which answers a request. `root.rs` keeps paths inside the root, and `disk.rs` keeps
//! a slow disk from holding up other requests.

mod autoindex;
mod body;
mod conditions;
mod disk;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzzing;
mod precompressed;
mod ranges;
mod response;
mod root;
mod serve;
mod server;
mod settings;
mod symlinks;
mod try_files;
mod types;
mod variables;

pub(super) use self::settings::Files;
