//! Waiting for one of a server's flags, such as `draining`, in a task that is woken for every request.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, Waker};

use tokio::sync::watch;

/// Waits until `flag` is true, or until its sender has gone.
///
/// Polling Tokio's own wait takes a lock. This function polls that wait again only if the flag has changed, or if
/// another task must now be woken.
pub(super) async fn wait_until_set(flag: &watch::Receiver<bool>) {
    let mut observer = flag.clone();
    observer.mark_unchanged();
    let mut receiver = flag.clone();
    let mut wait = pin!(receiver.wait_for(|&is_set| is_set));
    let mut registered: Option<Waker> = None;
    poll_fn(|context| {
        let is_registered = registered.as_ref().is_some_and(|waker| waker.will_wake(context.waker()));
        if is_registered && matches!(observer.has_changed(), Ok(false)) {
            return Poll::Pending;
        }
        registered = Some(context.waker().clone());
        wait.as_mut().poll(context).map(drop)
    })
    .await;
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_wait_ends_when_the_flag_is_set_even_after_it_has_moved_to_another_task() {
        let (sender, flag) = watch::channel(false);
        let mut wait = Box::pin(async move { wait_until_set(&flag).await });
        assert!((&mut wait).now_or_never().is_none());
        let task = tokio::spawn(wait);
        tokio::task::yield_now().await;
        assert!(!task.is_finished());
        sender.send_replace(true);
        task.await.unwrap();
    }

    #[test]
    fn a_flag_that_is_already_set_needs_no_wait() {
        let (_sender, flag) = watch::channel(true);
        assert!(wait_until_set(&flag).now_or_never().is_some());
    }
}
