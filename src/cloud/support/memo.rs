//! Caches that keep a briskly polled provider within its cloud's rate limits.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::CallError;

/// Answers that are slow to change. While the cloud is in passing trouble, the last one stands.
pub struct Memo<K, V> {
    lifetime: Duration,
    entries: Mutex<BTreeMap<K, Entry<V>>>,
}

struct Entry<V> {
    answer: Result<V, CallError>,
    expires: Instant,
}

impl<K: Ord + Clone, V: Clone> Memo<K, V> {
    const RETRY_PASSING: Duration = Duration::from_secs(5);
    const RETRY_LASTING: Duration = Duration::from_secs(60);
    const KEEP_UNUSED: Duration = Duration::from_secs(3600);

    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, entries: Mutex::default() }
    }

    pub async fn get(
        &self,
        key: &K,
        load: impl Future<Output = Result<V, CallError>>,
    ) -> Result<V, CallError> {
        if let Some(entry) = self.entries.lock().get(key)
            && Instant::now() < entry.expires
        {
            return entry.answer.clone();
        }
        let loaded = load.await;
        let now = Instant::now();
        let mut entries = self.entries.lock();
        let (answer, lifetime) = match loaded {
            Ok(value) => (Ok(value), self.lifetime),
            Err(error) if error.is_transient() => match entries.remove(key) {
                Some(Entry { answer: Ok(old), .. }) => (Ok(old), Self::RETRY_LASTING),
                _ => (Err(error), Self::RETRY_PASSING),
            },
            Err(error) => (Err(error), Self::RETRY_LASTING),
        };
        entries.retain(|_, entry| now < entry.expires + Self::KEEP_UNUSED);
        let expires = now + lifetime.min(self.lifetime);
        entries.insert(key.clone(), Entry { answer: answer.clone(), expires });
        answer
    }
}

/// Repeats the last look at the cloud, failed or not, until it is old or a write has ended since.
pub struct Pacer<T> {
    gap: Duration,
    writes: AtomicU64,
    last: tokio::sync::Mutex<Option<Look<T>>>,
}

struct Look<T> {
    seen: T,
    ended: Instant,
    writes: u64,
}

impl<T: Clone> Pacer<T> {
    pub fn new(gap: Duration) -> Self {
        Self { gap, writes: AtomicU64::new(0), last: tokio::sync::Mutex::default() }
    }

    pub async fn look(&self, read: impl Future<Output = T>) -> T {
        let mut last = self.last.lock().await;
        let writes = self.writes.load(Ordering::SeqCst);
        let current = |look: &&Look<T>| look.writes == writes && look.ended.elapsed() < self.gap;
        if let Some(look) = last.as_ref().filter(current) {
            return look.seen.clone();
        }
        let seen = read.await;
        *last = Some(Look { seen: seen.clone(), ended: Instant::now(), writes });
        seen
    }

    /// Makes the next look a fresh one, even if one is under way now.
    pub fn outdate(&self) {
        self.writes.fetch_add(1, Ordering::SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test]
    async fn an_answer_is_kept_for_its_lifetime() {
        let memo = Memo::new(HOUR);
        assert_eq!(memo.get(&"a", ready(Ok(1))).await, Ok(1));
        assert_eq!(memo.get(&"a", ready(Ok(2))).await, Ok(1));
        assert_eq!(memo.get(&"b", ready(Ok(3))).await, Ok(3));
    }

    #[tokio::test]
    async fn an_old_answer_outlasts_throttling_but_not_a_refusal() {
        let memo = Memo::new(Duration::ZERO);
        assert_eq!(memo.get(&(), ready(Ok(1))).await, Ok(1));
        assert_eq!(memo.get(&(), ready(Err(CallError::Throttled("slow".into())))).await, Ok(1));
        let denied = CallError::Denied("no".into());
        assert_eq!(memo.get(&(), ready(Err(denied.clone()))).await, Err(denied));
    }

    #[tokio::test]
    async fn a_look_that_a_write_overtook_is_not_repeated() {
        let pacer = Pacer::new(HOUR);
        let overtaken = async {
            pacer.outdate();
            "before"
        };
        assert_eq!(pacer.look(overtaken).await, "before");
        assert_eq!(pacer.look(ready("after")).await, "after");
        assert_eq!(pacer.look(ready("too soon")).await, "after");
    }
}
