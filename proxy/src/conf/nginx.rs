//! What nginx has and shmeter lacks, and what to do about each.

use super::error::Fault;
use super::lexer::Word;

const GUARD: &str = "shmeter does not have this, so the protection has to come from elsewhere, \
    such as the upstream or a proxy in front";
const BEHAVIOUR: &str = "shmeter does not have this, so the behaviour, and any protection that it gives, \
    has to come from elsewhere";
const LUA: &str = "shmeter runs no Lua, so declare metrics in the \"metrics\" block; \
    any other behaviour or protection has to come from elsewhere";
/// Only for what neither guards nor changes what is served.
const TUNING: &str = "remove it";

/// Directives of nginx and its common modules, with advice. The first list that has a name decides.
const DIRECTIVES: &[(&str, &str)] = &[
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
        grpc_set_header grpc_ssl_name grpc_ssl_trusted_certificate grpc_ssl_verify",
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
        proxy_ssl_session_reuse sendfile* server_names_hash_* server_tokens ssl_buffer_size ssl_dhparam \
        ssl_session_* tcp_nodelay tcp_nopush types* use worker_connections worker_cpu_affinity \
        worker_priority zone",
        TUNING,
    ),
    (
        "auth_basic* auth_delay auth_jwt* auth_request* client_body_timeout grpc_ssl_* internal limit_* \
        modsecurity* proxy_ssl_* satisfy secure_link* ssl_client_certificate ssl_crl ssl_ocsp* \
        ssl_reject_handshake ssl_trusted_certificate ssl_verify_* valid_referers",
        GUARD,
    ),
    (
        "alias autoindex break charset chunked_transfer_encoding client_body_* error_page etag expires \
        fastcgi_* geo grpc_* gzip* if index large_client_header_buffers mail merge_slashes mirror \
        proxy_buffering proxy_cache* proxy_cookie_* proxy_ignore_* proxy_intercept_errors \
        proxy_next_upstream proxy_pass_header proxy_redirect proxy_request_buffering rewrite root scgi_* \
        send_timeout set split_clients ssl_* stream sub_filter* try_files underscores_in_headers uwsgi_*",
        BEHAVIOUR,
    ),
];

/// Likewise for variables. Many are spelt nearly as an unrelated one of shmeter's is.
const VARIABLES: &[(&str, &str)] = &[
    ("binary_remote_addr", "use \"$remote_addr\" instead"),
    ("connections_*", "the built-in metric \"http_connections\" has those numbers"),
    ("content_length", "use \"$http_content_length\" instead"),
    ("content_type", "use \"$http_content_type\" instead"),
    ("document_uri", "use \"$uri\" instead"),
    ("https", "use a \"map\" of \"$scheme\" instead"),
    ("query_string", "use \"$args\" instead"),
    ("request_id", "an id has to come with the request, as in \"$http_x_request_id\" or \"$trace_id\""),
    (
        "connection connection_requests connection_time date_gmt date_local document_root fastcgi_* geoip_* \
        gzip_ratio hostname http2 http3 invalid_referer limit_* nginx_version pipe proxy_port \
        proxy_protocol_* realip_remote_port realpath_root remote_port request_body* request_completion \
        request_filename sent_trailer_* server_addr ssl_alpn_protocol ssl_cipher* ssl_client_* ssl_curve* \
        ssl_early_data ssl_server_name ssl_session_* tcpinfo_* upstream_bytes_* upstream_cache_status \
        upstream_cookie_* upstream_queue_time upstream_response_length upstream_trailer_*",
        "leave it out, or have the value sent in a header",
    ),
];

/// The cause of refusing `$name`, if it is a variable of nginx's.
pub(crate) fn variable(name: &str) -> Option<String> {
    let advice = advice(VARIABLES, &name.to_ascii_lowercase())?;
    Some(format!("\"${name}\" is an nginx variable that shmeter does not have; {advice}"))
}

/// The fault of `name`, if it is a directive of nginx's.
pub(super) fn directive(name: &Word) -> Option<Fault> {
    lua(name).or_else(|| Some(meaningless(name, advice(DIRECTIVES, &name.text)?)))
}

/// The same, if it is one that runs Lua.
pub(super) fn lua(name: &Word) -> Option<Fault> {
    name.text.contains("_by_lua").then(|| meaningless(name, LUA))
}

fn meaningless(name: &Word, advice: &str) -> Fault {
    name.fault(format!("{name} is an nginx directive that has no meaning here; {advice}"))
}

/// Names are separated by spaces, and one that ends in `*` stands for all that start so.
fn advice(table: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    let fits = |own: &str| own.strip_suffix('*').map_or(own == name, |start| name.starts_with(start));
    table.iter().find(|(names, _)| names.split_ascii_whitespace().any(fits)).map(|&(_, advice)| advice)
}
