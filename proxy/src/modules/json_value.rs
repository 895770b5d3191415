//! `json_value`, which sets a variable from the JSON in a request's or a response's body as that body passes.
//!
//! No body is changed or held back, with one exception. If the conf needs a value from a request's body before the
//! request is proxied, as in `if` or `proxy_pass`, the whole body is read as soon as the location is chosen.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use http::HeaderMap;
use pingora::http::ResponseHeader;
use shmeter_pingora::RequestInfo;
use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, Word};
use shmeter_pingora::vars::{Scope, Stage, VariableRegistry, settable_name};

use crate::http::{
    Action, BodyFilter, BodyScanner, BodyWatcher, Handler, LoadContext, Location, Module, Phase, Request,
    ResponseFilter,
};
use crate::json::{Kind, PathTree, Step, Value, Visitor};
use crate::upstream::{self, RequestOptions};

/// A compressed request is no longer read once it has expanded to this many bytes, plus [`MAX_EXPANSION`] times
/// its own size. Otherwise a client could use a short body to keep a writer busy for seconds.
const DECODED_BYTES_ALLOWANCE: usize = 16 << 20;
const MAX_EXPANSION: usize = 100;

#[derive(Clone, Default)]
pub(super) struct JsonValues {
    /// The directives that apply in the block, with one for each variable.
    rules: Vec<Arc<Rule>>,
    /// Whether the conf uses any value from a request's body before the request is proxied. This is known only
    /// once the whole conf has been read.
    is_needed_early: Arc<AtomicBool>,
}

/// One `json_value $NAME request|response PATH...`.
struct Rule {
    name: Box<str>,
    message: Message,
    paths: Vec<Box<str>>,
}

/// Whose body a rule reads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Message {
    Request,
    Response,
}

impl Module for JsonValues {
    const DIRECTIVES: &[DirectiveSpec] = &[DirectiveSpec::new("json_value", Context::INHERITED)];

    fn define_variables(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<()> {
        if directive.name.text() == "json_value" {
            let known_at = match Rule::read(directive)?.message {
                Message::Request => Stage::RequestBody,
                Message::Response => Stage::End,
            };
            variables.define_settable_at(&directive.arguments[0], known_at)?;
        }
        Ok(())
    }

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        self.is_needed_early = context.variables.needs_request_body_early();
        let mut own_rules: Vec<Arc<Rule>> = Vec::new();
        for directive in block.all("json_value") {
            let rule = Rule::read(directive)?;
            let has_same_name = |other: &Arc<Rule>| other.name.eq_ignore_ascii_case(&rule.name);
            if own_rules.iter().any(has_same_name) {
                let message =
                    format!("\"${}\" already has a \"json_value\"; give all its paths in one", rule.name);
                return Err(directive.error(message));
            }
            self.rules.retain(|inherited| !has_same_name(inherited));
            own_rules.push(Arc::new(rule));
        }
        self.rules.append(&mut own_rules);
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        if let Some(wanted) = self.wanted_from(Message::Request) {
            let is_needed_early = self.is_needed_early.clone();
            location.add_handler(Phase::Rewrite, RequestValues { wanted, is_needed_early });
        }
        if let Some(wanted) = self.wanted_from(Message::Response) {
            location.add_filter(ResponseValues(wanted));
        }
    }
}

impl JsonValues {
    /// Returns what the block wants from the body of `message`, if it wants anything.
    fn wanted_from(&self, message: Message) -> Option<Arc<Wanted>> {
        let mut wanted = Wanted { names: Vec::new(), paths: PathTree::new() };
        for rule in self.rules.iter().filter(|rule| rule.message == message) {
            for path in &rule.paths {
                wanted.paths.insert(path.split('.').map(Step::Key), wanted.names.len());
            }
            wanted.names.push(rule.name.clone());
        }
        (!wanted.names.is_empty()).then(|| Arc::new(wanted))
    }
}

impl Rule {
    fn read(directive: &Directive) -> Result<Rule> {
        let [name, message, paths @ ..] = directive.args_between(3, Directive::ANY_NUMBER)? else {
            return Err(directive.wrong_argument_count(3, Directive::ANY_NUMBER));
        };
        let message = match message.text() {
            "request" => Message::Request,
            "response" => Message::Response,
            _ => return Err(message.expected("\"request\" or \"response\"")),
        };
        let paths = paths.iter().map(parse_path).collect::<Result<_>>()?;
        Ok(Rule { name: settable_name(name)?.into(), message, paths })
    }
}

