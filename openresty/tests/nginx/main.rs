//! Tests of the Lua module inside a real nginx.
//!
//! The tests that also need the `shmeter` program are in `proxy/tests/e2e/openresty/`.

mod api;
mod apisix;
mod errors;
mod processes;
mod reading;
mod resty_shmeter;
mod support;
