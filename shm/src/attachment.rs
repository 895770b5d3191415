//! An attachment: everything that a process keeps for one opening of a zone.
//!
//! All clones of a [`Zone`](crate::Zone) share one [`Attachment`]. It has the mapped file, and an identity in
//! the zone, the *owner id*. The attachment keeps a file lock for the id, which the kernel releases when the
//! process dies (see `file/locks.rs`). Other processes then know to clean up what carries that id:
//!
//! - *Slots*. A slot is a thread's entry in the zone. The thread *pins* its slot while it uses records, so
//!   that the reclaimer does not free them. It does so by storing the *epoch* there, a counter that the
//!   reclaimer advances (see `raw/epoch.rs`).
//! - *Holds*. An in-flight gauge takes a hold for each open request. A dead process's holds stop counting, so
//!   its requests do not stay in the gauge (see `hold.rs`).
//!
//! A forked child inherits the attachment, but must not act as its parent. It registers as a new owner
//! when it first uses the zone.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::error::Error;
use crate::file::locks::{self, LockProber};
use crate::file::mapping::Mapping;
use crate::fork::{self, ForkGeneration};
use crate::raw::memory::Memory;
use crate::raw::owner::OwnerId;
use crate::raw::slot::Epoch;
use crate::shared_slot::SharedSlot;
use crate::sync::AtomicU64;
use crate::sync::Ordering::{AcqRel, Relaxed};

/// How often a forked child looks for a slot while all the zone's slots are taken.
const SLOT_RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// The serial number for this process's next attachment.
static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);

/// One opening of a zone by this process. Dropping it unmaps the zone and releases its locks.
pub(crate) struct Attachment {
    pub(crate) mapping: Mapping,
    /// Tells this attachment from the others in this process, in each thread's cache of its slot.
    /// Unlike an address, a serial number is never reused.
    pub(crate) serial: u64,
    /// A copy of the id in `owner`, which can be read without locking the mutex.
    owner_id: AtomicU64,
    owner: Mutex<Owner>,
    /// The zone's file, which holds two locks. (A third, which shows that the owner is alive, is in
    /// `Registration`.) The first shows that the zone is in use. The second is for the owner id that the
    /// attachment began with, and stays the same in a forked child. Ids rise, so from locks of the second
    /// kind the reclaimer can tell whether any attachment that is older than a given one still exists.
    pub(crate) file: File,
    /// The path at which the zone was opened, for messages.
    pub(crate) path: PathBuf,
    /// The lock that keeps out a second instance of the program, if the zone was opened with
    /// [`OpenOptions::instance`](crate::OpenOptions::instance).
    pub(crate) instance_lock: Option<Arc<File>>,
}

/// The part of an attachment that a forked child must replace.
struct Owner {
    registration: Registration,
    /// The process that `registration` and `shared_slot` belong to.
    generation: ForkGeneration,
    /// The slot for threads that could not get one of their own.
    shared_slot: SharedSlot,
}

/// An owner id, with the lock that shows other processes that the owner is alive.
struct Registration {
    id: OwnerId,
    _liveness_lock: File,
}

impl Attachment {
    /// Maps the zone in `file` and joins its users. This does not check the zone for damage. The caller must
    /// have just created the zone or checked it, unless another attachment is using it.
    pub(crate) fn new(
        file: File,
        path: &Path,
        instance_lock: Option<Arc<File>>,
    ) -> Result<Attachment, Error> {
        locks::attach(&file).map_err(Error::io(path))?;
        let mapping = Mapping::shared(&file, path)?;
        let memory = mapping.memory();
        // The zone is about to change, so the checksum from when it was closed no longer applies.
        memory.control.close_checksum.store(0, Relaxed);

        fork::install_fork_handler();
        let registration = register_owner(memory, &file).map_err(Error::io(path))?;
        let owner_id = registration.id;
        locks::mark_attachment_open(&file, owner_id).map_err(Error::io(path))?;
        let Some(slot_index) = claim_slot(memory, &file, owner_id) else {
            return Err(Error::NoSlot { path: path.into(), slots: memory.slots.len() });
        };
        let owner = Owner {
            registration,
            generation: ForkGeneration::current(),
            shared_slot: SharedSlot::new(slot_index),
        };

        Ok(Attachment {
            mapping,
            serial: NEXT_SERIAL.fetch_add(1, Relaxed),
            owner_id: AtomicU64::new(owner_id.0),
            owner: Mutex::new(owner),
            file,
            path: path.into(),
            instance_lock,
        })
    }

