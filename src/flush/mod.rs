//! The flush, which takes what writers have added to the zone and applies it to the store exactly once.
//!
//! ```text
//! series --- checkpoint ---> journal --- send ---> store --- ship ---> sink
//!          (reclaim thread)          (flush thread)       (ship thread)
//! ```
//!
//! Each step runs on a different thread, so that a slow sink does not delay sending to the store, and a slow
//! store does not delay reclaim. This module has the first two steps. [`crate::ship`] has the third, and
//! [`crate::reader`] starts and stops the threads. The last two steps deal with each metric separately, so a
//! metric that the store cannot take delays no other.
//!
//! "Exactly once" has two exceptions. A change that the store refuses, such as an infinite sum, is dropped.
//! And if a reload changes the Redis address after a lost reply, a change can count on both servers.
//!
//! # Terms
//!
//! - The **active reader** is the process that holds the zone's reclaimer lock. Only it flushes. Other
//!   readers stand by, and one of them takes over if it dies.
//! - A **window** is one interval of a metric's resolution, such as one minute. The store keeps a value
//!   for each series in each window.
//! - A series' **flushed words** are 64-bit words that follow its current value in the zone. They hold the
//!   value as it was when the series was last flushed, so the difference is what is left to flush.
//! - A **change** is that difference, for one series. For a gauge it is the **level**, or current value.
//! - The **journal** has a queue of changes for each metric. It is in the zone, so it outlives any reader.
//! - A **checkpoint** moves the changes of all series into the journal.
//! - A **batch** is a run of one queue's changes that is sent under one number, so that the store can ignore
//!   a repeat.
//! - The **instance** is this host's name, which becomes a label of its gauges.
//! - A **table** is a named set of records in the zone, such as the series of one metric.
//! - A **mark** asks the application's callback to measure a tenant's stocks again, such as a bucket's size.
//! - A **posting** is one update to a flow or a stock in the ledger.
//!
//! # Files
//!
//! | Part | Files |
//! |---|---|
//! | What the threads share | [`context`], made of [`settings`], [`flush_metrics`], [`lifecycle`], [`barrier`], [`sender_status`] and [`measure_queue`] |
//! | What is flushed | [`table`], [`table_set`], [`schemas`], [`series_key`], [`descriptions`], [`marks`] |
//! | From a series to the journal | [`schedule`], [`checkpoint`], [`capture`], [`room`], [`gain`], [`unflushed`] |
//! | The journal | [`journal`], [`queue`], [`change`] |
//! | From the journal to the store | [`sender`], [`progress`], [`reporter`], [`pool`], [`task`], [`batch`], [`announcer`], [`writes`], [`postings`], [`levels`] |
//! | Gauges that bypass the zone | [`collect`] |

mod announcer;
mod barrier;
mod batch;
pub(crate) mod capture;
mod change;
pub(crate) mod checkpoint;
pub(crate) mod collect;
pub(crate) mod context;
mod descriptions;
mod flush_metrics;
mod gain;
pub(crate) mod journal;
pub(crate) mod levels;
pub(crate) mod lifecycle;
pub(crate) mod marks;
mod measure_queue;
pub(crate) mod pool;
mod postings;
pub(crate) mod progress;
mod queue;
mod reporter;
mod room;
pub(crate) mod schedule;
pub(crate) mod schemas;
pub(crate) mod sender;
mod sender_status;
pub(crate) mod series_key;
pub(crate) mod settings;
mod table;
mod table_set;
mod task;
#[cfg(test)]
pub(crate) mod testing;
mod unflushed;
mod writes;
