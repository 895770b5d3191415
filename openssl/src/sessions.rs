//! The calls that let TLS sessions be resumed.

use std::ffi::{c_int, c_long, c_uint};

use foreign_types::ForeignTypeRef;
use openssl::error::ErrorStack;
use openssl::ssl::{Ssl, SslContextBuilder, SslRef, SslSession};

use crate::check;

/// The name of a ticket key (16 bytes), its HMAC key (32 bytes) and its AES key (32 bytes). nginx's
/// `ssl_session_ticket_key` files have the same layout.
pub type TicketKey = [u8; 80];

/// The command behind OpenSSL's macro `SSL_CTX_set_tlsext_ticket_keys`, from `ssl.h`.
const SSL_CTRL_SET_TLSEXT_TICKET_KEYS: c_int = 59;

/// Makes a server encrypt and decrypt its session tickets with `key`, in place of a random key. Servers that
/// have the same key resume each other's sessions.
pub fn set_ticket_key(context: &mut SslContextBuilder, mut key: TicketKey) -> Result<(), ErrorStack> {
    // SAFETY: The builder owns a live context, which the mutable borrow keeps from any other use. The command
    // copies the given number of bytes from the pointer, and keeps no reference to them. It refuses any length
    // but its own.
    let outcome = unsafe {
        openssl_sys::SSL_CTX_ctrl(
            context.as_ptr(),
            SSL_CTRL_SET_TLSEXT_TICKET_KEYS,
            key.len() as c_long,
            key.as_mut_ptr().cast(),
        )
    };
    if outcome == 1 { Ok(()) } else { Err(ErrorStack::get()) }
}

/// Makes a client offer to resume a session. `session_der` is what `SslSessionRef::to_der` returned for it.
///
/// A resumed handshake checks no certificate. So offer a session only for the server name and the rules of
/// verification with which it was made.
pub fn offer_session(client: &mut Ssl, session_der: &[u8]) -> Result<(), ErrorStack> {
    let session = SslSession::from_der(session_der)?;
    // SAFETY: `set_session` requires that the session is not linked to another context, whose cache would
    // then be changed without its lock. A session that has just been decoded is linked to no context, and
    // nothing else refers to it. An owned `Ssl` is in no stream, so its handshake has not begun.
    unsafe { client.set_session(&session) }
}

unsafe extern "C" {
    fn SSL_CTX_set_timeout(context: *mut openssl_sys::SSL_CTX, seconds: c_long) -> c_long;
    fn SSL_set_session_id_context(ssl: *mut openssl_sys::SSL, id: *const u8, length: c_uint) -> c_int;
}

/// Sets for how long a server's sessions may be resumed.
pub fn set_session_timeout(context: &mut SslContextBuilder, seconds: i32) {
    // SAFETY: The builder owns a live context, in which the call stores a number.
    unsafe { SSL_CTX_set_timeout(context.as_ptr(), seconds.into()) };
}

/// Makes a server's handshake resume only a session that was made with the same `id`.
pub fn set_session_id_context(ssl: &mut SslRef, id: &[u8; 32]) -> Result<(), ErrorStack> {
    // SAFETY: The connection is live. The call copies the 32 bytes, which is as many as it has room for.
    check(unsafe { SSL_set_session_id_context(ssl.as_ptr(), id.as_ptr(), id.len() as c_uint) })
}
