//! Which directives go in which block, and picking them out.

use super::error::{Fault, Result, hint};
use super::lexer::Word;
use super::nginx;
use super::tree::Directive;

/// A kind of block.
pub(super) struct Context {
    /// Completes "is not allowed ...".
    place: &'static str,
    /// Lists of names, each separated by spaces.
    names: &'static [&'static str],
}

const INHERITED: &str = "route record add_header allow deny client_max_body_size keepalive_timeout \
    proxy_set_header proxy_hide_header proxy_connect_timeout proxy_read_timeout proxy_send_timeout \
    proxy_next_upstream_tries proxy_http_version proxy_ssl_name proxy_ssl_verify \
    proxy_ssl_trusted_certificate access_log set_real_ip_from real_ip_header real_ip_recursive";
const CERTIFICATE: &str = "ssl_certificate ssl_certificate_key";
const METRIC: &str = "help label value when expire max_series flush";

pub(super) const TOP: Context = Context {
    place: "at the top level",
    names: &["worker_processes reader_processes worker_threads pid shm_zone shutdown_delay \
        shutdown_timeout error_log metrics store usage http"],
};
pub(super) const METRICS: Context = Context {
    place: "in \"metrics\"",
    names: &[
        "listen allow deny admin prefix builtin reclaim_interval counter gauge histogram summary event",
        "auth_token_file auth_basic_user_file api_token_file",
        CERTIFICATE,
    ],
};
pub(super) const COUNTER: Context = Context { place: "in \"counter\"", names: &[METRIC, "exemplar"] };
pub(super) const GAUGE: Context = Context { place: "in \"gauge\"", names: &[METRIC, "in_flight"] };
pub(super) const HISTOGRAM: Context =
    Context { place: "in \"histogram\"", names: &[METRIC, "buckets native exemplar"] };
pub(super) const SUMMARY: Context = Context { place: "in \"summary\"", names: &[METRIC] };
pub(super) const EVENT: Context = Context { place: "in \"event\"", names: &["help field when flush"] };
pub(super) const STORE: Context = Context {
    place: "in \"store\"",
    names: &["url namespace instance interval grace recover_after keep sink"],
};
pub(super) const USAGE: Context = Context {
    place: "in \"usage\"",
    names: &["tenant resource flow stock max_tenants max_resources reconcile keep"],
};
pub(super) const METER: Context = Context { place: "in \"flow\" or \"stock\"", names: &["value when"] };
pub(super) const HTTP: Context = Context {
    place: "in \"http\"",
    names: &[INHERITED, CERTIFICATE, "server upstream map log_format client_header_timeout"],
};
pub(super) const UPSTREAM: Context =
    Context { place: "in \"upstream\"", names: &["server hash keepalive health_check"] };
pub(super) const SERVER: Context = Context {
    place: "in \"server\"",
    names: &[INHERITED, CERTIFICATE, "listen server_name location return client_header_timeout"],
};
pub(super) const LOCATION: Context = Context {
    place: "in \"location\"",
    names: &[INHERITED, "location return proxy_pass grpc_pass health_check"],
};

const ALL: [Context; 14] = [
    TOP, METRICS, COUNTER, GAUGE, HISTOGRAM, SUMMARY, EVENT, STORE, USAGE, METER, HTTP, UPSTREAM, SERVER,
    LOCATION,
];

impl Context {
    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.names.iter().flat_map(|list| list.split_ascii_whitespace())
    }

    fn has(&self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    fn refuse(&self, word: &Word) -> Fault {
        let name = &*word.text;
        let homes: Vec<&str> = ALL.iter().filter(|other| other.has(name)).map(|other| other.place).collect();
        // Moved to "metrics", it would guard that listener and leave the site open.
        let guards_a_site = name == "auth_basic_user_file" && self.names.contains(&INHERITED);
        if !homes.is_empty() && !guards_a_site {
            return word.fault(format!(
                "{word} is not allowed {}; it goes {}",
                self.place,
                homes.join(" or ")
            ));
        }
        nginx::directive(word).unwrap_or_else(|| {
            word.fault(format!("unknown directive {word}{}", hint(name, self.names().chain(["include"]))))
        })
    }
}

/// Directives that all belong where they are.
#[derive(Clone, Copy)]
pub(super) struct Block<'a>(&'a [Directive]);

impl<'a> Block<'a> {
    pub(super) fn new(directives: &'a [Directive], context: &Context) -> Result<Block<'a>> {
        match directives.iter().find(|directive| !context.has(&directive.name.text)) {
            Some(stranger) => Err(context.refuse(&stranger.name)),
            None => Ok(Block(directives)),
        }
    }

    /// The directives that have any of `names`, in order.
    pub(super) fn any_of<const N: usize>(self, names: [&str; N]) -> impl Iterator<Item = &'a Directive> {
        self.0.iter().filter(move |directive| names.contains(&&*directive.name.text))
    }

    pub(super) fn all(self, name: &str) -> impl Iterator<Item = &'a Directive> {
        self.any_of([name])
    }

    /// A directive that may be given once.
    pub(super) fn one(self, name: &str) -> Result<Option<&'a Directive>> {
        let mut all = self.all(name);
        match (all.next(), all.next()) {
            (_, Some(again)) => Err(again.fault(format!("\"{name}\" is given twice"))),
            (first, None) => Ok(first),
        }
    }

    /// The argument of a directive that may be given once.
    pub(super) fn word(self, name: &str) -> Result<Option<&'a Word>> {
        self.one(name)?.map(|directive| directive.args().map(|[word]| word)).transpose()
    }

    /// Like [`Block::word`], parsed.
    pub(super) fn value<T>(self, name: &str, parse: impl FnOnce(&Word) -> Result<T>) -> Result<Option<T>> {
        self.word(name)?.map(parse).transpose()
    }
}
