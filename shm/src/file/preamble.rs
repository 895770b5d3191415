//! The preamble: the header that identifies a file as a zone, and that never changes once written.
//!
//! It is nine little-endian 64-bit words at the start of the file. They have the same places in every
//! version of the format, so any build can tell which version a zone has.
//!
//! ```text
//! word     0        1           2          3     4, 5     6, 7         8
//!      | magic | version | fingerprint | size | UUID | hash seed | checksum |
//! ```
//!
//! The *fingerprint* is a hash of how the build lays a zone out. The *checksum* covers the eight words before
//! it.
//!
//! The magic is repeated in the last eight bytes of the first page. A zone that has lost one copy can then
//! still be recognized as a damaged zone, which may be replaced, as opposed to some other file, which must be
//! left alone.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use uuid::Uuid;

use super::checksum::checksum;
use super::layout::{CONTROL_OFFSET, Layout, PAGE_BYTES};
use crate::error::Error;
use crate::limits::FORMAT_VERSION;
use crate::raw::control::{AREA_COUNT, Control};
use crate::raw::hash::Seed;
use crate::raw::key::BorrowedKey;
use crate::raw::record::{GRANULE_WORDS, HEADER_WORDS, MAX_WORDS, TableId};
use crate::raw::slot::Slot;

const MAGIC: [u8; 8] = *b"shmeter\0";
const SECOND_MAGIC_OFFSET: usize = PAGE_BYTES - MAGIC.len();
/// The number of words before the checksum.
const FIELD_WORDS: usize = 8;

// The control block, which holds the zone's global variables, must end before the second copy of the magic.
const _: () = assert!(CONTROL_OFFSET + size_of::<Control>() <= SECOND_MAGIC_OFFSET);

/// The fields of the preamble that differ from one zone to another.
#[derive(Clone, Copy)]
pub(crate) struct Preamble {
    /// The length of the file in bytes.
    pub(crate) size: u64,
    pub(crate) uuid: Uuid,
    /// The secret with which keys are hashed, so that a client cannot choose keys that collide.
    pub(crate) seed: Seed,
}

impl Preamble {
    /// Returns the preamble for a new zone, with a random UUID and a random seed.
    pub(crate) fn new(size: u64) -> Preamble {
        // This UUID is not the zone's, but only a source of random bits for the seed. The hash needs an odd
        // multiplier.
        let (initial, multiplier) = Uuid::new_v4().as_u64_pair();
        let seed = Seed { initial, multiplier: multiplier | 1 };
        Preamble { size, uuid: Uuid::new_v4(), seed }
    }

    /// Writes the preamble and the second copy of the magic to `file`.
    pub(crate) fn write(&self, file: &File) -> std::io::Result<()> {
        let (uuid_high, uuid_low) = self.uuid.as_u64_pair();
        let fields: [u64; FIELD_WORDS] = [
            u64::from_le_bytes(MAGIC),
            FORMAT_VERSION,
            layout_fingerprint(),
            self.size,
            uuid_high,
            uuid_low,
            self.seed.initial,
            self.seed.multiplier,
        ];
        let words = fields.into_iter().chain([checksum(fields.into_iter())]);
        let bytes: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
        file.write_all_at(&bytes, 0)?;
        file.write_all_at(&MAGIC, SECOND_MAGIC_OFFSET as u64)
    }

    /// Reads the preamble of `file`, and checks that the file is a zone that this build can map. `path`
    /// is for error messages.
    pub(crate) fn read(file: &File, path: &Path) -> Result<Preamble, Error> {
        // If the file is shorter than a page, the rest of `page` stays 0.
        let file_length = file.metadata().map_err(Error::io(path))?.len();
        let mut page = [0; PAGE_BYTES];
        let bytes_present = file_length.min(PAGE_BYTES as u64) as usize;
        file.read_exact_at(&mut page[..bytes_present], 0).map_err(Error::io(path))?;

        // A file that ends within the magic, or is empty, counts as a zone that was truncated.
        let starts_like_a_zone = MAGIC.starts_with(&page[..bytes_present.min(MAGIC.len())]);
        let has_second_magic = page.ends_with(&MAGIC);
        if !starts_like_a_zone && !has_second_magic {
            return Err(Error::foreign(path, "it holds something else"));
        }

        let (words, _) = page.as_chunks();
        let fields: [u64; FIELD_WORDS] = std::array::from_fn(|index| u64::from_le_bytes(words[index]));
        let stored_checksum = u64::from_le_bytes(words[FIELD_WORDS]);
        if stored_checksum != checksum(fields.into_iter()) {
            return Err(Error::damaged(path, "its header fails its checksum"));
        }

        let [_magic, version, fingerprint, size, uuid_high, uuid_low, initial, multiplier] = fields;
        if version != FORMAT_VERSION {
            return Err(Error::Version { path: path.into(), version });
        }
        if fingerprint != layout_fingerprint() {
            return Err(Error::foreign(path, "it was laid out for another kind of machine"));
        }
        if size != file_length || Layout::for_size(size).is_err() {
            let damage = format!("it is {file_length} bytes long, and its header says {size}");
            return Err(Error::damaged(path, damage));
        }
        Ok(Preamble {
            size,
            uuid: Uuid::from_u64_pair(uuid_high, uuid_low),
            seed: Seed { initial, multiplier },
        })
    }
}

/// Returns a summary of how this build lays a zone out and hashes its keys.
///
/// It tells apart builds that have the same format version and still could not share a zone, such as
/// builds for machines of different byte order.
fn layout_fingerprint() -> u64 {
    let is_big_endian = usize::from(cfg!(target_endian = "big"));
    let parameters = [
        size_of::<Control>(),
        size_of::<Slot>(),
        GRANULE_WORDS,
        HEADER_WORDS,
        MAX_WORDS,
        AREA_COUNT,
        is_big_endian,
    ];
    // Hashing a fixed key with a fixed seed reveals any change to the hash or to the encoding of keys.
    // The seed (digits of pi), the table and the key are arbitrary, but must never change.
    let sample_seed = Seed { initial: 0x243f_6a88_85a3_08d3, multiplier: 0x1319_8a2e_0370_7345 };
    let sample_hash = sample_seed.hash(TableId::HOLDS, &BorrowedKey(&["a sample key"]));

    let parameters = parameters.into_iter().map(|parameter| parameter as u64);
    checksum(parameters.chain([sample_hash.0]))
}
