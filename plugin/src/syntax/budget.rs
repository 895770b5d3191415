//! Refusing a conf that would take more memory than the process can get.
//!
//! A conf's directives take up to 50 times as much memory as their text. A failed allocation aborts the
//! process, and in a reload that process is the master. So the parser counts what it builds, and checks from
//! time to time that there is room for more.

use super::diagnostic::{Diagnostic, Result, Span};

/// The most directives that a conf may have. A real conf reaches the limit on its size first, even if it is
/// one huge `map`.
const MAX_DIRECTIVES: usize = 1_400_000;

/// A generous estimate of the memory that one word takes, first in the tree and then once compiled.
const BYTES_PER_WORD: usize = 128;
/// The same estimate for one block, such as a `location`, without its words.
const BYTES_PER_BLOCK: usize = 1024;
/// How much the estimate may grow between two checks of the available memory.
const CHECK_EVERY_BYTES: usize = 4 << 20;

/// What the parser has built so far.
#[derive(Default)]
pub(super) struct MemoryBudget {
    directives: usize,
    estimated_bytes: usize,
    /// The estimate at the time of the last check.
    checked_bytes: usize,
}

impl MemoryBudget {
    /// Counts a directive whose name is at `span`.
    pub(super) fn add_directive(&mut self, span: Span) -> Result<()> {
        self.directives += 1;
        if self.directives > MAX_DIRECTIVES {
            return Err(
                span.error(format!("the conf has more than the limit of {MAX_DIRECTIVES} directives"))
            );
        }
        self.add_word(span)
    }

    pub(super) fn add_word(&mut self, span: Span) -> Result<()> {
        self.add_bytes(BYTES_PER_WORD, span)
    }

    pub(super) fn add_block(&mut self, span: Span) -> Result<()> {
        self.add_bytes(BYTES_PER_BLOCK, span)
    }

    fn add_bytes(&mut self, bytes: usize, span: Span) -> Result<()> {
        self.estimated_bytes += bytes;
        if self.estimated_bytes - self.checked_bytes < CHECK_EVERY_BYTES {
            return Ok(());
        }
        self.checked_bytes = self.estimated_bytes;

        // The trial allocation is never written to, so it takes address space and no real memory. Without
        // `black_box` the compiler may leave the allocation out.
        let mut trial = Vec::<u8>::new();
        let reserved = trial.try_reserve_exact(self.estimated_bytes);
        std::hint::black_box(&trial);
        reserved.map_err(|_| out_of_memory(span))
    }
}

/// Appends `item`, which is at `span`, to `list`. A long list doubles its room when it grows, and that one
/// allocation can be larger than the budget's last trial.
pub(super) fn try_push<T>(list: &mut Vec<T>, item: T, span: Span) -> Result<()> {
    list.try_reserve(1).map_err(|_| out_of_memory(span))?;
    list.push(item);
    Ok(())
}

fn out_of_memory(span: Span) -> Diagnostic {
    span.error("the conf is too large for the limit on this process's memory")
}
