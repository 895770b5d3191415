//! `auth_jwt`: admitting the requests that have a signed JSON Web Token (JWT).
//!
//! A request keeps its token only if the token has passed every check, `auth_jwt_require` included. Variables
//! such as `$jwt_claim_sub` are empty for any other request, so they are safe to use as a tenant or a label.

#[cfg(any(test, fuzzing))]
pub(super) mod fuzzing;
mod key_file;
mod keys;
mod signature;
#[cfg(test)]
mod tests;
mod token;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use http::StatusCode;
use http::header::AUTHORIZATION;
use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, Word, values};
use shmeter_pingora::vars::{Scope, Stage, Template, Text, TokenField, VariableRegistry};

use self::key_file::KeyFile;
use self::keys::KeySet;
use crate::http::header::header_value;
use crate::http::{
    Guard, LoadContext, Location, Module, Request, Response, Verdict, guards_return, has_directive,
    render_realm, uri,
};

const CONTEXTS: &[Context] = &[Context::Http, Context::Server, Context::Location, Context::LimitExcept];

const DEFAULT_KEY_CACHE: Duration = Duration::from_secs(1);
const MAX_LEEWAY: Duration = Duration::from_secs(365 * 86_400);

#[derive(Clone, Default)]
pub(super) struct AuthJwt {
    /// `None` if the feature is off.
    source: Option<Arc<TokenSource>>,
    key_files: Arc<[KeyFile]>,
    /// For how long a file's keys are used before it is read again, unless that is the default.
    key_cache: Option<Duration>,
    leeway: Duration,
    requirements: Arc<[Requirement]>,
    guards_return: bool,
}

/// A compiled `auth_jwt REALM [token=$VARIABLE]`.
struct TokenSource {
    realm: Template,
    /// `None` stands for the bearer token in the `Authorization` header.
    token: Option<Template>,
}

/// A compiled `auth_jwt_require $VALUE... [error=401|403]`.
struct Requirement {
    values: Vec<Template>,
    status: StatusCode,
}

impl Module for AuthJwt {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("auth_jwt", CONTEXTS),
        DirectiveSpec::new("auth_jwt_claim_set", &[Context::Http]),
        DirectiveSpec::new("auth_jwt_header_set", &[Context::Http]),
        DirectiveSpec::new("auth_jwt_key_cache", Context::INHERITED),
        DirectiveSpec::new("auth_jwt_key_file", CONTEXTS),
        DirectiveSpec::new("auth_jwt_leeway", Context::INHERITED),
        DirectiveSpec::new("auth_jwt_require", CONTEXTS),
    ];

    fn define_variables(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<()> {
        let field_at = match directive.name.text() {
            "auth_jwt_claim_set" => TokenField::Claim,
            "auth_jwt_header_set" => TokenField::Header,
            _ => return Ok(()),
        };
        let (variable, names) = directive.first_arg_and_rest(Directive::ANY_NUMBER)?;
        if names.is_empty() {
            return Err(directive.error(format!("{} needs a name after the variable", directive.name)));
        }
        let path = names.iter().map(|name| name.text().into()).collect();
        variables.define_token_field(variable, field_at(path))
    }

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        if let Some(directive) = block.single("auth_jwt")? {
            self.source = TokenSource::read(directive, context.variables)?.map(Arc::new);
        }
        block.merge_list("auth_jwt_key_file", &mut self.key_files, |directive| {
            let [path] = directive.args()?;
            KeyFile::open(path, context.snapshot)
        })?;
        block.merge_list("auth_jwt_require", &mut self.requirements, |directive| {
            Requirement::read(directive, context.variables)
        })?;
        block.merge_value("auth_jwt_key_cache", &mut self.key_cache, |word| values::time(word).map(Some))?;
        block.merge_value("auth_jwt_leeway", &mut self.leeway, parse_leeway)?;
        self.guards_return = guards_return(block, "auth_jwt", self.guards_return)
            || guards_return(block, "auth_jwt_require", self.guards_return);
        self.check_is_complete(block)
    }

    fn install(&self, location: &mut Location) {
        if self.source.is_some() {
            location.add_guard(self.clone());
        }
    }
}

impl AuthJwt {
    /// Fails if a directive of `block` could have no effect, for lack of another in or around the block.
    fn check_is_complete(&self, block: Block<'_>) -> Result<()> {
        let has_within = |name| has_directive(block, name, |_| true);
        if let Some(directive) = block.all("auth_jwt").next()
            && self.source.is_some()
            && self.key_files.is_empty()
            && !has_within("auth_jwt_key_file")
        {
            let error = directive.error("\"auth_jwt\" needs an \"auth_jwt_key_file\"");
            return Err(error.for_lack_elsewhere_of(&["auth_jwt_key_file"]));
        }
        if let Some(directive) = block.all("auth_jwt_require").next()
            && self.source.is_none()
            && !has_within("auth_jwt")
        {
            let error = directive.error("\"auth_jwt_require\" would protect nothing without \"auth_jwt\"");
            return Err(error.for_lack_elsewhere_of(&["auth_jwt"]));
        }
        Ok(())
    }
}

fn parse_leeway(word: &Word) -> Result<Duration> {
    let leeway = values::time(word)?;
    if leeway > MAX_LEEWAY {
        return Err(word.expected("a time of at most a year"));
    }
    Ok(leeway)
}

/// Compiles an argument that would be pointless without a variable.
fn compile_variable(word: &Word, variables: &mut VariableRegistry<'_>) -> Result<Template> {
    let template = variables.compile(word, Stage::Start)?;
    if template.is_literal() {
        return Err(word.expected("a variable"));
    }
    Ok(template)
}

