//! `allow` and `deny`: admitting or refusing a request by the client's address.

use async_trait::async_trait;
use http::StatusCode;
use shmeter_pingora::config::AccessRules;
use shmeter_pingora::syntax::{Block, Context, DirectiveSpec, Result};

use crate::http::{Guard, LoadContext, Location, Module, Request, Verdict};

/// The rules of the innermost block that has any.
#[derive(Clone, Default)]
pub(super) struct Access {
    rules: AccessRules,
}

impl Module for Access {
    const DIRECTIVES: &[DirectiveSpec] =
        &[DirectiveSpec::new("allow", Context::INHERITED), DirectiveSpec::new("deny", Context::INHERITED)];

    fn merge(&mut self, block: Block<'_>, _context: &mut LoadContext<'_, '_>) -> Result<()> {
        let rules = AccessRules::read(block)?;
        // As in nginx, a block's own rules replace the inherited rules, and do not extend them.
        if !rules.is_empty() {
            self.rules = rules;
        }
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        if !self.rules.is_empty() {
            location.add_guard(self.clone());
        }
    }
}

#[async_trait]
impl Guard for Access {
    async fn check(&'static self, request: &mut Request) -> pingora::Result<Verdict> {
        match self.rules.decide(request.scope().client()) {
            Some(true) => Ok(Verdict::Admit),
            Some(false) => Verdict::refuse(StatusCode::FORBIDDEN),
            None => Ok(Verdict::Abstain),
        }
    }

    fn guards_return(&self) -> bool {
        true
    }
}
