//! `allow` and `deny`.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::block::Block;
use super::error::Result;
use super::values;

/// Rules in order, of which the first that matches decides. A network of `None` is `all`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Access(Arc<[(bool, Option<IpNet>)]>);

impl Access {
    /// `None` if the block has no rules.
    pub(super) fn read(block: Block<'_>) -> Result<Option<Access>> {
        let mut rules = Vec::new();
        for directive in block.any_of(["allow", "deny"]) {
            let [word] = directive.args()?;
            let network = values::network(word);
            if network.is_none() && &*word.text != "all" {
                return Err(word.is_not("an address, a network such as 10.0.0.0/8, or \"all\""));
            }
            rules.push((&*directive.name.text == "allow", network));
        }
        Ok((!rules.is_empty()).then(|| Access(rules.into())))
    }

    pub(crate) fn admits(&self, client: Option<IpAddr>) -> bool {
        let covers = |network: IpNet| client.is_some_and(|client| network.contains(&client.to_canonical()));
        self.0.iter().find(|(_, network)| network.is_none_or(covers)).is_none_or(|&(allowed, _)| allowed)
    }
}
