//! The directives of the module for static files, and their settings for one block.

use std::sync::Arc;

use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, Word, values};
use shmeter_pingora::vars::{Stage, Template, VariableRegistry, VariableSpec};

use super::conditions::IfModifiedSince;
use super::root::{Root, check_written_name};
use super::server::{FileOptions, FileServer, GzipStatic};
use super::symlinks::DisableSymlinks;
use super::try_files::{TryFiles, TryFilesHandler};
use super::{types, variables};
use crate::http::{LoadContext, Location, Module, Phase};

/// The settings for static files in one block.
#[derive(Clone, Default)]
pub(crate) struct Files {
    root: Option<Arc<Root>>,
    /// The block's own `try_files`, which is not inherited.
    try_files: Option<Arc<TryFiles>>,
    options: FileOptions,
}

impl Module for Files {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("root", Context::INHERITED),
        DirectiveSpec::new("alias", &[Context::Location]),
        DirectiveSpec::new("try_files", &[Context::Server, Context::Location]),
        DirectiveSpec::new("types", Context::INHERITED),
        DirectiveSpec::new("default_type", Context::INHERITED),
        DirectiveSpec::new("index", Context::INHERITED),
        DirectiveSpec::new("autoindex", Context::INHERITED),
        DirectiveSpec::new("autoindex_exact_size", Context::INHERITED),
        DirectiveSpec::new("autoindex_format", Context::INHERITED),
        DirectiveSpec::new("autoindex_localtime", Context::INHERITED),
        DirectiveSpec::new("disable_symlinks", Context::INHERITED),
        DirectiveSpec::new("etag", Context::INHERITED),
        DirectiveSpec::new("gzip_static", Context::INHERITED),
        DirectiveSpec::new("if_modified_since", Context::INHERITED),
        DirectiveSpec::new("max_ranges", Context::INHERITED),
        DirectiveSpec::new("log_not_found", Context::INHERITED),
    ];

    const VARIABLES: &[VariableSpec] = variables::VARIABLES;

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        if let Some(root) = Root::read(block, context)? {
            self.root = Some(Arc::new(root));
        }
        self.try_files = match block.single("try_files")? {
            Some(directive) => Some(Arc::new(TryFiles::read(directive, context.variables)?)),
            None => None,
        };
        types::merge(&mut self.options.types, block)?;
        let index = read_index(block, context.variables)?;
        if !index.is_empty() {
            self.options.index = Some(index.into());
        }
        self.options.autoindex.merge(block)?;
        if let Some(directive) = block.single("disable_symlinks")? {
            self.options.disable_symlinks = DisableSymlinks::read(directive, context.variables)?;
        }
        block.merge_value("etag", &mut self.options.has_etag, values::switch)?;
        block.merge_value("gzip_static", &mut self.options.gzip_static, GzipStatic::parse)?;
        block.merge_value(
            "if_modified_since",
            &mut self.options.if_modified_since,
            IfModifiedSince::parse,
        )?;
        block.merge_value("max_ranges", &mut self.options.max_ranges, parse_max_ranges)?;
        block.merge_value("log_not_found", &mut self.options.logs_not_found, values::switch)
    }

    /// As in nginx, `try_files` does not apply to a request for which an `if` of its location is true.
    fn enter_if(&mut self) {
        self.try_files = None;
    }

    fn install(&self, location: &mut Location) {
        if self.options.types.is_configured() {
            location.settings.by_type.insert(self.options.types.clone());
        }
        let server = self.root.clone().map(|root| FileServer { root, settings: self.options.clone() });
        if let Some(try_files) = self.try_files.clone() {
            location.add_handler(Phase::PreContent, TryFilesHandler { try_files, server: server.clone() });
        }
        if let Some(server) = server {
            location.settings.by_type.insert(server.root.clone());
            location.add_handler(Phase::DefaultContent, server);
        }
    }
}

/// Returns the names of all the `index` directives in `block`.
fn read_index(block: Block<'_>, variables: &mut VariableRegistry<'_>) -> Result<Vec<Template>> {
    let mut names = Vec::new();
    for directive in block.all("index") {
        for word in directive.args_between(1, Directive::ANY_NUMBER)? {
            if word.text().is_empty() {
                return Err(word.expected("the name of a file"));
            }
            check_written_name(word)?;
            names.push(variables.compile(word, Stage::Start)?);
        }
    }
    Ok(names)
}

fn parse_max_ranges(word: &Word) -> Result<Option<u32>> {
    values::integer(word, 0..=u32::MAX).map(Some)
}
