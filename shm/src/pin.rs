//! Giving each thread a slot to pin itself in, and each process an identity that dies with it.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::file::locks::{self, Prober};
use crate::raw::Memory;
use crate::raw::epoch::{Epoch, OwnerId, Slot};
use crate::sync::{AtomicU64, Ordering::*};
use crate::zone::Attachment;
use crate::{Error, Zone};

thread_local! {
    /// The serial number of the attachment that this thread used last, and its slot there.
    static RECENT: Cell<(u64, usize)> = const { Cell::new((0, 0)) };
    static LEASES: RefCell<Vec<Lease>> = const { RefCell::new(Vec::new()) };
}

/// How many forks lie between the program's start and this process.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// Tells a process from its forked children, which must not use its slots or cells.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Generation(u64);

impl Generation {
    #[inline]
    pub(crate) fn current() -> Generation {
        Generation(FORKS.load(Relaxed))
    }

    fn watch_forks() {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Relaxed);
            RECENT.set((0, 0));
        }
        static REGISTER: Once = Once::new();
        REGISTER.call_once(|| {
            // SAFETY: the handler only stores to an atomic and to a thread-local that needs no
            // initialising, which is sound in the child of a multi-threaded process.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        });
    }
}

/// What the threads of one attachment share.
pub(crate) struct Threads {
    serial: u64,
    /// A copy of the owner's id that takes no lock to read. It is current while pinned.
    owner_id: AtomicU64,
    owner: Mutex<Owner>,
}

struct Owner {
    id: OwnerId,
    /// Open for as long as the owner counts as alive.
    _lock: File,
    generation: Generation,
    /// The slot of the threads that have none of their own.
    spare: usize,
    /// How many of them are pinned in each epoch, the oldest first.
    spare_pins: Vec<(Epoch, usize)>,
}

impl Threads {
    pub(crate) fn new(memory: &Memory<'_>, file: &File, path: &Path) -> Result<Threads, Error> {
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        Generation::watch_forks();
        let (id, lock) = enrol(memory, file).map_err(Error::io(path))?;
        locks::mark_birth(file, id).map_err(Error::io(path))?;
        let spare = claim(memory, file, id)
            .ok_or_else(|| Error::NoSlot { path: path.into(), slots: memory.slots.len() })?;
        let owner =
            Owner { id, _lock: lock, generation: Generation::current(), spare, spare_pins: Vec::new() };
        Ok(Threads { serial: SERIALS.fetch_add(1, Relaxed), owner_id: id.0.into(), owner: Mutex::new(owner) })
    }

    /// This process's id in the zone. The caller is pinned.
    #[inline]
    pub(crate) fn owner_id(&self) -> OwnerId {
        OwnerId(self.owner_id.load(Relaxed))
    }
}

fn enrol(memory: &Memory<'_>, file: &File) -> io::Result<(OwnerId, File)> {
    let lock = locks::reopen(file)?;
    // AcqRel pairs with the reclaimer's reading of this counter when it finds a table retired.
    let id = OwnerId(memory.control.owners.fetch_add(1, AcqRel).wrapping_add(1));
    locks::mark_alive(&lock, id)?;
    Ok((id, lock))
}

fn claim(memory: &Memory<'_>, file: &File, owner: OwnerId) -> Option<usize> {
    memory.claim_slot(owner, std::process::id(), &Prober(file))
}

impl Attachment {
    /// The owner, made anew if this process is a fork of the one that attached.
    fn owner(&self) -> MutexGuard<'_, Owner> {
        let mut owner = self.threads.owner.lock();
        if owner.generation != Generation::current() {
            let memory = self.mapping.memory();
            // If this fails, the parent's identity still serves: the inherited lock keeps it alive.
            if let Ok((id, lock)) = enrol(memory, &self.file) {
                (owner.id, owner._lock) = (id, lock);
                self.threads.owner_id.store(id.0, Relaxed);
            }
            owner.spare = loop {
                match claim(memory, &self.file, owner.id) {
                    Some(slot) => break slot,
                    None => std::thread::sleep(Duration::from_millis(10)),
                }
            };
            (owner.generation, owner.spare_pins) = (Generation::current(), Vec::new());
        }
        owner
    }

    #[cold]
    fn pin_spare(&self) -> Epoch {
        let (mut owner, memory) = (self.owner(), self.mapping.memory());
        if owner.spare_pins.is_empty() {
            memory.slots[owner.spare].pin(memory);
        }
        let epoch = memory.epoch();
        match owner.spare_pins.last_mut() {
            Some((newest, pins)) if *newest == epoch => *pins += 1,
            _ => owner.spare_pins.push((epoch, 1)),
        }
        epoch
    }

    /// The slot follows the oldest pin, or threads that kept overlapping would stop reclaim for good.
    #[cold]
    fn unpin_spare(&self, epoch: Epoch) {
        let mut owner = self.owner();
        owner.spare_pins.retain_mut(|(own, pins)| {
            *pins -= usize::from(*own == epoch);
            *pins > 0
        });
        let slot = &self.mapping.memory().slots[owner.spare];
        match owner.spare_pins.first() {
            Some(&(oldest, _)) => slot.catch_up(oldest),
            None => slot.unpin(),
        }
    }
}

/// A thread's slot in one attachment, or its lack of one. It is given up when the thread ends.
struct Lease {
    attachment: Weak<Attachment>,
    generation: Generation,
    slot: Option<usize>,
}

impl Lease {
    fn is_current(&self) -> bool {
        self.generation == Generation::current() && self.attachment.strong_count() > 0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        RECENT.set((0, 0));
        if let (true, Some(attachment), Some(slot)) =
            (self.is_current(), self.attachment.upgrade(), self.slot)
        {
            attachment.mapping.memory().slots[slot].vacate();
        }
    }
}

/// While this lives, no record that the thread can reach is freed.
///
/// It is only ever a local variable of this crate's, so pins end in the reverse of their order.
pub(crate) enum Pin<'a> {
    Own(&'a Slot),
    Nested,
    Spare(&'a Attachment, Epoch),
}

impl Drop for Pin<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        match *self {
            Pin::Own(slot) => slot.unpin(),
            Pin::Nested => {}
            Pin::Spare(attachment, epoch) => attachment.unpin_spare(epoch),
        }
    }
}

impl Zone {
    #[inline(always)]
    pub(crate) fn pin(&self) -> Pin<'_> {
        let (serial, recent) = RECENT.get();
        let index = if serial == self.0.threads.serial { Some(recent) } else { self.lease() };
        let memory = self.memory();
        match index.and_then(|index| memory.slots.get(index)) {
            Some(slot) if slot.is_pinned() => Pin::Nested,
            Some(slot) => {
                slot.pin(memory);
                Pin::Own(slot)
            }
            None => Pin::Spare(&self.0, self.0.pin_spare()),
        }
    }

    /// This thread's slot. `None` if there was none free, or if the thread is ending.
    #[cold]
    fn lease(&self) -> Option<usize> {
        let find = |leases: &RefCell<Vec<Lease>>| {
            let mut leases = leases.borrow_mut();
            leases.retain(Lease::is_current);
            if let Some(lease) = leases.iter().find(|lease| lease.attachment.as_ptr() == Arc::as_ptr(&self.0))
            {
                return lease.slot;
            }
            let slot = claim(self.memory(), &self.0.file, self.0.owner().id);
            leases.push(Lease {
                attachment: Arc::downgrade(&self.0),
                generation: Generation::current(),
                slot,
            });
            slot
        };
        let slot = LEASES.try_with(find).ok()??;
        RECENT.set((self.0.threads.serial, slot));
        Some(slot)
    }
}
