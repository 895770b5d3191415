//! Replacing an error, or the default response for a status, with what `error_page` names.
//!
//! The *page* is another location's response, or a redirect of the client. `modules/error_page.rs` reads the
//! directives.

mod handling;
mod pages;

pub(super) use self::handling::ErrorHandling;
pub(crate) use self::pages::{ErrorPage, ErrorPages, SentStatus};
