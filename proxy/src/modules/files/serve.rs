//! Answering a request from the files under a location's root: finding the file or the folder's index, or
//! saying why there is none.

use async_trait::async_trait;
use http::{Method, StatusCode};
use pingora::Result;
use rustix::fs::FileType;
use rustix::io::{self, Errno};
use shmeter_pingora::vars::Text;

use super::disk::{OpenFile, Purpose};
use super::response::{Coding, respond_with_file};
use super::root::{Mapping, join};
use super::server::{FileServer, GzipStatic};
use crate::http::{Action, Handler, Redirect, Request, Response, is_safe_path, uri};

#[async_trait]
impl Handler for FileServer {
    async fn handle(&'static self, request: &mut Request) -> Result<Action> {
        // As in nginx, a POST gets as far as the file, so a missing file gives 404 and a folder its index.
        if !matches!(request.head().method, Method::GET | Method::HEAD | Method::POST) {
            return respond_with_status(StatusCode::METHOD_NOT_ALLOWED);
        }
        if !matches!(self.root.mapping, Mapping::Root) && request.info.has_left_location() {
            log::error!("\"alias\" cannot be used after \"rewrite ... break\"; use \"root\"");
            return respond_with_status(StatusCode::INTERNAL_SERVER_ERROR);
        }
        let path = Text::from_slice(&request.scope().path().unwrap_or_default());
        let Some(file_path) = self.root.file_for(&request.scope(), &path) else {
            if self.settings.logs_not_found {
                log::error!("the path \"{}\" leads to no file inside the root", path.escape_ascii());
            }
            return respond_with_status(StatusCode::NOT_FOUND);
        };
        if path.ends_with(b"/") {
            // The future is boxed so that its state does not enlarge the future of a request for a file.
            return Box::pin(self.serve_folder(request, &path, &file_path)).await;
        }
        if self.settings.gzip_static != GzipStatic::Off {
            return Box::pin(self.serve_precompressed(request, &path, &file_path)).await;
        }
        self.serve_file(request, &path, &file_path).await
    }
}

impl FileServer {
    /// Answers a request whose `path` does not end in a slash, and maps to `file_path`.
    pub(super) async fn serve_file(
        &'static self,
        request: &mut Request,
        path: &[u8],
        file_path: &[u8],
    ) -> Result<Action> {
        let file = match self.open(request, file_path, Purpose::Read).await {
            Ok(file) => file,
            Err(error) => return self.report(file_path, error),
        };
        match file.kind {
            FileType::Directory => redirect_to_folder(request, path),
            FileType::RegularFile if request.head().method == Method::POST => {
                respond_with_status(StatusCode::METHOD_NOT_ALLOWED)
            }
            FileType::RegularFile => {
                respond_with_file(self, request, path, file, Coding::Identity).await.map(Action::Respond)
            }
            _ => {
                log::error!("\"{}\" is not a regular file", file_path.escape_ascii());
                respond_with_status(StatusCode::NOT_FOUND)
            }
        }
    }

    /// Opens a file under the root, and applies `disable_symlinks`.
    pub(super) async fn open(
        &'static self,
        request: &mut Request,
        file_path: &[u8],
        purpose: Purpose,
    ) -> io::Result<OpenFile> {
        let rule = self.settings.disable_symlinks.as_ref();
        let symlinks = rule.map(|rule| rule.check_for(&request.scope(), file_path));
        self.root.disk.open(file_path, purpose, symlinks).await
    }

