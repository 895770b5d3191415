//! `internal` and `merge_slashes`, which change how a request finds its location.

use shmeter_pingora::request::target::Slashes;
use shmeter_pingora::syntax::{Block, Context, DirectiveSpec, Result, Word, values};

use crate::http::{LoadContext, Location, Module};

#[derive(Clone, Default)]
pub(super) struct RoutingRules {
    /// As in nginx, the locations that are nested in an internal location are internal too.
    is_internal: bool,
    slashes: Slashes,
}

impl Module for RoutingRules {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("internal", &[Context::Location]),
        DirectiveSpec::new("merge_slashes", &[Context::Http, Context::Server]),
    ];

    fn merge(&mut self, block: Block<'_>, _context: &mut LoadContext<'_, '_>) -> Result<()> {
        if let Some(directive) = block.single("internal")? {
            let [] = directive.args()?;
            self.is_internal = true;
        }
        block.merge_value("merge_slashes", &mut self.slashes, parse_merge_slashes)
    }

    fn install(&self, location: &mut Location) {
        location.is_internal = self.is_internal;
        location.settings.slashes = self.slashes;
    }
}

fn parse_merge_slashes(word: &Word) -> Result<Slashes> {
    Ok(if values::switch(word)? { Slashes::Merged } else { Slashes::Kept })
}
