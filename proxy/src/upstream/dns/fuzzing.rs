//! What the fuzzer checks of the parser of a name server's replies.

use super::message::{Query, RecordType, Reply};

/// The least that a record with an address takes: a name of one byte, ten fixed bytes, and an IPv4 address.
const MIN_RECORD_BYTES: usize = 15;

/// Reads `input` as the reply to a query for each type of address of `app.test`.
pub(crate) fn check(input: &[u8]) {
    for (record_type, wants_ipv4) in [(RecordType::Ipv4, true), (RecordType::Ipv6, false)] {
        let query = Query::new(7, b"app.test", record_type).expect("the name is valid");
        if let Ok(Reply::Answer(answer)) = query.read_reply(input) {
            assert!(answer.addresses.len() <= input.len() / MIN_RECORD_BYTES);
            assert!(answer.addresses.iter().all(|address| address.is_ipv4() == wants_ipv4));
        }
    }
}
