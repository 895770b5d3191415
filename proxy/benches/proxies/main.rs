//! What a proxied request costs, beside nginx, HAProxy and a bare Pingora. `scripts/bench` runs it.
//!
//! `LUA_PROMETHEUS` is the path of a checkout of api7/nginx-lua-prometheus.

mod bare;
mod contestants;
mod cpu;
mod load;
mod memory;
#[allow(dead_code)]
#[path = "../../../benches/report/mod.rs"]
mod report;
mod tail;

/// For the bare Pingora, since shmeter has it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    bare::run_if_child();
    let report = report::Report::new();
    let upstream = contestants::upstream();
    cpu::per_request(&report, &upstream);
    memory::of_a_scrape(&report, &upstream);
    tail::while_reclaiming(&report, &upstream);
}
