//! How a function of the ABI fails. Each function runs its body in [`guard`], which turns an error or a panic
//! into a plain return value, and keeps the message for [`shmeter_last_error`].

use std::any::Any;
use std::cell::RefCell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use shmeter::shm;

use crate::text::ShmeterText;

thread_local! {
    static LAST_ERROR: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Why a function of the ABI has failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Metrics(#[from] shmeter::Error),
    #[error(transparent)]
    Zone(#[from] shm::Error),
    #[error("cannot give the zone to the user of the workers: {0}")]
    ZoneOwner(io::Error),
    #[error("this kind of metric has no such operation")]
    WrongKind,
    #[error("the zone has no such quota; run shmeter on this zone, with the quota in its conf")]
    UnknownQuota,
    #[error("a bug in shmeter caused a panic: {0}")]
    Panic(String),
}

/// Runs `body`, and returns its result. If `body` fails or panics, this returns `on_failure` instead.
#[inline(always)]
pub(crate) fn guard<T>(on_failure: T, body: impl FnOnce() -> Result<T, Failure>) -> T {
    // A panic leaves the zone as a killed process would, and the zone is designed to survive that.
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(result)) => return result,
        Ok(Err(failure)) => remember(&failure),
        Err(payload) => report_panic(&*payload),
    }
    on_failure
}

/// Drops what a handle points to. This is the body of each function that frees a handle.
pub(crate) fn free<T>(handle: Option<Box<T>>) {
    guard((), || {
        drop(handle);
        Ok(())
    });
}

#[cold]
fn remember(failure: &Failure) {
    LAST_ERROR.set(failure.to_string());
}

/// Logs a panic as well as remembering it, because a write has no result that would show the failure.
#[cold]
fn report_panic(payload: &(dyn Any + Send)) {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or_default();
    let failure = Failure::Panic(message.to_owned());
    log::error!("{failure}");
    remember(&failure);
}

/// Returns the cause of this thread's latest failure.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_last_error() -> ShmeterText {
    LAST_ERROR.with_borrow(|message| ShmeterText::borrowing(message.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_failure_with_its_message() {
        let number = 7;
        assert!(!guard(false, || panic!("number {number}")));
        assert_eq!(shmeter_last_error().to_lossy_string(), "a bug in shmeter caused a panic: number 7");
    }
}
