//! `shmeter top`: live request rates, errors and latency, by route and by upstream.
//!
//! The API gives running totals, so the command samples them repeatedly and shows the differences.
//!
//! | File | Job |
//! |---|---|
//! | `command` | Defines the arguments, and chooses between the live screen and printing once |
//! | `samples` | Fetches samples, and keeps the latest two |
//! | `rates` | Works out rates and latency quantiles from two samples |
//! | `sort`, `columns`, `view` | Sort the rows, format their cells, and lay out the lines |
//! | `live`, `keys`, `screen` | Run the event loop, read the keyboard, and draw on the terminal |

mod columns;
mod command;
mod keys;
mod live;
mod rates;
mod samples;
mod screen;
mod sort;
mod view;

pub(super) use self::command::TopArgs;
