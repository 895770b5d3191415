//! Tests of what an instance keeps outside the zone.
//!
//! A reader *flushes* the changes of some metrics to a *store*, which is either its own memory or
//! Redis, and which keeps them by time window. Finished windows are *shipped* from the store as rows
//! to a *sink*, a file or a URL. The store also holds the *ledger*, each tenant's usage by the day.

mod expected_instances;
mod first_release;
mod full_redis;
mod invoices;
mod memory_store;
mod poller;
mod queries;
mod redis_data_loss;
mod redis_store;
mod redis_tls;
mod sink_refusals;
mod sinks;
mod tenant_counter;
mod usage;
