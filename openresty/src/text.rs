//! Strings and arrays that cross the boundary between Lua and Rust.

use std::cell::RefCell;
use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

thread_local! {
    /// The bytes that the latest result of [`ShmeterText::returned`] points to.
    static RETURNED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Borrowed bytes, which need not be UTF-8 and have no NUL at their end.
///
/// A text that is passed to a function must stay valid until the function returns. A text that a function
/// returns is valid until the next call of any function, unless the function says otherwise.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ShmeterText {
    /// The first byte. It may be null if `length` is 0.
    data: *const c_char,
    length: usize,
}

impl ShmeterText {
    /// Points at `bytes`, which must outlive every use of the result.
    pub(crate) fn borrowing(bytes: &[u8]) -> ShmeterText {
        ShmeterText { data: bytes.as_ptr().cast(), length: bytes.len() }
    }

    /// Keeps `bytes` until this function is called again, so that they can be returned to Lua.
    pub(crate) fn returned(bytes: impl Into<Vec<u8>>) -> ShmeterText {
        RETURNED.with_borrow_mut(|kept| {
            *kept = bytes.into();
            ShmeterText::borrowing(kept)
        })
    }

    /// Returns the bytes.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the fields are private, and this crate reads only texts that it has been given through the C
        // ABI. The caller of such a function promises that the bytes stay valid until the function returns.
        unsafe { array(self.data.cast(), self.length) }
    }

    /// Returns a copy, with any invalid UTF-8 replaced.
    pub(crate) fn to_lossy_string(self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    /// Returns the bytes as a path.
    pub(crate) fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.bytes()))
    }
}

impl AsRef<[u8]> for ShmeterText {
    #[inline(always)]
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

/// Returns a C array as a slice.
///
/// # Safety
///
/// Unless `count` is 0, `start` must point to `count` values that stay valid and unchanged for `'a`.
#[inline(always)]
pub(crate) unsafe fn array<'a, T>(start: *const T, count: usize) -> &'a [T] {
    if count == 0 {
        return &[];
    }
    // SAFETY: this function's caller has promised it.
    unsafe { std::slice::from_raw_parts(start, count) }
}
