//! One set of credentials for every service, found anew when it expires or is refused.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, SystemTime},
};

use aws_config::{BehaviorVersion, Region};
use aws_credential_types::{
    Credentials,
    provider::{self, ProvideCredentials, SharedCredentialsProvider, error::CredentialsError},
};
use tokio::time::{Instant, timeout};

use crate::support::CallError;

/// Of credentials that state no expiry, such as a file's.
const LIFETIME: Duration = Duration::from_secs(15 * 60);
const MARGIN: Duration = Duration::from_secs(60);
/// So that credentials which are wrong for good do not assume a role for every request.
const RENEWAL_GAP: Duration = Duration::from_secs(5);

/// The SDK's chain, built for each use: one that is kept never reads its files again.
#[derive(Debug)]
pub struct FreshChain(pub Option<Region>);

impl ProvideCredentials for FreshChain {
    fn provide_credentials<'a>(&'a self) -> provider::future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        provider::future::ProvideCredentials::new(async {
            let loader = aws_config::defaults(BehaviorVersion::latest()).region(self.0.clone());
            let chain = loader.load().await.credentials_provider();
            chain.ok_or_else(CredentialsError::not_loaded_no_source)?.provide_credentials().await
        })
    }
}

#[derive(Clone, Debug)]
pub struct Keys(Arc<Cache>);

#[derive(Debug)]
struct Cache {
    source: SharedCredentialsProvider,
    held: tokio::sync::Mutex<Option<Held>>,
    is_refused: AtomicBool,
}

#[derive(Debug)]
struct Held {
    credentials: Credentials,
    found: Instant,
}

impl Keys {
    pub fn new(source: SharedCredentialsProvider) -> Self {
        Self(Arc::new(Cache { source, held: Default::default(), is_refused: false.into() }))
    }

    pub async fn get(&self) -> provider::Result {
        let Cache { source, held, is_refused } = &*self.0;
        let mut held = held.lock().await;
        if let Some(Held { credentials, found }) = &*held {
            let is_stale = is_refused.load(Ordering::SeqCst)
                || credentials.expiry().map_or(found.elapsed() > LIFETIME, |expiry| {
                    expiry < SystemTime::now() + MARGIN
                });
            if !is_stale || found.elapsed() < RENEWAL_GAP {
                return Ok(credentials.clone());
            }
        }
        let fresh = timeout(MARGIN, source.provide_credentials()).await;
        let credentials = fresh.map_err(|_| CredentialsError::provider_timed_out(MARGIN))??;
        is_refused.store(false, Ordering::SeqCst);
        *held = Some(Held { credentials: credentials.clone(), found: Instant::now() });
        Ok(credentials)
    }

    /// Takes note of a call's failure. A missing permission says nothing against the keys.
    pub fn note(&self, error: &CallError) {
        const CODES: [&str; 4] =
            ["InvalidClientTokenId", "ExpiredToken", "AuthFailure", "Signature"];
        let message = error.to_string();
        if CODES.iter().any(|code| message.contains(code)) {
            self.0.is_refused.store(true, Ordering::SeqCst);
        }
    }
}

impl ProvideCredentials for Keys {
    fn provide_credentials<'a>(&'a self) -> provider::future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        provider::future::ProvideCredentials::new(self.get())
    }
}
