//! Passing the contents of a memory store from one reader to the next, through a file that both have open.
//!
//! A memory store lives in its reader's process, and a reload replaces that process. So the old reader saves
//! the store just before it gives up the zone's reclaimer lock, which lets one reader at a time flush, and
//! the new reader restores it just after taking the lock.
//!
//! The reload may also have switched to another kind of store. The new reader then keeps the old contents
//! in a separate memory store, called the inherited store, until it has shipped them to the sink.

use std::any::Any;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek};

use crate::ship::state::ShipperState;
use crate::store::{MemoryStore, Store};

/// Saves whatever this reader holds only in memory: its own store if that is a memory store, or else an
/// inherited store that it has not finished shipping.
pub(super) fn save(mut file: &File, store: &dyn Store, shipper: &ShipperState) -> io::Result<()> {
    let inherited = shipper.inherited_store.lock().take();
    let Some(memory_store) = as_memory_store(store).or(inherited.as_ref()) else { return Ok(()) };
    // `restore` emptied the file when this reader took over, so there is nothing to truncate. It left the
    // file's position at the old end, though.
    file.rewind()?;
    memory_store.save(BufWriter::new(file))
}

/// Loads what the previous reader saved, and returns whether there was anything.
///
/// The file is emptied, even if its contents cannot be loaded. Otherwise, if this reader crashed, its
/// successor would load the same contents and ship them a second time.
pub(super) fn restore(mut file: &File, store: &dyn Store, shipper: &ShipperState) -> io::Result<bool> {
    let mut saved = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut saved)?;
    let loaded = if saved.is_empty() { Ok(()) } else { load(&saved, store, shipper) };
    file.set_len(0)?;
    loaded?;
    Ok(!saved.is_empty())
}

/// Loads `saved` into `store` if that is a memory store, and otherwise into a new inherited store.
fn load(saved: &[u8], store: &dyn Store, shipper: &ShipperState) -> io::Result<()> {
    match as_memory_store(store) {
        Some(memory_store) => memory_store.load(saved),
        None => shipper.inherited_store.lock().insert(MemoryStore::new()).load(saved),
    }
}

pub(super) fn as_memory_store(store: &dyn Store) -> Option<&MemoryStore> {
    let store: &dyn Any = store;
    store.downcast_ref()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_store_is_restored_only_once() {
        let file = tempfile::tempfile().unwrap();
        let shipper = ShipperState::default();
        let old_store = MemoryStore::new();
        // This adds a metric to the store's list of metrics, so that the store has something to save.
        old_store.announce("m", "a description").unwrap();
        save(&file, &old_store, &shipper).unwrap();

        let new_store = MemoryStore::new();
        assert!(restore(&file, &new_store, &shipper).unwrap());
        assert_eq!(new_store.announcements().unwrap(), old_store.announcements().unwrap());
        assert!(!restore(&file, &MemoryStore::new(), &shipper).unwrap());
    }

    #[test]
    fn a_damaged_file_is_an_error_and_is_emptied() {
        let file = tempfile::tempfile().unwrap();
        io::Write::write_all(&mut &file, b"\xff").unwrap();
        assert!(restore(&file, &MemoryStore::new(), &ShipperState::default()).is_err());
        assert_eq!(file.metadata().unwrap().len(), 0);
    }
}
