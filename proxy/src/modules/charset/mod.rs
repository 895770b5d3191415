//! `charset` and its settings: naming a charset in a response's `Content-Type`, and recoding the body if it is
//! in another one.

mod recoding;

use std::sync::Arc;

use http::StatusCode;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use pingora::http::ResponseHeader;
use shmeter_pingora::syntax::{Block, Context, DirectiveSpec, Result, Word, values};
use shmeter_pingora::vars::{Scope, Stage, Template, Text, VariableRegistry};

use self::recoding::CharsetMaps;
use crate::http::header::header_value;
use crate::http::{BodyFilter, LoadContext, Location, MediaTypes, Module, ResponseFilter};

/// nginx's default for `charset_types`.
const DEFAULT_TYPES: &str =
    "text/html text/xml text/plain text/vnd.wap.wml application/javascript application/rss+xml";

/// The settings about charsets for one block.
#[derive(Clone)]
pub(super) struct Charset {
    /// The charset that clients get, or `None` for `off`.
    charset: Option<Template>,
    /// The charset of the responses that name none themselves.
    source: Option<Template>,
    /// Whether a response that names a charset of its own is recoded too.
    overrides: bool,
    types: MediaTypes,
    maps: Arc<CharsetMaps>,
}

impl Default for Charset {
    fn default() -> Charset {
        let types = MediaTypes::new(DEFAULT_TYPES.split(' '));
        Charset { charset: None, source: None, overrides: false, types, maps: Arc::default() }
    }
}

impl Module for Charset {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("charset", Context::INHERITED),
        DirectiveSpec::new("charset_map", &[Context::Http]),
        DirectiveSpec::new("charset_types", Context::INHERITED),
        DirectiveSpec::new("override_charset", Context::INHERITED),
        DirectiveSpec::new("source_charset", Context::INHERITED),
    ];

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        if block.context() == Context::Http {
            self.maps = Arc::new(CharsetMaps::read(block)?);
        }
        block.merge_value("charset", &mut self.charset, |word| compile_name(word, context.variables))?;
        block
            .merge_value("source_charset", &mut self.source, |word| compile_name(word, context.variables))?;
        block.merge_value("override_charset", &mut self.overrides, values::switch)?;
        self.types.merge(block, "charset_types")?;

        if let Some(directive) = block.all_of(["charset", "source_charset"]).last()
            && let Some(source) = self.source.as_ref().and_then(Template::literal)
            && let Some(charset) = self.charset.as_ref().and_then(Template::literal)
            && !source.eq_ignore_ascii_case(charset)
            && self.maps.find(source.as_bytes(), charset.as_bytes()).is_none()
        {
            return Err(
                directive.error(format!("there is no charset_map between {source:?} and {charset:?}"))
            );
        }
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        if self.charset.is_some() {
            location.add_filter(self.clone());
        }
    }
}

fn compile_name(word: &Word, variables: &mut VariableRegistry<'_>) -> Result<Option<Template>> {
    if word.text() == "off" {
        return Ok(None);
    }
    variables.compile(word, Stage::Response).map(Some)
}

impl ResponseFilter for Charset {
    fn filter_head(
        &self,
        scope: Scope<'_>,
        head: &mut ResponseHeader,
    ) -> pingora::Result<Option<Box<dyn BodyFilter>>> {
        let Some(content_type) = head.headers.get(CONTENT_TYPE).cloned() else { return Ok(None) };
        let (media_type, own_charset) = split_charset(content_type.as_bytes());
        // As in nginx, these two redirects and a type with other parameters get no charset.
        let is_exempt = matches!(head.status, StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND)
            || media_type.contains(&b';');
        let applies = if own_charset.is_some() { self.overrides } else { self.types.matches(&head.headers) };
        if is_exempt || !applies {
            return Ok(None);
        }

        let scope = scope.with_response(head);
        let render =
            |name: &Option<Template>| name.as_ref().map(|name| name.render(&scope)).unwrap_or_default();
        let charset = render(&self.charset);
        let source = own_charset.map_or_else(|| render(&self.source), Text::from_slice);
        if charset.is_empty() {
            return Ok(None);
        }

        let mut recoder = None;
        if !source.is_empty() && !source.eq_ignore_ascii_case(&charset) {
            // A compressed body cannot be recoded.
            if head.headers.contains_key(CONTENT_ENCODING) {
                return Ok(None);
            }
            let Some(found) = self.maps.find(&source, &charset) else {
                let [source, charset] = [source.escape_ascii(), charset.escape_ascii()];
                log::error!("there is no charset_map between \"{source}\" and \"{charset}\"");
                return Ok(None);
            };
            recoder = Some(Box::new(found) as Box<dyn BodyFilter>);
        }
        head.insert_header(
            "Content-Type",
            header_value(&[media_type, b"; charset=", &charset[..]].concat()),
        )?;
        Ok(recoder)
    }

    fn needs_content_type(&self) -> bool {
        true
    }
}

/// Splits a `Content-Type` into what precedes its `charset` parameter, and that parameter's value.
fn split_charset(content_type: &[u8]) -> (&[u8], Option<&[u8]>) {
    for semicolon in memchr::memchr_iter(b';', content_type) {
        let parameter = content_type[semicolon + 1..].trim_ascii();
        if let Some((name, value)) = parameter.split_at_checked("charset=".len())
            && name.eq_ignore_ascii_case(b"charset=")
        {
            let unquoted = if let [b'"', inside @ .., b'"'] = value { inside } else { value };
            return (&content_type[..semicolon], Some(unquoted));
        }
    }
    (content_type, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mangled_type_splits_into_parts_of_itself() {
        let original = b"text/html; a=b;Charset=\"utf-8\"";
        assert_eq!(split_charset(original), (&b"text/html; a=b"[..], Some(&b"utf-8"[..])));

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut value = original.to_vec();
            value[random.usize(..original.len())] = random.choice(*b";\"= \xff").unwrap();
            value.truncate(random.usize(..=original.len()));
            let (media_type, charset) = split_charset(&value);
            assert!(value.starts_with(media_type));
            assert_eq!(charset.is_none(), media_type == value);
        }
    }
}
