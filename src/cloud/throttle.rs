//! Remembers how long a service's `Retry-After` asked to be left alone.

use std::{collections::BTreeMap, time::Duration};

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use parking_lot::Mutex;
use reqwest::{Response, header::RETRY_AFTER};
use tokio::time::Instant;

/// So that one wrong header cannot stop scaling for long.
pub const WAIT_MAX: Duration = Duration::from_secs(300);
pub const NOT_OVER: &str = "the wait that its Retry-After asked for is not over";

/// Until when each service is not to be called.
#[derive(Default)]
pub struct Throttle(Mutex<BTreeMap<String, Instant>>);

impl Throttle {
    pub fn remaining(&self, service: &str) -> Option<Duration> {
        self.0.lock().get(service)?.checked_duration_since(Instant::now())
    }

    pub fn note(&self, service: &str, reply: &Response) {
        let header = reply.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        self.note_header(service, header.filter(|_| !reply.status().is_success()));
    }

    /// `header` is that of a refusal.
    pub fn note_header(&self, service: &str, header: Option<&str>) {
        if let Some(wait) = header.and_then(wait) {
            self.0.lock().insert(service.into(), Instant::now() + wait.min(WAIT_MAX));
        }
    }
}

/// The header holds seconds or a date.
fn wait(header: &str) -> Option<Duration> {
    header.parse().map(Duration::from_secs).ok().or_else(|| {
        let until = DateTimeParser::new().parse_timestamp(header).ok()?;
        until.duration_since(Timestamp::now()).try_into().ok()
    })
}
