//! The kinds of variable, and how each kind gets its value from a request.
//!
//! A `Scope` is the view of one request from which variables are read. A *template* is an argument that may
//! hold variables, such as `$host$uri`.

use std::fmt::Display;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_LENGTH, COOKIE, HOST, SET_COOKIE};
use http::{HeaderName, HeaderValue};
use smallvec::SmallVec;

use super::scope::Scope;
use crate::request::header_names::{HeaderNames, is_spelling_of};
use crate::syntax::Captures;

/// A buffer for the text of variables. Text of up to 256 bytes stays on the stack.
pub type Text = SmallVec<[u8; 256]>;

/// How far a request has come, which decides what variables have a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// The request's head has been read, and its location has been chosen.
    #[default]
    Start,
    /// The request's body has been read. A value of this stage may be used sooner, which has the body read sooner.
    RequestBody,
    /// The head of the response is about to be sent.
    Response,
    /// The request is over.
    End,
}

/// Declares a variable that has a fixed name, such as `$status`.
pub struct VariableSpec {
    /// The name, without its `$`.
    pub name: &'static str,
    /// The first stage at which the variable has a value. Using the variable earlier is a conf error.
    pub(super) known_at: Stage,
    getter: Getter,
}

enum Getter {
    Text(fn(&Scope<'_>, &mut Text)),
    /// Returns the value as a number, which a metric can use without formatting and parsing it. `None` means
    /// that the variable is empty for this request.
    Number(fn(&Scope<'_>) -> Option<Number>),
}

impl VariableSpec {
    /// Declares a variable whose value `append` appends to a buffer.
    pub const fn text(name: &'static str, known_at: Stage, append: fn(&Scope<'_>, &mut Text)) -> Self {
        VariableSpec { name, known_at, getter: Getter::Text(append) }
    }

    /// Declares a variable whose value is a number.
    pub const fn number(name: &'static str, known_at: Stage, get: fn(&Scope<'_>) -> Option<Number>) -> Self {
        VariableSpec { name, known_at, getter: Getter::Number(get) }
    }
}

/// The value of a numeric variable.
#[derive(Clone, Copy)]
pub enum Number {
    /// A count, or any other whole number.
    Integer(u64),
    /// A length of time, which is shown in seconds with six decimals.
    Time(Duration),
}

impl Number {
    pub(super) fn to_f64(self) -> f64 {
        match self {
            Number::Integer(integer) => integer as f64,
            Number::Time(time) => seconds(time),
        }
    }

    pub(super) fn append(self, output: &mut Text) {
        match self {
            Number::Integer(integer) => {
                output.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes())
            }
            Number::Time(time) => {
                append_display(format_args!("{}.{:06}", time.as_secs(), time.subsec_micros()), output)
            }
        }
    }
}

/// Converts a time to seconds, rounded down to the microsecond as the time variables are.
pub(crate) fn seconds(time: Duration) -> f64 {
    // Converting to `f64` is cheaper from a `u64` than from a `u128`.
    time.as_micros() as u64 as f64 / 1e6
}

/// What it takes to evaluate a variable or a template. When a conf is loaded, `VariableRegistry` rejects a
/// template that is used before its `stage`, or that exceeds the limit on either of the other figures.
#[derive(Clone, Copy, Default)]
pub(super) struct Requirements {
    /// The first stage at which every variable that may be read has a value.
    pub(super) stage: Stage,
    /// The most variables that one evaluation reads, counting the variables inside maps.
    pub(super) variable_reads: u32,
    /// The length of the longest chain of maps in which each uses the next.
    pub(super) map_depth: usize,
    /// Whether any variable that may be read is part of a JSON Web Token, and so is empty until authentication.
    pub(super) reads_token: bool,
}

/// A variable that the conf defines in terms of other variables, as `map` does.
pub(super) trait DerivedVariable: Send + Sync {
    fn requirements(&self) -> Requirements;

