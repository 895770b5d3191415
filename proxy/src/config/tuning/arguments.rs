//! Checking the arguments of a directive that has no effect, so that a conf which nginx would refuse is not
//! accepted in silence.

use std::path::Path;

use shmeter_pingora::syntax::{Directive, Result, Word, refuse_nginx_directive, values};

/// The dynamic modules that `load_module` may name, without `ngx_` and `_module.so`.
///
/// Distributions load these by default. None does anything until a conf uses its directives, and each of those
/// directives is either built into shmeter or refused.
const KNOWN_MODULES: &str = "http_auth_pam http_brotli_filter http_brotli_static http_cache_purge \
    http_dav_ext http_echo http_fancyindex http_geoip http_geoip2 http_headers_more_filter http_image_filter \
    http_js http_lua http_perl http_subs_filter http_upstream_fair http_xslt_filter mail ndk_http stream \
    stream_geoip stream_geoip2 stream_js";

/// The arguments that a tuning directive takes.
#[derive(Clone, Copy)]
pub(super) enum Arguments {
    /// `on` or `off`.
    Switch,
    /// A whole number.
    Number,
    /// A size, such as `16k`.
    Size,
    /// A size, or `off`.
    SizeOrOff,
    /// A time, such as `30s`.
    Time,
    /// A number of buffers and their size, such as `8 16k`.
    Buffers,
    /// A folder, and up to three levels of subfolders.
    TempPath,
    /// One of these words.
    OneOf(&'static [&'static str]),
    /// One or more of these words.
    SomeOf(&'static [&'static str]),
    /// Only `off`. Any other value would turn on a feature that shmeter lacks.
    OnlyOff,
    /// Any words, of which there must be at least the first number and at most the second.
    Words(usize, usize),
    /// A block, and no arguments.
    Block,
    /// `on`, `off`, `threads` or `threads=POOL`.
    Aio,
    /// `off`, or `max=N` with other `NAME=VALUE` parameters.
    FileCache,
    /// `auto`, or masks of CPUs such as `0101`.
    CpuMasks,
    /// A nice value, which may be negative.
    Priority,
    /// The file of one of the [`KNOWN_MODULES`].
    Module,
    /// A name, and perhaps a size.
    Zone,
}

impl Arguments {
    /// Fails unless `directive` has these arguments.
    pub(super) fn check(self, directive: &Directive) -> Result<()> {
        let only_argument = || directive.args().map(|[word]| word);
        let all_arguments = || directive.args_between(1, Directive::ANY_NUMBER);
        match self {
            Arguments::Switch => values::switch(only_argument()?).map(drop),
            Arguments::Number => check_number(only_argument()?),
            Arguments::Size => check_size(only_argument()?),
            Arguments::SizeOrOff => match only_argument()? {
                word if word.text() == "off" => Ok(()),
                word => check_size(word),
            },
            Arguments::Time => values::time(only_argument()?).map(drop),
            Arguments::Buffers => {
                let [count, size] = directive.args()?;
                values::integer(count, 1..=u32::MAX)?;
                check_size(size)
            }
            Arguments::TempPath => {
                let (_folder, levels) = directive.first_arg_and_rest(4)?;
                levels.iter().try_for_each(check_number)
            }
            Arguments::OneOf(choices) => check_choice(only_argument()?, choices),
            Arguments::SomeOf(choices) => {
                all_arguments()?.iter().try_for_each(|word| check_choice(word, choices))
            }
            Arguments::OnlyOff => match only_argument()?.text() {
                "off" => Ok(()),
                _ => Err(refuse_nginx_directive(&directive.name)),
            },
            Arguments::Words(min, max) => directive.args_between(min, max).map(drop),
            Arguments::Block => directive.block_args::<0>().map(drop),
            Arguments::Aio => match only_argument()? {
                word if word.parameter("threads").is_some() => Ok(()),
                word => check_choice(word, &["on", "off", "threads"]),
            },
            Arguments::FileCache => all_arguments()?.iter().try_for_each(check_file_cache_parameter),
            Arguments::CpuMasks => all_arguments()?.iter().try_for_each(check_cpu_mask),
            Arguments::Priority => check_priority(only_argument()?),
            Arguments::Module => check_module(only_argument()?),
            Arguments::Zone => {
                let (_name, size) = directive.first_arg_and_rest(2)?;
                size.iter().try_for_each(check_size)
            }
        }
    }
}

fn check_number(word: &Word) -> Result<()> {
    values::integer(word, 0..=u32::MAX).map(drop)
}

fn check_size(word: &Word) -> Result<()> {
    values::size(word).map(drop)
}

fn check_choice(word: &Word, choices: &[&str]) -> Result<()> {
    if choices.iter().any(|choice| choice.eq_ignore_ascii_case(word.text())) {
        return Ok(());
    }
    Err(word.expected(&format!("one of {}", choices.join(", "))))
}

fn check_file_cache_parameter(word: &Word) -> Result<()> {
    if let Some(count) = word.parameter("max").or_else(|| word.parameter("min_uses")) {
        return check_number(&count);
    }
    if let Some(time) = word.parameter("inactive").or_else(|| word.parameter("valid")) {
        return values::time(&time).map(drop);
    }
    match word.text() {
        "off" => Ok(()),
        _ => Err(word.unsupported_parameter()),
    }
}

fn check_cpu_mask(word: &Word) -> Result<()> {
    let is_mask = word.text().bytes().all(|byte| matches!(byte, b'0' | b'1' | b' '));
    if is_mask || word.text() == "auto" {
        return Ok(());
    }
    Err(word.expected("\"auto\" or a mask of CPUs, such as 0101"))
}

fn check_priority(word: &Word) -> Result<()> {
    match word.text().parse::<i32>() {
        Ok(_) => Ok(()),
        Err(_) => Err(word.expected("a whole number")),
    }
}

fn check_module(path: &Word) -> Result<()> {
    let file_name = Path::new(path.text()).file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let name = file_name.trim_start_matches("ngx_").trim_end_matches("_module.so");
    if KNOWN_MODULES.split_ascii_whitespace().any(|known| known == name) {
        return Ok(());
    }
    Err(path.error(format!(
        "shmeter cannot load nginx's modules, so what {path} does, and any protection that it gives, \
        has to come from elsewhere"
    )))
}
