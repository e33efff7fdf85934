//! How one request fails, and when it is made again.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use plimsoll_model::{Failure, FailureClass};

use crate::{
    CloudError, SetupError,
    common::with_causes,
    throttle::{NOT_OVER, Throttle},
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// Over a rate limit, or busy with another operation.
    #[error("{0}")]
    Throttled(String),
    /// The credentials are wrong or lack a permission.
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Missing(String),
    #[error("{}", .0.message)]
    Rejected(Failure),
    /// A server error, a broken connection or a malformed reply: it may have taken effect.
    #[error("{0}")]
    Broken(String),
    /// No reply in time: it may have taken effect.
    #[error("{0}")]
    TimedOut(String),
}

impl CallError {
    pub fn invalid(message: impl AsRef<str>) -> Self {
        Self::Rejected(Failure::new(FailureClass::Misconfigured, message))
    }

    /// Whether the same call may well succeed later with nothing mended.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Throttled(_) | Self::Broken(_) | Self::TimedOut(_))
    }

    /// The failure of a call that changes something.
    pub fn of_write(self) -> CloudError {
        match self {
            Self::Broken(message) | Self::TimedOut(message) => CloudError::Unknown(message),
            other => other.of_read(),
        }
    }

    /// The failure of a call that changes nothing.
    pub fn of_read(self) -> CloudError {
        let class = match &self {
            Self::Rejected(failure) => failure.class,
            Self::Throttled(_) => FailureClass::Throttled,
            Self::Broken(_) | Self::TimedOut(_) => FailureClass::Timeout,
            Self::Denied(_) | Self::Missing(_) => FailureClass::Misconfigured,
        };
        CloudError::refused(class, self.to_string())
    }

    pub fn of_setup(self) -> SetupError {
        if self.is_transient() {
            SetupError::Unreachable(self.to_string())
        } else {
            SetupError::Invalid(self.to_string())
        }
    }
}

/// Sits out a short `Retry-After`, and fails during a long one.
pub async fn await_turn(throttle: &Throttle, service: &str) -> Result<(), CallError> {
    const PATIENCE: Duration = Duration::from_secs(5);
    let Some(wait) = throttle.remaining(service) else { return Ok(()) };
    if wait > PATIENCE {
        return Err(CallError::Throttled(format!("{service}: {NOT_OVER}")));
    }
    tokio::time::sleep(wait).await;
    Ok(())
}

/// Sends a request to a service, and reads the whole reply.
pub async fn exchange(
    throttle: &Throttle,
    service: &str,
    what: &str,
    request: reqwest::RequestBuilder,
) -> Result<(http::StatusCode, bytes::Bytes), CallError> {
    await_turn(throttle, service).await?;
    let reply = async {
        let response = request.send().await?;
        throttle.note(service, &response);
        Ok((response.status(), response.bytes().await?))
    };
    reply.await.map_err(|error: reqwest::Error| {
        if error.is_timeout() {
            CallError::TimedOut(format!("{what} got no reply in time"))
        } else {
            CallError::Broken(format!("{what}: {}", with_causes(&error.without_url())))
        }
    })
}

/// A client that follows no redirect, which could take a token elsewhere or repeat a write.
pub fn http_client(timeout: Duration) -> Result<reqwest::Client, SetupError> {
    let builder = reqwest::Client::builder()
        .user_agent(concat!("plimsoll/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .timeout(timeout);
    builder.build().map_err(|error| SetupError::Invalid(with_causes(&error)))
}

/// How many times a call is made, with exponential backoff and jitter between.
#[derive(Clone, Copy, Debug)]
pub struct Attempts(pub u32);

impl Attempts {
    pub const DEFAULT: Self = Self(3);
    /// Jitter makes each pause up to twice as long.
    const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(250))
        .with_max_delay(Duration::from_secs(5))
        .with_jitter();

    /// A read that timed out is not repeated, so that a silent service holds a look up only once.
    pub async fn read<T, F>(self, call: impl Fn() -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        self.run(call, |error| matches!(error, CallError::Throttled(_) | CallError::Broken(_)))
            .await
    }

    /// Repeats a write, with the fresh read that it starts with, only when it surely had no effect.
    pub async fn write<F>(self, call: impl Fn() -> F) -> Result<(), CloudError>
    where
        F: Future<Output = Result<(), CloudError>>,
    {
        self.run(call, CloudError::is_throttled).await
    }

    pub async fn run<T, E, F>(
        self,
        call: impl Fn() -> F,
        again: impl Fn(&E) -> bool,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        let backoff = Self::BACKOFF.with_max_times(self.0.saturating_sub(1) as usize);
        call.retry(backoff).when(again).await
    }
}

/// Notices a listing whose pages would never end.
#[derive(Default)]
pub struct Pages {
    pub token: Option<String>,
    count: u32,
}

impl Pages {
    const MAX: u32 = 1000;

    /// Takes a reply's token, and says whether there is another page.
    pub fn turn(&mut self, next: Option<String>) -> Result<bool, CallError> {
        let next = next.filter(|token| !token.is_empty());
        self.count += 1;
        if next.is_some() && (next == self.token || self.count >= Self::MAX) {
            return Err(CallError::Broken("the pages of a listing do not end".into()));
        }
        self.token = next;
        Ok(self.token.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paging_ends_on_an_empty_token_and_fails_on_a_repeated_one() {
        let mut pages = Pages::default();
        assert_eq!(pages.turn(Some("a".into())), Ok(true));
        assert!(pages.turn(Some("a".into())).is_err());
        assert_eq!(pages.turn(Some(String::new())), Ok(false));
    }
}
