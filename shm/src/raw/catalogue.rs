//! The catalogue, which lists the tables that processes have declared in the zone. A *table* is a named set
//! of records, such as the series of one metric. The catalogue is itself a built-in table, with one record
//! for each declared table:
//!
//! ```text
//! key:    | the table's name | the length of its values in words, as 4 little-endian bytes |
//! value:  | the table's descriptor (see descriptor.rs)                                     |
//! ```
//!
//! The location of a table's catalogue record is the table's id. A word has 64 bits, and the *descriptor* has
//! the table's settings and counts. Because the length is part of the key, two tables with the same name and
//! different lengths of value are different tables.
//!
//! To *declare* a table is to find or create its catalogue record, so processes that race to declare
//! a table agree on one id. To *retire* a table is to delete that record. The reclaimer frees the
//! record only when the table is empty and every process that could know its id has closed the zone or
//! died.
//!
//! A *pinned* thread has shown in the zone that it is using records, which keeps the reclaimer from
//! freeing any that it can reach (see `epoch.rs`).

use super::descriptor::{DESCRIPTOR_WORDS, Descriptor};
use super::heap::Priority;
use super::insert::{InsertError, NO_LIMIT, RecordSpec};
use super::key::{BorrowedKey, KeyParts};
use super::memory::Memory;
use super::record::{Record, TableId};

/// The decoded key of a catalogue record.
pub(crate) struct TableKey {
    pub(crate) name: Vec<u8>,
    /// The length of the table's values in words.
    pub(crate) value_words: usize,
}

impl TableKey {
    /// Decodes the key of a catalogue record. Returns `None` if the key is damaged.
    pub(crate) fn read(record: Record<'_>) -> Option<TableKey> {
        let mut parts = KeyParts::new(record.key);
        let name = parts.next()?.to_vec();
        let Ok(length_bytes) = <[u8; 4]>::try_from(parts.next()?.to_vec()) else {
            return None;
        };
        Some(TableKey { name, value_words: u32::from_le_bytes(length_bytes) as usize })
    }
}

/// The result of [`Memory::find_or_create_table`].
pub(crate) struct CatalogueEntry<'a> {
    pub(crate) id: TableId,
    pub(crate) descriptor: Descriptor<'a>,
}

impl<'a> Memory<'a> {
    /// Finds a table's catalogue record, or creates it with a descriptor of zeros. The caller must
    /// be pinned.
    pub(crate) fn find_or_create_table(
        &self,
        name: &[u8],
        value_words: u32,
    ) -> Result<CatalogueEntry<'a>, InsertError> {
        let key = [name, &value_words.to_le_bytes()];
        let spec = RecordSpec {
            value_words: DESCRIPTOR_WORDS,
            initial: &[],
            limit: NO_LIMIT,
            // A process must be able to declare its tables when the zone is full of ordinary records.
            priority: Priority::Essential,
        };
        let record = self.upsert(TableId::CATALOGUE, &BorrowedKey(&key), spec)?.record;
        // Only damage can make the record too short. `InsertError` has no variant for that, so `Full`
        // stands in.
        let descriptor = Descriptor::from_record(record).ok_or(InsertError::Full)?;
        Ok(CatalogueEntry { id: TableId(record.location), descriptor })
    }

    /// Finds the live catalogue record of a table. The caller must be pinned.
    pub(crate) fn find_table(&self, name: &[u8], value_words: u32) -> Option<Record<'a>> {
        let key = [name, &value_words.to_le_bytes()];
        self.find(TableId::CATALOGUE, &BorrowedKey(&key))
    }
}
