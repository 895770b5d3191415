//! Where everything is in a zone file. All of it follows from the file's size.
//!
//! ```text
//! +----------+---------+-------+-------+-------+----------+---------+---------------------+
//! | preamble | control | magic | slots | heads | used map | changed | heap                |
//! +----------+---------+-------+-------+-------+----------+---------+---------------------+
//! |<-------- one page -------->|       | 1/16  |  1/256   |  1/256  | starts on a page    |
//! ```

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use uuid::Uuid;

use crate::Error;
use crate::raw::Control;
use crate::raw::epoch::Slot;
use crate::raw::heap::{AREAS, BLOCK};
use crate::raw::index::Sections;
use crate::raw::key::{Parts, Seed, fold};
use crate::raw::record::{GRANULE_WORDS, HEADER_WORDS, MAX_WORDS, TableId};

/// The smallest zone, in bytes.
pub(crate) const MIN_SIZE: u64 = 1 << 20;
/// The largest zone, in bytes.
pub(crate) const MAX_SIZE: u64 = 64 << 30;

pub(crate) const VERSION: u64 = 1;
pub(crate) const CONTROL_AT: usize = 128;
pub(crate) const GRANULE_BYTES: usize = GRANULE_WORDS * 8;
pub(crate) const BLOCK_BYTES: usize = BLOCK * GRANULE_BYTES;

const PAGE: usize = 4096;
const MAGIC: [u8; 8] = *b"shmeter\0";
const CATALOGUE_HEADS: usize = 256;
/// The most blocks in each reserve.
const MAX_RESERVE: usize = (16 << 20) / BLOCK_BYTES;

const _: () = assert!(CONTROL_AT + size_of::<Control>() <= PAGE - MAGIC.len());

/// Tells apart builds that agree on the version and still lay a zone out differently.
fn fingerprint() -> u64 {
    let byte_order = usize::from(cfg!(target_endian = "big"));
    let facts =
        [size_of::<Control>(), size_of::<Slot>(), GRANULE_WORDS, HEADER_WORDS, MAX_WORDS, AREAS, byte_order];
    let hash =
        Seed([0x243f_6a88_85a3_08d3, 0x1319_8a2e_0370_7345]).hash(TableId::HOLDS, &Parts(&["a sample key"]));
    checksum(facts.into_iter().map(|fact| fact as u64).chain([hash.0]))
}

/// Notices accidental change. It is no defence against a deliberate one.
pub(crate) fn checksum(words: impl Iterator<Item = u64>) -> u64 {
    words.fold(1, |sum, word| fold(sum ^ word, 0x2d35_8dcc_aa6c_78a5).wrapping_add(1))
}

/// Byte offsets and lengths of the regions.
pub(crate) struct Layout {
    pub(crate) slots_at: usize,
    pub(crate) slots: usize,
    pub(crate) heads_at: usize,
    pub(crate) sections: Sections,
    pub(crate) used_at: usize,
    pub(crate) changed_at: usize,
    pub(crate) heap_at: usize,
    pub(crate) blocks: usize,
    pub(crate) area_ends: [u32; AREAS],
}

impl Layout {
    pub(crate) fn of(size: u64) -> Result<Layout, Error> {
        if !(MIN_SIZE..=MAX_SIZE).contains(&size) {
            return Err(Error::Size { size });
        }
        let size = size as usize / PAGE * PAGE;
        let slots = (size / 2048).clamp(512, 8192);
        let heads = size / 64;
        let heads_at = PAGE + slots * size_of::<Slot>();
        let used_at = heads_at + heads * size_of::<u32>();
        let blocks = (size - used_at - PAGE) / (BLOCK_BYTES + 2 * size_of::<u64>());
        let changed_at = used_at + blocks * size_of::<u64>();

        let reserve = |share: usize| (blocks / share).min(MAX_RESERVE);
        let essential_end = blocks - reserve(32);
        let spill_end = essential_end - reserve(16);
        let normal_end = spill_end - reserve(32);
        Ok(Layout {
            slots_at: PAGE,
            slots,
            heads_at,
            sections: Sections {
                holds: heads / 16,
                records: heads - heads / 16 - CATALOGUE_HEADS,
                catalogue: CATALOGUE_HEADS,
            },
            used_at,
            changed_at,
            heap_at: (changed_at + blocks * size_of::<u64>()).next_multiple_of(PAGE),
            blocks,
            area_ends: [normal_end, spill_end, essential_end, blocks].map(|end| end as u32),
        })
    }
}

/// The part of a zone that never changes: nine little-endian words, the same in every version.
///
/// ```text
/// | magic | version | fingerprint | size | UUID (2) | seed (2) | checksum |
/// ```
#[derive(Clone, Copy)]
pub(crate) struct Preamble {
    pub(crate) size: u64,
    pub(crate) uuid: Uuid,
    pub(crate) seed: Seed,
}

impl Preamble {
    pub(crate) fn new(size: u64) -> Preamble {
        let (start, multiplier) = Uuid::new_v4().as_u64_pair();
        Preamble { size, uuid: Uuid::new_v4(), seed: Seed([start, multiplier | 1]) }
    }

    pub(crate) fn write(&self, file: &File) -> std::io::Result<()> {
        let (high, low) = self.uuid.as_u64_pair();
        let [start, multiplier] = self.seed.0;
        let words =
            [u64::from_le_bytes(MAGIC), VERSION, fingerprint(), self.size, high, low, start, multiplier];
        let sum = checksum(words.into_iter());
        let bytes: Vec<u8> = words.into_iter().chain([sum]).flat_map(u64::to_le_bytes).collect();
        file.write_all_at(&bytes, 0)?;
        file.write_all_at(&MAGIC, (PAGE - MAGIC.len()) as u64)
    }

    pub(crate) fn read(file: &File, path: &Path) -> Result<Preamble, Error> {
        let length = file.metadata().map_err(Error::io(path))?.len();
        let mut page = [0; PAGE];
        let present = length.min(PAGE as u64) as usize;
        file.read_exact_at(&mut page[..present], 0).map_err(Error::io(path))?;

        // The magic is there twice, so that a zone that lost one is not taken for a stranger's file.
        if !MAGIC.starts_with(&page[..present.min(MAGIC.len())]) && !page.ends_with(&MAGIC) {
            return Err(Error::Foreign { path: path.into(), reason: "it holds something else" });
        }
        let words: [u64; 9] = std::array::from_fn(|index| u64::from_le_bytes(page.as_chunks().0[index]));
        let [_, version, layout, size, high, low, start, multiplier, sum] = words;
        if sum != checksum(words[..8].iter().copied()) {
            return Err(Error::damaged(path, "its header fails its checksum"));
        }
        if version != VERSION {
            return Err(Error::Version { path: path.into(), version });
        }
        if layout != fingerprint() {
            return Err(Error::Foreign {
                path: path.into(),
                reason: "it was laid out for another kind of machine",
            });
        }
        if size != length || Layout::of(size).is_err() {
            return Err(Error::damaged(
                path,
                format!("it is {length} bytes long, and its header says {size}"),
            ));
        }
        Ok(Preamble { size, uuid: Uuid::from_u64_pair(high, low), seed: Seed([start, multiplier]) })
    }
}
