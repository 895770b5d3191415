//! Appending protobuf fields to a buffer.
//!
//! A push may have millions of samples. Writing their fields directly saves building a tree of messages, with
//! a copy of every label, for each sample.

use prost::encoding::{WireType, encode_key, encode_varint};

/// Each method appends the field with the number `tag`, and is named for the field's type.
pub(super) trait Fields {
    /// Also serves for `uint32`, `bool`, enums, and an `int64` that is cast to `u64`.
    fn uint64(&mut self, tag: u32, value: u64);
    /// Also serves for `sint32`.
    fn sint64(&mut self, tag: u32, value: i64);
    fn fixed64(&mut self, tag: u32, value: u64);
    fn double(&mut self, tag: u32, value: f64);
    fn bytes(&mut self, tag: u32, value: &[u8]);
    fn string(&mut self, tag: u32, value: &str);
    /// Appends a field whose contents `write` appends. That is a message, or a packed list of numbers.
    fn nested(&mut self, tag: u32, write: impl FnOnce(&mut Self));
}

impl Fields for Vec<u8> {
    fn uint64(&mut self, tag: u32, value: u64) {
        encode_key(tag, WireType::Varint, self);
        encode_varint(value, self);
    }

    fn sint64(&mut self, tag: u32, value: i64) {
        prost::encoding::sint64::encode(tag, &value, self);
    }

    fn fixed64(&mut self, tag: u32, value: u64) {
        encode_key(tag, WireType::SixtyFourBit, self);
        self.extend_from_slice(&value.to_le_bytes());
    }

    fn double(&mut self, tag: u32, value: f64) {
        self.fixed64(tag, value.to_bits());
    }

    fn bytes(&mut self, tag: u32, value: &[u8]) {
        encode_key(tag, WireType::LengthDelimited, self);
        encode_varint(value.len() as u64, self);
        self.extend_from_slice(value);
    }

    fn string(&mut self, tag: u32, value: &str) {
        self.bytes(tag, value.as_bytes());
    }

    fn nested(&mut self, tag: u32, write: impl FnOnce(&mut Self)) {
        encode_key(tag, WireType::LengthDelimited, self);
        // The length comes before the contents, and nearly always fits in one byte.
        let length_index = self.len();
        self.push(0);
        write(self);

        let length = self.len() - length_index - 1;
        if length < 0x80 {
            self[length_index] = length as u8;
        } else {
            let mut encoded_length = Vec::new();
            encode_varint(length as u64, &mut encoded_length);
            self.splice(length_index..=length_index, encoded_length);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nested_field_has_the_right_length_whatever_its_size() {
        for size in [0, 1, 127, 128, 16_383, 16_384] {
            let contents = vec![7; size];
            let mut nested = vec![1, 2];
            nested.nested(3, |out| out.extend_from_slice(&contents));
            let mut expected = vec![1, 2];
            prost::encoding::bytes::encode(3, &contents, &mut expected);
            assert_eq!(nested, expected, "{size}");
        }
    }
}
