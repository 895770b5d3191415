//! How a module that must be able to read a response gets to see and change the whole request first.
//!
//! A request's *target* is its path and query. Its *shape* is the facts about it that every attempt at a server
//! needs, such as the length of its body.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use pingora::Result;

use super::header_edits::HeaderEdits;
use super::options::{HeadEditor, RequestOptions};
use super::request_body::{self, RequestBody};
use super::request_shape::RequestShape;
use super::whole_body::WholeBody;
use crate::http::Request;

/// Examines each request that a location proxies. A module adds one to the location's settings, as a
/// [`SharedRequestEditor`]. The requests' headers are then changed as `header_edits.rs` describes.
#[async_trait]
pub(crate) trait RequestEditor: Send + Sync {
    /// Decides how to change a request, which is about to be sent with `target` and `body`. An error refuses it.
    async fn edit(&self, request: &mut Request, target: &[u8], body: &WholeBody) -> Result<RequestEdit>;
}

pub(crate) type SharedRequestEditor = Arc<dyn RequestEditor>;

/// The changes to one request.
pub(crate) struct RequestEdit {
    /// A body that is not compressed, to send in place of the request's own.
    pub(crate) body: Option<WholeBody>,
    /// Whether the upstream may compress its response with gzip.
    pub(crate) allows_gzip: bool,
}

/// Reads the request's whole body, lets `editor` change the request, and makes `shape` describe the result.
pub(super) async fn prepare_edited(
    request: &mut Request,
    options: &RequestOptions,
    shape: &mut RequestShape,
    head_editor: &impl HeadEditor,
    editor: &dyn RequestEditor,
) -> Result<RequestBody> {
    request_body::read_ahead(request, options).await?;
    let body = request_body::prepare_whole(request, options, shape).await?;
    let whole = match &body {
        RequestBody::InMemory => WholeBody::InMemory(Bytes::copy_from_slice(request.info.request_body())),
        RequestBody::Replaced(data) => WholeBody::InMemory(Bytes::copy_from_slice(data)),
        RequestBody::InFile(file) => WholeBody::InFile(file.clone()),
        RequestBody::Streamed => return Err(request_body::already_streamed()),
    };
    let target = head_editor.upstream_target(&request.scope()).into_owned();
    let edit = editor.edit(request, &target, &whole).await?;

    shape.asks_for_upgrade = false;
    shape.header_edits =
        Some(HeaderEdits { allows_gzip: edit.allows_gzip, has_new_body: edit.body.is_some() });
    Ok(match edit.body {
        None => body,
        Some(WholeBody::InMemory(data)) => {
            shape.set_length(data.len() as u64);
            RequestBody::Replaced(data.into())
        }
        Some(WholeBody::InFile(file)) => {
            shape.set_length(file.length());
            RequestBody::InFile(file)
        }
    })
}
