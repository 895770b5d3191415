//! Variables such as `$status` and `$http_x_tenant`: resolving their names in a conf, and reading their
//! values from a request.
//!
//! When a conf is loaded, a [`VariableRegistry`] compiles each argument that may hold variables into a
//! [`Template`]. For each request, the template is rendered in a [`Scope`], which is a read-only view of that
//! request.

mod compatible;
mod condition;
mod geo;
mod map;
mod matcher;
mod registry;
mod remembered;
mod render_cache;
mod reserved;
mod scope;
mod settable;
mod split_clients;
mod standard;
mod template;
mod token;
mod uri_template;
mod variable;

pub(crate) use self::condition::Condition;
pub use self::matcher::Matcher;
pub use self::registry::{MAP_DIRECTIVES, VariableRegistry, settable_name};
pub use self::remembered::RememberedMaps;
pub(crate) use self::render_cache::{RenderCache, TemplateId, TemplateSet};
pub use self::scope::Scope;
pub use self::settable::NoUninitializedWarning;
pub use self::template::Template;
pub use self::token::TokenField;
pub(crate) use self::variable::seconds;
pub use self::variable::{Number, Stage, Text, VariableSpec, append_display, append_header_values};
