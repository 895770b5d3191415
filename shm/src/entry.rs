//! [`Entry`], the form in which the public API shows a record to a callback.

use crate::raw::key::KeyParts;
use crate::raw::record::{Record, TableId};
use crate::sync::AtomicU64;

/// One record of a table: a key and its value.
///
/// An entry is valid only during the callback that receives it, because the record may be freed
/// afterwards.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub(crate) record: Record<'a>,
}

impl<'a> Entry<'a> {
    /// Returns the id of the table that the record is in.
    #[inline]
    pub fn table(&self) -> TableId {
        self.record.table()
    }

    /// Returns the byte strings that make up the record's key.
    #[inline]
    pub fn key(&self) -> KeyParts<'a> {
        KeyParts::new(self.record.key)
    }

    /// Returns whether the record has been deleted or has expired. The reclaimer also deletes the
    /// records of a table that was removed with `Zone::retire`, when it reaches them.
    #[inline]
    pub fn is_deleted(&self) -> bool {
        self.record.state().is_dead()
    }

    /// Returns the record's value, which is an array of atomic 64-bit words.
    ///
    /// Unlike `Table::update`, a write through this slice goes unnoticed by the reclaimer, which frees
    /// deleted and expired records and reports changed ones. The write does not postpone the record's expiry,
    /// and does not make `Reclaimer::take_changed` report the record.
    #[inline]
    pub fn value(&self) -> &'a [AtomicU64] {
        self.record.value
    }
}
