//! `gzip_static`: serving `FILE.gz` in place of `FILE` to the clients that accept gzip.

use http::{HeaderMap, Method};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::disk::Purpose;
use super::response::{Coding, respond_with_file};
use super::serve::log_failure;
use super::server::{FileServer, GzipStatic};
use crate::http::{Action, GzipRules, Request};

impl FileServer {
    /// Answers with the compressed form of the file at `file_path`, which the client knows as `path`. If there
    /// is none, or the client may not have it, this answers with the file itself.
    pub(super) async fn serve_precompressed(
        &'static self,
        request: &mut Request,
        path: &[u8],
        file_path: &[u8],
    ) -> pingora::Result<Action> {
        // Under `always`, the response does not depend on the client, so there are no rules to follow.
        let rules = match self.settings.gzip_static {
            GzipStatic::Always => None,
            _ => request.info.location_setting::<GzipRules>(),
        };
        let is_allowed = rules.is_none_or(|rules| rules.allow(request.head(), &HeaderMap::new()));
        let needs_vary = rules.is_some_and(|rules| rules.adds_vary);
        if request.head().method == Method::POST || !(is_allowed || needs_vary) {
            return self.serve_file(request, path, file_path).await;
        }

        let compressed_path = [file_path, b".gz"].concat();
        let compressed = match self.open(request, &compressed_path, Purpose::Read).await {
            Ok(file) if file.kind == FileType::RegularFile => file,
            Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG) => {
                return self.serve_file(request, path, file_path).await;
            }
            Err(error) => {
                log_failure(&compressed_path, error);
                return self.serve_file(request, path, file_path).await;
            }
        };
        let mut action = if is_allowed {
            Action::Respond(respond_with_file(self, request, path, compressed, Coding::Gzip).await?)
        } else {
            self.serve_file(request, path, file_path).await?
        };
        if let (Action::Respond(response), Some(rules)) = (&mut action, rules) {
            rules.add_vary(response.head_mut())?;
        }
        Ok(action)
    }
}
