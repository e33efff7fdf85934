//! Caches that keep a briskly polled provider within its cloud's rate limits.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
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

    pub fn clear(&self) {
        self.entries.lock().clear();
    }
}

/// The last description of each group. One that vanished with a failed read would redefine the
/// group, and what its nodes have taught would be lost.
pub struct LastKnown<K, V>(Mutex<BTreeMap<K, V>>);

impl<K, V> Default for LastKnown<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord + Clone, V: Clone> LastKnown<K, V> {
    pub fn or_last(&self, key: &K, read: Option<V>) -> Option<V> {
        let mut known = self.0.lock();
        known.extend(read.map(|value| (key.clone(), value)));
        known.get(key).cloned()
    }

    pub fn keep_only(&self, is_wanted: impl Fn(&K) -> bool) {
        self.0.lock().retain(|key, _| is_wanted(key));
    }
}

/// Repeats the last look at the cloud, failed or not, until it is old or a write has ended since.
pub struct Pacer<T> {
    gap_min: Duration,
    gap: Mutex<Duration>,
    throttled: AtomicBool,
    writes: AtomicU64,
    last: tokio::sync::Mutex<Option<Look<T>>>,
}

struct Look<T> {
    seen: T,
    ended: Instant,
    writes: u64,
}

impl<T: Clone> Pacer<T> {
    const GAP_MAX: Duration = Duration::from_secs(30);

    pub fn new(gap: Duration) -> Self {
        Self {
            gap_min: gap,
            gap: Mutex::new(gap),
            throttled: AtomicBool::new(false),
            writes: AtomicU64::new(0),
            last: tokio::sync::Mutex::default(),
        }
    }

    pub async fn look(&self, read: impl Future<Output = T>) -> T {
        let mut last = self.last.lock().await;
        let writes = self.writes.load(Ordering::SeqCst);
        let current = |look: &&Look<T>| look.writes == writes && look.ended.elapsed() < self.gap();
        if let Some(look) = last.as_ref().filter(current) {
            return look.seen.clone();
        }
        let seen = read.await;
        let before = self.gap();
        let throttled = self.throttled.swap(false, Ordering::SeqCst);
        let gap = if throttled { (before * 2).min(Self::GAP_MAX) } else { before / 2 };
        *self.gap.lock() = gap.max(self.gap_min);
        *last = Some(Look { seen: seen.clone(), ended: Instant::now(), writes });
        seen
    }

    /// How long the last look is repeated for.
    pub fn gap(&self) -> Duration {
        *self.gap.lock()
    }

    /// The gap doubles after each look that met throttling, and halves after each that did not.
    pub fn note(&self, error: &CallError) {
        self.throttled.fetch_or(matches!(error, CallError::Throttled(_)), Ordering::SeqCst);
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
