//! Measures what a proxied request costs in shmeter, beside nginx, HAProxy and a bare Pingora.
//!
//! `scripts/bench` runs this program, and `docs/benchmarks.md` describes the method and the results.
//!
//! - [`servers`] starts the proxies, and the upstream behind them.
//! - [`load`] sends requests to a proxy. All of them go to loopback addresses.
//! - [`rows`] measures CPU time, memory and latency. A *row* is one comparison in the report.
//! - [`instructions`] counts instructions instead, to compare two builds of shmeter.

mod instructions;
mod load;
mod procfs;
#[path = "../../../benches/report/mod.rs"]
mod report;
mod rows;
mod servers;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::report::Report;
use crate::servers::Testbed;

/// The bare Pingora is a process of this same executable, so this gives it the allocator that shmeter uses.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures what a proxied request costs. Give every path as an absolute path.
#[derive(Parser)]
struct Options {
    /// Run only the rows whose names contain this text.
    filter: Option<String>,

    /// The shmeter program to measure.
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_shmeter"))]
    shmeter: PathBuf,

    /// A checkout of api7/nginx-lua-prometheus. Without it, nginx with Lua is left out.
    #[arg(long, value_name = "PATH")]
    lua: Option<PathBuf>,

    /// The Lua module's libshmeter_ffi.so to measure, in place of the one that is built with this program.
    #[arg(long, value_name = "PATH")]
    shmeter_ffi: Option<PathBuf>,

    /// Count instructions instead of measuring time.
    #[arg(long)]
    instructions: bool,

    #[command(flatten)]
    counting: instructions::Options,

    /// `cargo bench` passes this option, which has no effect.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    // The benchmark starts the bare Pingora by running this program again. In that process, this call never
    // returns.
    servers::pingora::serve_if_requested();

    let options = Options::parse();
    let report = Report::new(options.filter);
    let testbed = Testbed::new(options.shmeter);
    if options.instructions {
        return instructions::run(&report, &testbed, &options.counting);
    }

    rows::cpu_by_traffic::run(&report, &testbed);
    rows::cpu_of_metrics::run(&report, &testbed, options.lua.as_deref());
    rows::many_locations::run(&report, &testbed);
    rows::static_file::run(&report, &testbed);
    rows::gzip::run(&report, &testbed);
    rows::llm_usage::run(&report, &testbed);
    rows::connection_memory::run(&report, &testbed);
    rows::scrape_memory::run(&report, &testbed);
    rows::push_memory::run(&report, &testbed);
    rows::idle_cpu::run(&report, &testbed);
    rows::tail_latency::run(&report, &testbed);

    let built_library = std::env::current_exe().unwrap().with_file_name("libshmeter_ffi.so");
    rows::lua_module::run(&report, &options.shmeter_ffi.unwrap_or(built_library), options.lua.as_deref());
    ExitCode::SUCCESS
}
