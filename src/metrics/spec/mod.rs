//! [`Spec`], which describes a metric that is to be declared, and the rules that a spec must follow.

mod builder;
mod check;

pub use builder::Spec;
pub(crate) use check::check_name;

impl Spec {
    /// Returns the limit that [`Spec::max_series`] has set. This is for shmeter's own crates.
    #[doc(hidden)]
    pub fn series_limit(&self) -> Option<u32> {
        self.max_series
    }
}
