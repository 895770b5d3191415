//! The secrets that a request carries: the login in its URL, the rest of that URL, and its headers.
//!
//! A receiver that refuses a request may quote the request in its reply, and part of the reply is logged.
//! [`Secrets`] removes whatever the request itself has carried from such text.

use std::cmp::Reverse;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, Uri};

/// Shorter values are not hidden. They are no use as secrets, and occur by chance in ordinary words.
const MIN_SECRET_BYTES: usize = 4;
/// What is shown in place of a secret.
const MASK: &str = "***";

/// Returns the value of the `Authorization` header for the user and password in `url`, if it has any.
pub(super) fn basic_authorization(url: &Uri) -> Option<String> {
    let login = url_login(url)?;
    let mut decoded: Vec<u8> = percent_decode_str(login).collect();
    // HTTP's Basic scheme needs the colon even if there is no password.
    if !login.contains(':') {
        decoded.push(b':');
    }
    Some(format!("Basic {}", BASE64.encode(decoded)))
}

/// Returns the `USER:PASSWORD` of `url`, still percent-encoded.
fn url_login(url: &Uri) -> Option<&str> {
    let (login, _host) = url.authority()?.as_str().rsplit_once('@')?;
    Some(login)
}

/// The texts that must not be logged.
pub(crate) struct Secrets {
    /// The longest come first, so that a secret which contains another is hidden whole.
    texts: Vec<String>,
}

impl Secrets {
    /// Lists the secrets of a request to `url` with `headers`.
    pub(super) fn of_request(url: &Uri, headers: &HeaderMap) -> Secrets {
        let mut url_parts = vec![url.path()];
        if let Some(login) = url_login(url) {
            // A login without a password is itself a token.
            url_parts.push(login.split_once(':').map_or(login, |(_user, password)| password));
        }
        for parameter in url.query().unwrap_or_default().split('&') {
            url_parts.push(parameter.split_once('=').map_or(parameter, |(_name, value)| value));
        }

        let mut texts = Vec::new();
        for part in url_parts {
            texts.push(part.to_owned());
            texts.push(percent_decode_str(part).decode_utf8_lossy().into_owned());
        }
        for value in headers.values() {
            let value = String::from_utf8_lossy(value.as_bytes());
            // In a value such as `Bearer TOKEN`, the last word is a secret by itself.
            texts.extend(value.split_whitespace().next_back().map(str::to_owned));
            texts.push(value.into_owned());
        }

        texts.retain(|text| text.len() >= MIN_SECRET_BYTES);
        texts.sort_by_key(|text| Reverse(text.len()));
        Secrets { texts }
    }

    /// Returns `text` with each secret replaced by asterisks.
    pub(super) fn hide_in(&self, text: &str) -> String {
        let mut hidden = text.to_owned();
        for secret in &self.texts {
            hidden = hidden.replace(secret, MASK);
        }
        hidden
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_user_and_the_password_are_percent_decoded() {
        let cases: [(&str, &[u8]); 6] = [
            ("user:p%40ss", b"user:p@ss"),
            ("me%40example.com:a%3Ab:c%2F%25", b"me@example.com:a:b:c/%"),
            ("user:a+b%zz", b"user:a+b%zz"),
            ("user:%FF%0D%0A", b"user:\xff\r\n"),
            ("token", b"token:"),
            (":secret", b":secret"),
        ];
        for (login, decoded) in cases {
            let url: Uri = format!("http://{login}@host/a@b").parse().unwrap();
            assert_eq!(
                basic_authorization(&url),
                Some(format!("Basic {}", BASE64.encode(decoded))),
                "{login}"
            );
        }
        assert_eq!(basic_authorization(&Uri::from_static("http://host/a@b")), None);
    }

    #[test]
    fn what_the_request_had_in_its_url_and_headers_is_hidden() {
        let url = Uri::from_static("http://user:p%40ss@host/hooks/abc?key=se%20same&v=1");
        let mut headers = HeaderMap::new();
        headers.insert("x-key", "Bearer hunter2".parse().unwrap());
        let secrets = Secrets::of_request(&url, &headers);
        assert_eq!(secrets.hide_in("no /hooks/abc?key=se%20same&v=1"), "no ***?key=***&v=1");
        assert_eq!(secrets.hide_in("user: p@ss, se same, hunter2"), "user: ***, ***, ***");
    }
}
