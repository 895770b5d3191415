//! Tells the linker that the shared library must never be unloaded.
//!
//! LuaJIT unloads a library when its virtual machine closes, which happens at each reload of nginx. The
//! library's fork handler and the destructors of its thread-locals would then point at unmapped code.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
