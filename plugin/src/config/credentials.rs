//! The files of tokens and passwords that protect the reader's listener.
//!
//! Files are read through the `ConfigSnapshot`, which keeps their text so that a worker process sees what the
//! master saw.

use crate::syntax::{Block, ConfigSnapshot, Context, DirectiveSpec, Result, values};

pub(super) const DIRECTIVES: &[DirectiveSpec] = &[
    DirectiveSpec::new("auth_token_file", &[Context::Metrics]),
    DirectiveSpec::new("auth_basic_user_file", &[Context::Metrics]),
    DirectiveSpec::new("api_token_file", &[Context::Metrics]),
];

/// What a line of each kind of file must be, in the words of an error message.
const TOKEN_FORMAT: &str = "a token of ASCII without spaces";
const USER_FORMAT: &str = "NAME:HASH with bcrypt, as htpasswd -B writes it";

/// The credentials that the reader accepts. A file with no entries is an error, so a list is empty only if
/// its directive is absent.
pub struct Credentials {
    /// The bearer tokens from `auth_token_file`.
    pub tokens: Vec<String>,
    /// The names and bcrypt hashes from `auth_basic_user_file`.
    pub users: Vec<(String, String)>,
    /// The bearer tokens from `api_token_file`. If there are any, `tokens` and `users` give access only to
    /// `/metrics`.
    pub api_tokens: Vec<String>,
}

impl Credentials {
    /// Reads the files that the `metrics` block names.
    pub(super) fn read(block: Block<'_>, snapshot: &mut ConfigSnapshot) -> Result<Credentials> {
        Ok(Credentials {
            tokens: read_entries(block, "auth_token_file", snapshot, TOKEN_FORMAT, parse_token)?,
            users: read_entries(block, "auth_basic_user_file", snapshot, USER_FORMAT, parse_user)?,
            api_tokens: read_entries(block, "api_token_file", snapshot, TOKEN_FORMAT, parse_token)?,
        })
    }
}

fn parse_token(line: &str) -> Option<String> {
    line.bytes().all(|byte| byte.is_ascii_graphic()).then(|| line.into())
}

/// Parses `NAME:HASH`. As in nginx, a second colon and a comment may follow the hash.
fn parse_user(line: &str) -> Option<(String, String)> {
    let mut fields = line.split(':');
    let name = fields.next()?;
    let hash = fields.next()?;
    let is_bcrypt = hash.parse::<bcrypt::HashParts>().is_ok();
    is_bcrypt.then(|| (name.into(), hash.into()))
}

/// Reads the file that `directive` names, with one entry for each line that is neither blank nor a comment.
///
/// The lines are secrets, so an error gives a line's number and never its text.
fn read_entries<T>(
    block: Block<'_>,
    directive: &str,
    snapshot: &mut ConfigSnapshot,
    format: &str,
    parse: fn(&str) -> Option<T>,
) -> Result<Vec<T>> {
    let Some(file) = block.argument(directive)? else {
        return Ok(Vec::new());
    };
    let text = values::file_text(file, snapshot)?;
    let mut entries = Vec::new();
    for (index, line) in text.lines().map(str::trim).enumerate() {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let Some(entry) = parse(line) else {
            return Err(file.error(format!("line {} of {file} is not {format}", index + 1)));
        };
        entries.push(entry);
    }
    if entries.is_empty() {
        return Err(file.error(format!("{file} is empty; it needs {format}")));
    }
    Ok(entries)
}
