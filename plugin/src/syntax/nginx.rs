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
/// The advice for a directive that runs Lua.
const NO_LUA: &str = "shmeter runs no Lua, so declare metrics in the \"metrics\" block; \
    any other behaviour or protection has to come from elsewhere";
/// The advice for a directive that neither protects anything nor changes what is served.
const SAFE_TO_REMOVE: &str = "remove it";

/// Each row has names separated by spaces, and the advice for those names. A name that ends in `*` stands for
/// every name with that prefix. The first row that matches is used.
type AdviceTable = &'static [(&'static str, &'static str)];

/// The directives of nginx and its common modules that shmeter lacks.
const DIRECTIVES: AdviceTable = &[
    ("env", "write ${env:NAME} in the argument that needs it"),
    ("http2", "add \"http2\" to \"listen\" instead"),
    ("ip_hash", "use \"hash $remote_addr\" instead"),
    ("least_conn", "servers are taken in turn, by \"weight=\", or else by \"hash\""),
    ("lua_shared_dict", "metrics live in the zone, which \"shm_zone size=SIZE\" sets at the top level"),
    ("resolver*", "host names go to the system's resolver, so set that up instead"),
    ("ssl", "add \"ssl\" to \"listen\" instead"),
    ("stub_status", "the \"listen\" of the \"metrics\" block serves those numbers, and a status page"),
    ("user", "start shmeter as that user instead"),
    ("worker_rlimit_*", "set the limit in whatever starts shmeter instead"),
    ("worker_shutdown_timeout", "use \"shutdown_timeout\" instead"),
    (
        "grpc_connect_timeout grpc_hide_header grpc_next_upstream_tries grpc_read_timeout grpc_send_timeout \
        grpc_set_header grpc_ssl_name grpc_ssl_session_reuse grpc_ssl_trusted_certificate grpc_ssl_verify \
        grpc_ssl_verify_depth",
        "write \"proxy_\" in place of \"grpc_\"",
    ),
    (
        "default_type",
        "shmeter does not have this, and \"return\" sends text/plain, so another type has to come from elsewhere",
    ),
    (
        "ssl_ciphers ssl_ecdh_curve ssl_prefer_server_ciphers ssl_protocols",
        "shmeter does not have this, and takes TLS 1.2 and 1.3 with fixed ciphers, \
        so a stricter rule has to come from elsewhere",
    ),
    (
        "accept_mutex* aio client_body_buffer_size client_body_temp_path client_header_buffer_size daemon \
        events grpc_buffer_size http2_* keepalive_requests load_module log_not_found lua_* master_process \
        multi_accept open_file_cache* proxy_buffer_size proxy_buffers proxy_busy_buffers_size \
        sendfile* server_names_hash_* server_tokens ssl_buffer_size ssl_dhparam \
        ssl_session_* tcp_nodelay tcp_nopush types* use worker_connections worker_cpu_affinity \
        worker_priority zone",
        SAFE_TO_REMOVE,
    ),
    (
        "auth_basic* auth_delay auth_jwt* auth_request* client_body_timeout grpc_ssl_* internal limit_* \
        modsecurity* proxy_ssl_* satisfy secure_link* ssl_client_certificate ssl_crl ssl_ocsp* \
        ssl_reject_handshake ssl_trusted_certificate ssl_verify_* valid_referers",
        MISSING_PROTECTION,
    ),
    (
        "alias autoindex break charset chunked_transfer_encoding client_body_* error_page etag expires \
        fastcgi_* geo grpc_* gzip* if index large_client_header_buffers mail merge_slashes mirror \
        proxy_buffering proxy_cache* proxy_cookie_* proxy_ignore_* proxy_intercept_errors \
        proxy_next_upstream proxy_pass_header proxy_redirect proxy_request_buffering rewrite root scgi_* \
        send_timeout set split_clients ssl_* stream sub_filter* try_files underscores_in_headers uwsgi_*",
        MISSING_BEHAVIOUR,
    ),
];

/// The variables of nginx that shmeter lacks. Many resemble an unrelated variable that shmeter has, so
/// treating one as a misspelling would give bad advice.
const VARIABLES: AdviceTable = &[
    ("binary_remote_addr", "use \"$remote_addr\" instead"),
    ("connections_*", "the built-in metric \"http_connections\" has those numbers"),
    ("content_length", "use \"$http_content_length\" instead"),
    ("content_type", "use \"$http_content_type\" instead"),
    ("document_uri", "use \"$uri\" instead"),
    ("https", "use a \"map\" of \"$scheme\" instead"),
    ("query_string", "use \"$args\" instead"),
    (
        "connection connection_requests connection_time date_gmt date_local document_root fastcgi_* geoip_* \
        gzip_ratio hostname http2 http3 invalid_referer limit_* nginx_version pipe proxy_port \
        proxy_protocol_* realip_remote_port realpath_root remote_port request_body* \
        request_filename sent_trailer_* server_addr ssl_alpn_protocol ssl_cipher* ssl_client_* ssl_curve* \
        ssl_early_data ssl_server_name ssl_session_* tcpinfo_* upstream_bytes_* upstream_cache_status \
        upstream_cookie_* upstream_queue_time upstream_response_length upstream_trailer_*",
        "leave it out, or have the value sent in a header",
    ),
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
