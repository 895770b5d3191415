//! What a client asks for in its *hello*, the first message of a handshake, and the server that this selects.

use std::sync::{Arc, LazyLock};

use openssl::error::ErrorStack;
use openssl::ex_data::Index;
use openssl::ssl::{Ssl, SslRef};
use shmeter_openssl::client_hello_extension;

use super::settings::TlsSettings;

const SERVER_NAME_EXTENSION: u16 = 0;
const SUPPORTED_GROUPS_EXTENSION: u16 = 10;
/// The most bytes that are kept of a list in a hello. Real clients send far fewer.
const MAX_LIST_BYTES: usize = 512;

/// The place in OpenSSL's state of a connection at which its [`Hello`] is kept.
static INDEX: LazyLock<Result<Index<Ssl, Arc<Hello>>, ErrorStack>> = LazyLock::new(Ssl::new_ex_index);

/// A client's hello, with the server that it has selected.
pub(super) struct Hello {
    /// Empty if the client has named no server.
    pub(super) server_name: Box<str>,
    pub(super) server: Arc<TlsSettings>,
    /// The ciphers that the client offers, as two bytes each.
    pub(super) ciphers: Box<[u8]>,
    /// The groups that the client offers for key exchange, as two bytes each.
    pub(super) groups: Box<[u8]>,
}

impl Hello {
    /// Reads the hello that `ssl` has just received, and keeps it with the connection. `choose` is given the
    /// server name in lower case.
    pub(super) fn record(
        ssl: &mut SslRef,
        choose: impl FnOnce(&str) -> Arc<TlsSettings>,
    ) -> Result<Arc<Hello>, ErrorStack> {
        let extension = client_hello_extension(ssl, SERVER_NAME_EXTENSION);
        let server_name = extension.and_then(parse_server_name).unwrap_or_default();
        let server = choose(&server_name.to_ascii_lowercase());
        // The list of groups follows two bytes that give its length.
        let groups = client_hello_extension(ssl, SUPPORTED_GROUPS_EXTENSION).and_then(|body| body.get(2..));
        let hello = Arc::new(Hello {
            server_name: server_name.into(),
            server,
            ciphers: keep_list(ssl.client_hello_ciphers()),
            groups: keep_list(groups),
        });
        ssl.set_ex_data(INDEX.clone()?, hello.clone());
        Ok(hello)
    }

    pub(super) fn of(ssl: &SslRef) -> Option<&Arc<Hello>> {
        ssl.ex_data(*INDEX.as_ref().ok()?)
    }
}

fn keep_list(list: Option<&[u8]>) -> Box<[u8]> {
    let list = list.unwrap_or_default();
    list[..list.len().min(MAX_LIST_BYTES)].into()
}

/// Returns the name in a `server_name` extension. OpenSSL goes on to refuse an extension that is malformed.
fn parse_server_name(extension: &[u8]) -> Option<&str> {
    // The list's length comes first, and then the type of its one entry, which is 0 for a host name.
    let [_, _, 0, high, low, name @ ..] = extension else {
        return None;
    };
    if name.len() != usize::from(u16::from_be_bytes([*high, *low])) {
        return None;
    }
    str::from_utf8(name).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXTENSION: &[u8] = b"\x00\x09\x00\x00\x06a.test";

    #[test]
    fn a_server_name_is_read_only_if_its_length_is_right() {
        assert_eq!(parse_server_name(EXTENSION), Some("a.test"));
        for length in 0..EXTENSION.len() {
            assert_eq!(parse_server_name(&EXTENSION[..length]), None);
        }
    }

    #[test]
    fn any_one_changed_byte_gives_the_whole_name_or_none() {
        for position in 0..EXTENSION.len() {
            for byte in 0..=u8::MAX {
                let mut mangled = EXTENSION.to_vec();
                mangled[position] = byte;
                assert!(parse_server_name(&mangled).is_none_or(|name| name.as_bytes() == &mangled[5..]));
            }
        }
    }
}
