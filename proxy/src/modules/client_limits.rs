//! The directives that limit a client's pauses, and its use of one connection: `send_timeout`,
//! `client_body_timeout`, `keepalive_requests`, `keepalive_time` and `keepalive_disable`.

use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, values};

use crate::http::{LoadContext, Location, Module};
use crate::net::ClientLimits;

impl Module for ClientLimits {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("client_body_timeout", Context::INHERITED),
        DirectiveSpec::new("keepalive_disable", Context::INHERITED),
        DirectiveSpec::new("keepalive_requests", Context::INHERITED),
        DirectiveSpec::new("keepalive_time", Context::INHERITED),
        DirectiveSpec::new("send_timeout", Context::INHERITED),
    ];

    fn merge(&mut self, block: Block<'_>, _context: &mut LoadContext<'_, '_>) -> Result<()> {
        block.merge_value("send_timeout", &mut self.send_timeout, |word| {
            values::positive_time(word).map(Some)
        })?;
        block.merge_value("client_body_timeout", &mut self.body_timeout, |word| {
            values::positive_time(word).map(Some)
        })?;
        block.merge_value("keepalive_requests", &mut self.max_requests, |word| {
            values::integer(word, 0..=u32::MAX).map(Some)
        })?;
        block.merge_value("keepalive_time", &mut self.max_age, |word| values::time(word).map(Some))?;
        if let Some(directive) = block.single("keepalive_disable")? {
            read_browsers(directive, self)?;
        }
        // The first argument is one of the settings that belong to no module.
        if let Some(directive) = block.single("keepalive_timeout")?
            && let [_, announced] = &*directive.arguments
        {
            self.announced_timeout = Some(values::time(announced)?.as_secs()).filter(|&seconds| seconds > 0);
        }
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        location.settings.client_limits = *self;
    }
}

/// Reads `keepalive_disable none | BROWSER...`.
fn read_browsers(directive: &Directive, limits: &mut ClientLimits) -> Result<()> {
    limits.closes_for_old_msie = false;
    limits.closes_for_safari = false;
    for word in directive.args_between(1, 2)? {
        match word.text() {
            "none" => {}
            "msie6" => limits.closes_for_old_msie = true,
            "safari" => limits.closes_for_safari = true,
            _ => return Err(word.expected("none, msie6 or safari")),
        }
    }
    Ok(())
}
