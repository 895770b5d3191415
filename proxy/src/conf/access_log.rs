//! `log_format` and `access_log`.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::block::Block;
use super::error::{Place, Result, hint};
use super::inputs::Inputs;
use super::lexer::Word;
use super::process;
use super::tree::Directive;
use crate::vars::{Escape, Names, Phase, Template};

const COMBINED: &str = "$remote_addr - $remote_user [$time_local] \"$request\" $status $body_bytes_sent \
    \"$http_referer\" \"$http_user_agent\"";

pub(crate) struct LogFormat {
    pub(crate) escape: Escape,
    pub(crate) parts: Vec<Template>,
}

pub(crate) struct AccessLog {
    /// Its place in [`Logs::files`].
    pub(crate) file: usize,
    pub(crate) format: Arc<LogFormat>,
    /// A line is written unless this is empty or `0`.
    pub(crate) condition: Option<Template>,
}

pub(super) struct Logs {
    formats: HashMap<Box<str>, Arc<LogFormat>>,
    /// Each with where it is first named.
    pub(super) files: Vec<(PathBuf, Place)>,
}

impl Logs {
    pub(super) fn read(http: Block<'_>, names: &mut Names<'_>) -> Result<Logs> {
        let combined =
            Word { text: COMBINED.into(), place: Place::default(), leads: false, verbatim: Box::default() };
        let combined =
            LogFormat { escape: Escape::Default, parts: vec![names.template(&combined, Phase::End)?] };
        let mut formats = HashMap::from([("combined".into(), Arc::new(combined))]);
        for directive in http.all("log_format") {
            let (name, rest) = directive.first_and_rest(usize::MAX)?;
            let chosen = rest.first().and_then(|first| first.parameter("escape"));
            let escape = match chosen.as_ref().map(|word| (word, &*word.text)) {
                None | Some((_, "default")) => Escape::Default,
                Some((_, "json")) => Escape::Json,
                Some((_, "none")) => Escape::LineBreaks,
                Some((other, _)) => return Err(other.is_not("\"default\", \"json\" or \"none\"")),
            };
            let parts = rest.iter().skip(chosen.iter().len()).map(|word| names.template(word, Phase::End));
            let parts: Vec<Template> = parts.collect::<Result<_>>()?;
            if parts.is_empty() {
                return Err(name.fault(format!("the format {name} has no text")));
            } else if formats.insert(name.text.clone(), Arc::new(LogFormat { escape, parts })).is_some() {
                return Err(name.fault(format!("the format {name} is already defined")));
            }
        }
        Ok(Logs { formats, files: Vec::new() })
    }

    /// The logs of one level, if it names any or turns them off.
    pub(super) fn of(
        &mut self,
        block: Block<'_>,
        names: &mut Names<'_>,
        inputs: &Inputs,
    ) -> Result<Option<Arc<[AccessLog]>>> {
        let all = block.all("access_log").map(|directive| self.one(directive, names, inputs));
        let all: Vec<Option<AccessLog>> = all.collect::<Result<_>>()?;
        Ok((!all.is_empty()).then(|| all.into_iter().collect::<Option<_>>().unwrap_or_default()))
    }

    fn one(
        &mut self,
        directive: &Directive,
        names: &mut Names<'_>,
        inputs: &Inputs,
    ) -> Result<Option<AccessLog>> {
        let (target, options) = directive.first_and_rest(usize::MAX)?;
        if &*target.text == "off" {
            return directive.args::<1>().map(|_| None);
        } else if target.text.starts_with("syslog:")
            || target.verbatim.is_empty() && target.text.contains('$')
        {
            return Err(target.is_not("the path of a file, without variables"));
        }
        let (mut name, mut condition) = (None, None);
        for option in options {
            match option.parameter("if") {
                Some(word) if condition.is_none() => condition = Some(names.template(&word, Phase::End)?),
                None if name.is_none() && !option.text.contains('=') => name = Some(option),
                _ => {
                    return Err(option
                        .fault(format!("{option} is unexpected; give a format's name and if=CONDITION")));
                }
            }
        }
        let format =
            self.formats.get(name.map_or("combined", |name| &name.text)).cloned().ok_or_else(|| {
                let name = name.unwrap_or(target);
                name.fault(format!(
                    "there is no log_format {name}{}",
                    hint(&name.text, self.formats.keys().map(|key| &**key))
                ))
            })?;
        let path = process::file(target, inputs)?;
        let file = self.files.iter().position(|(known, _)| *known == path).unwrap_or_else(|| {
            self.files.push((path, target.place));
            self.files.len() - 1
        });
        Ok(Some(AccessLog { file, format, condition }))
    }
}
