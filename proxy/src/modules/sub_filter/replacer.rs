//! Replacing text in a body that arrives in chunks. A match may span any number of chunks.

use bytes::Bytes;
use shmeter_pingora::RequestInfo;

use crate::http::BodyFilter;

/// A text to look for, whatever the case of its ASCII letters, and the text to send in its place.
pub(super) struct Replacement {
    pub(super) old: Vec<u8>,
    pub(super) new: Vec<u8>,
}

/// Applies replacements to one body. The leftmost match wins, and of several there, the first in the list.
pub(super) struct Replacer {
    replacements: Vec<Replacement>,
    /// Whether a replacement is dropped after its first match.
    replaces_once: bool,
    /// For each value of a byte, whether a match can start with that byte.
    can_start_match: [bool; 256],
    /// The end of the body so far, if the next chunk could make it a match. This is shorter than the longest
    /// text to look for.
    undecided: Vec<u8>,
}

/// What a text starts with.
enum Start {
    /// The old text of the replacement at this index.
    Match(usize),
    /// The text is too short to tell.
    Undecided,
    NoMatch,
}

impl Replacer {
    pub(super) fn new(mut replacements: Vec<Replacement>, replaces_once: bool) -> Replacer {
        // A variable can make the old text empty.
        replacements.retain(|replacement| !replacement.old.is_empty());
        let mut can_start_match = [false; 256];
        for replacement in &replacements {
            let first = replacement.old[0];
            can_start_match[usize::from(first.to_ascii_lowercase())] = true;
            can_start_match[usize::from(first.to_ascii_uppercase())] = true;
        }
        Replacer { replacements, replaces_once, can_start_match, undecided: Vec::new() }
    }

    /// Takes the next chunk of the body, and returns the bytes that are ready to be sent.
    fn replace(&mut self, chunk: Bytes, is_last: bool) -> Bytes {
        if self.replacements.is_empty() {
            return chunk;
        }
        let mut input = std::mem::take(&mut self.undecided);
        input.extend_from_slice(&chunk);
        let mut output = Vec::with_capacity(input.len());
        let mut rest = &input[..];
        while let Some(offset) = rest.iter().position(|&byte| self.can_start_match[usize::from(byte)]) {
            output.extend_from_slice(&rest[..offset]);
            rest = &rest[offset..];
            match self.examine_start(rest, is_last) {
                Start::Match(index) => {
                    let replacement = &self.replacements[index];
                    output.extend_from_slice(&replacement.new);
                    rest = &rest[replacement.old.len()..];
                    if self.replaces_once {
                        self.replacements.remove(index);
                    }
                }
                Start::Undecided => {
                    self.undecided = rest.to_vec();
                    return output.into();
                }
                Start::NoMatch => {
                    output.push(rest[0]);
                    rest = &rest[1..];
                }
            }
        }
        output.extend_from_slice(rest);
        output.into()
    }

    /// Finds what `text` starts with. `is_whole` says that the body ends where `text` does.
    fn examine_start(&self, text: &[u8], is_whole: bool) -> Start {
        for (index, Replacement { old, .. }) in self.replacements.iter().enumerate() {
            let length = old.len().min(text.len());
            if !text[..length].eq_ignore_ascii_case(&old[..length]) {
                continue;
            }
            if length == old.len() {
                return Start::Match(index);
            }
            if !is_whole {
                return Start::Undecided;
            }
        }
        Start::NoMatch
    }
}

impl BodyFilter for Replacer {
    fn filter_chunk(&mut self, _: &mut RequestInfo, chunk: Bytes, is_last: bool) -> pingora::Result<Bytes> {
        Ok(self.replace(chunk, is_last))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replace_in_chunks(chunks: &[&[u8]], replaces_once: bool) -> String {
        let pairs = [("aab", "1"), ("ab", "2"), ("ba", ""), ("", "never")];
        let replacements = pairs.map(|(old, new)| Replacement { old: old.into(), new: new.into() });
        let mut replacer = Replacer::new(replacements.into(), replaces_once);
        let mut output = Vec::new();
        for chunk in chunks {
            output.extend(replacer.replace(Bytes::copy_from_slice(chunk), false));
        }
        output.extend(replacer.replace(Bytes::new(), true));
        String::from_utf8(output).unwrap()
    }

    #[test]
    fn the_leftmost_match_is_replaced_whatever_its_case() {
        assert_eq!(replace_in_chunks(&[b"aaAB-aB-ab-bab-aa"], false), "a1-2-2-b-aa");
        assert_eq!(replace_in_chunks(&[b"aaAB-aB-ab-bab-aa"], true), "a1-2-ab-b-aa");
    }

    #[test]
    fn the_result_does_not_depend_on_where_the_chunks_end() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let body: Vec<u8> = (0..random.usize(..20)).map(|_| random.choice(*b"aAb-").unwrap()).collect();
            let chunks: Vec<&[u8]> = body.chunks(random.usize(1..5)).collect();
            let replaces_once = random.bool();
            assert_eq!(replace_in_chunks(&chunks, replaces_once), replace_in_chunks(&[&body], replaces_once));
        }
    }
}
