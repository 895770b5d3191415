//! A C ABI over the `shmeter` crate, which the Lua module calls through the FFI of LuaJIT.
