//! The syntax of a conf file, which is nginx's.
//!
//! This layer turns files into a tree of [`Directive`]s, and gives the layers above it the means to read
//! that tree and to report a mistake with its file and line. It gives no directive a meaning, apart from
//! `include`.
//!
//! In the diagram, each arrow is a module. A *word* is a directive's name or one argument. A *block* is a
//! list of directives that the grammar has checked to be allowed where they stand.
//!
//! ```text
//! files --lexer--> words --parser--> directives --grammar--> blocks --values--> numbers, times, addresses
//! ```

pub mod address;
mod block;
mod budget;
mod diagnostic;
mod directive;
mod error;
mod grammar;
mod lexer;
mod listing;
pub(crate) mod nginx;
mod parsed_conf;
mod parser;
mod recovery;
mod regex;
mod snapshot;
pub mod values;
mod word;

pub use self::block::Block;
pub(crate) use self::diagnostic::closest_name;
pub use self::diagnostic::{Diagnostic, Result, Span, did_you_mean};
pub use self::directive::Directive;
pub use self::error::ConfError;
pub use self::grammar::{Context, DirectiveSpec, Grammar};
pub use self::nginx::refuse_nginx_directive;
pub use self::parsed_conf::ParsedConf;
pub use self::regex::{Captures, Regex, TooCostly};
pub use self::snapshot::{ConfFlags, ConfigSnapshot, TicketSecret, resolve_host};
pub use self::word::Word;
