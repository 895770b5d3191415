//! The `push` directive of the `metrics` block, which names a receiver that the reader sends the metrics to.
//!
//! `target.rs` reads one directive, and `environment.rs` reads OpenTelemetry's environment variables. Without this
//! crate's `push` feature, a conf that has the directive is refused.

#[cfg(feature = "push")]
mod environment;
#[cfg(feature = "push")]
mod target;

use shmeter::Reclaim;

use crate::syntax::{Block, ConfigSnapshot, Context, DirectiveSpec, Result};

pub(super) const DIRECTIVES: &[DirectiveSpec] = &[DirectiveSpec::new("push", &[Context::Metrics])];

/// The targets of all `push` directives.
pub(super) struct PushConf {
    #[cfg(feature = "push")]
    targets: Vec<shmeter::push::PushTarget>,
}

#[cfg(feature = "push")]
impl PushConf {
    /// Reads the directives of the `metrics` block. `instance` is the name that the `store` block gives this host.
    pub(super) fn read(
        block: Block<'_>,
        instance: Option<&str>,
        snapshot: &mut ConfigSnapshot,
    ) -> Result<PushConf> {
        let mut targets = Vec::new();
        for directive in block.all("push") {
            targets.push(target::read(directive, instance, snapshot)?);
        }
        Ok(PushConf { targets })
    }

    /// Makes `reclaim` push to every target.
    pub(super) fn add_to(&self, reclaim: Reclaim) -> Reclaim {
        self.targets.iter().cloned().fold(reclaim, Reclaim::push)
    }
}

#[cfg(not(feature = "push"))]
impl PushConf {
    pub(super) fn read(block: Block<'_>, _: Option<&str>, _: &mut ConfigSnapshot) -> Result<PushConf> {
        match block.all("push").next() {
            Some(push) => {
                Err(push.error("\"push\" needs shmeter-pingora to be built with its \"push\" feature"))
            }
            None => Ok(PushConf {}),
        }
    }

    pub(super) fn add_to(&self, reclaim: Reclaim) -> Reclaim {
        reclaim
    }
}
