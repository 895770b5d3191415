//! Asking what OpenSSL has read from a connection.

use std::ffi::c_int;

use foreign_types::ForeignTypeRef;
use openssl::ssl::SslRef;
use openssl_sys::SSL;

unsafe extern "C" {
    fn SSL_has_pending(ssl: *const SSL) -> c_int;
}

/// Returns whether OpenSSL holds bytes from the peer, decrypted or not, that no read has returned yet.
pub fn has_unread_input(ssl: &SslRef) -> bool {
    // SAFETY: `ssl` refers to a live connection, which the call only reads.
    unsafe { SSL_has_pending(ssl.as_ptr()) == 1 }
}
