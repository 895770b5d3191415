//! What is stored in the zone, and how it is laid out.

pub(crate) mod catalogue;
pub(crate) mod description;
pub(crate) mod exemplar;
pub(crate) mod journal;
pub(crate) mod kind;
pub(crate) mod limits;
pub(crate) mod meter;
pub(crate) mod native;
pub(crate) mod shape;
pub(crate) mod store_schema;
pub(crate) mod table_kind;
pub(crate) mod tracking;
pub(crate) mod value;
