//! The zone as a file: what is where in it, and how it is locked, mapped, checked and resized.
//!
//! The lock-free code in [`raw`](crate::raw) sees a zone only as slices of atomics. This folder provides
//! those slices, and does the work that is safe only while no other process has the zone open. `open.rs`, in
//! the folder above, puts these pieces together.
//!
//! | Module | Subject |
//! |---|---|
//! | [`layout`] | Where each region lies in a file of a given size |
//! | [`checksum`] | The checksums that reveal accidental damage |
//! | [`preamble`] | The header that identifies a file as a zone |
//! | [`fs`] | Opening and creating files safely |
//! | [`locks`] | The file locks that show who is using the zone |
//! | [`pages`] | Keeping the file in huge pages |
//! | [`mapping`] | Mapping the file as slices of atomics |
//! | [`verify`] | Checking a zone that no process has open |
//! | [`resume`] | Preparing a zone that no process has open to be used again |
//! | [`resize`] | Copying a zone that no process has open into one of another size |

pub(crate) mod checksum;
pub(crate) mod fs;
pub(crate) mod layout;
pub(crate) mod locks;
pub(crate) mod mapping;
pub(crate) mod pages;
pub(crate) mod preamble;
pub(crate) mod resize;
pub(crate) mod resume;
pub(crate) mod verify;
