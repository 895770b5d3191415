//! `more_set_headers`, `more_clear_headers`, and their twins for the request's headers. They come from the
//! headers-more module of OpenResty.
//!
//! Unlike `add_header`, these replace a header, apply to every status by default, and add to the inherited
//! directives.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use pingora::http::ResponseHeader;
use shmeter_pingora::request::head::is_interim;
use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, Word};
use shmeter_pingora::vars::{Scope, Stage, Template, VariableRegistry};

use crate::http::header::{header_value, is_framing};
use crate::http::{
    Action, BodyFilter, Handler, LoadContext, Location, MediaTypes, Module, Phase, Request, ResponseFilter,
};

/// The directives that apply in a block, starting with those of the outermost block.
#[derive(Clone, Default)]
pub(super) struct MoreHeaders {
    response: Rules,
    request: Rules,
}

#[derive(Clone, Default)]
struct Rules(Vec<Arc<Rule>>);

/// One directive.
#[derive(Default)]
struct Rule {
    /// `-s`: the statuses to which the rule is limited, if there are any.
    statuses: Vec<u16>,
    /// `-t`: the types to which the rule is limited.
    types: Option<MediaTypes>,
    /// `-a`: whether a value is added to the header's values, and does not replace them.
    appends: bool,
    /// `-r`: whether a header is set only if it is already there.
    only_replaces: bool,
    edits: Vec<Edit>,
}

enum Edit {
    /// Sets a header, or removes it if the value is empty.
    Set { name: HeaderName, spelling: Bytes, value: Template },
    /// Removes the headers whose names start with this text, which is in lower case.
    ClearPrefix(Box<str>),
}

/// What an [`Edit`] comes to for one message.
enum Change {
    Remove(HeaderName),
    Insert(Bytes, HeaderValue),
    Append(Bytes, HeaderValue),
}

impl Module for MoreHeaders {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("more_clear_headers", Context::INHERITED),
        DirectiveSpec::new("more_clear_input_headers", Context::INHERITED),
        DirectiveSpec::new("more_set_headers", Context::INHERITED),
        DirectiveSpec::new("more_set_input_headers", Context::INHERITED),
    ];

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        for directive in block.all_of(["more_set_headers", "more_clear_headers"]) {
            self.response.0.push(Arc::new(Rule::read(directive, context.variables, Stage::Response)?));
        }
        for directive in block.all_of(["more_set_input_headers", "more_clear_input_headers"]) {
            self.request.0.push(Arc::new(Rule::read(directive, context.variables, Stage::Start)?));
        }
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        if !self.response.0.is_empty() {
            location.add_filter(self.response.clone());
        }
        // As in nginx, the request's headers change once the rewriting is over.
        if !self.request.0.is_empty() {
            location.add_handler(Phase::PreAccess, self.request.clone());
        }
    }
}

impl Rule {
    /// Reads a directive. `stage` is `Start` for the request's headers, and `Response` for the response's.
    fn read(directive: &Directive, variables: &mut VariableRegistry<'_>, stage: Stage) -> Result<Rule> {
        let clears = directive.name.text().starts_with("more_clear_");
        let mut rule = Rule::default();
        let mut types = Vec::new();
        let mut arguments = directive.args_between(1, Directive::ANY_NUMBER)?.iter();
        while let Some(argument) = arguments.next() {
            let mut option_value =
                || arguments.next().ok_or_else(|| argument.error(format!("{argument} needs a value")));
            match argument.text() {
                "-t" => types.extend(option_value()?.text().split_ascii_whitespace()),
                "-s" if stage == Stage::Response => rule.statuses.extend(parse_statuses(option_value()?)?),
                "-a" if stage == Stage::Response && !clears => rule.appends = true,
                "-r" if stage == Stage::Start => rule.only_replaces = true,
                text if text.starts_with('-') => return Err(argument.unsupported_parameter()),
                _ => rule.edits.push(Edit::read(argument, clears, variables, stage)?),
            }
        }
        if rule.edits.is_empty() {
            return Err(directive.error(format!("{} names no header", directive.name)));
        }
        if !types.is_empty() {
            rule.types = Some(MediaTypes::new(types));
        }
        Ok(rule)
    }

    fn matches_type(&self, headers: &HeaderMap) -> bool {
        self.types.as_ref().is_none_or(|types| types.matches(headers))
    }

