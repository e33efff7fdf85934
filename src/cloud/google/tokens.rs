//! Access tokens, from credentials that are built anew when they are refused.

use std::time::Duration;

use google_cloud_auth::credentials::{CacheableResource, Credentials};
use http::{Extensions, HeaderMap};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{SetupError, common::with_causes, support::CallError};

const RENEWAL_GAP: Duration = Duration::from_secs(60);

pub type CredentialSource = Box<dyn Fn() -> Result<Credentials, SetupError> + Send + Sync>;

pub struct Tokens {
    source: CredentialSource,
    /// With the time of their last renewal.
    credentials: Mutex<(Credentials, Option<Instant>)>,
    timeout: Duration,
}

impl Tokens {
    pub fn new(source: CredentialSource, timeout: Duration) -> Result<Self, SetupError> {
        Ok(Self { credentials: Mutex::new((source()?, None)), source, timeout })
    }

    pub async fn headers(&self) -> Result<HeaderMap, CallError> {
        match self.fetch().await {
            // Google's library never asks again after a refusal.
            Err(CallError::Denied(_)) => {
                self.renew();
                self.fetch().await
            }
            other => other,
        }
    }

    /// This also reads a key file that has been rotated.
    pub fn renew(&self) {
        let (credentials, renewed) = &mut *self.credentials.lock();
        if renewed.is_some_and(|at| at.elapsed() < RENEWAL_GAP) {
            return;
        }
        *renewed = Some(Instant::now());
        match (self.source)() {
            Ok(fresh) => *credentials = fresh,
            Err(error) => tracing::warn!(%error, "cannot renew Google's credentials"),
        }
    }

    async fn fetch(&self) -> Result<HeaderMap, CallError> {
        let credentials = self.credentials.lock().0.clone();
        let headers = tokio::time::timeout(self.timeout, credentials.headers(Extensions::new()));
        let failed = |why: &str| format!("no Google access token: {why}");
        match headers.await {
            Ok(Ok(CacheableResource::New { data, .. })) => Ok(data),
            Ok(Ok(CacheableResource::NotModified)) => {
                Err(CallError::Broken(failed("none was given")))
            }
            Ok(Err(error)) if error.is_transient() => {
                Err(CallError::Broken(failed(&with_causes(&error))))
            }
            Ok(Err(error)) => Err(CallError::Denied(failed(&with_causes(&error)))),
            Err(_) => Err(CallError::TimedOut(failed("none came in time"))),
        }
    }
}
