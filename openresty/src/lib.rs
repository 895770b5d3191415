//! A C ABI over the `shmeter` crate, which the Lua module calls through the FFI of LuaJIT.
//!
//! `include/shmeter.h` declares the ABI for C, and `lib/resty/shmeter/cdef.lua` declares it for Lua. Both files
//! are generated from this crate by `tests/header.rs`. The ABI is private to the Lua module, and may change in
//! any release.
//!
//! | Module | Job |
//! |---|---|
//! | `text` | Strings that cross the boundary |
//! | `failure` | Turning errors and panics into return values |
//! | `logger` | Keeping log lines until Lua fetches them |
//! | `zone` | Opening a zone, and reclaiming it |
//! | `metric` | Declaring and writing metrics |
//! | `scrape` | Rendering a scrape, a part at a time |
//! | `usage` | Metering flows, and checking quotas |
//! | `attempts` | Reading nginx's lists of attempts at upstream servers |
//! | `traffic` | Writing the built-in metrics about requests |
//!
//! # Rules for every function
//!
//! - A *handle* is a pointer that one function returns and another frees. Only the thread that got a handle may
//!   use it. Handles may be freed in any order.
//! - A pointer argument must be valid for the length of the call, and is never null unless the function says so.
//! - A function that fails returns null, `false` or a status that says so, and
//!   `shmeter_last_error` then gives the cause. No panic leaves a function.
//! - No function calls back into Lua, because LuaJIT cannot compile such a call.

// The modules are private, because the functions trust their pointers, and so are not for safe Rust to call.
mod attempts;
mod failure;
mod logger;
mod metric;
mod scrape;
mod text;
mod traffic;
mod usage;
mod zone;

/// The version of the ABI. Raise it with any change to a signature or a struct.
pub const ABI_VERSION: u32 = 1;

/// Returns the version of the ABI, so that the Lua module can refuse a library that it was not written for.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_abi_version() -> u32 {
    ABI_VERSION
}