    /// Returns the changes that the rule makes to a message with `headers`.
    fn changes(&self, headers: &HeaderMap, scope: &Scope<'_>) -> Vec<Change> {
        let mut changes = Vec::new();
        for edit in &self.edits {
            match edit {
                Edit::ClearPrefix(prefix) => {
                    let names = headers
                        .keys()
                        .filter(|name| name.as_str().starts_with(&**prefix) && !is_framing(name));
                    changes.extend(names.cloned().map(Change::Remove));
                }
                Edit::Set { name, .. } if self.only_replaces && !headers.contains_key(name) => {}
                Edit::Set { name, spelling, value } => {
                    let text = value.render(scope);
                    if text.is_empty() {
                        changes.push(Change::Remove(name.clone()));
                    } else if self.appends {
                        changes.push(Change::Append(spelling.clone(), header_value(&text)));
                    } else {
                        changes.push(Change::Insert(spelling.clone(), header_value(&text)));
                    }
                }
            }
        }
        changes
    }
}

fn parse_statuses(word: &Word) -> Result<Vec<u16>> {
    let parse = |text: &str| text.parse().map_err(|_| word.expected("statuses, such as \"404 500\""));
    word.text().split_ascii_whitespace().map(parse).collect()
}

impl Edit {
    /// Reads `NAME: VALUE`, `NAME` or `PREFIX*`. If the directive `clears`, any value is ignored.
    fn read(word: &Word, clears: bool, variables: &mut VariableRegistry<'_>, stage: Stage) -> Result<Edit> {
        let (name_text, value_text) = word.text().split_once(':').unwrap_or((word.text(), ""));
        let name_text = name_text.trim_ascii();
        let value_text = if clears { "" } else { value_text.trim_ascii_start() };
        if let Some(prefix) = name_text.strip_suffix('*')
            && value_text.is_empty()
        {
            return Ok(Edit::ClearPrefix(prefix.to_ascii_lowercase().into()));
        }

        let name = name_text.parse::<HeaderName>().ok().filter(|_| !name_text.contains('$'));
        let name = name.ok_or_else(|| word.expected("\"NAME: VALUE\", with no variable in the name"))?;
        // Without its length, a response is sent in chunks. A request's framing must stay as the client sent it.
        if is_framing(&name) && (!value_text.is_empty() || stage == Stage::Start) {
            return Err(word.error(format!("\"{name_text}\" says where the body ends, so it cannot be set")));
        }
        let value =
            variables.compile_or_warn(&word.skip_bytes(word.text().len() - value_text.len()), stage)?;
        Ok(Edit::Set { name, spelling: Bytes::copy_from_slice(name_text.as_bytes()), value })
    }
}

impl ResponseFilter for Rules {
    fn filter_head(
        &self,
        scope: Scope<'_>,
        head: &mut ResponseHeader,
    ) -> pingora::Result<Option<Box<dyn BodyFilter>>> {
        if is_interim(head) {
            return Ok(None);
        }
        for rule in &self.0 {
            let matches_status = rule.statuses.is_empty() || rule.statuses.contains(&head.status.as_u16());
            if !matches_status || !rule.matches_type(&head.headers) {
                continue;
            }
            let changes = rule.changes(&head.headers, &scope.with_response(head));
            for change in changes {
                match change {
                    Change::Remove(name) => drop(head.remove_header(&name)),
                    Change::Insert(name, value) => head.insert_header(name, value)?,
                    Change::Append(name, value) => {
                        head.append_header(name, value)?;
                    }
                }
            }
        }
        Ok(None)
    }

    fn needs_content_type(&self) -> bool {
        let edits_type = |edit: &Edit| matches!(edit, Edit::Set { name, .. } if name == CONTENT_TYPE);
        self.0.iter().any(|rule| rule.types.is_some() || rule.edits.iter().any(edits_type))
    }
}

#[async_trait]
impl Handler for Rules {
    async fn handle(&'static self, request: &mut Request) -> pingora::Result<Action> {
        for rule in &self.0 {
            if !rule.matches_type(&request.head().headers) {
                continue;
            }
            let changes = rule.changes(&request.head().headers, &request.scope());
            let head = request.session.req_header_mut();
            for change in changes {
                match change {
                    Change::Remove(name) => drop(head.remove_header(&name)),
                    Change::Insert(name, value) | Change::Append(name, value) => {
                        head.insert_header(name, value)?
                    }
                }
            }
        }
        Ok(Action::Continue)
    }
}
