//! Sharing an answer that is costly to work out, so that the cost does not grow with those who ask.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

/// An answer is kept for this many times as long as it took, so a cheap one is always fresh.
const THRIFT: u32 = 100;

pub(super) struct Recent<T> {
    /// The greatest age at which an answer is given again.
    longest: Duration,
    /// With when it goes stale.
    last: Mutex<Option<(Arc<T>, Instant)>>,
}

impl<T> Recent<T> {
    pub(super) fn new(longest: Duration) -> Arc<Recent<T>> {
        Arc::new(Recent { longest, last: Mutex::new(None) })
    }

    /// This blocks while another thread works.
    pub(super) fn get<E>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<Arc<T>, E> {
        let (asked, mut last) = (Instant::now(), self.last.lock());
        if let Some((answer, _)) = last.as_ref().filter(|(_, stale)| asked < *stale) {
            return Ok(answer.clone());
        }
        let began = Instant::now();
        let answer = Arc::new(work()?);
        *last = Some((answer.clone(), began + (began.elapsed() * THRIFT).min(self.longest)));
        Ok(answer)
    }

    pub(super) fn forget(&self) {
        *self.last.lock() = None;
    }
}

/// What an answer is stamped with.
pub(super) fn unix_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slowly(answer: u32) -> Result<u32, ()> {
        std::thread::sleep(Duration::from_millis(200));
        Ok(answer)
    }

    #[test]
    fn a_costly_answer_is_shared_until_it_is_forgotten() {
        let recent = Recent::new(Duration::MAX);
        assert_eq!(recent.get(|| Err(())), Err(()));
        assert_eq!([recent.get(|| slowly(1)), recent.get(|| Ok(2))], [Ok(1.into()), Ok(1.into())]);
        recent.forget();
        assert_eq!(recent.get(|| slowly(3)), Ok(3.into()));
    }

    #[test]
    fn no_answer_is_given_again_past_the_longest_age() {
        let recent = Recent::new(Duration::from_millis(100));
        assert_eq!([recent.get(|| slowly(1)), recent.get(|| Ok(2))], [Ok(1.into()), Ok(2.into())]);
    }
}
