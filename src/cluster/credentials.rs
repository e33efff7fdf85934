//! Fetches new credentials when the API server stops taking the old ones.
//!
//! The library refreshes only those that say when they expire. An exec plug-in's token need not,
//! and a client certificate is never refreshed.

use std::{sync::Arc, time::Duration};

use http::{Request, StatusCode};
use kube::{Client, client::Body};
use parking_lot::Mutex;
use plimsoll_config::Runtime;
use tokio::time::Instant;

use super::connect::new_client;

/// So that credentials which are wrong for good do not run a plug-in for every request.
const RENEWAL_GAP: Duration = Duration::from_secs(5);

struct Session {
    runtime: Runtime,
    client: Mutex<Client>,
    renewed: Mutex<Option<Instant>>,
}

/// A client that starts as `first`, and is set up anew from `runtime` after a 401.
pub fn renewing(first: Client, runtime: &Runtime) -> Client {
    let namespace = first.default_namespace().to_owned();
    let session = Arc::new(Session {
        runtime: runtime.clone(),
        client: Mutex::new(first),
        renewed: Mutex::new(None),
    });
    let service = tower::service_fn(move |request: Request<Body>| {
        let session = session.clone();
        async move {
            let client = session.client.lock().clone();
            let response = client.send(request).await?;
            if response.status() == StatusCode::UNAUTHORIZED && session.may_renew() {
                session.renew().await;
            }
            Ok::<_, kube::Error>(response)
        }
    });
    Client::new(service, namespace)
}

impl Session {
    fn may_renew(&self) -> bool {
        let mut renewed = self.renewed.lock();
        let is_due = renewed.is_none_or(|at| at.elapsed() >= RENEWAL_GAP);
        if is_due {
            *renewed = Some(Instant::now());
        }
        is_due
    }

    async fn renew(&self) {
        match new_client(&self.runtime).await {
            Ok(client) => *self.client.lock() = client,
            Err(error) => tracing::warn!("the credentials were refused, and {error}"),
        }
    }
}
