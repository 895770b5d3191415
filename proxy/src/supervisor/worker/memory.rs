//! Keeping a worker's resident memory close to what it is using.

use std::time::Duration;

const COLLECT_INTERVAL: Duration = Duration::from_secs(1);

/// Has the kernel give this process only small pages from now on.
///
/// mimalloc asks for transparent huge pages. An open stream has buffers of 64 KiB of which it uses only the start,
/// and in a huge page all of each buffer would take memory.
pub(super) fn stop_taking_huge_pages() {
    if let Err(error) = rustix::thread::disable_transparent_huge_pages(true) {
        log::warn!("cannot turn transparent huge pages off, so streams will take more memory: {error}");
    }
}

/// Returns to the kernel the memory that this thread has freed. Each thread that serves requests runs this.
///
/// mimalloc returns memory a few seconds after it has been freed, but has no timer, and only looks at the time when
/// it is busy. So without this, a worker would keep the memory of its peak for as long as it stayed quiet. This
/// does nothing in a program that has another allocator.
pub(super) async fn keep_returning_free_memory() {
    loop {
        tokio::time::sleep(COLLECT_INTERVAL).await;
        // Forcing would also return memory that was freed a moment ago, and is about to be used again.
        let force = false;
        mimalloc::collect(force);
    }
}
