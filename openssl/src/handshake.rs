//! The calls that read a client's hello, and that choose what a handshake may agree on.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::{ptr, slice};

use foreign_types::ForeignTypeRef;
use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::ssl::{SslContextBuilder, SslContextRef, SslRef};
use openssl_sys::{SSL, SSL_CTX, SSL_CTX_ctrl, SSL_ctrl};

use crate::check;

// The commands behind OpenSSL's macros, from `ssl.h`.
const SSL_CTRL_SET_GROUPS_LIST: c_int = 92;
const SSL_CTRL_SET_MIN_PROTO_VERSION: c_int = 123;
const SSL_CTRL_SET_MAX_PROTO_VERSION: c_int = 124;
const SSL_CTRL_GET_MIN_PROTO_VERSION: c_int = 130;
const SSL_CTRL_GET_MAX_PROTO_VERSION: c_int = 131;
const SSL_CTRL_GET_NEGOTIATED_GROUP: c_int = 134;

/// Makes `SSL_CONF_cmd` take the names that `openssl.cnf` uses.
const SSL_CONF_FLAG_FILE: c_uint = 0x2;
/// What `SSL_CONF_cmd` returns for a name that it does not know.
const UNKNOWN_COMMAND: c_int = -2;

unsafe extern "C" {
    fn SSL_set_options(ssl: *mut SSL, options: u64) -> u64;
    fn SSL_clear_options(ssl: *mut SSL, options: u64) -> u64;
    fn SSL_client_hello_get0_ext(
        ssl: *mut SSL,
        kind: c_uint,
        start: *mut *const u8,
        length: *mut usize,
    ) -> c_int;
    fn SSL_CONF_CTX_new() -> *mut c_void;
    fn SSL_CONF_CTX_free(commands: *mut c_void);
    fn SSL_CONF_CTX_set_flags(commands: *mut c_void, flags: c_uint) -> c_uint;
    fn SSL_CONF_CTX_set_ssl_ctx(commands: *mut c_void, context: *mut SSL_CTX);
    fn SSL_CONF_cmd(commands: *mut c_void, name: *const c_char, value: *const c_char) -> c_int;
}

/// Returns the body of an extension in the client's hello. Outside the callback for the hello, this is `None`.
pub fn client_hello_extension(ssl: &SslRef, kind: u16) -> Option<&[u8]> {
    let mut start = ptr::null();
    let mut length = 0;
    // SAFETY: The connection is live, and the call only writes to the two variables.
    let is_found = unsafe { SSL_client_hello_get0_ext(ssl.as_ptr(), kind.into(), &mut start, &mut length) };
    if is_found != 1 || start.is_null() {
        return None;
    }
    // SAFETY: The bytes belong to the connection, and last until its handshake goes on, which the borrow of
    // `ssl` prevents.
    Some(unsafe { slice::from_raw_parts(start, length) })
}

/// Moves a connection to `context`. Unlike `SslRef::set_ssl_context`, this also gives the connection the
/// context's options and its range of versions.
pub fn switch_context(ssl: &mut SslRef, context: &SslContextRef) -> Result<(), ErrorStack> {
    ssl.set_ssl_context(context)?;
    let limits = [
        (SSL_CTRL_GET_MIN_PROTO_VERSION, SSL_CTRL_SET_MIN_PROTO_VERSION),
        (SSL_CTRL_GET_MAX_PROTO_VERSION, SSL_CTRL_SET_MAX_PROTO_VERSION),
    ];
    // SAFETY: Both objects are live. The calls only copy numbers from the context to the connection, and
    // these commands do not use their pointer.
    unsafe {
        SSL_clear_options(ssl.as_ptr(), u64::MAX);
        SSL_set_options(ssl.as_ptr(), openssl_sys::SSL_CTX_get_options(context.as_ptr()));
        for (get, set) in limits {
            let version = SSL_CTX_ctrl(context.as_ptr(), get, 0, ptr::null_mut());
            check(SSL_ctrl(ssl.as_ptr(), set, version, ptr::null_mut()))?;
        }
    }
    Ok(())
}

/// Limits a connection's key exchange to the groups in `list`, such as `X25519:prime256v1`.
pub fn set_groups(ssl: &mut SslRef, list: &CStr) -> Result<(), ErrorStack> {
    // SAFETY: The connection is live. The command reads the C string, and keeps no reference to it.
    check(unsafe { SSL_ctrl(ssl.as_ptr(), SSL_CTRL_SET_GROUPS_LIST, 0, list.as_ptr().cast_mut().cast()) })
}

/// Returns the group of a finished handshake's key exchange, or `None` if it had none.
pub fn negotiated_group(ssl: &SslRef) -> Option<Nid> {
    // Before TLS 1.3, OpenSSL takes the group from the session, without checking that there is one.
    ssl.session()?;
    // SAFETY: The connection is live and has a session. The command only reads, and does not use its pointer.
    let group = unsafe { SSL_ctrl(ssl.as_ptr(), SSL_CTRL_GET_NEGOTIATED_GROUP, 0, ptr::null_mut()) };
    (group > 0).then(|| Nid::from_raw(group as c_int))
}

/// The side of a connection that a context is for. The values are OpenSSL's flags for `SSL_CONF_cmd`.
#[derive(Clone, Copy)]
pub enum Side {
    /// The side that connects.
    Client = 0x4,
    /// The side that accepts.
    Server = 0x8,
}

/// Why [`run_command`] has failed.
#[derive(Debug)]
pub enum CommandError {
    /// OpenSSL has no such command, or the command would read a file.
    UnknownName,
    /// The command does not take the value.
    BadValue,
}

/// Applies one of the commands that `SSL_CONF_cmd(3)` lists, such as `Ciphersuites`, to `context`.
pub fn run_command(
    context: &mut SslContextBuilder,
    side: Side,
    name: &str,
    value: &str,
) -> Result<(), CommandError> {
    let name = CString::new(name).map_err(|_| CommandError::UnknownName)?;
    let value = CString::new(value).map_err(|_| CommandError::BadValue)?;
    // SAFETY: The builder owns a live context. `commands` is checked for null, and is freed once, while the
    // context and both C strings are still alive.
    let outcome = unsafe {
        let commands = SSL_CONF_CTX_new();
        if commands.is_null() {
            return Err(CommandError::BadValue);
        }
        SSL_CONF_CTX_set_flags(commands, SSL_CONF_FLAG_FILE | side as c_uint);
        SSL_CONF_CTX_set_ssl_ctx(commands, context.as_ptr());
        let outcome = SSL_CONF_cmd(commands, name.as_ptr(), value.as_ptr());
        SSL_CONF_CTX_free(commands);
        outcome
    };
    // Errors that stayed in the thread's queue would be blamed on a later call.
    drop(ErrorStack::get());
    match outcome {
        1.. => Ok(()),
        UNKNOWN_COMMAND => Err(CommandError::UnknownName),
        _ => Err(CommandError::BadValue),
    }
}
