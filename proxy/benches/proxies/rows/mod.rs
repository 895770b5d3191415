//! The proxy's benchmarks that measure time or memory. Each public module fills some rows of the report.
//! `slices` has the method by which CPU times are compared: the proxies alternate in short bursts of work.

pub mod connection_memory;
pub mod cpu_by_traffic;
pub mod cpu_of_metrics;
mod fixed_load;
pub mod gzip;
pub mod idle_cpu;
pub mod llm_usage;
pub mod lua_module;
pub mod many_locations;
pub mod push_memory;
pub mod scrape_memory;
mod slices;
pub mod static_file;
pub mod tail_latency;
