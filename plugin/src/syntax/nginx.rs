//! Advice for the directives and variables that nginx has and shmeter lacks.
//!
//! Users bring their nginx confs, so an unknown name is more often nginx's than a misspelling. The error then
//! says what to use instead, or what is lost by removing the name. These tables are consulted only for names
//! that shmeter does not know.

use super::diagnostic::Diagnostic;
use super::word::Word;

/// The advice for a directive that protects something.
const MISSING_PROTECTION: &str = "shmeter does not have this, so the protection has to come from elsewhere, \
    such as the upstream or a proxy in front";
/// The advice for a directive that changes what is served.
const MISSING_BEHAVIOUR: &str = "shmeter does not have this, so the behaviour, and any protection that it gives, \
    has to come from elsewhere";
/// The advice for a directive of a whole area of nginx that shmeter leaves out.
const NEEDS_NGINX: &str = "shmeter has no cache, FastCGI, uwsgi, SCGI, stream or mail; a site that needs one \
    can keep nginx, and use shmeter's OpenResty module for its metrics";
/// The advice for a directive that runs Lua.
const NO_LUA: &str = "shmeter runs no Lua, so declare metrics in the \"metrics\" block; a site that needs Lua \
    for anything else can keep nginx, and use shmeter's OpenResty module";
/// The advice for a variable that has no replacement.
const NO_VARIABLE: &str = "leave it out, or have the value sent in a header";

/// Each row has names separated by spaces, and the advice for those names. A name that ends in `*` stands for
/// every name with that prefix. The first row that matches is used.
type AdviceTable = &'static [(&'static str, &'static str)];

/// The directives of nginx and its common modules that shmeter lacks.
const DIRECTIVES: AdviceTable = &[
    // What only nginx can do.
    ("fastcgi_* mail memcached_* proxy_cache* proxy_store scgi_* stream uwsgi_*", NEEDS_NGINX),
    ("lua_shared_dict", "metrics live in the zone, which \"shm_zone size=SIZE\" sets at the top level"),
    ("lua_*", NO_LUA),
    // Protection.
    ("auth_jwt_key_request auth_jwt_type modsecurity* secure_link*", MISSING_PROTECTION),
    // Other content.
    ("add_after_body add_before_body dav_* flv gunzip http3* image_filter* mp4*", MISSING_BEHAVIOUR),
    ("geoip* js_* mirror* msie_refresh perl* quic_* slice ssi ssi_* userid*", MISSING_BEHAVIOUR),
    // Balancing.
    ("least_time sticky", MISSING_BEHAVIOUR),
    // TLS and the clients' connections.
    (
        "ssl_session_ticket_key",
        "the workers share a key of their own; without this, no other host resumes a session",
    ),
    ("ssl_ocsp*", MISSING_PROTECTION),
    ("grpc_ssl_* proxy_ssl_* ssl_*", MISSING_BEHAVIOUR),
    // Proxying.
    ("grpc_* proxy_limit_rate", MISSING_BEHAVIOUR),
];

/// The variables of nginx that shmeter lacks. Many resemble an unrelated variable that shmeter has, so
/// treating one as a misspelling would give bad advice.
const VARIABLES: AdviceTable = &[
    // Load balancers in front.
    ("proxy_protocol_tlv_0x* proxy_protocol_tlv_ssl_0x*", NO_VARIABLE),
    // TLS and HTTP/2.
    ("ssl_client_sigalg ssl_ech_* ssl_sigalg", NO_VARIABLE),
    // Other modules.
    ("fastcgi_* geoip_* jwt_payload upstream_queue_time", NO_VARIABLE),
    ("invalid_referer", "it is defined only in a conf that has \"valid_referers\""),
];

/// Returns the error message for `$name`, if `name` is one of nginx's variables.
pub(crate) fn variable_error_message(name: &str) -> Option<String> {
    let advice = find_advice(VARIABLES, &name.to_ascii_lowercase())?;
    Some(format!("\"${name}\" is an nginx variable that shmeter does not have; {advice}"))
}

/// Returns the diagnostic for the directive `name`, if the directive is one of nginx's.
pub(super) fn directive_error(name: &Word) -> Option<Diagnostic> {
    if let Some(diagnostic) = lua_directive_error(name) {
        return Some(diagnostic);
    }
    let advice = find_advice(DIRECTIVES, name.text())?;
    Some(unsupported_directive(name, advice))
}

/// Returns the diagnostic for nginx's directive `name`, in a form that turns on a feature which shmeter lacks.
pub fn refuse_nginx_directive(name: &Word) -> Diagnostic {
    unsupported_directive(name, find_advice(DIRECTIVES, name.text()).unwrap_or(MISSING_BEHAVIOUR))
}

/// Returns the diagnostic for the directive `name`, if the directive runs Lua.
///
/// The parser also calls this before it reads a block, because Lua code that was parsed as directives would
/// fail with a misleading message.
pub(super) fn lua_directive_error(name: &Word) -> Option<Diagnostic> {
    name.text().contains("_by_lua").then(|| unsupported_directive(name, NO_LUA))
}

fn unsupported_directive(name: &Word, advice: &str) -> Diagnostic {
    name.error(format!("{name} is an nginx directive that has no meaning here; {advice}"))
}

fn find_advice(table: AdviceTable, name: &str) -> Option<&'static str> {
    let matches_name = |pattern: &str| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == pattern,
    };
    let (_, advice) =
        table.iter().find(|(patterns, _)| patterns.split_ascii_whitespace().any(matches_name))?;
    Some(advice)
}
