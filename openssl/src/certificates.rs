//! The calls for revocation lists, and for the names in a certificate.

use std::ffi::{CStr, c_char, c_int, c_ulong};
use std::{ptr, slice};

use foreign_types::ForeignTypeRef;
use openssl::error::ErrorStack;
use openssl::x509::store::X509StoreBuilderRef;
use openssl::x509::{X509CrlRef, X509NameRef};
use openssl_sys::{BIO, X509_CRL, X509_NAME, X509_STORE};

use crate::check;

/// OpenSSL's `XN_FLAG_RFC2253`, from `x509.h`.
const XN_FLAG_RFC2253: c_ulong = 0x0111_0317;

unsafe extern "C" {
    fn X509_STORE_add_crl(store: *mut X509_STORE, list: *mut X509_CRL) -> c_int;
    fn X509_NAME_print_ex(output: *mut BIO, name: *const X509_NAME, indent: c_int, flags: c_ulong) -> c_int;
    fn X509_NAME_oneline(name: *const X509_NAME, buffer: *mut c_char, size: c_int) -> *mut c_char;
}

/// Adds a certificate revocation list to `store`.
pub fn add_crl(store: &mut X509StoreBuilderRef, list: &X509CrlRef) -> Result<(), ErrorStack> {
    // SAFETY: Both objects are live, and the store takes a counted reference of its own to the list.
    check(unsafe { X509_STORE_add_crl(store.as_ptr(), list.as_ptr()) })
}

/// Returns a name such as `CN=client,O=Example`, with special and non-ASCII characters escaped.
pub fn name_in_rfc2253_form(name: &X509NameRef) -> Option<Vec<u8>> {
    // SAFETY: The name is live and is only read. The memory buffer is checked for null, its `length` bytes are
    // copied while it is alive, and it is freed once.
    unsafe {
        let buffer = openssl_sys::BIO_new(openssl_sys::BIO_s_mem());
        if buffer.is_null() {
            return None;
        }
        let is_printed = X509_NAME_print_ex(buffer, name.as_ptr(), 0, XN_FLAG_RFC2253) >= 0;
        let mut start = ptr::null_mut();
        let length = openssl_sys::BIO_get_mem_data(buffer, &mut start);
        let has_text = is_printed && length > 0;
        let text = has_text.then(|| slice::from_raw_parts(start.cast::<u8>(), length as usize).to_vec());
        openssl_sys::BIO_free_all(buffer);
        text
    }
}

/// Returns a name such as `/O=Example/CN=client`.
pub fn name_in_legacy_form(name: &X509NameRef) -> Option<Vec<u8>> {
    // SAFETY: The name is live and is only read. Given no buffer, the call allocates a C string, which is
    // checked for null, copied, and freed once.
    unsafe {
        let line = X509_NAME_oneline(name.as_ptr(), ptr::null_mut(), 0);
        if line.is_null() {
            return None;
        }
        let text = CStr::from_ptr(line).to_bytes().to_vec();
        openssl_sys::OPENSSL_free(line.cast());
        Some(text)
    }
}