impl TokenSource {
    /// Reads the directive, and returns `None` for `auth_jwt off`.
    fn read(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<Option<TokenSource>> {
        let (realm, parameters) = directive.first_arg_and_rest(2)?;
        if realm.parameter("token").is_some() {
            return Err(realm.error("\"auth_jwt\" needs a realm before token=, such as \"api\""));
        }
        let mut token = None;
        if let Some(parameter) = parameters.first() {
            let value = parameter.parameter("token").ok_or_else(|| parameter.unsupported_parameter())?;
            token = Some(compile_variable(&value, variables)?);
        }
        if realm.text() == "off" {
            return Ok(None);
        }
        Ok(Some(TokenSource { realm: variables.compile(realm, Stage::Start)?, token }))
    }

    /// Returns the request's token, which is empty if there is none.
    fn find(&self, scope: &Scope<'_>) -> Text {
        const SCHEME: &[u8] = b"Bearer ";
        if let Some(token) = &self.token {
            return token.render(scope);
        }
        let header = scope.request().headers.get(AUTHORIZATION);
        match header.and_then(|value| value.as_bytes().split_at_checked(SCHEME.len())) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case(SCHEME) => {
                Text::from_slice(token.trim_ascii())
            }
            _ => Text::new(),
        }
    }
}

impl Requirement {
    fn read(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<Requirement> {
        let mut requirement = Requirement { values: Vec::new(), status: StatusCode::UNAUTHORIZED };
        for word in directive.args_between(1, Directive::ANY_NUMBER)? {
            let Some(status) = word.parameter("error") else {
                requirement.values.push(compile_variable(word, variables)?);
                continue;
            };
            requirement.status = match status.text() {
                "401" => StatusCode::UNAUTHORIZED,
                "403" => StatusCode::FORBIDDEN,
                _ => return Err(status.expected("401 or 403")),
            };
        }
        if requirement.values.is_empty() {
            return Err(directive.error("\"auth_jwt_require\" needs a variable to test"));
        }
        Ok(requirement)
    }

    /// A claim that is JSON's `false` reads as that word, which must not pass for true.
    fn is_met(&self, scope: &Scope<'_>) -> bool {
        self.values.iter().all(|value| !matches!(&value.render(scope)[..], b"" | b"0" | b"false"))
    }
}

#[async_trait]
impl Guard for AuthJwt {
    async fn check(&'static self, request: &mut Request) -> pingora::Result<Verdict> {
        let Some(source) = &self.source else { return Ok(Verdict::Abstain) };
        let realm = render_realm(&source.realm, &request.scope());
        // A map that has given up on a costly match has taken its default, which may be `off`.
        if request.info.take_abandoned_match() {
            return Verdict::refuse(StatusCode::INTERNAL_SERVER_ERROR);
        }
        if &realm[..] == b"off" {
            return Ok(Verdict::Abstain);
        }

        // An earlier location may have verified a token with other keys.
        request.info.token = None;
        let token = source.find(&request.scope());
        if token.is_empty() {
            return ask_for_token(&realm, b"");
        }
        let Some(sets) = self.key_sets().await else {
            return Verdict::refuse(StatusCode::INTERNAL_SERVER_ERROR);
        };
        match token::verify(&token, &sets, SystemTime::now(), self.leeway) {
            Ok(verified) => request.info.token = Some(Arc::new(verified)),
            Err(error) => {
                log::info!("the token of a request for {} is refused: {error}", uri::for_log(request.head()));
                return ask_for_token(&realm, INVALID_TOKEN);
            }
        }

        let Some(status) = self.find_unmet_requirement(request) else { return Ok(Verdict::Admit) };
        // The token may be meant for another audience, in which case its claims must not name a tenant.
        request.info.token = None;
        log::info!("the token of a request for {} fails \"auth_jwt_require\"", uri::for_log(request.head()));
        match status {
            StatusCode::UNAUTHORIZED => ask_for_token(&realm, INVALID_TOKEN),
            _ => Verdict::refuse(status),
        }
    }

    fn guards_return(&self) -> bool {
        self.guards_return
    }
}

impl AuthJwt {
    /// Returns the keys of every file, or logs why it cannot.
    async fn key_sets(&self) -> Option<Vec<Arc<KeySet>>> {
        if self.key_files.is_empty() {
            log::error!("a request is refused, because \"auth_jwt\" has no \"auth_jwt_key_file\"");
            return None;
        }
        let mut sets = Vec::new();
        for file in self.key_files.iter() {
            match file.keys(self.key_cache.unwrap_or(DEFAULT_KEY_CACHE)).await {
                Ok(keys) => sets.push(keys),
                Err(error) => {
                    log::error!("cannot use the \"auth_jwt_key_file\" {:?}: {error}", file.path);
                    return None;
                }
            }
        }
        Some(sets)
    }

    /// Returns the status with which to refuse a request whose token fails an `auth_jwt_require`.
    fn find_unmet_requirement(&self, request: &mut Request) -> Option<StatusCode> {
        let unmet = self.requirements.iter().find(|requirement| !requirement.is_met(&request.scope()));
        if request.info.take_abandoned_match() {
            return Some(StatusCode::INTERNAL_SERVER_ERROR);
        }
        unmet.map(|requirement| requirement.status)
    }
}

/// What RFC 6750 adds to the challenge if the request did have a token.
const INVALID_TOKEN: &[u8] = b",error=\"invalid_token\"";

/// Refuses with 401, and with a challenge that ends in `detail`.
fn ask_for_token(realm: &[u8], detail: &[u8]) -> pingora::Result<Verdict> {
    let mut response = Response::for_status(StatusCode::UNAUTHORIZED)?;
    let challenge = [b"Bearer realm=\"", realm, b"\"", detail].concat();
    response.head_mut().insert_header("WWW-Authenticate", header_value(&challenge))?;
    Ok(Verdict::Refuse(response))
}