    /// Appends the variable's value to `output`.
    fn append(&self, scope: &Scope<'_>, output: &mut Text);
}

/// A variable whose name has been resolved.
#[derive(Clone)]
pub(super) enum Variable {
    Fixed(&'static VariableSpec),
    /// `$http_NAME`.
    RequestHeader(HeaderName),
    /// `$sent_http_NAME`.
    ResponseHeader(HeaderName),
    /// `$upstream_http_NAME`.
    UpstreamHeader(HeaderName),
    /// `$upstream_trailer_NAME`.
    UpstreamTrailer(HeaderName),
    /// `$upstream_cookie_NAME`.
    UpstreamCookie(Box<str>),
    /// `$arg_NAME`.
    QueryArgument(Box<str>),
    /// `$cookie_NAME`.
    Cookie(Box<str>),
    /// A variable that the conf defines, such as the result of a `map`.
    Derived(Arc<dyn DerivedVariable>),
    /// A capture such as `$1` in a value of a `map`. It holds the index of a group in the regular expression
    /// that selected the value.
    MapCapture(usize),
    /// A variable that the proxy sets for each request: a group of the regular expression of a location or a
    /// server name, or a variable that the user's program defines.
    Assigned(Box<str>),
}

impl Variable {
    pub(super) fn requirements(&self) -> Requirements {
        let mut requirements = match self {
            Variable::Derived(derived) => derived.requirements(),
            Variable::Fixed(spec) => Requirements { stage: spec.known_at, ..Requirements::default() },
            Variable::UpstreamTrailer(_) => Requirements { stage: Stage::End, ..Requirements::default() },
            Variable::ResponseHeader(_) | Variable::UpstreamHeader(_) | Variable::UpstreamCookie(_) => {
                Requirements { stage: Stage::Response, ..Requirements::default() }
            }
            _ => Requirements::default(),
        };
        // This variable is one read, in addition to any that it makes.
        requirements.variable_reads += 1;
        requirements
    }

    /// Returns the field of an upstream's response that a request must keep for this variable.
    pub(super) fn upstream_field(&self) -> Option<HeaderName> {
        match self {
            Variable::UpstreamHeader(name) | Variable::UpstreamTrailer(name) => Some(name.clone()),
            Variable::UpstreamCookie(_) => Some(SET_COOKIE),
            // Any field will do here, because a response's head is measured if any of it is kept.
            Variable::Fixed(spec) if spec.name == "upstream_bytes_received" => Some(CONTENT_LENGTH),
            _ => None,
        }
    }

    /// Returns whether this is one of `$1` to `$9`, outside a map.
    pub(super) fn is_numbered_group(&self) -> bool {
        matches!(self, Variable::Assigned(name) if name.starts_with(|c: char| c.is_ascii_digit()))
    }

    /// Returns the function that reads this variable as a number, if the variable is numeric.
    pub(super) fn number_getter(&self) -> Option<fn(&Scope<'_>) -> Option<Number>> {
        match self {
            Variable::Fixed(VariableSpec { getter: Getter::Number(get), .. }) => Some(*get),
            _ => None,
        }
    }

