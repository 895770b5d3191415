//! The points at which a scrape can be set aside and taken up again.
//!
//! A scrape's progress lives in the local variables of several nested loops. Those loops are written as `async`
//! functions, so that the compiler saves the variables at each [`pause`]. No runtime is involved, and nothing
//! is ever waited for: a paused scrape goes on as soon as it is polled again.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

/// Returns control to the caller of [`run_to_next_pause`], once.
pub(super) async fn pause() {
    let mut has_paused = false;
    poll_fn(|_context| {
        if has_paused {
            return Poll::Ready(());
        }
        has_paused = true;
        Poll::Pending
    })
    .await;
}

/// Runs `task` until it pauses or ends.
pub(super) fn run_to_next_pause<F: Future + ?Sized>(task: Pin<&mut F>) -> Poll<F::Output> {
    task.poll(&mut Context::from_waker(Waker::noop()))
}

/// Runs `task` to its end.
pub(super) fn run_without_pausing<F: Future>(task: F) -> F::Output {
    let mut task = pin!(task);
    loop {
        if let Poll::Ready(output) = run_to_next_pause(task.as_mut()) {
            return output;
        }
    }
}
