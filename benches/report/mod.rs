//! Measuring and reporting, shared by the library's benchmark (`peers`) and the proxy's (`proxies`).
//!
//! A *row* is one comparison, which becomes one line of the table of results. Its *contenders* are the things
//! compared: shmeter first, then the other libraries or proxies. In a *round* each contender does the work
//! once and gives one *sample*, such as a time or a size.

mod charts;
mod recorder;
mod rounds;
mod row;
mod samples;

pub use recorder::Report;
pub use rounds::Contender;
pub use row::Target;
pub use samples::Samples;
