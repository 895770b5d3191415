//! Safe forms of the OpenSSL calls that `shmeter-proxy` needs, and that the `openssl` crate lacks.
//!
//! They are in a crate of their own so that the proxy can forbid `unsafe` code.

mod certificates;
mod handshake;
mod records;
mod sessions;

use openssl::error::ErrorStack;

pub use self::certificates::{add_crl, name_in_legacy_form, name_in_rfc2253_form};
pub use self::handshake::{
    CommandError, Side, client_hello_extension, negotiated_group, run_command, set_groups, switch_context,
};
pub use self::records::has_unread_input;
pub use self::sessions::{
    TicketKey, offer_session, set_session_id_context, set_session_timeout, set_ticket_key,
};

/// Converts the outcome of a call that returns 1 for success.
fn check(outcome: impl Into<i64>) -> Result<(), ErrorStack> {
    if outcome.into() == 1 { Ok(()) } else { Err(ErrorStack::get()) }
}
