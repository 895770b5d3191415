//! Reads one `push PROTOCOL [URL] [OPTION]...` directive.
//!
//! A URL or a header may be secret, and a mistake can put either anywhere in the directive. So no message here
//! quotes a whole argument.

use shmeter::push::{Protocol, PushTarget};

use super::environment::Environment;
use crate::syntax::{ConfigSnapshot, Directive, Result, Word, values};

const USAGE: &str = "give \"push otlp URL\" or \"push remote_write URL\"";
const OPTIONS: &str = "this is unexpected; the options are every=, timeout=, label.NAME=, native_histograms=, \
                       gzip=, ca=, cert=, key= and \"header=NAME: VALUE\"";

/// The options of one directive. Each `Word` is the part after the `=`.
#[derive(Default)]
struct Options<'a> {
    every: Option<Word>,
    timeout: Option<Word>,
    native_histograms: Option<Word>,
    gzip: Option<Word>,
    ca: Option<Word>,
    cert: Option<Word>,
    key: Option<Word>,
    headers: Vec<Pair<'a>>,
    labels: Vec<Pair<'a>>,
}

/// A header or a label.
struct Pair<'a> {
    name: &'a str,
    value: &'a str,
    /// The argument that gives the pair.
    word: &'a Word,
}

/// Reads `directive`. `instance` is the name that the `store` block gives this host.
pub(super) fn read(
    directive: &Directive,
    instance: Option<&str>,
    snapshot: &mut ConfigSnapshot,
) -> Result<PushTarget> {
    let [protocol, arguments @ ..] = directive.args_between(0, Directive::ANY_NUMBER)? else {
        return Err(directive.error(USAGE));
    };
    let (protocol, instance_label) = match protocol.text() {
        "otlp" => (Protocol::Otlp, "service.instance.id"),
        "remote_write" => (Protocol::RemoteWrite, "instance"),
        _ => return Err(protocol.error(USAGE)),
    };
    let environment = Environment::of_process(directive);
    let (mut target, options) = match (arguments, protocol) {
        ([url, options @ ..], _) if !is_option(url) => {
            (PushTarget::new(protocol, url.text()).map_err(|error| url.error(error))?, options)
        }
        (options, Protocol::Otlp) => (environment.target()?, options),
        _ => return Err(directive.error(USAGE)),
    };
    let options = Options::read(options, protocol)?;

    // Each of these steps overrides the steps before it.
    if let Some(instance) = instance {
        target = target.label(instance_label, instance).map_err(|error| directive.error(error))?;
    }
    if protocol == Protocol::Otlp {
        let own_headers: Vec<&str> = options.headers.iter().map(|header| header.name).collect();
        target = environment.apply(target, &own_headers, snapshot)?;
    }
    options.apply(target, snapshot)
}

/// Returns whether `word` starts like `NAME=`. A URL has a `:` or a `/` before any `=`.
fn is_option(word: &Word) -> bool {
    word.text().split_once('=').is_some_and(|(name, _)| !name.contains([':', '/']))
}

impl<'a> Options<'a> {
    fn read(words: &'a [Word], protocol: Protocol) -> Result<Options<'a>> {
        let mut options = Options::default();
        for word in words {
            let (name, value) = word.text().split_once('=').ok_or_else(|| word.error(OPTIONS))?;
            if let Some(name) = name.strip_prefix("label.") {
                options.labels.push(Pair { name, value, word });
                continue;
            }
            let setting = match name {
                "header" => {
                    let Some((name, value)) = value.split_once(':') else {
                        return Err(word.error("a header is written \"header=NAME: VALUE\", quotes and all"));
                    };
                    options.headers.push(Pair { name, value: value.trim(), word });
                    continue;
                }
                "gzip" if protocol != Protocol::Otlp => return Err(word.error("only otlp has gzip=")),
                "gzip" => &mut options.gzip,
                "every" => &mut options.every,
                "timeout" => &mut options.timeout,
                "native_histograms" => &mut options.native_histograms,
                "ca" => &mut options.ca,
                "cert" => &mut options.cert,
                "key" => &mut options.key,
                _ => return Err(word.error(OPTIONS)),
            };
            if setting.is_some() {
                return Err(word.error(format!("{name}= is given twice")));
            }
            *setting = word.parameter(name);
        }
        Ok(options)
    }

    fn apply(self, mut target: PushTarget, snapshot: &mut ConfigSnapshot) -> Result<PushTarget> {
        if let Some(time) = &self.every {
            target = target.every(values::positive_time(time)?);
        }
        if let Some(time) = &self.timeout {
            target = target.timeout(values::positive_time(time)?);
        }
        if let Some(switch) = &self.native_histograms {
            target = target.native_histograms(values::switch(switch)?);
        }
        if let Some(switch) = &self.gzip {
            target = target.gzip(values::switch(switch)?);
        }
        for Pair { name, value, word } in &self.headers {
            target = target.header(name, value).map_err(|error| word.error(error))?;
        }
        for Pair { name, value, word } in &self.labels {
            if word.has_variable() {
                return Err(word.error("a target's label cannot have a variable, but can have ${env:NAME}"));
            }
            target = target.label(name, value).map_err(|error| word.error(error))?;
        }
        self.apply_tls(target, snapshot)
    }

    fn apply_tls(&self, mut target: PushTarget, snapshot: &mut ConfigSnapshot) -> Result<PushTarget> {
        if let Some(file) = self.ca.as_ref().or(self.cert.as_ref())
            && !target.is_https()
        {
            return Err(file.error("ca= and cert= need an https URL"));
        }
        if let Some(file) = &self.ca {
            let pem = values::file_text(file, snapshot)?;
            target = target.ca(pem.as_bytes()).map_err(|error| file.error(error))?;
        }
        match (&self.cert, &self.key) {
            (Some(cert), key) => {
                let chain = values::file_text(cert, snapshot)?;
                // The certificate's file may hold the key too.
                let key = values::file_text(key.as_ref().unwrap_or(cert), snapshot)?;
                target.client_certificate(chain.as_bytes(), key.as_bytes()).map_err(|error| cert.error(error))
            }
            (None, Some(key)) => Err(key.error("key= needs cert=")),
            (None, None) => Ok(target),
        }
    }
}
