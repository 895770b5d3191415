//! Undoing the `Content-Encoding` of a body as it streams, so that the proxy can look inside the body.

use flate2::{Decompress, FlushDecompress, Status};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

use super::header::list_items;

/// The most bytes that are decompressed at a time. One short chunk may expand to many such pieces.
const PIECE_BYTES: usize = 16 << 10;
/// The base-2 logarithm of the window's size, which is the largest that gzip has.
const WINDOW_BITS: u8 = 15;

/// Turns the chunks of one body into *pieces* of the decoded body.
pub(crate) enum Decoder {
    Identity,
    Compressed(Box<Inflater>),
}

/// The state of decompressing gzip or deflate.
pub(crate) struct Inflater {
    is_gzip: bool,
    /// `None` between two members of a gzip body, each of which is compressed by itself.
    member: Option<Decompress>,
    piece: Vec<u8>,
    is_corrupt: bool,
}

impl Decoder {
    /// Creates the decoder for a message that has `headers`, or returns `None` if the proxy cannot decode it.
    pub(crate) fn for_message(headers: &HeaderMap) -> Option<Decoder> {
        let listed = headers.get_all(CONTENT_ENCODING).iter().flat_map(|value| list_items(value.as_bytes()));
        let mut codings = listed.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case(b"identity"));
        let Some(coding) = codings.next() else { return Some(Decoder::Identity) };
        let is_gzip = coding.eq_ignore_ascii_case(b"gzip") || coding.eq_ignore_ascii_case(b"x-gzip");
        let is_known = is_gzip || coding.eq_ignore_ascii_case(b"deflate");
        if !is_known || codings.next().is_some() {
            return None;
        }
        let piece = Vec::with_capacity(PIECE_BYTES);
        Some(Decoder::Compressed(Box::new(Inflater { is_gzip, member: None, piece, is_corrupt: false })))
    }

    /// Decodes the start of `chunk`, and removes that from `chunk`. Call this until it returns `None`, which means
    /// that the next chunk is needed or that the body is corrupt.
    pub(crate) fn next_piece<'a, 'chunk: 'a>(&'a mut self, chunk: &mut &'chunk [u8]) -> Option<&'a [u8]> {
        let piece = match self {
            Decoder::Identity => std::mem::take(chunk),
            Decoder::Compressed(inflater) => inflater.inflate(chunk),
        };
        (!piece.is_empty()).then_some(piece)
    }

    pub(crate) fn is_compressed(&self) -> bool {
        matches!(self, Decoder::Compressed(_))
    }

    /// Returns whether the body has turned out not to be in its encoding.
    pub(crate) fn is_corrupt(&self) -> bool {
        matches!(self, Decoder::Compressed(inflater) if inflater.is_corrupt)
    }
}

impl Inflater {
    fn inflate(&mut self, chunk: &mut &[u8]) -> &[u8] {
        self.piece.clear();
        while self.piece.is_empty() && !self.is_corrupt {
            let member = match &mut self.member {
                Some(member) => member,
                None if chunk.is_empty() => break,
                none if self.is_gzip => none.insert(Decompress::new_gzip(WINDOW_BITS)),
                // `true` expects zlib's header, which HTTP's `deflate` has.
                none => none.insert(Decompress::new(true)),
            };
            let read_before = member.total_in();
            let status = member.decompress_vec(chunk, &mut self.piece, FlushDecompress::None);
            let bytes_read = (member.total_in() - read_before) as usize;
            *chunk = &chunk[bytes_read..];
            match status {
                Ok(Status::StreamEnd) => self.member = None,
                Ok(_) if bytes_read == 0 => break,
                Ok(_) => {}
                Err(_) => self.is_corrupt = true,
            }
        }
        &self.piece
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use flate2::Compression;
    use flate2::read::{GzEncoder, ZlibEncoder};

    use super::*;

    fn decoder_for(encoding: &str) -> Option<Decoder> {
        Decoder::for_message(&HeaderMap::from_iter([(CONTENT_ENCODING, encoding.parse().unwrap())]))
    }

    fn read_all(mut reader: impl Read) -> Vec<u8> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        bytes
    }

    fn decode(decoder: &mut Decoder, body: &[u8], chunk_length: usize) -> Vec<u8> {
        let mut decoded = Vec::new();
        for mut chunk in body.chunks(chunk_length) {
            while let Some(piece) = decoder.next_piece(&mut chunk) {
                assert!(piece.len() <= PIECE_BYTES);
                decoded.extend_from_slice(piece);
            }
        }
        decoded
    }

    #[test]
    fn a_compressed_body_is_decoded_in_bounded_pieces_however_it_is_split() {
        let text = "words ".repeat(PIECE_BYTES).into_bytes();
        let gzip = read_all(GzEncoder::new(&text[..], Compression::default()));
        let deflate = read_all(ZlibEncoder::new(&text[..], Compression::default()));
        for chunk_length in 1..=gzip.len() {
            assert!(
                decode(&mut decoder_for("GZIP").unwrap(), &gzip.repeat(2), chunk_length) == text.repeat(2)
            );
            assert!(decode(&mut decoder_for("identity, deflate").unwrap(), &deflate, chunk_length) == text);
        }
    }

    #[test]
    fn what_precedes_the_damage_to_a_body_is_still_decoded() {
        let mut gzip = read_all(GzEncoder::new(&b"text"[..], Compression::default()));
        *gzip.last_mut().unwrap() ^= 1;
        let mut decoder = decoder_for("gzip").unwrap();
        assert_eq!(decode(&mut decoder, &gzip, gzip.len()), b"text");
        assert!(decoder.is_corrupt());
    }

    #[test]
    fn an_unknown_or_a_double_encoding_has_no_decoder() {
        assert!(decoder_for("br").is_none());
        assert!(decoder_for("gzip, gzip").is_none());
    }
}