fn parse_path(word: &Word) -> Result<Box<str>> {
    // These belong to other notations, such as `$.choices[0]`. Taken as keys, they would quietly match nothing.
    let is_foreign = |key: &str| matches!(key, "" | "$" | "*") || key.contains('[');
    if word.text().split('.').any(is_foreign) {
        return Err(word.expected("keys and indexes with dots between them, such as choices.0.finish_reason"));
    }
    Ok(word.text().into())
}

/// The values that a location wants from one of the two bodies.
struct Wanted {
    /// The variables' names.
    names: Vec<Box<str>>,
    /// The paths, each with the index of its variable in `names`.
    paths: PathTree<usize>,
}

struct RequestValues {
    wanted: Arc<Wanted>,
    is_needed_early: Arc<AtomicBool>,
}

#[async_trait]
impl Handler for RequestValues {
    async fn handle(&'static self, request: &mut Request) -> pingora::Result<Action> {
        if request.session.is_body_empty() {
            return Ok(Action::Continue);
        }
        let Some(mut reader) = ValueReader::new(&self.wanted, &request.head().headers) else {
            return Ok(Action::Continue);
        };
        if request.session.body_bytes_read() == 0 {
            request.watch_body(Box::new(reader));
            if self.is_needed_early.load(Ordering::Relaxed) {
                upstream::read_ahead(request, &RequestOptions::default()).await?;
            }
        } else if let Some(body) = upstream::kept_body(request) {
            // The request has come from another location, which has read the body.
            let mut chunks = body.reader();
            while let Some(chunk) = chunks.next_chunk().await? {
                reader.watch(&mut request.info, &chunk);
            }
        }
        Ok(Action::Continue)
    }
}

struct ResponseValues(Arc<Wanted>);

impl ResponseFilter for ResponseValues {
    fn filter_head(
        &self,
        _scope: Scope<'_>,
        head: &mut ResponseHeader,
    ) -> pingora::Result<Option<Box<dyn BodyFilter>>> {
        if head.status.is_informational() {
            return Ok(None);
        }
        let Some(reader) = ValueReader::new(&self.0, &head.headers) else { return Ok(None) };
        Ok(Some(Box::new(reader)))
    }
}

/// Sets the variables from one body.
struct ValueReader {
    wanted: Arc<Wanted>,
    scanner: BodyScanner,
    /// How many more decoded bytes of a request may be read.
    allowance: usize,
}

impl ValueReader {
    /// Returns `None` if the message with `headers` is in an encoding that the proxy cannot decode.
    fn new(wanted: &Arc<Wanted>, headers: &HeaderMap) -> Option<ValueReader> {
        let scanner = BodyScanner::for_message(headers)?;
        Some(ValueReader { wanted: wanted.clone(), scanner, allowance: DECODED_BYTES_ALLOWANCE })
    }

    /// Reads `chunk`, and returns its length once decoded.
    fn read(&mut self, info: &mut RequestInfo, chunk: &[u8]) -> usize {
        let mut setter = VariableSetter { names: &self.wanted.names, info };
        let mut decoded_length = 0;
        self.scanner.scan(chunk, &self.wanted.paths, &mut setter, |piece| decoded_length += piece.len());
        decoded_length
    }
}

impl BodyWatcher for ValueReader {
    fn watch(&mut self, info: &mut RequestInfo, chunk: &[u8]) {
        // The allowance is checked after each part of this size, which can expand to about 4 MiB.
        const PART_BYTES: usize = 4096;
        for part in chunk.chunks(PART_BYTES) {
            if self.allowance == 0 {
                return;
            }
            let decoded_length = self.read(info, part);
            let earned = part.len() * MAX_EXPANSION;
            self.allowance = self.allowance.saturating_add(earned).saturating_sub(decoded_length);
        }
    }
}

impl BodyFilter for ValueReader {
    fn filter_chunk(
        &mut self,
        info: &mut RequestInfo,
        chunk: Bytes,
        _is_last: bool,
    ) -> pingora::Result<Bytes> {
        self.read(info, &chunk);
        Ok(chunk)
    }

    fn needs_whole_body(&self) -> bool {
        true
    }
}

/// Sets each variable as soon as its value is found, so that a body which is cut short keeps its earlier values.
struct VariableSetter<'a> {
    names: &'a [Box<str>],
    info: &'a mut RequestInfo,
}

impl Visitor for VariableSetter<'_> {
    type Field = usize;

    fn visit(&mut self, index: usize, value: &Value<'_>) {
        if value.kind != Kind::Null {
            // A value that is too long makes the variable empty. Cutting it short could make it equal another.
            self.info.replace_variable(&self.names[index], &value.text().unwrap_or_default());
        }
    }
}
