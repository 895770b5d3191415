//! `charset_map`, and recoding a body between two charsets that have one byte for each character.

use std::sync::Arc;

use bytes::Bytes;
use shmeter_pingora::RequestInfo;
use shmeter_pingora::syntax::{Block, Directive, Result, Word};

use crate::http::BodyFilter;

/// The `charset_map`s of a conf. Each is here twice, once for each direction.
#[derive(Default)]
pub(super) struct CharsetMaps(Vec<CharsetMap>);

struct CharsetMap {
    from: Box<[u8]>,
    to: Box<[u8]>,
    recoder: Recoder,
}

/// The body filter that replaces each byte with the one at that index of a table.
#[derive(Clone)]
pub(super) struct Recoder(Arc<[u8; 256]>);

impl CharsetMaps {
    /// Reads each `charset_map FROM TO { BYTE BYTE; ... }` of the `http` block.
    pub(super) fn read(http: Block<'_>) -> Result<CharsetMaps> {
        let mut maps = CharsetMaps::default();
        for directive in http.all("charset_map") {
            maps.add(directive)?;
        }
        Ok(maps)
    }

    fn add(&mut self, directive: &Directive) -> Result<()> {
        let names = directive.block_args::<2>()?;
        if let Some(name) = names.iter().find(|name| name.text().eq_ignore_ascii_case("utf-8")) {
            return Err(name.error("recoding to or from UTF-8 is not supported; convert the content instead"));
        }
        let [first, second] = names.each_ref().map(|name| name.text().as_bytes());
        if self.find(first, second).is_some() {
            return Err(directive.error("these charsets already have a charset_map"));
        }

        // As in nginx, ASCII stays as it is unless it is listed, and any other unlisted byte becomes `?`.
        let mut forward: [u8; 256] = std::array::from_fn(|byte| if byte < 128 { byte as u8 } else { b'?' });
        let mut backward = forward;
        for line in directive.required_body()? {
            let [second_word] = line.args()?;
            let first_byte = parse_byte(&line.name)?;
            let second_byte = parse_byte(second_word)?;
            forward[usize::from(first_byte)] = second_byte;
            backward[usize::from(second_byte)] = first_byte;
        }
        self.0.push(CharsetMap { from: first.into(), to: second.into(), recoder: Recoder(forward.into()) });
        self.0.push(CharsetMap { from: second.into(), to: first.into(), recoder: Recoder(backward.into()) });
        Ok(())
    }

    pub(super) fn find(&self, from: &[u8], to: &[u8]) -> Option<Recoder> {
        let map = self
            .0
            .iter()
            .find(|map| map.from.eq_ignore_ascii_case(from) && map.to.eq_ignore_ascii_case(to))?;
        Some(map.recoder.clone())
    }
}

fn parse_byte(word: &Word) -> Result<u8> {
    u8::from_str_radix(word.text(), 16).map_err(|_| word.expected("a byte in hexadecimal, such as E0"))
}

impl BodyFilter for Recoder {
    fn filter_chunk(&mut self, _: &mut RequestInfo, chunk: Bytes, _is_last: bool) -> pingora::Result<Bytes> {
        Ok(chunk.iter().map(|&byte| self.0[usize::from(byte)]).collect())
    }
}
