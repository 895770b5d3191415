//! `auth_basic` and `auth_basic_user_file`: admitting the users of an htpasswd file.
//!
//! As in nginx, the file is read for each request that has a password, so a change takes effect at once.

mod apr1;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzzing;
mod hash;
mod user_file;

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use http::StatusCode;
use shmeter_pingora::request::head::basic_login;
use shmeter_pingora::request::login::{Login, PasswordChecker};
use shmeter_pingora::syntax::{Block, Context, DirectiveSpec, Result, Word};
use shmeter_pingora::vars::{Scope, Stage, Template};

use self::user_file::{Entry, read_entry};
use crate::http::header::header_value;
use crate::http::{
    Guard, LoadContext, Location, Module, Request, Response, Verdict, guards_return, render_realm,
    render_safe_path,
};

const CONTEXTS: &[Context] = &[Context::Http, Context::Server, Context::Location, Context::LimitExcept];

/// All the threads of a writer share this, and so compute one hash at a time.
static CHECKER: LazyLock<PasswordChecker> = LazyLock::new(PasswordChecker::default);

#[derive(Clone, Default)]
pub(super) struct AuthBasic {
    /// `None` if the feature is off.
    realm: Option<Template>,
    user_file: Option<Arc<UserFile>>,
    guards_return: bool,
}

/// A compiled `auth_basic_user_file`.
struct UserFile {
    path: Template,
    /// The folder of the conf, where a relative path starts.
    base: PathBuf,
}

impl Module for AuthBasic {
    const DIRECTIVES: &[DirectiveSpec] =
        &[DirectiveSpec::new("auth_basic", CONTEXTS), DirectiveSpec::new("auth_basic_user_file", CONTEXTS)];

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        block.merge_value("auth_basic", &mut self.realm, |word| match word.text() {
            "off" => Ok(None),
            _ => context.variables.compile(word, Stage::Start).map(Some),
        })?;
        block.merge_value("auth_basic_user_file", &mut self.user_file, |word| {
            UserFile::compile(word, context).map(|file| Some(Arc::new(file)))
        })?;
        self.guards_return = guards_return(block, "auth_basic", self.guards_return);
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        if self.realm.is_some() {
            location.add_guard(self.clone());
        }
    }
}

impl UserFile {
    fn compile(word: &Word, context: &mut LoadContext<'_, '_>) -> Result<UserFile> {
        Ok(UserFile {
            path: context.variables.compile(word, Stage::Start)?,
            base: context.snapshot.path().parent().unwrap_or(Path::new("/")).into(),
        })
    }

    /// Returns the file's path for a request, or `None` if a variable has put `..` or a NUL in it.
    fn render(&self, scope: &Scope<'_>) -> Option<PathBuf> {
        let path = render_safe_path(&self.path, scope)?;
        Some(self.base.join(OsStr::from_bytes(&path)))
    }
}

#[async_trait]
impl Guard for AuthBasic {
    async fn check(&'static self, request: &mut Request) -> pingora::Result<Verdict> {
        let Some(realm) = &self.realm else { return Ok(Verdict::Abstain) };
        let realm = render_realm(realm, &request.scope());
        // A map that has given up on a costly match has taken its default, which may be `off`.
        if request.info.take_abandoned_match() {
            return Verdict::refuse(StatusCode::INTERNAL_SERVER_ERROR);
        }
        // A variable can turn the password off, as for the clients that a `geo` block lists.
        if &realm[..] == b"off" {
            return Ok(Verdict::Abstain);
        }
        // nginx would admit everyone.
        let Some(user_file) = &self.user_file else {
            log::error!("a request is refused, because \"auth_basic\" has no \"auth_basic_user_file\"");
            return Verdict::refuse(StatusCode::INTERNAL_SERVER_ERROR);
        };

        let login = basic_login(request.head()).unwrap_or_default();
        let Some(login) = Login::parse(&login).filter(|login| !login.name.is_empty()) else {
            return ask_for_password(&realm);
        };
        let Some(path) = user_file.render(&request.scope()) else {
            return Verdict::refuse(StatusCode::FORBIDDEN);
        };
        // A map's default may also be a file of other users.
        if request.info.take_abandoned_match() {
            return Verdict::refuse(StatusCode::INTERNAL_SERVER_ERROR);
        }
        let entry = match find_user(&path, login.name).await {
            Ok(entry) => entry,
            Err(error) => {
                log::error!("cannot read the \"auth_basic_user_file\" {path:?}: {error}");
                let is_missing = error.kind() == ErrorKind::NotFound;
                let status =
                    if is_missing { StatusCode::FORBIDDEN } else { StatusCode::INTERNAL_SERVER_ERROR };
                return Verdict::refuse(status);
            }
        };
        let is_right = CHECKER.check(&login, &entry.hash, hash::verify).await;
        if is_right && entry.is_own {
            return Ok(Verdict::Admit);
        }
        log_refusal(request, &login, &entry);
        ask_for_password(&realm)
    }

    fn guards_return(&self) -> bool {
        self.guards_return
    }
}

/// Reads the user's entry on another thread, so that a slow disk holds up no other request.
async fn find_user(path: &Path, name: &[u8]) -> io::Result<Entry> {
    let path = path.to_owned();
    let name = name.to_vec();
    tokio::task::spawn_blocking(move || read_entry(&path, &name)).await?
}

fn ask_for_password(realm: &[u8]) -> pingora::Result<Verdict> {
    let mut response = Response::for_status(StatusCode::UNAUTHORIZED)?;
    let challenge = [b"Basic realm=\"", realm, b"\""].concat();
    response.head_mut().insert_header("WWW-Authenticate", header_value(&challenge))?;
    Ok(Verdict::Refuse(response))
}

/// Logs a wrong login. A name that the file lacks is left out, as it may be a password in the wrong field.
fn log_refusal(request: &Request, login: &Login<'_>, entry: &Entry) {
    let client = request.scope().client().map_or_else(|| "unknown".into(), |address| address.to_string());
    if entry.is_own {
        log::error!("client {client} gave a wrong password for the user \"{}\"", login.name.escape_ascii());
    } else {
        log::error!("client {client} gave the name of no user");
    }
}
