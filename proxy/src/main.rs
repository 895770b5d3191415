//! The `shmeter` executable. The program itself is in the library, where users can run it with a proxy of
//! their own.

/// The allocator is chosen here and not in the library, so that a user's own executable can choose for
/// itself.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    shmeter_proxy::main()
}
