//! `max_routes`, which caps the values that variables can give the `route` label of the built-in metrics.

use std::time::Duration;

use crate::syntax::{Block, Result, values};

/// How many routes variables may produce, and which may be removed to make room for new ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteLimit {
    pub(crate) max_routes: u32,
    /// While requests find no room for their route, a route that has had no request for this long is removed.
    pub max_idle: Duration,
}

impl Default for RouteLimit {
    fn default() -> RouteLimit {
        RouteLimit { max_routes: 500, max_idle: Duration::from_secs(3600) }
    }
}

impl RouteLimit {
    /// Reads `max_routes NUMBER [idle=TIME]` from the `metrics` block.
    pub(super) fn read(block: Block<'_>) -> Result<RouteLimit> {
        let mut limit = RouteLimit::default();
        let Some(directive) = block.single("max_routes")? else { return Ok(limit) };
        let (number, parameters) = directive.first_arg_and_rest(2)?;
        limit.max_routes = values::integer(number, 1..=100_000)?;
        for parameter in parameters {
            let idle = parameter.parameter("idle").ok_or_else(|| parameter.unsupported_parameter())?;
            limit.max_idle = values::time(&idle)?;
            if limit.max_idle < Duration::from_secs(1) {
                return Err(idle.expected("a time of at least 1s"));
            }
        }
        Ok(limit)
    }
}