    /// Appends the variable's value to `output`. `map_captures` are the groups of the `map` entry whose value
    /// is being rendered, if there is one.
    pub(super) fn append(&self, scope: &Scope<'_>, map_captures: Option<&Captures<'_>>, output: &mut Text) {
        match self {
            Variable::Fixed(spec) => match spec.getter {
                Getter::Text(append) => append(scope, output),
                Getter::Number(get) => {
                    if let Some(number) = get(scope) {
                        number.append(output);
                    }
                }
            },
            Variable::RequestHeader(name) => append_request_header(scope, name, output),
            Variable::ResponseHeader(name) => {
                if let Some(response) = scope.response {
                    append_header_values(response.headers.get_all(name), output);
                }
            }
            Variable::UpstreamHeader(name) => {
                let matching = scope.info.upstream_headers.iter().filter(|(candidate, _)| candidate == name);
                append_header_values(matching.map(|(_, value)| value), output);
            }
            Variable::UpstreamTrailer(name) => {
                let matching = scope.info.upstream_trailers.iter().filter(|(candidate, _)| candidate == name);
                append_header_values(matching.map(|(_, value)| value), output);
            }
            Variable::UpstreamCookie(name) => {
                let lines = scope.info.upstream_headers.iter().filter(|(header, _)| header == SET_COOKIE);
                // Each line sets one cookie, and the cookie's attributes follow the first `;`.
                let cookies =
                    lines.filter_map(|(_, line)| line.as_bytes().split(|&byte| byte == b';').next());
                output.extend_from_slice(find_pair(name, cookies.map(<[u8]>::trim_ascii)));
            }
            Variable::QueryArgument(name) => {
                let query = scope.target().query.unwrap_or_default();
                output.extend_from_slice(find_pair(name, query.split(|&byte| byte == b'&')));
            }
            Variable::Cookie(name) => {
                let lines = scope.request().headers.get_all(COOKIE).into_iter();
                let cookies = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
                output.extend_from_slice(find_pair(name, cookies.map(<[u8]>::trim_ascii)));
            }
            Variable::Derived(derived) => derived.append(scope, output),
            Variable::MapCapture(index) => {
                if let Some(captures) = map_captures {
                    output.extend_from_slice(captures.get(*index));
                }
            }
            Variable::Assigned(name) => {
                output.extend_from_slice(scope.info.variable(name).unwrap_or_default())
            }
        }
    }
}

/// Two variables are equal if they always have the same value, so that text rendered for one can be used
/// for the other.
impl PartialEq for Variable {
    fn eq(&self, other: &Variable) -> bool {
        use Variable::*;
        match (self, other) {
            (Fixed(left), Fixed(right)) => left.name == right.name,
            (Derived(left), Derived(right)) => Arc::ptr_eq(left, right),
            (MapCapture(left), MapCapture(right)) => left == right,
            (RequestHeader(left), RequestHeader(right))
            | (ResponseHeader(left), ResponseHeader(right))
            | (UpstreamTrailer(left), UpstreamTrailer(right))
            | (UpstreamHeader(left), UpstreamHeader(right)) => left == right,
            (QueryArgument(left), QueryArgument(right))
            | (UpstreamCookie(left), UpstreamCookie(right))
            | (Cookie(left), Cookie(right))
            | (Assigned(left), Assigned(right)) => left == right,
            _ => false,
        }
    }
}

fn append_request_header(scope: &Scope<'_>, name: &HeaderName, output: &mut Text) {
    let request = scope.main_request();
    // HTTP/2 sends `:authority` where HTTP/1.1 has a `Host` header.
    if name == HOST
        && !request.headers.contains_key(HOST)
        && let Some(authority) = request.uri.authority()
    {
        output.extend_from_slice(authority.as_str().as_bytes());
        return;
    }
    // HTTP/2 may send each cookie as a header of its own, and a comma does not separate cookies.
    let separator = if name == COOKIE { b"; " } else { b", " };
    if scope.info.header_names() == HeaderNames::Strict {
        return append_joined(request.headers.get_all(name), separator, output);
    }
    let spellings = request.headers.iter().filter(|(candidate, _)| is_spelling_of(candidate, name));
    append_joined(spellings.map(|(_, value)| value), separator, output);
}

/// Appends the values of a header that may be repeated, separated by `, `.
pub fn append_header_values<'a>(values: impl IntoIterator<Item = &'a HeaderValue>, output: &mut Text) {
    append_joined(values, b", ", output);
}

fn append_joined<'a>(values: impl IntoIterator<Item = &'a HeaderValue>, separator: &[u8], output: &mut Text) {
    for (index, value) in values.into_iter().enumerate() {
        if index > 0 {
            output.extend_from_slice(separator);
        }
        output.extend_from_slice(value.as_bytes());
    }
}

/// Appends `value` as `{}` formats it.
pub fn append_display(value: impl Display, output: &mut Text) {
    // Writing to memory cannot fail.
    let _ = write!(output, "{value}");
}

/// Returns the value of the first `NAME=VALUE` in `pairs` that has this name in any letter case. The value is
/// empty if there is no such pair.
fn find_pair<'a>(name: &str, pairs: impl Iterator<Item = &'a [u8]>) -> &'a [u8] {
    for pair in pairs {
        if let Some((candidate, [b'=', value @ ..])) = pair.split_at_checked(name.len())
            && candidate.eq_ignore_ascii_case(name.as_bytes())
        {
            return value;
        }
    }
    b""
}
