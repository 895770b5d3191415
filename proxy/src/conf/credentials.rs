//! The files of tokens and passwords that guard the reader.

use super::block::Block;
use super::error::Result;
use super::inputs::Inputs;
use super::lexer::Word;
use super::values;

/// A list is empty only if its directive is not given.
pub(crate) struct Credentials {
    pub(crate) tokens: Vec<String>,
    /// Names and bcrypt hashes.
    pub(crate) users: Vec<(String, String)>,
    pub(crate) api_tokens: Vec<String>,
}

impl Credentials {
    pub(super) fn read(block: Block<'_>, inputs: &mut Inputs) -> Result<Credentials> {
        let token = |line: &str| line.bytes().all(|byte| byte.is_ascii_graphic()).then(|| line.into());
        let user = |line: &str| {
            let mut fields = line.split(':');
            let (name, hash) = (fields.next()?, fields.next()?);
            hash.parse::<bcrypt::HashParts>().ok().map(|_| (name.into(), hash.into()))
        };
        let (a_token, a_user) =
            ("a token of ASCII without spaces", "NAME:HASH with bcrypt, as htpasswd -B writes it");
        Ok(Credentials {
            tokens: entries(block.word("auth_token_file")?, inputs, a_token, token)?,
            users: entries(block.word("auth_basic_user_file")?, inputs, a_user, user)?,
            api_tokens: entries(block.word("api_token_file")?, inputs, a_token, token)?,
        })
    }
}

/// One for each line that is neither blank nor a comment. No fault quotes a line.
fn entries<T>(
    word: Option<&Word>,
    inputs: &mut Inputs,
    what: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Vec<T>> {
    let Some(word) = word else { return Ok(Vec::new()) };
    let text = values::file_text(word, inputs)?;
    let lines =
        text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let parse = |(line, number): (&str, u32)| {
        parse(line).ok_or_else(|| word.fault(format!("line {number} of {word} is not {what}")))
    };
    let entries: Vec<T> = lines.map(parse).collect::<Result<_>>()?;
    if entries.is_empty() {
        Err(word.fault(format!("{word} is empty; it needs {what}")))
    } else {
        Ok(entries)
    }
}
