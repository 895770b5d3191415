//! The list of nginx's directives that have no effect in shmeter. The manual's page `nginx-tuning.md` has the
//! same names, and a test checks that it does.

use shmeter_pingora::syntax::{Context, Directive};

use super::arguments::Arguments::{self, *};

/// Directives that take the same arguments, and are allowed in the same blocks.
pub(super) struct Row {
    pub(super) contexts: &'static [Context],
    pub(super) arguments: Arguments,
    /// The directives' names, separated by spaces.
    names: &'static str,
}

impl Row {
    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.names.split_ascii_whitespace()
    }
}

const fn row(contexts: &'static [Context], arguments: Arguments, names: &'static str) -> Row {
    Row { contexts, arguments, names }
}

const TOP: &[Context] = &[Context::Top];
const EVENTS: &[Context] = &[Context::Events];
const HTTP: &[Context] = &[Context::Http];
const HTTP_OR_SERVER: &[Context] = &[Context::Http, Context::Server];
const INHERITED: &[Context] = Context::INHERITED;

const ONE_OR_MORE_WORDS: Arguments = Words(1, Directive::ANY_NUMBER);

pub(super) const TUNING: &[Row] = &[
    // Processes.
    row(TOP, CpuMasks, "worker_cpu_affinity"),
    row(TOP, Module, "load_module"),
    row(TOP, OneOf(&["abort", "stop"]), "debug_points"),
    row(TOP, Priority, "worker_priority"),
    row(TOP, Switch, "master_process pcre_jit quic_bpf ssl_object_cache_inheritable"),
    row(TOP, Time, "timer_resolution"),
    row(TOP, Words(1, 1), "lock_file"),
    row(TOP, Words(2, 3), "thread_pool"),
    // The event loop.
    row(TOP, Block, "events"),
    row(EVENTS, Number, "epoll_events worker_aio_requests worker_connections"),
    row(EVENTS, OneOf(&["epoll", "poll", "select", "kqueue", "eventport", "/dev/poll"]), "use"),
    row(EVENTS, Switch, "accept_mutex multi_accept"),
    row(EVENTS, Time, "accept_mutex_delay"),
    row(EVENTS, Words(1, 1), "debug_connection"),
    // Hash tables and memory pools.
    row(HTTP, Size, "map_hash_bucket_size map_hash_max_size"),
    row(HTTP, Size, "server_names_hash_bucket_size server_names_hash_max_size"),
    row(HTTP, Size, "variables_hash_bucket_size variables_hash_max_size"),
    row(HTTP_OR_SERVER, Size, "connection_pool_size request_pool_size"),
    row(INHERITED, Size, "proxy_headers_hash_bucket_size proxy_headers_hash_max_size"),
    row(INHERITED, Size, "types_hash_bucket_size types_hash_max_size"),
    row(&[Context::Server, Context::Location], Size, "referer_hash_bucket_size referer_hash_max_size"),
    row(&[Context::Upstream], Zone, "zone"),
    // Sockets.
    row(INHERITED, OneOf(&["on", "off", "always"]), "lingering_close"),
    row(INHERITED, Size, "postpone_output proxy_send_lowat send_lowat"),
    row(INHERITED, Size, "grpc_socket_rcvbuf grpc_socket_sndbuf proxy_socket_rcvbuf proxy_socket_sndbuf"),
    row(INHERITED, Switch, "reset_timedout_connection tcp_nodelay tcp_nopush"),
    row(INHERITED, Time, "lingering_time lingering_timeout"),
    // Files.
    row(INHERITED, Aio, "aio"),
    row(INHERITED, FileCache, "open_file_cache"),
    row(INHERITED, Number, "open_file_cache_min_uses"),
    row(INHERITED, Size, "directio_alignment read_ahead sendfile_max_chunk"),
    row(INHERITED, SizeOrOff, "directio"),
    row(INHERITED, Switch, "aio_write open_file_cache_errors open_file_cache_events"),
    row(INHERITED, Switch, "sendfile"),
    row(INHERITED, Time, "open_file_cache_valid"),
    // Buffers and temporary files.
    row(HTTP_OR_SERVER, Size, "client_header_buffer_size ssl_buffer_size"),
    row(INHERITED, Buffers, "gunzip_buffers gzip_buffers output_buffers proxy_buffers"),
    row(INHERITED, Size, "client_body_buffer_size grpc_buffer_size subrequest_output_buffer_size"),
    row(INHERITED, Size, "gzip_hash gzip_window postpone_gzipping"),
    row(INHERITED, Size, "proxy_buffer_size proxy_busy_buffers_size"),
    row(INHERITED, Size, "proxy_max_temp_file_size proxy_temp_file_write_size"),
    row(INHERITED, Switch, "client_body_in_single_buffer gzip_no_buffer proxy_buffering"),
    row(INHERITED, TempPath, "proxy_temp_path"),
    // Ranges of proxied responses. Without this, a client gets the whole body, which HTTP allows.
    row(INHERITED, Switch, "proxy_force_ranges"),
    // HTTP/2's buffers.
    row(HTTP, Size, "http2_recv_buffer_size"),
    row(HTTP_OR_SERVER, Number, "http2_streams_index_size"),
    row(HTTP_OR_SERVER, Size, "http2_body_preread_size http2_pool_size"),
    row(INHERITED, Size, "http2_chunk_size"),
    // HTTP/2's obsolete directives, which nginx ignores too.
    row(HTTP_OR_SERVER, Number, "http2_max_concurrent_pushes http2_max_requests"),
    row(HTTP_OR_SERVER, Size, "http2_max_field_size http2_max_header_size"),
    row(HTTP_OR_SERVER, Time, "http2_idle_timeout http2_recv_timeout"),
    row(INHERITED, Switch, "http2_push_preload"),
    row(INHERITED, Words(1, 1), "http2_push"),
    // The settings of a cache. They do nothing in nginx either while `proxy_cache` is off.
    row(INHERITED, OnlyOff, "proxy_cache proxy_store"),
    row(INHERITED, Number, "proxy_cache_min_uses"),
    row(INHERITED, ONE_OR_MORE_WORDS, "proxy_cache_bypass proxy_no_cache"),
    row(INHERITED, ONE_OR_MORE_WORDS, "proxy_cache_use_stale proxy_cache_valid proxy_store_access"),
    row(INHERITED, Size, "proxy_cache_max_range_offset"),
    row(INHERITED, SomeOf(&["GET", "HEAD", "POST"]), "proxy_cache_methods"),
    row(INHERITED, Switch, "proxy_cache_background_update proxy_cache_convert_head"),
    row(INHERITED, Switch, "proxy_cache_lock proxy_cache_revalidate"),
    row(INHERITED, Time, "proxy_cache_lock_age proxy_cache_lock_timeout"),
    row(INHERITED, Words(1, 1), "proxy_cache_key"),
    // The settings of FastCGI, uwsgi and SCGI that confs keep in `http` whether or not they use the protocol.
    row(INHERITED, Buffers, "fastcgi_buffers scgi_buffers uwsgi_buffers"),
    row(INHERITED, Size, "fastcgi_buffer_size scgi_buffer_size uwsgi_buffer_size"),
    row(INHERITED, Size, "fastcgi_busy_buffers_size fastcgi_temp_file_write_size"),
    row(INHERITED, Switch, "fastcgi_buffering fastcgi_intercept_errors fastcgi_keep_conn uwsgi_buffering"),
    row(INHERITED, Words(1, 1), "fastcgi_hide_header"),
    row(INHERITED, TempPath, "fastcgi_temp_path scgi_temp_path uwsgi_temp_path"),
    row(INHERITED, Time, "fastcgi_connect_timeout fastcgi_read_timeout fastcgi_send_timeout"),
    row(INHERITED, Time, "uwsgi_connect_timeout uwsgi_read_timeout uwsgi_send_timeout"),
    // OCSP stapling. Without it, a client asks the authority itself.
    row(HTTP_OR_SERVER, Switch, "ssl_stapling ssl_stapling_verify"),
    row(HTTP_OR_SERVER, Words(1, 1), "ssl_stapling_file ssl_stapling_responder"),
    // Features that shmeter lacks, when they are turned off.
    row(HTTP_OR_SERVER, OnlyOff, "http3 ssl_early_data ssl_ocsp"),
    row(INHERITED, OnlyOff, "gunzip log_subrequest mirror msie_refresh ssi userid"),
    // The padding of error pages for old browsers.
    row(INHERITED, Switch, "msie_padding"),
];
