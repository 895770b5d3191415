//! The names of the built-in variables that a conf may not define for itself.
//!
//! A conf that loads with one version of shmeter must load with the next, even if the next has a new built-in
//! variable that the conf already defines. So the conf's own variable *shadows* the built-in one: everywhere
//! in that conf, the name means the conf's variable. Only the variables of the first release cannot be
//! shadowed, because no conf has ever been able to define them.

/// The built-in variables of the first release. Never add to this list.
const RESERVED_NAMES: &[&str] = &[
    "args",
    "body_bytes_received",
    "body_bytes_sent",
    "bytes_sent",
    "grpc_status",
    "host",
    "is_args",
    "msec",
    "pid",
    "proxy_add_x_forwarded_for",
    "proxy_host",
    "proxy_time",
    "realip_remote_addr",
    "remote_addr",
    "remote_user",
    "request",
    "request_length",
    "request_method",
    "request_time",
    "request_uri",
    "route",
    "scheme",
    "server_name",
    "server_port",
    "server_protocol",
    "ssl_protocol",
    "status",
    "status_class",
    "time_iso8601",
    "time_local",
    "trace_id",
    "upstream_addr",
    "upstream_connect_time",
    "upstream_header_time",
    "upstream_name",
    "upstream_response_time",
    "upstream_status",
    "upstream_tries",
    "uri",
];

/// Returns whether `name`, in any letter case, is that of a built-in variable which cannot be shadowed.
pub(super) fn is_reserved(name: &str) -> bool {
    RESERVED_NAMES.iter().any(|reserved| reserved.eq_ignore_ascii_case(name))
}
