//! A block's compiled `error_page` directives, which `error_handling.rs` acts on.

use std::sync::Arc;

use http::StatusCode;
use shmeter_pingora::vars::Template;

/// The `error_page`s that apply in a block.
#[derive(Clone, Default)]
pub(crate) struct ErrorPages {
    pub(crate) pages: Arc<[ErrorPage]>,
    /// `recursive_error_pages`: whether an error in serving one of these pages may get a page of its own.
    pub(crate) is_recursive: bool,
}

/// A compiled `error_page STATUS... [=[STATUS]] TARGET`.
pub(crate) struct ErrorPage {
    pub(crate) statuses: Vec<StatusCode>,
    pub(crate) sent_status: SentStatus,
    /// A path, `@NAME`, or a URL.
    pub(crate) target: Template,
}

/// The status with which a page is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SentStatus {
    /// The directive has no `=`.
    OfError,
    /// The directive has a bare `=`.
    OfPage,
    /// The directive has `=STATUS`.
    Fixed(StatusCode),
}

impl ErrorPages {
    /// Returns the first page for `status`.
    pub(super) fn find(&self, status: StatusCode) -> Option<&ErrorPage> {
        self.pages.iter().find(|page| page.statuses.contains(&status))
    }
}
