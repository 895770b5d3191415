//! The zone as a file: its layout and locks, and opening, checking and resizing it.

pub(crate) mod layout;
pub(crate) mod locks;
pub(crate) mod mapping;
pub(crate) mod open;
mod resize;
mod resume;
pub(crate) mod verify;
