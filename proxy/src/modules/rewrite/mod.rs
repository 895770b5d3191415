//! `rewrite`, `if`, `set`, `break` and `return`.
//!
//! Unlike other directives, these run in the order in which the conf has them. Those of one `server` or
//! `location` make up the block's *script*, which is not inherited.

mod condition;
mod escape;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzzing;
mod options;
mod pattern;
mod reply;
mod rule;
mod script;
mod settings;
mod step;
#[cfg(test)]
mod tests;

pub(super) use self::settings::Rewrite;
