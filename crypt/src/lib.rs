//! A safe form of the system's `crypt(3)`, with which `shmeter-proxy` checks the passwords of an htpasswd file.
//!
//! nginx calls the same library, so the two accept the same formats on one machine. The call is in a crate of its
//! own so that the proxy can forbid `unsafe` code.

use std::ffi::{CStr, CString, c_char, c_void};

/// The room for the library's `struct crypt_data`. That takes 32 KiB in libxcrypt, a little over 128 KiB in the
/// library that glibc used to have, and under 1 KiB in musl.
const WORK_AREA_BYTES: usize = 256 << 10;

#[link(name = "crypt")]
unsafe extern "C" {
    fn crypt_r(password: *const c_char, setting: *const c_char, work_area: *mut c_void) -> *mut c_char;
}

/// Hashes `password` with the format, the cost and the salt at the start of `setting`, which may be a whole hash.
/// This blocks for as long as the hash takes.
///
/// Returns `None` if the library does not know the format, or if either argument has a NUL.
pub fn crypt(password: &[u8], setting: &str) -> Option<Vec<u8>> {
    let password = CString::new(password).ok()?;
    let setting = CString::new(setting).ok()?;
    let mut work_area = vec![0_u128; WORK_AREA_BYTES / size_of::<u128>()];
    // SAFETY: Both strings end in a NUL, and outlive the call. The work area is zeroed as the library requires,
    // is large and aligned enough for its struct, and is used by no other thread.
    let hash = unsafe { crypt_r(password.as_ptr(), setting.as_ptr(), work_area.as_mut_ptr().cast()) };
    if hash.is_null() {
        return None;
    }
    // SAFETY: A result that is not null is a string that ends in a NUL. The string is either static or in the work
    // area, which lives until the string has been copied.
    let hash = unsafe { CStr::from_ptr(hash) }.to_bytes();
    // Some libraries report a failure with a text that starts with `*`, which no hash does.
    (!hash.starts_with(b"*")).then(|| hash.to_vec())
}
