//! Tests of the directives that have no effect.

use std::collections::BTreeSet;

use super::table::TUNING;
use crate::config::Conf;
use crate::config::conf::grammar_with_effect;

fn error_of(conf: &str) -> String {
    let Err(error) = Conf::from_bytes(conf.as_bytes()) else { panic!("{conf} is accepted") };
    error.to_string()
}

const TUNED: &str = "
    load_module modules/ngx_http_headers_more_filter_module.so;
    worker_cpu_affinity auto 0101;
    worker_priority -5;
    events { worker_connections 1024; use epoll; }
    http {
        sendfile on;
        open_file_cache max=1000 inactive=20s;
        upstream app { zone app 64k; server 127.0.0.1:1; }
        server {
            proxy_temp_path /var/tmp 1 2;
            location / {
                location /a { sendfile off; aio threads=disk; proxy_buffers 8 16k; proxy_cache off; }
            }
        }
    }";

#[test]
fn tuning_is_found_in_every_block_and_named_once() {
    let names = Vec::from_iter(Conf::from_bytes(TUNED.as_bytes()).unwrap().tuning);
    let expected = "aio events load_module open_file_cache proxy_buffers proxy_cache proxy_temp_path \
        sendfile use worker_connections worker_cpu_affinity worker_priority zone";
    assert_eq!(names.join(" "), expected);
}

#[test]
fn a_mistake_in_tuning_is_an_error() {
    for (conf, expected) in [
        ("events { worker_conections 1; }", "did you mean \"worker_connections\"?"),
        ("events { use iocp; }", "not one of epoll"),
        ("events;", "needs a block"),
        ("worker_connections 1;", "it goes in \"events\""),
        ("worker_cpu_affinity 0102;", "a mask of CPUs"),
        ("load_module ngx_http_modsecurity_module.so;", "any protection that it gives"),
        ("http { sendfiles on; }", "did you mean \"sendfile\"?"),
        ("http { sendfile yes; }", "\"on\" or \"off\""),
        ("http { proxy_buffers 8; }", "takes 2 arguments"),
        ("http { proxy_buffer_size 4kb; }", "not a size"),
        ("http { open_file_cache most=1; }", "not supported"),
        ("http { server { location / { tcp_nodelay on { } } } }", "takes no block"),
    ] {
        let error = error_of(conf);
        assert!(error.contains(expected), "{conf} gave {error}");
    }
}

#[test]
fn a_site_that_needs_nginx_is_pointed_to_the_openresty_module() {
    for conf in [
        "stream { server { listen 53 udp; } }",
        "mail { }",
        "http { proxy_cache pages; }",
        "http { proxy_cache_path /var/cache keys_zone=pages:1m; }",
        "http { server { location / { fastcgi_pass 127.0.0.1:9000; } } }",
        "http { server { location / { uwsgi_pass 127.0.0.1:9000; } } }",
        "http { server { location / { scgi_pass 127.0.0.1:9000; } } }",
        "http { access_by_lua_block { ngx.exit(403) } }",
    ] {
        let error = error_of(conf);
        assert!(error.contains("keep nginx") && error.contains("OpenResty module"), "{conf} gave {error}");
    }
}

#[test]
fn mangled_tuning_is_accepted_or_refused_without_a_panic() {
    let words: Vec<&str> = TUNED.split(' ').filter(|word| !word.is_empty()).collect();
    let mut random = fastrand::Rng::with_seed(16);
    for _ in 0..500 {
        let mut mangled = words.clone();
        let replacements = ["", "''", "-", "max=", "/", "é", "99999999999999999999k", "threads="];
        mangled[random.usize(..words.len())] = random.choice(replacements).unwrap();
        if let Err(error) = Conf::from_bytes(mangled.join(" ").as_bytes()) {
            assert!(error.to_string().starts_with("/conf/test.conf:"), "{error}");
        }
    }
}

#[test]
fn no_directive_with_an_effect_is_also_listed_as_tuning() {
    for (context, name) in grammar_with_effect().directives() {
        let mut rows = TUNING.iter().filter(|row| row.contexts.contains(&context));
        assert!(!rows.any(|row| row.names().any(|tuning| tuning == name)), "{name} has an effect");
    }
}

#[test]
fn the_manual_lists_every_tuning_directive() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/nginx-tuning.md");
    let page = std::fs::read_to_string(path).unwrap();
    // After a split at backticks, every second piece is one that was between two backticks.
    let listed: BTreeSet<&str> = page.split('`').skip(1).step_by(2).collect();
    for name in TUNING.iter().flat_map(|row| row.names()) {
        assert!(listed.contains(name), "the manual lacks {name}");
    }
}