    /// Answers a request whose `path` ends in a slash, and maps to `folder`.
    async fn serve_folder(
        &'static self,
        request: &mut Request,
        path: &[u8],
        folder: &[u8],
    ) -> Result<Action> {
        let names: Vec<Text> = match &self.settings.index {
            Some(names) => names.iter().map(|name| name.render(&request.scope())).collect(),
            None => vec![Text::from_slice(b"index.html")],
        };
        for (position, name) in names.iter().enumerate() {
            if name.is_empty() || !is_safe_path(name) {
                continue;
            }
            // A name that starts with a slash is a path to redirect to, whether or not it has a file. As in
            // nginx, the folder itself must exist if other names were looked for in it.
            if name.starts_with(b"/") {
                if position > 0
                    && let Err(error) = self.open(request, folder, Purpose::Inspect).await
                {
                    return self.report(folder, error);
                }
                return Ok(redirect_internally(request, name));
            }
            let Some(file_path) = join(Text::from_slice(folder), name) else { continue };
            match self.open(request, &file_path, Purpose::Inspect).await {
                Ok(_) => return Ok(redirect_internally(request, &[path, &name[..]].concat())),
                Err(Errno::NOENT) => {}
                Err(error) => return self.report(&file_path, error),
            }
        }

        let should_list = self.settings.autoindex.is_on && request.head().method != Method::POST;
        let purpose = if should_list { Purpose::Read } else { Purpose::Inspect };
        match self.open(request, folder, purpose).await {
            Ok(opened) if opened.kind != FileType::Directory => self.report(folder, Errno::NOTDIR),
            Ok(opened) if should_list => self.list_folder(opened, path, folder).await,
            Ok(_) => {
                log::error!("the folder \"{}\" has no index file, and is not listed", folder.escape_ascii());
                respond_with_status(StatusCode::FORBIDDEN)
            }
            Err(error) => self.report(folder, error),
        }
    }

    async fn list_folder(&'static self, opened: OpenFile, path: &[u8], folder: &[u8]) -> Result<Action> {
        let autoindex = self.settings.autoindex;
        let path = path.to_vec();
        match self.root.disk.run_blocking(move || autoindex.list(&opened.descriptor, &path)).await {
            Ok(listing) => {
                let mut response = Response::text(StatusCode::OK, listing.into())?;
                response.head_mut().insert_header("Content-Type", autoindex.content_type())?;
                Ok(Action::Respond(response))
            }
            Err(error) => self.report(folder, error),
        }
    }

    /// Logs that a file could not be opened, and answers with the status for `error`.
    fn report(&self, file_path: &[u8], error: Errno) -> Result<Action> {
        let status = status_for(error);
        if status != StatusCode::NOT_FOUND || self.settings.logs_not_found {
            log_failure(file_path, error);
        }
        respond_with_status(status)
    }
}

/// Returns the status for a request whose file could not be opened.
pub(super) fn status_for(error: Errno) -> StatusCode {
    match error {
        // Opening a socket fails with `ENXIO`.
        Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG | Errno::NXIO => StatusCode::NOT_FOUND,
        Errno::ACCESS | Errno::LOOP => StatusCode::FORBIDDEN,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// Logs that a file could not be opened. The path is escaped, because a client may have chosen it.
pub(super) fn log_failure(file_path: &[u8], error: Errno) {
    log::error!("cannot open \"{}\": {error}", file_path.escape_ascii());
}

pub(super) fn respond_with_status(status: StatusCode) -> Result<Action> {
    Response::for_status(status).map(Action::Respond)
}

fn redirect_internally(request: &Request, path: &[u8]) -> Action {
    Action::Redirect(Redirect::to_uri(path, request.scope().target().query))
}

/// Redirects the client to `path` with a final slash, so that the relative links of the folder's index work.
fn redirect_to_folder(request: &Request, path: &[u8]) -> Result<Action> {
    // Under `merge_slashes off` a path can start with `//`, which a browser would take for another host.
    let slashes = path.iter().take_while(|&&byte| byte == b'/').count();
    let mut url = Vec::new();
    uri::append_path(&mut url, &path[slashes.saturating_sub(1)..]);
    url.push(b'/');
    uri::append_query(&mut url, request.scope().target().query);
    Response::redirect(StatusCode::MOVED_PERMANENTLY, &url).map(Action::Respond)
}
