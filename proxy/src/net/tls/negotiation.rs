//! The directives that limit what a handshake may agree on: `ssl_protocols`, `ssl_ciphers` and
//! `ssl_conf_command`. Connections to upstream servers have the same three, with another prefix.

use std::hash::{Hash, Hasher};

use openssl::ssl::{SslContextBuilder, SslOptions, SslVersion};
use shmeter_openssl::{CommandError, Side};
use shmeter_pingora::syntax::{Block, Directive, Result, Word};

use super::context::reason_of;

/// Each version's name in a conf, and the option that turns it off, from the oldest to the newest.
const VERSIONS: [(&str, SslVersion, SslOptions); 4] = [
    ("TLSv1", SslVersion::TLS1, SslOptions::NO_TLSV1),
    ("TLSv1.1", SslVersion::TLS1_1, SslOptions::NO_TLSV1_1),
    ("TLSv1.2", SslVersion::TLS1_2, SslOptions::NO_TLSV1_2),
    ("TLSv1.3", SslVersion::TLS1_3, SslOptions::NO_TLSV1_3),
];
/// The versions that old confs name, and that are never spoken.
const OBSOLETE_VERSIONS: [&str; 2] = ["SSLv2", "SSLv3"];

/// The three directives, as one block has or inherits them.
#[derive(Clone, Default)]
pub(crate) struct Negotiation {
    /// Empty if the conf leaves the default.
    protocols: Vec<Word>,
    ciphers: Option<Word>,
    /// The name and the value of each command.
    commands: Vec<[Word; 2]>,
}

impl Negotiation {
    /// Reads the directives of `block` that start with `prefix`, such as `proxy_ssl`. Returns whether there
    /// are any.
    pub(crate) fn merge(&mut self, block: Block<'_>, prefix: &str) -> Result<bool> {
        // As in nginx, a second `ssl_protocols` in one block adds to the first.
        let mut protocols = Vec::new();
        for directive in block.all(&format!("{prefix}_protocols")) {
            protocols.extend(read_protocols(directive)?.iter().cloned());
        }
        let ciphers = block.argument(&format!("{prefix}_ciphers"))?;
        let mut commands = Vec::new();
        for directive in block.all(&format!("{prefix}_conf_command")) {
            commands.push(directive.args::<2>()?.clone());
        }

        let has_any = !protocols.is_empty() || ciphers.is_some() || !commands.is_empty();
        if !protocols.is_empty() {
            self.protocols = protocols;
        }
        if let Some(ciphers) = ciphers {
            self.ciphers = Some(ciphers.clone());
        }
        if !commands.is_empty() {
            self.commands = commands;
        }
        Ok(has_any)
    }

    /// Applies the directives to a context. The commands come last, so they override all else.
    pub(crate) fn apply_to(&self, builder: &mut SslContextBuilder, side: Side) -> Result<()> {
        if let Some(first) = self.protocols.first() {
            self.apply_protocols(first, builder)?;
        }
        if let Some(ciphers) = &self.ciphers {
            // The `openssl` crate panics on a NUL byte.
            if ciphers.text().contains('\0') || builder.set_cipher_list(ciphers.text()).is_err() {
                return Err(ciphers.error(format!("{ciphers} selects no cipher that OpenSSL has")));
            }
        }
        for [name, value] in &self.commands {
            if name.text().eq_ignore_ascii_case("VerifyMode") {
                return Err(name.error("use \"ssl_verify_client\" or \"proxy_ssl_verify\" for this"));
            }
            shmeter_openssl::run_command(builder, side, name.text(), value.text()).map_err(|error| {
                match error {
                    CommandError::UnknownName => name.expected("a command of OpenSSL's that reads no file"),
                    CommandError::BadValue => value.error(format!("OpenSSL refuses {value} for {name}")),
                }
            })?;
        }
        Ok(())
    }

    /// Returns the value of the last command that chooses the groups for key exchange.
    pub(super) fn groups(&self) -> Option<&Word> {
        let sets_groups = |name: &Word| {
            ["Groups", "Curves", "ECDHParameters"].iter().any(|known| name.text().eq_ignore_ascii_case(known))
        };
        self.commands.iter().rfind(|[name, _]| sets_groups(name)).map(|[_, value]| value)
    }

    /// `first` is the word at which an error points.
    fn apply_protocols(&self, first: &Word, builder: &mut SslContextBuilder) -> Result<()> {
        let mut oldest = None;
        for (name, version, turn_off) in VERSIONS {
            if self.protocols.iter().any(|word| word.text().eq_ignore_ascii_case(name)) {
                oldest.get_or_insert(version);
            } else {
                builder.set_options(turn_off);
            }
        }
        if oldest.is_none() {
            return Err(first.error("OpenSSL no longer speaks SSL; add TLSv1.2 or TLSv1.3"));
        }
        builder.set_min_proto_version(oldest).map_err(|errors| first.error(reason_of(&errors)))
    }
}

impl Hash for Negotiation {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let protocols: Vec<&str> = self.protocols.iter().map(Word::text).collect();
        let commands: Vec<&str> = self.commands.iter().flatten().map(Word::text).collect();
        (protocols, self.ciphers.as_ref().map(Word::text), commands).hash(hasher);
    }
}

fn read_protocols(directive: &Directive) -> Result<&[Word]> {
    let words = directive.args_between(1, Directive::ANY_NUMBER)?;
    for word in words {
        let mut names = VERSIONS.iter().map(|(name, ..)| name).chain(&OBSOLETE_VERSIONS);
        if !names.any(|name| word.text().eq_ignore_ascii_case(name)) {
            return Err(word.expected("TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3"));
        }
    }
    Ok(words)
}
