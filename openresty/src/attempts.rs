//! Reading a request's attempts at upstream servers from nginx's variables.
//!
//! Each variable has one entry for each attempt. A comma separates the attempts at one upstream, and a colon between
//! spaces comes where an internal redirect has moved the request to another upstream. `-` is a missing value, except
//! that a missing address is empty. nginx has no address if it could not resolve a name, or could not choose a server.
//!
//! ```text
//! $upstream_addr           10.0.0.1:80, 10.0.0.2:80 : unix:/run/errors.sock
//! $upstream_status         502, 404 : 200
//! $upstream_header_time    -, 0.020 : 0.001
//! $upstream_response_time  0.003, 0.020 : 0.001
//! ```

use crate::text::ShmeterText;

const REDIRECT: &[u8] = b" : ";
const MISSING: &[u8] = b"-";

/// What nginx knows of a request's attempts at upstream servers.
#[repr(C)]
pub struct ShmeterAttempts {
    /// The name of the request's last upstream, which is empty if it is not known.
    upstream: ShmeterText,
    /// `$upstream_addr`
    addresses: ShmeterText,
    /// `$upstream_status`
    statuses: ShmeterText,
    /// `$upstream_header_time`
    header_times: ShmeterText,
    /// `$upstream_response_time`
    response_times: ShmeterText,
}

/// One try at an upstream server.
#[derive(Debug, PartialEq)]
pub(crate) struct Attempt<'a> {
    /// The name of the upstream, or `None` if it is not known.
    pub(crate) upstream: Option<&'a [u8]>,
    pub(crate) server: &'a [u8],
    pub(crate) outcome: Outcome<'a>,
    pub(crate) seconds: Option<f64>,
}

/// How an attempt has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome<'a> {
    /// The server has sent a response with this status.
    Answered(&'a [u8]),
    /// The server could not be reached, or has sent no response.
    Failed,
    /// The client has left before the server answered.
    Cancelled,
}

impl ShmeterAttempts {
    /// Returns the attempts, in the order in which they were made.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Attempt<'_>> {
        let addresses = self.addresses.bytes();
        // The name that Lua gives is that of the last upstream.
        let last_redirect = addresses.windows(REDIRECT.len()).rposition(|bytes| bytes == REDIRECT);
        let earlier_attempts = last_redirect.map_or(0, |position| entries(&addresses[..position]).count());
        let last_upstream = Some(self.upstream.bytes()).filter(|name| !name.is_empty());

        let mut statuses = entries(self.statuses.bytes());
        let mut header_times = entries(self.header_times.bytes());
        let mut response_times = entries(self.response_times.bytes());
        entries(addresses).enumerate().filter_map(move |(index, server)| {
            let status = statuses.next().unwrap_or(MISSING);
            let header_time = header_times.next().unwrap_or(MISSING);
            let response_time = response_times.next().unwrap_or(MISSING);
            // If every server is out of use, nginx tries none, and lists the upstream's name in place of an address.
            let is_address = server.contains(&b':');
            is_address.then(|| Attempt {
                upstream: last_upstream.filter(|_| index >= earlier_attempts),
                server,
                outcome: outcome(status, header_time),
                seconds: str::from_utf8(response_time).ok().and_then(|text| text.parse().ok()),
            })
        })
    }
}

/// Splits one of nginx's lists into its entries. An empty entry keeps its place, so that the lists stay in step.
fn entries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    let words = list.split(|&byte| byte == b' ').filter(|&word| word != b":");
    words.map(|word| word.strip_suffix(b",").unwrap_or(word))
}

fn outcome<'a>(status: &'a [u8], header_time: &[u8]) -> Outcome<'a> {
    if status == MISSING {
        Outcome::Cancelled
    } else if header_time == MISSING {
        // The status is the 502 or 504 that nginx has made up.
        Outcome::Failed
    } else {
        Outcome::Answered(status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attempts(variables: [&'static str; 5]) -> ShmeterAttempts {
        let [upstream, addresses, statuses, header_times, response_times] =
            variables.map(|text| ShmeterText::borrowing(text.as_bytes()));
        ShmeterAttempts { upstream, addresses, statuses, header_times, response_times }
    }

    #[test]
    fn only_the_attempts_after_the_last_redirect_have_the_upstreams_name() {
        let lists = attempts([
            "errors",
            "10.0.0.1:80, [::1]:80 : unix:/e",
            "502, 404 : -",
            "-, 0.020 : -",
            "0.003, 0.020 : -",
        ]);
        let expected = [
            Attempt {
                upstream: None,
                server: b"10.0.0.1:80",
                outcome: Outcome::Failed,
                seconds: Some(0.003),
            },
            Attempt {
                upstream: None,
                server: b"[::1]:80",
                outcome: Outcome::Answered(b"404"),
                seconds: Some(0.02),
            },
            Attempt {
                upstream: Some(b"errors"),
                server: b"unix:/e",
                outcome: Outcome::Cancelled,
                seconds: None,
            },
        ];
        assert_eq!(lists.iter().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn an_attempt_keeps_its_own_status_and_time_after_an_entry_with_no_address() {
        for variables in [
            ["spare", ", 10.0.0.1:80", "-, 200", "0.000, 0.020", "0.000, 0.020"],
            ["spare", " : 10.0.0.1:80", "- : 200", "- : 0.020", "0.000 : 0.020"],
        ] {
            let expected = Attempt {
                upstream: Some(b"spare"),
                server: b"10.0.0.1:80",
                outcome: Outcome::Answered(b"200"),
                seconds: Some(0.02),
            };
            assert_eq!(attempts(variables).iter().collect::<Vec<_>>(), [expected]);
        }
    }

    #[test]
    fn an_upstream_with_no_live_server_makes_no_attempt() {
        assert_eq!(attempts(["app", "app", "502", "-", "0.000"]).iter().count(), 0);
        assert_eq!(attempts(["", " : ", "", "", ""]).iter().count(), 0);
    }
}
