//! `try_files`: going on with the first of several files that exists, or else with a fallback.

use std::sync::Arc;

use async_trait::async_trait;
use http::StatusCode;
use pingora::{Error, ErrorType};
use rustix::fs::FileType;
use shmeter_pingora::syntax::{Directive, Result, Word};
use shmeter_pingora::vars::{Stage, Template, VariableRegistry};

use super::disk::Purpose;
use super::root::{Mapping, check_written_name, join};
use super::serve::{log_failure, respond_with_status, status_for};
use super::server::FileServer;
use crate::http::{Action, CLOSE_WITHOUT_RESPONSE, Handler, Redirect, Request};

/// A compiled `try_files FILE... URI|@NAME|=STATUS`.
pub(super) struct TryFiles {
    candidates: Vec<Candidate>,
    fallback: Fallback,
}

/// One of the files to try.
struct Candidate {
    /// The argument, with any final slash.
    name: Template,
    /// Whether the argument ends in a slash, and so only a folder matches it.
    is_folder: bool,
}

/// What happens if none of the files exists.
enum Fallback {
    Status(StatusCode),
    /// An internal redirect to a URI or to a named location.
    Redirect(Template),
}

impl TryFiles {
    pub(super) fn read(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<TryFiles> {
        let (last, files) = match directive.args_between(1, Directive::ANY_NUMBER)?.split_last() {
            Some((last, files)) if !files.is_empty() => (last, files),
            _ => return Err(directive.error("\"try_files\" takes at least one file, and then a fallback")),
        };
        let mut candidates = Vec::new();
        for word in files {
            check_written_name(word)?;
            let name = variables.compile(word, Stage::Start)?;
            candidates.push(Candidate { name, is_folder: word.text().ends_with('/') });
        }
        Ok(TryFiles { candidates, fallback: Fallback::read(last, variables)? })
    }
}

impl Fallback {
    fn read(word: &Word, variables: &mut VariableRegistry<'_>) -> Result<Fallback> {
        let Some(digits) = word.text().strip_prefix('=') else {
            return variables.compile(word, Stage::Start).map(Fallback::Redirect);
        };
        match digits.parse::<StatusCode>() {
            Ok(status) if !status.is_informational() => Ok(Fallback::Status(status)),
            _ => Err(word.expected("\"=\" and a status from 200 to 999")),
        }
    }
}

/// The handler of a location that has `try_files`.
pub(super) struct TryFilesHandler {
    pub(super) try_files: Arc<TryFiles>,
    /// `None` if the location has no `root` or `alias`, in which case no file exists.
    pub(super) server: Option<FileServer>,
}

#[async_trait]
impl Handler for TryFilesHandler {
    async fn handle(&'static self, request: &mut Request) -> pingora::Result<Action> {
        if let Some(server) = &self.server {
            for candidate in &self.try_files.candidates {
                if let Some(name) = candidate.find(server, request).await {
                    candidate.choose(&name, &server.root.mapping, request)?;
                    return Ok(Action::Continue);
                }
            }
        }
        match &self.try_files.fallback {
            Fallback::Status(status) if *status == CLOSE_WITHOUT_RESPONSE => {
                Err(Error::new(ErrorType::HTTPStatus(CLOSE_WITHOUT_RESPONSE)))
            }
            Fallback::Status(status) => respond_with_status(*status),
            Fallback::Redirect(target) => {
                Ok(Action::Redirect(Redirect::parse(&target.render(&request.scope()))))
            }
        }
    }
}

impl Candidate {
    /// Returns the candidate's name relative to the root, if it exists and is of the right kind.
    async fn find(&self, server: &'static FileServer, request: &mut Request) -> Option<Vec<u8>> {
        let rendered = self.name.render(&request.scope());
        let mut name = &rendered[..];
        // A name such as `$uri` has the location's prefix, for which the alias stands.
        if let Mapping::PrefixAlias(prefix) = &server.root.mapping
            && !self.name.is_literal()
        {
            name = name.strip_prefix(&prefix[..]).unwrap_or(name);
        }
        if self.is_folder {
            name = name.strip_suffix(b"/").unwrap_or(name);
        }

        let file_path = join(server.root.render(&request.scope())?, name)?;
        match server.open(request, &file_path, Purpose::Inspect).await {
            Ok(file) if (file.kind == FileType::Directory) == self.is_folder => Some(name.to_vec()),
            Ok(_) => None,
            Err(error) => {
                if status_for(error) != StatusCode::NOT_FOUND {
                    log_failure(&file_path, error);
                }
                None
            }
        }
    }

    /// Changes the request's path to the one that maps to `name`, which `find` has returned.
    fn choose(&self, name: &[u8], mapping: &Mapping, request: &mut Request) -> pingora::Result<()> {
        let prefix: &[u8] = match mapping {
            Mapping::PrefixAlias(prefix) => prefix,
            // Such an alias names a whole file or folder, so the request's own path still maps to it.
            Mapping::RegexAlias if self.is_folder || name.is_empty() => return Ok(()),
            Mapping::RegexAlias => {
                request.info.set_path_inside_alias();
                b""
            }
            Mapping::Root => b"",
        };
        let mut path = [prefix, name].concat();
        if !path.starts_with(b"/") {
            path.insert(0, b'/');
        }
        if request.scope().path().as_deref() == Some(&path[..]) {
            return Ok(());
        }
        let query = request.scope().target().query.map(<[u8]>::to_vec);
        request.set_uri(&path, query.as_deref())
    }
}
