//! Writing a DNS query for a name's addresses, and reading the reply. The format is in RFC 1035, section 4.
//!
//! ```text
//! header     id, flags, and the numbers of questions, answers and two other kinds of record; 2 bytes each
//! question   name, type, class
//! answer     name, type, class, seconds valid (4 bytes), length of the data, data
//! name       labels, each after its length, up to an empty label or a pointer to the rest of the name
//! ```

use std::net::IpAddr;

use super::error::ResolveError::{self, Malformed};

const HEADER_BYTES: usize = 12;
const IS_REPLY: u16 = 0x8000;
const IS_TRUNCATED: u16 = 0x0200;
const WANTS_RECURSION: u16 = 0x0100;
const ERROR_CODE: u16 = 0x000f;
const NO_SUCH_NAME: u16 = 3;
const TYPE_ALIAS: u16 = 5;
const CLASS_INTERNET: u16 = 1;
/// The top two bits of a label's length, which are both set in a pointer.
const POINTER: u8 = 0xc0;
const MAX_LABEL_BYTES: u8 = 63;
const MAX_NAME_BYTES: usize = 253;
/// The most labels and pointers in one name. The limit ends a loop of pointers.
const MAX_NAME_PARTS: usize = 255;
/// The most addresses of one type that are taken from a reply.
const MAX_ADDRESSES: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum RecordType {
    Ipv4 = 1,
    Ipv6 = 28,
}

pub(super) struct Query {
    bytes: Vec<u8>,
    record_type: RecordType,
}

#[derive(Debug, PartialEq)]
pub(super) enum Reply {
    Answer(Answer),
    /// The answer did not fit in a datagram.
    Truncated,
    /// The message is not a reply to this query.
    Unrelated,
}

/// What a name server knows of a name. For a name that does not exist, there is no address and no alias.
#[derive(Debug, PartialEq)]
pub(super) struct Answer {
    pub(super) addresses: Vec<IpAddr>,
    /// The name at the end of the reply's chain of aliases.
    pub(super) alias: Option<Vec<u8>>,
    pub(super) seconds_valid: u32,
}

