//! Label values: the types in which callers may pass them, and the form in which they are stored.
//!
//! Label values often come from clients, so they may be any bytes. Before a value is stored in a series'
//! key it is *sanitized*: invalid UTF-8 is replaced with U+FFFD, and the result is cut to a maximum length.
//! Values that sanitize to the same text belong to the same series.

use shmeter_shm::Entry;
use smallvec::SmallVec;

use crate::format::limits::MAX_LABELS;

/// The longest label value that is stored.
const MAX_VALUE_BYTES: usize = 256;
/// The most bytes that one character takes in UTF-8.
const MAX_CHAR_BYTES: usize = 4;

/// A series' label values, in the order of [`Spec::labels`](crate::Spec::labels).
///
/// Pass `()` for a metric without labels. Otherwise pass an array, a slice or a `Vec` of strings or byte
/// strings, or a reference to one of those. Invalid UTF-8 becomes U+FFFD, and each value is cut to 256
/// bytes at a character boundary.
pub trait Labels: sealed::Values {}

impl<T: sealed::Values + ?Sized> Labels for T {}

/// Other crates cannot name this module, so they cannot implement [`Labels`] for types of their own.
pub(crate) mod sealed {
    /// Gives access to label values as a slice, without copying them.
    pub trait Values {
        /// The type of one value, such as `&str`.
        type Value: AsRef<[u8]>;

        /// Returns the values, in the order of the metric's labels.
        fn values(&self) -> &[Self::Value];
    }

    impl Values for () {
        type Value = &'static [u8];

        #[inline(always)]
        fn values(&self) -> &[Self::Value] {
            &[]
        }
    }

    impl<V: AsRef<[u8]>, const N: usize> Values for [V; N] {
        type Value = V;

        #[inline(always)]
        fn values(&self) -> &[V] {
            self
        }
    }

    impl<V: AsRef<[u8]>> Values for [V] {
        type Value = V;

        #[inline(always)]
        fn values(&self) -> &[V] {
            self
        }
    }

    impl<V: AsRef<[u8]>> Values for Vec<V> {
        type Value = V;

        #[inline(always)]
        fn values(&self) -> &[V] {
            self
        }
    }

    impl<T: Values + ?Sized> Values for &T {
        type Value = T::Value;

        #[inline(always)]
        fn values(&self) -> &[Self::Value] {
            (**self).values()
        }
    }
}

/// Returns the label values of a series in the zone.
pub(crate) fn label_values(series: Entry<'_>) -> impl Iterator<Item = String> {
    series.key().map(|value| String::from_utf8_lossy(&value.to_vec()).into_owned())
}

/// Sanitizes label `values`, and calls `use_key` with the result, which is the key of their series.
///
/// The result is lent to a closure so that it can live on the stack. This function does not allocate
/// unless there are more than [`MAX_LABELS`] values.
pub(crate) fn with_sanitized<R>(values: &[impl AsRef<[u8]>], use_key: impl FnOnce(&[&[u8]]) -> R) -> R {
    with_sanitized_to(MAX_VALUE_BYTES, values, use_key)
}

/// Like [`with_sanitized`], but cuts each value to `max_bytes`, for the fields of events and the text of
/// exemplars. If `max_bytes` is above `MAX_VALUE_BYTES`, this may allocate.
pub(super) fn with_sanitized_to<R>(
    max_bytes: usize,
    values: &[impl AsRef<[u8]>],
    use_key: impl FnOnce(&[&[u8]]) -> R,
) -> R {
    // The values are written end to end into one buffer, which is then split up again.
    let mut buffer: SmallVec<[u8; MAX_LABELS * MAX_VALUE_BYTES]> = SmallVec::new();
    let mut lengths: SmallVec<[usize; MAX_LABELS]> = SmallVec::new();
    for value in values {
        let start = buffer.len();
        sanitize(value.as_ref(), max_bytes, |piece| buffer.extend_from_slice(piece.as_bytes()));
        lengths.push(buffer.len() - start);
    }

    let mut unsplit = buffer.as_slice();
    let key: SmallVec<[&[u8]; MAX_LABELS]> =
        lengths.iter().filter_map(|&length| unsplit.split_off(..length)).collect();
    use_key(&key)
}

/// Passes the sanitized form of `value` to `append`, in pieces that total at most `max_bytes`.
fn sanitize(value: &[u8], max_bytes: usize, mut append: impl FnMut(&str)) {
    // Nearly every value is already short and valid.
    if value.len() <= max_bytes
        && let Ok(text) = str::from_utf8(value)
    {
        append(text);
        return;
    }

    // Replacing invalid bytes never makes the text shorter. So nothing after the character that straddles
    // the limit can affect the result, and the rest of the value need not be read.
    let value = &value[..value.len().min(max_bytes + MAX_CHAR_BYTES)];

    let mut remaining = max_bytes;
    for chunk in value.utf8_chunks() {
        let replacement = if chunk.invalid().is_empty() { "" } else { "\u{fffd}" };
        for piece in [chunk.valid(), replacement] {
            let length = longest_prefix_length(piece, remaining);
            append(&piece[..length]);
            let was_cut = length < piece.len();
            if was_cut {
                return;
            }
            remaining -= length;
        }
    }
}

/// Returns the length of the longest prefix of `text` that has at most `max_bytes` and splits no character.
#[inline]
fn longest_prefix_length(text: &str, max_bytes: usize) -> usize {
    let longest = max_bytes.min(text.len());
    (0..=longest).rfind(|&length| text.is_char_boundary(length)).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sanitizing_equals_lossy_decoding_followed_by_truncation() {
        // Characters of each length, an invalid byte, and a character that lacks its end.
        let pieces: [&[u8]; 7] =
            [b"a", b"abcdefgh", "é".as_bytes(), "€".as_bytes(), "😀".as_bytes(), b"\xff", b"\xf0\x9f"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut value = Vec::new();
            // Up to 130 pieces give values on both sides of the limit of 256 bytes.
            for _ in 0..random.usize(..130) {
                value.extend_from_slice(pieces[random.usize(..pieces.len())]);
            }
            let mut expected = String::from_utf8_lossy(&value).into_owned();
            while expected.len() > 256 {
                expected.pop();
            }
            with_sanitized(&[&value[..], b"next"], |key| assert_eq!(key, [expected.as_bytes(), b"next"]));
        }
    }
}
