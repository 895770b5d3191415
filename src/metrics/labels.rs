//! Label values, and the one form in which they are stored.

use shmeter_shm::Entry;
use smallvec::SmallVec;

use crate::format::limits::MAX_LABELS;

const MAX_VALUE_BYTES: usize = 256;

/// A series' label values, in the order of [`Spec::labels`](crate::Spec::labels).
///
/// This is `()` for no labels, or else an array, slice or `Vec` of strings or byte strings. Invalid
/// UTF-8 becomes U+FFFD, and a value is cut to 256 bytes at a character boundary.
pub trait Labels: sealed::Values {}

impl<T: sealed::Values + ?Sized> Labels for T {}

pub(crate) mod sealed {
    pub trait Values {
        type Value: AsRef<[u8]>;

        fn values(&self) -> &[Self::Value];
    }

    impl Values for () {
        type Value = &'static [u8];

        #[inline(always)]
        fn values(&self) -> &[Self::Value] {
            &[]
        }
    }

    macro_rules! like_a_slice {
        ($list:ty $(, $len:ident)?) => {
            impl<V: AsRef<[u8]> $(, const $len: usize)?> Values for $list {
                type Value = V;

                #[inline(always)]
                fn values(&self) -> &[V] {
                    self
                }
            }
        };
    }
    like_a_slice!([V; N], N);
    like_a_slice!([V]);
    like_a_slice!(Vec<V>);

    impl<T: Values + ?Sized> Values for &T {
        type Value = T::Value;

        #[inline(always)]
        fn values(&self) -> &[Self::Value] {
            (**self).values()
        }
    }
}

/// The label values of a stored series.
pub(crate) fn label_values(entry: Entry<'_>) -> impl Iterator<Item = String> {
    entry.key().map(|value| String::from_utf8_lossy(&value.to_vec()).into_owned())
}

/// Lends `values` to `then` as they are stored. Up to the limit of labels, this does not allocate.
pub(crate) fn with_sanitized<R>(values: &[impl AsRef<[u8]>], then: impl FnOnce(&[&[u8]]) -> R) -> R {
    with_cut_to(MAX_VALUE_BYTES, values, then)
}

/// The same, with another limit on each value's bytes.
pub(crate) fn with_cut_to<R>(
    limit: usize,
    values: &[impl AsRef<[u8]>],
    then: impl FnOnce(&[&[u8]]) -> R,
) -> R {
    let mut bytes: SmallVec<[u8; MAX_LABELS * MAX_VALUE_BYTES]> = SmallVec::new();
    let mut lengths: SmallVec<[usize; MAX_LABELS]> = SmallVec::new();
    for value in values {
        let start = bytes.len();
        clean(value.as_ref(), limit, |piece| bytes.extend_from_slice(piece.as_bytes()));
        lengths.push(bytes.len() - start);
    }
    let mut rest = bytes.as_slice();
    let key: SmallVec<[&[u8]; MAX_LABELS]> =
        lengths.iter().filter_map(|&length| rest.split_off(..length)).collect();
    then(&key)
}

/// Passes `value` to `push` in pieces, as valid UTF-8 within the limit.
fn clean(value: &[u8], limit: usize, mut push: impl FnMut(&str)) {
    // Cleaning never shortens, so nothing matters beyond the character that straddles the limit.
    let value = &value[..value.len().min(limit + 4)];
    let mut room = limit;
    for chunk in value.utf8_chunks() {
        for piece in [chunk.valid(), if chunk.invalid().is_empty() { "" } else { "\u{fffd}" }] {
            let fits = (0..=room.min(piece.len())).rfind(|&end| piece.is_char_boundary(end)).unwrap_or(0);
            push(&piece[..fits]);
            if fits < piece.len() {
                return;
            }
            room -= fits;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cleaning_is_lossy_decoding_and_then_a_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces: [&[u8]; 7] =
            [b"a", b"abcdefgh", "é".as_bytes(), "€".as_bytes(), "😀".as_bytes(), b"\xff", b"\xf0\x9f"];
        for _ in 0..5000 {
            let value: Vec<u8> = (0..random.usize(..130))
                .flat_map(|_| pieces[random.usize(..pieces.len())])
                .copied()
                .collect();
            let mut expected = String::from_utf8_lossy(&value).into_owned();
            while expected.len() > 256 {
                expected.pop();
            }
            with_sanitized(&[&value[..], b"next"], |key| assert_eq!(key, [expected.as_bytes(), b"next"]));
        }
    }
}