impl Query {
    /// Creates a query for `name`, which has no final dot.
    pub(super) fn new(id: u16, name: &[u8], record_type: RecordType) -> Result<Query, ResolveError> {
        if name.len() > MAX_NAME_BYTES {
            return Err(ResolveError::InvalidName);
        }
        let mut bytes = [id, WANTS_RECURSION, 1, 0, 0, 0].map(u16::to_be_bytes).concat();
        for label in name.split(|&byte| byte == b'.') {
            match u8::try_from(label.len()) {
                Ok(length @ 1..=MAX_LABEL_BYTES) => bytes.push(length),
                _ => return Err(ResolveError::InvalidName),
            }
            bytes.extend_from_slice(label);
        }
        bytes.push(0);
        bytes.extend([record_type as u16, CLASS_INTERNET].map(u16::to_be_bytes).concat());
        Ok(Query { bytes, record_type })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Reads a `message` from the name server. Fails if the server reports an error of its own.
    pub(super) fn read_reply(&self, message: &[u8]) -> Result<Reply, ResolveError> {
        let question = HEADER_BYTES..self.bytes.len();
        let repeats_question = message
            .get(question.clone())
            .is_some_and(|text| text.eq_ignore_ascii_case(&self.bytes[question]));
        if !repeats_question || message[..2] != self.bytes[..2] {
            return Ok(Reply::Unrelated);
        }
        let mut reader = Reader { message, position: 2 };
        let flags = reader.number()?;
        let question_count = reader.number()?;
        let answer_count = reader.number()?;
        if flags & IS_REPLY == 0 || question_count != 1 {
            return Ok(Reply::Unrelated);
        }
        if flags & IS_TRUNCATED != 0 {
            return Ok(Reply::Truncated);
        }

        let mut answer = Answer { addresses: Vec::new(), alias: None, seconds_valid: u32::MAX };
        match flags & ERROR_CODE {
            0 => {}
            NO_SUCH_NAME => return Ok(Reply::Answer(answer)),
            code => return Err(ResolveError::Failed(code as u8)),
        }
        reader.position = self.bytes.len();
        for _ in 0..answer_count {
            self.read_record(&mut reader, &mut answer)?;
        }
        answer.addresses.truncate(MAX_ADDRESSES);
        Ok(Reply::Answer(answer))
    }

    fn read_record(&self, reader: &mut Reader<'_>, answer: &mut Answer) -> Result<(), ResolveError> {
        reader.name()?;
        let record_type = reader.number()?;
        let _class = reader.number()?;
        let seconds_valid = u32::from_be_bytes(reader.array()?);
        let data_length = reader.number()?;
        let mut data_reader = *reader;
        let data = reader.take(data_length.into())?;

        if record_type == TYPE_ALIAS {
            answer.alias = Some(data_reader.name()?);
        } else if record_type == self.record_type as u16 {
            let address = match self.record_type {
                RecordType::Ipv4 => <[u8; 4]>::try_from(data).map(IpAddr::from),
                RecordType::Ipv6 => <[u8; 16]>::try_from(data).map(IpAddr::from),
            };
            answer.addresses.push(address.map_err(|_| Malformed)?);
        } else {
            return Ok(());
        }
        answer.seconds_valid = answer.seconds_valid.min(seconds_valid);
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    message: &'a [u8],
    position: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], ResolveError> {
        let bytes = self.message.get(self.position..self.position + length).ok_or(Malformed)?;
        self.position += length;
        Ok(bytes)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], ResolveError> {
        self.take(N)?.try_into().map_err(|_| Malformed)
    }

    fn number(&mut self) -> Result<u16, ResolveError> {
        self.array().map(u16::from_be_bytes)
    }

    /// Reads a name, and returns its labels joined by dots.
    fn name(&mut self) -> Result<Vec<u8>, ResolveError> {
        let mut labels = Vec::new();
        let mut cursor = *self;
        // The record goes on after the name's first pointer, wherever the rest of the name is.
        let mut after_first_pointer = None;
        for _ in 0..MAX_NAME_PARTS {
            match cursor.array()? {
                [0] => {
                    self.position = after_first_pointer.unwrap_or(cursor.position);
                    return Ok(labels.join(&b'.'));
                }
                [length @ 1..=MAX_LABEL_BYTES] => labels.push(cursor.take(length.into())?),
                [high @ POINTER..=u8::MAX] => {
                    let [low] = cursor.array()?;
                    after_first_pointer.get_or_insert(cursor.position);
                    cursor.position = u16::from_be_bytes([high & !POINTER, low]).into();
                }
                _ => break,
            }
        }
        Err(Malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query() -> Query {
        Query::new(7, b"app.test", RecordType::Ipv4).unwrap()
    }

    /// Returns a reply in which `app.test` is an alias of `b.test` for 9 seconds, and `b.test` is 10.0.0.1.
    fn reply() -> Vec<u8> {
        let mut message = query().bytes;
        message[2] |= 0x80;
        message[7] = 2;
        message.extend(b"\xc0\x0c\0\x05\0\x01\0\0\0\x09\0\x04\x01b\xc0\x10");
        message.extend(b"\xc0\x26\0\x01\0\x01\0\0\0\x3c\0\x04\x0a\0\0\x01");
        message
    }

    #[test]
    fn a_reply_gives_its_addresses_and_its_shortest_lifetime() {
        let addresses = vec![[10, 0, 0, 1].into()];
        let expected = Answer { addresses, alias: Some(b"b.test".into()), seconds_valid: 9 };
        assert_eq!(query().read_reply(&reply()), Ok(Reply::Answer(expected)));
    }

    #[test]
    fn a_reply_to_another_query_is_ignored() {
        for (id, name) in [(8, b"app.test"), (7, b"web.test")] {
            let other = Query::new(id, name, RecordType::Ipv4).unwrap();
            assert_eq!(other.read_reply(&reply()), Ok(Reply::Unrelated));
        }
    }

    #[test]
    fn a_loop_of_pointers_is_malformed() {
        let mut message = reply();
        let first_record = query().bytes.len();
        message[first_record + 1] = first_record as u8;
        assert_eq!(query().read_reply(&message), Err(Malformed));
    }

    #[test]
    fn a_mangled_reply_gives_no_more_addresses_than_it_has_records() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut message = reply();
            for _ in 0..random.usize(1..4) {
                let index = random.usize(..message.len());
                message[index] = random.u8(..);
            }
            message.truncate(random.usize(..2 * message.len()));
            if let Ok(Reply::Answer(answer)) = query().read_reply(&message) {
                assert!(answer.addresses.len() <= 2);
            }
        }
    }
}
