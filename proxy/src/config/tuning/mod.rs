//! nginx's tuning directives, which have no effect in shmeter.
//!
//! These size nginx's buffers and hash tables, or choose its system calls. A conf that has them loads
//! unchanged: their arguments are checked as nginx would check them, and `shmeter -t` lists their names.
//!
//! A directive that protects something never belongs here. It must be enforced, or else refused.

mod arguments;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use shmeter_pingora::syntax::{Block, DirectiveSpec, Grammar, Result};

use self::table::TUNING;

/// The names of the tuning directives that a conf has, in alphabetical order.
pub(crate) type TuningNames = BTreeSet<&'static str>;

/// Allows each tuning directive in the blocks in which nginx allows it.
pub(super) fn add_to_grammar(grammar: &mut Grammar) {
    for row in TUNING {
        for name in row.names() {
            grammar.add(&[DirectiveSpec::new(name, row.contexts)]);
        }
    }
}

/// Checks the arguments of every tuning directive in the conf whose top level is `top`.
pub(super) fn check(top: Block<'_>) -> Result<TuningNames> {
    let mut found = TuningNames::new();
    check_block(top, &mut found)?;
    Ok(found)
}

fn check_block(block: Block<'_>, found: &mut TuningNames) -> Result<()> {
    for row in TUNING.iter().filter(|row| row.contexts.contains(&block.context())) {
        for name in row.names() {
            for directive in block.all(name) {
                row.arguments.check(directive)?;
                found.insert(name);
            }
        }
    }
    for inner in block.inner_blocks() {
        check_block(inner, found)?;
    }
    Ok(())
}
