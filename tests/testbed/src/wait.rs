//! Waits on conditions.

use std::time::{Duration, Instant};

/// Generous, because it costs time only when a test fails.
const DEADLINE: Duration = Duration::from_secs(120);
const PAUSE_MAX: Duration = Duration::from_millis(200);

/// Paces the looks of one wait: often at first, then seldom.
pub(crate) struct Patience<'a> {
    what: &'a str,
    began: Instant,
}

impl<'a> Patience<'a> {
    pub(crate) fn new(what: &'a str) -> Self {
        Self { what, began: Instant::now() }
    }

    pub(crate) async fn pause(&self) {
        let waited = self.began.elapsed();
        assert!(waited < DEADLINE, "after {DEADLINE:?}, still waiting for {}", self.what);
        tokio::time::sleep((waited / 10).clamp(Duration::from_millis(10), PAUSE_MAX)).await;
    }
}

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    until_some(what, || holds().then_some(())).await;
}

pub async fn until_some<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let patience = Patience::new(what);
    loop {
        match look() {
            Some(found) => return found,
            None => patience.pause().await,
        }
    }
}

pub async fn until_async(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let patience = Patience::new(what);
    while !holds().await {
        patience.pause().await;
    }
}

/// Fails unless the condition holds for this long.
pub async fn stays(what: &str, span: Duration, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    loop {
        assert!(holds(), "after {:?}, it is no longer so that {what}", began.elapsed());
        if began.elapsed() >= span {
            return;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
