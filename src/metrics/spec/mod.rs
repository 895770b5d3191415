//! [`Spec`], which describes a metric that is to be declared, and the rules that a spec must follow.

mod builder;
mod check;

pub use builder::Spec;
pub(crate) use check::check_name;
