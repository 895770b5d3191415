//! Giving each thread a slot in each zone that it uses.
//!
//! A *slot* is the cache line in the zone where a thread shows that it is using records, so that the
//! reclaimer does not free them. A thread claims its slot on its first operation through an attachment
//! (one opening of the zone), and releases it when the thread ends. If the attachment is dropped or
//! the process dies first, the reclaimer releases the slot.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use crate::attachment::Attachment;
use crate::fork::ForkGeneration;
use crate::slot_cache::{self, CachedSlot};

thread_local! {
    /// An entry for each attachment that this thread has used.
    static THREAD_SLOTS: RefCell<Vec<ThreadSlot>> = const { RefCell::new(Vec::new()) };
}

/// The outcome of one thread's attempt to claim a slot through one attachment.
struct ThreadSlot {
    /// The reference is weak, so that a thread that once used a zone does not keep it open.
    attachment: Weak<Attachment>,
    /// Identifies the process that claimed the slot, so that a forked child neither uses nor releases its
    /// parent's.
    generation: ForkGeneration,
    /// The slot, or `None` if all were taken. A failure is remembered too, so that the thread does not
    /// search the zone's slots again on every operation.
    slot_index: Option<usize>,
}

impl ThreadSlot {
    /// Returns `false` if the attachment has been dropped, or if this entry was inherited by a fork.
    fn is_valid(&self) -> bool {
        self.generation.is_current() && self.attachment.strong_count() > 0
    }
}

impl Drop for ThreadSlot {
    fn drop(&mut self) {
        // `slot_cache` remembers the slot that this thread used last. While the thread ends, the destructor
        // of another thread-local may still use the zone, and must not find the released slot there.
        slot_cache::clear();
        if self.is_valid()
            && let Some(attachment) = self.attachment.upgrade()
            && let Some(slot_index) = self.slot_index
        {
            attachment.mapping.memory().slots[slot_index].release();
        }
    }
}

/// Returns the index of the calling thread's slot, and claims a slot on the first call.
///
/// Returns `None` if the zone had no slot to spare, or if the thread is ending. The caller then uses the one
/// slot that all such threads of the attachment share (see `shared_slot.rs`).
#[inline(always)]
pub(crate) fn current_slot_index(attachment: &Arc<Attachment>) -> Option<usize> {
    let cached = slot_cache::get();
    if cached.attachment_serial == attachment.serial {
        return Some(cached.slot_index);
    }
    look_up_and_cache(attachment)
}

#[cold]
fn look_up_and_cache(attachment: &Arc<Attachment>) -> Option<usize> {
    let found = THREAD_SLOTS.try_with(|slots| find_or_claim(&mut slots.borrow_mut(), attachment));
    // `try_with` fails once the ending thread has dropped its thread-locals.
    let Ok(Some(slot_index)) = found else {
        return None;
    };
    slot_cache::set(CachedSlot { attachment_serial: attachment.serial, slot_index });
    Some(slot_index)
}

fn find_or_claim(slots: &mut Vec<ThreadSlot>, attachment: &Arc<Attachment>) -> Option<usize> {
    slots.retain(ThreadSlot::is_valid);
    if let Some(known) = slots.iter().find(|slot| slot.attachment.as_ptr() == Arc::as_ptr(attachment)) {
        return known.slot_index;
    }
    let slot_index = attachment.claim_thread_slot();
    slots.push(ThreadSlot {
        attachment: Arc::downgrade(attachment),
        generation: ForkGeneration::current(),
        slot_index,
    });
    slot_index
}