    /// Returns this process's id in the zone.
    ///
    /// The caller must be pinned. A forked child has its parent's id until it pins for the first time. That
    /// pin needs a slot, and getting one calls `lock_owner`, which registers the child under a new id.
    #[inline]
    pub(crate) fn owner_id(&self) -> OwnerId {
        OwnerId(self.owner_id.load(Relaxed))
    }

    /// Claims a slot for the calling thread, and returns its index. Returns `None` if all are taken.
    pub(crate) fn claim_thread_slot(&self) -> Option<usize> {
        let owner = self.lock_owner();
        claim_slot(self.mapping.memory(), &self.file, owner.registration.id)
    }

    /// Pins a thread that has no slot of its own. Returns the epoch to unpin it with.
    #[cold]
    pub(crate) fn pin_shared_slot(&self) -> Epoch {
        self.lock_owner().shared_slot.pin(self.mapping.memory())
    }

    /// Ends a pin for which [`Attachment::pin_shared_slot`] returned `epoch`.
    #[cold]
    pub(crate) fn unpin_shared_slot(&self, epoch: Epoch) {
        self.lock_owner().shared_slot.unpin(self.mapping.memory(), epoch);
    }

    /// Locks the owner. If it was inherited through a fork, it is replaced first.
    fn lock_owner(&self) -> MutexGuard<'_, Owner> {
        let mut owner = self.owner.lock();
        if !owner.generation.is_current() {
            self.replace_inherited_owner(&mut owner);
        }
        owner
    }

    /// Gives a forked child its own id and its own shared slot.
    ///
    /// This runs inside an ordinary read or write, which has no way to report an error.
    fn replace_inherited_owner(&self, owner: &mut Owner) {
        let memory = self.mapping.memory();
        // If registering fails, the child goes on under its parent's id. That is safe, because the
        // child's inherited copy of the lock keeps the id alive.
        if let Ok(registration) = register_owner(memory, &self.file) {
            owner.registration = registration;
            self.owner_id.store(owner.registration.id.0, Relaxed);
        }
        let slot_index = loop {
            if let Some(slot_index) = claim_slot(memory, &self.file, owner.registration.id) {
                break slot_index;
            }
            std::thread::sleep(SLOT_RETRY_INTERVAL);
        };
        owner.shared_slot = SharedSlot::new(slot_index);
        owner.generation = ForkGeneration::current();
    }
}

/// Takes the zone's next owner id, and the lock that shows that its owner is alive.
fn register_owner(memory: &Memory<'_>, file: &File) -> io::Result<Registration> {
    // The lock needs an open file of its own. Liveness is probed through `file`, and a probe does not
    // see the locks of the open file that it goes through.
    let liveness_lock = locks::reopen(file)?;
    // AcqRel pairs with the reclaimer's read of this counter in `have_all_users_detached`. Before it
    // frees a removed table (a named set of records), the reclaimer waits only for the owners that it
    // counted with that read. Any later owner sees that the table has been removed, and so never opens it.
    let previous_id = memory.control.last_owner_id.fetch_add(1, AcqRel);
    let id = OwnerId(previous_id.wrapping_add(1));
    locks::mark_owner_alive(&liveness_lock, id)?;
    Ok(Registration { id, _liveness_lock: liveness_lock })
}

fn claim_slot(memory: &Memory<'_>, file: &File, owner: OwnerId) -> Option<usize> {
    memory.claim_slot(owner, std::process::id(), &LockProber(file))
}
