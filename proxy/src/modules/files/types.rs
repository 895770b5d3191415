//! Reading `types` and `default_type`.

use std::sync::Arc;

use http::HeaderValue;
use shmeter_pingora::syntax::{Block, Directive, Result, Word};

use crate::http::{ContentTypes, TypeTable};

/// Applies the `types` and the `default_type` of `block` to the inherited `types`.
pub(super) fn merge(types: &mut ContentTypes, block: Block<'_>) -> Result<()> {
    if let Some(default) = block.value("default_type", parse_default)? {
        types.default = Some(default);
    }
    // As in nginx, the `types` of one block add up, and together they replace the inherited table.
    if block.all("types").next().is_some() {
        let mut table = TypeTable::default();
        for directive in block.all("types") {
            add_types(directive, &mut table)?;
        }
        types.by_extension = Some(Arc::new(table));
    }
    Ok(())
}

/// Reads `types { TYPE EXTENSION...; ... }`. If an extension is given twice, the later type wins.
fn add_types(directive: &Directive, table: &mut TypeTable) -> Result<()> {
    let [] = directive.block_args()?;
    for line in directive.required_body()? {
        let content_type = parse_type(&line.name)?;
        for extension in line.args_between(0, Directive::ANY_NUMBER)? {
            table.insert(extension.text().to_ascii_lowercase().as_bytes().into(), content_type.clone());
        }
    }
    Ok(())
}

/// Every response with a body has a type, so an empty `default_type` restores the default.
fn parse_default(word: &Word) -> Result<HeaderValue> {
    if word.text().is_empty() { Ok(HeaderValue::from_static("text/plain")) } else { parse_type(word) }
}

fn parse_type(word: &Word) -> Result<HeaderValue> {
    HeaderValue::from_str(word.text()).map_err(|_| word.expected("a media type, such as text/html"))
}
