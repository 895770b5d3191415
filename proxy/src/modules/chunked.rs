//! `chunked_transfer_encoding`. With `off`, an HTTP/1.1 body of unknown length ends with its connection, for
//! clients that cannot read chunks.

use shmeter_pingora::syntax::{Block, Context, DirectiveSpec, Result, values};

use crate::http::{LoadContext, Location, Module, NoChunks};

#[derive(Clone, Default)]
pub(super) struct Chunked {
    is_off: bool,
}

impl Module for Chunked {
    const DIRECTIVES: &[DirectiveSpec] =
        &[DirectiveSpec::new("chunked_transfer_encoding", Context::INHERITED)];

    fn merge(&mut self, block: Block<'_>, _context: &mut LoadContext<'_, '_>) -> Result<()> {
        block.merge_value("chunked_transfer_encoding", &mut self.is_off, |word| Ok(!values::switch(word)?))
    }

    fn install(&self, location: &mut Location) {
        if self.is_off {
            location.settings.by_type.insert(NoChunks);
        }
    }
}
