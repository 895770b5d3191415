//! Finds the paths, such as `crate::store::Batch`, that a piece of source code mentions. This is
//! syntax only: [`resolve`](crate::resolve) works out what each path refers to.

use proc_macro2::{Ident, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, ImplItem, Item, ItemUse, Meta, UseTree, Visibility};

/// A path as it is written in the source, without generic arguments.
#[derive(Clone)]
pub(crate) struct SourcePath {
    pub(crate) segments: Vec<String>,
    /// The line that the last segment is on.
    pub(crate) line: usize,
}

impl SourcePath {
    /// Returns the path that consists of `idents`, or `None` if there are no identifiers.
    fn from_idents(idents: &[Ident]) -> Option<SourcePath> {
        let line = idents.last()?.span().start().line;
        let segments = idents.iter().map(Ident::to_string).collect();
        Some(SourcePath { segments, line })
    }
}

/// One leaf of a `use` line, which is one name or glob that the line imports. For example,
/// `use a::{b, c::*};` has two.
pub(crate) struct UseLeaf {
    /// The whole path of the leaf. The last segment of a glob is `*`.
    pub(crate) path: SourcePath,
    /// The name that the leaf brings into scope, or `None` if the leaf is a glob.
    pub(crate) name: Option<String>,
    /// Whether the line has `pub`, with or without a restriction such as `(crate)`.
    pub(crate) is_reexport: bool,
}

/// Collects the paths in the items that it visits. It skips methods under `#[cfg(test)]`, because the check
/// of layers ignores test code.
#[derive(Default)]
pub(crate) struct PathCollector {
    /// The leaves of all `use` lines, including those inside functions.
    pub(crate) uses: Vec<UseLeaf>,
    /// The paths in types, expressions, patterns, attributes and macros.
    pub(crate) inline_paths: Vec<SourcePath>,
}

impl PathCollector {
    /// Records each leaf of `tree`, which is the part of `line` that follows `prefix`.
    fn add_use_tree(&mut self, line: &ItemUse, mut prefix: Vec<Ident>, tree: &UseTree) {
        let name = match tree {
            UseTree::Path(path) => {
                prefix.push(path.ident.clone());
                self.add_use_tree(line, prefix, &path.tree);
                return;
            }
            UseTree::Group(group) => {
                for branch in &group.items {
                    self.add_use_tree(line, prefix.clone(), branch);
                }
                return;
            }
            // `use a::{self}` brings in `a`.
            UseTree::Name(leaf) if leaf.ident == "self" => prefix.last().map(Ident::to_string),
            UseTree::Name(leaf) => {
                prefix.push(leaf.ident.clone());
                Some(leaf.ident.to_string())
            }
            UseTree::Rename(leaf) => {
                prefix.push(leaf.ident.clone());
                Some(leaf.rename.to_string())
            }
            UseTree::Glob(_) => None,
        };
        if let Some(mut path) = SourcePath::from_idents(&prefix) {
            if name.is_none() {
                path.segments.push("*".to_owned());
            }
            let is_reexport = !matches!(line.vis, Visibility::Inherited);
            self.uses.push(UseLeaf { path, name, is_reexport });
        }
    }

    /// Records whatever looks like a path in the input of a macro or an attribute. `syn` leaves such
    /// input unparsed, because only the macro knows its grammar.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let mut path = Vec::new();
        // The punctuation since the last identifier, group or literal. Only `::` continues a path.
        let mut punctuation = String::new();
        for token in tokens {
            match token {
                TokenTree::Punct(punct) => {
                    punctuation.push(punct.as_char());
                    continue;
                }
                TokenTree::Ident(ident) => {
                    if punctuation != "::" {
                        self.end_path(&mut path);
                    }
                    let is_field_or_method = punctuation == ".";
                    if !is_field_or_method {
                        path.push(ident);
                    }
                }
                TokenTree::Group(group) => {
                    self.end_path(&mut path);
                    self.add_tokens(group.stream());
                }
                TokenTree::Literal(_) => self.end_path(&mut path),
            }
            punctuation.clear();
        }
        self.end_path(&mut path);
    }

    /// Records `idents` as a path unless the list is empty, and clears the list for the next path.
    fn end_path(&mut self, idents: &mut Vec<Ident>) {
        if let Some(path) = SourcePath::from_idents(idents) {
            self.inline_paths.push(path);
        }
        idents.clear();
    }
}

impl Visit<'_> for PathCollector {
    fn visit_item_use(&mut self, line: &ItemUse) {
        self.add_use_tree(line, Vec::new(), &line.tree);
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        let is_test_method = matches!(item, ImplItem::Fn(method) if has_cfg_test(&method.attrs));
        if !is_test_method {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let mut idents = path.segments.iter().map(|segment| segment.ident.clone()).collect();
        self.end_path(&mut idents);
        // Generic arguments hold paths of their own.
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }

    fn visit_attribute(&mut self, attribute: &Attribute) {
        if let Meta::List(list) = &attribute.meta {
            self.add_tokens(list.tokens.clone());
        }
    }
}

/// Returns whether `item` is compiled only for tests.
pub(crate) fn is_test_only(item: &Item) -> bool {
    let attributes = match item {
        Item::Const(item) => &item.attrs,
        Item::Enum(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Macro(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Static(item) => &item.attrs,
        Item::Struct(item) => &item.attrs,
        Item::Trait(item) => &item.attrs,
        Item::Type(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => return false,
    };
    has_cfg_test(attributes)
}

fn has_cfg_test(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| match &attribute.meta {
        Meta::List(list) => list.path.is_ident("cfg") && list.tokens.to_string() == "test",
        _ => false,
    })
}
