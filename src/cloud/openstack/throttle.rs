//! Leaves a service alone for as long as its `Retry-After` asks.

use std::{collections::BTreeMap, time::Duration};

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::{Response, StatusCode, header::RETRY_AFTER};
use tokio::time::Instant;

use super::ApiError;

/// So that one wrong header cannot stop scaling for long.
const WAIT_MAX: Duration = Duration::from_secs(300);

/// Until when each service is not to be called.
#[derive(Default)]
pub struct Throttle(BTreeMap<&'static str, Instant>);

impl Throttle {
    pub fn check(&self, service: &'static str) -> Result<(), ApiError> {
        if self.0.get(service).is_none_or(|&until| Instant::now() >= until) {
            return Ok(());
        }
        let message = "the wait that its Retry-After asked for is not over".into();
        Err(ApiError::Status { service, status: StatusCode::TOO_MANY_REQUESTS, message })
    }

    pub fn note(&mut self, service: &'static str, reply: &Response) {
        let header = reply.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        if matches!(reply.status().as_u16(), 429 | 503)
            && let Some(wait) = header.and_then(wait)
        {
            self.0.insert(service, Instant::now() + wait.min(WAIT_MAX));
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
