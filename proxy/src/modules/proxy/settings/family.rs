//! Reading the `proxy_*` directives and their `grpc_*` twins with the same code.
//!
//! As in nginx, `proxy_pass` and `grpc_pass` each have a *family* of settings, which is inherited apart from the
//! other. Every block is read once for each family. The code that reads a setting always asks for the `proxy_`
//! name, and a [`FamilyBlock`] looks up the name that applies. A directive that has no twin is never found for
//! gRPC, so gRPC keeps that setting's default.

use std::borrow::Cow;
use std::collections::BTreeSet;

use shmeter_pingora::syntax::{Block, Directive, Result, Word};

/// The directives that also apply to `grpc_pass`, wherever their twin does not. The first release had no twins,
/// so its confs set up gRPC with these.
const SHARED_WITH_GRPC: [&str; 9] = [
    "proxy_connect_timeout",
    "proxy_hide_header",
    "proxy_next_upstream_tries",
    "proxy_read_timeout",
    "proxy_send_timeout",
    "proxy_set_header",
    "proxy_ssl_name",
    "proxy_ssl_trusted_certificate",
    "proxy_ssl_verify",
];

/// The names of the `grpc_*` directives in a block and in the blocks around it.
#[derive(Clone, Default)]
pub(super) struct GrpcNames(BTreeSet<String>);

/// A block as one family of settings sees it. The methods are those of [`Block`].
#[derive(Clone, Copy)]
pub(super) struct FamilyBlock<'a> {
    block: Block<'a>,
    /// `None` for the family of `proxy_pass`.
    grpc_names: Option<&'a GrpcNames>,
}

impl GrpcNames {
    /// Adds the names that `block` has, and returns the block as the family of `grpc_pass` sees it.
    pub(super) fn enter<'a>(&'a mut self, block: Block<'a>) -> FamilyBlock<'a> {
        let names = block.directives().iter().map(|directive| directive.name.text());
        self.0.extend(names.filter(|name| name.starts_with("grpc_")).map(String::from));
        FamilyBlock { block, grpc_names: Some(self) }
    }
}

impl<'a> FamilyBlock<'a> {
    /// Returns `block` as the family of `proxy_pass` sees it.
    pub(super) fn for_proxy(block: Block<'a>) -> FamilyBlock<'a> {
        FamilyBlock { block, grpc_names: None }
    }

    /// Returns the block, and the word with which this family's directives start.
    pub(super) fn into_parts(self) -> (Block<'a>, &'static str) {
        (self.block, if self.grpc_names.is_some() { "grpc" } else { "proxy" })
    }

    /// Returns the name under which this family has the directive `proxy_name`.
    fn name(self, proxy_name: &'static str) -> Cow<'static, str> {
        let Some(grpc_names) = self.grpc_names else { return proxy_name.into() };
        let twin = format!("grpc_{}", proxy_name.trim_start_matches("proxy_"));
        let falls_back = SHARED_WITH_GRPC.contains(&proxy_name) && !grpc_names.0.contains(&twin);
        if falls_back { proxy_name.into() } else { twin.into() }
    }

    pub(super) fn all(self, proxy_name: &'static str) -> Vec<&'a Directive> {
        self.block.all(&self.name(proxy_name)).collect()
    }

    pub(super) fn single(self, proxy_name: &'static str) -> Result<Option<&'a Directive>> {
        self.block.single(&self.name(proxy_name))
    }

    pub(super) fn merge_value<T>(
        self,
        proxy_name: &'static str,
        setting: &mut T,
        parse: impl FnOnce(&Word) -> Result<T>,
    ) -> Result<()> {
        self.block.merge_value(&self.name(proxy_name), setting, parse)
    }

    pub(super) fn merge_list<T, L: FromIterator<T>>(
        self,
        proxy_name: &'static str,
        list: &mut L,
        parse: impl FnMut(&'a Directive) -> Result<T>,
    ) -> Result<()> {
        self.block.merge_list(&self.name(proxy_name), list, parse)
    }

    /// Like `merge_list`, for a directive whose only argument may be `off`, which empties the list.
    pub(super) fn merge_list_or_off<T, L: FromIterator<T>>(
        self,
        proxy_name: &'static str,
        list: &mut L,
        parse: impl FnMut(&'a Directive) -> Result<T>,
    ) -> Result<()> {
        let is_off = |directive: &Directive| directive.args().is_ok_and(|[word]| word.text() == "off");
        let directives = self.all(proxy_name);
        match directives.iter().find(|directive| is_off(directive)) {
            None => self.merge_list(proxy_name, list, parse),
            Some(_) if directives.iter().all(|directive| is_off(directive)) => {
                *list = std::iter::empty().collect();
                Ok(())
            }
            Some(off) => Err(off.error(format!("{} is both off and on in this block", off.name))),
        }
    }
}
