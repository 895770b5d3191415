//! A compile-time check that `shmeter`'s API for scrapes stays compatible with its released version.
//!
//! There is a module for each type or trait. Nothing here is run: the code uses each item as it was released,
//! so that a breaking change fails to compile. `lib.rs` explains the pattern for each kind of item.

use std::fmt::Debug;
use std::io::Write;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;

use prometheus::Registry;
use shmeter::{Error, Format, Scrape, Scraper};

use crate::implements::implements;

pub mod format {
    use super::*;

    implements!(Format: Clone + Copy + Debug + Default + PartialEq + Eq);
    implements!(Format: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn variants(this: Format) {
        match this {
            Format::Text => {}
            Format::OpenMetrics => {}
            Format::Protobuf => {}
            _ => {}
        }
    }

    const _: fn(&str) -> Format = Format::accepted;
}

pub mod scrape_struct {
    use super::*;

    implements!(Scrape: Clone + Debug + Default + PartialEq + Eq);
    implements!(Scrape: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    const _: fn(Scrape, Format) -> Scrape = Scrape::format;
    const _: fn(Scrape, bool) -> Scrape = Scrape::gzip;
    const _: fn(&Scrape) -> &'static str = Scrape::content_type;

    pub fn only(this: Scrape, names: impl IntoIterator<Item = impl Into<String>>) -> Scrape {
        Scrape::only(this, names)
    }
}

pub mod scraper {
    use super::*;

    implements!(Scraper: Send + Unpin);

    const _: fn(Scraper, Registry) -> Scraper = Scraper::include;

    pub fn open(path: impl AsRef<Path>) -> Result<Scraper, Error> {
        Scraper::open(path)
    }

    pub fn write(this: &mut Scraper, scrape: &Scrape, out: impl Write) -> Result<(), Error> {
        Scraper::write(this, scrape, out)
    }
}
