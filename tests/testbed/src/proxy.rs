//! Stands between a client and the API server, to hold its view back, throttle it or refuse its token.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use http::{StatusCode, header};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{net::TcpListener, sync::watch, task::JoinSet};

use crate::{Api, lock, port};

const RETRY_AFTER: Duration = Duration::from_secs(1);

pub struct Proxy {
    is_held: watch::Sender<bool>,
    gate: Arc<Mutex<Gate>>,
    port: u16,
    dir: TempDir,
    _server: JoinSet<()>,
}

#[derive(Default)]
struct Gate {
    token: Option<String>,
    throttles: bool,
    /// The reads that were turned away and have not come again, and when that was.
    throttled: BTreeMap<String, Instant>,
    requests: Vec<String>,
    refusals: usize,
    early_retries: usize,
}

impl Gate {
    /// The answer to a request that is not to go through.
    fn refuse(&mut self, request: &Request) -> Option<Response> {
        let uri = request.uri().to_string();
        self.requests.push(uri.clone());
        let given = request.headers().get(header::AUTHORIZATION);
        let is_wrong = |token| given.is_none_or(|given| *given != format!("Bearer {token}"));
        if self.token.as_ref().is_some_and(is_wrong) {
            self.refusals += 1;
            return Some(StatusCode::UNAUTHORIZED.into_response());
        }
        if !self.throttles || request.method() != http::Method::GET {
            return None;
        }
        if let Some(at) = self.throttled.remove(&uri) {
            // Several callers may read one node at once, so only lists can tell.
            self.early_retries += usize::from(uri.contains("limit=") && at.elapsed() < RETRY_AFTER);
            return None;
        }
        self.throttled.insert(uri, Instant::now());
        // As API Priority and Fairness answers: with plain text, and the pause in a header.
        let pause = [(header::RETRY_AFTER, RETRY_AFTER.as_secs().to_string())];
        Some((StatusCode::TOO_MANY_REQUESTS, pause, "Too many requests").into_response())
    }
}

impl Proxy {
    pub async fn start(api: &Api) -> Self {
        let (port, client) = (port(), api.client());
        let (is_held, hold) = watch::channel(false);
        let gate = Arc::new(Mutex::new(Gate::default()));
        let shared = gate.clone();
        let router = Router::new().fallback(move |request| {
            let refusal = lock(&shared).refuse(&request);
            let forwarded = forward(client.clone(), hold.clone(), request);
            async {
                match refusal {
                    Some(refusal) => Ok(refusal),
                    None => forwarded.await.ok_or(StatusCode::BAD_GATEWAY),
                }
            }
        });
        let listener = TcpListener::bind(("127.0.0.1", port)).await.expect("the proxy's port");
        let mut server = JoinSet::new();
        server.spawn(async { axum::serve(listener, router).await.expect("the proxy") });
        let proxy = Self { is_held, gate, port, dir: crate::scratch("proxy"), _server: server };
        proxy.set_user(json!({}));
        proxy
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("kubeconfig")
    }

    /// Rewrites the kubeconfig with these credentials.
    pub fn set_user(&self, user: Value) {
        let server = format!("http://127.0.0.1:{}", self.port);
        let kubeconfig = json!({
            "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": server}}],
            "users": [{"name": "proxy", "user": user}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
        });
        std::fs::write(self.kubeconfig(), kubeconfig.to_string()).expect("a kubeconfig");
    }

    /// While held, watches of pods deliver nothing. Every other request goes through.
    pub fn hold_pod_watches(&self, is_held: bool) {
        self.is_held.send_replace(is_held);
    }

    /// From now on every read gets a 429, and goes through when it is made again.
    pub fn throttle_first_tries(&self) {
        lock(&self.gate).throttles = true;
    }

    /// From now on a new request gets a 401 unless it has this token.
    pub fn require_token(&self, token: &str) {
        lock(&self.gate).token = Some(token.into());
    }

    /// The path and query of every request so far.
    pub fn requests(&self) -> Vec<String> {
        lock(&self.gate).requests.clone()
    }

    /// How many requests got a 401.
    pub fn refusals(&self) -> usize {
        lock(&self.gate).refusals
    }

    /// How many pages were asked for again before their `Retry-After` had passed.
    pub fn early_retries(&self) -> usize {
        lock(&self.gate).early_retries
    }
}

async fn forward(
    client: kube::Client,
    hold: watch::Receiver<bool>,
    request: Request,
) -> Option<Response> {
    let (mut parts, body) = request.into_parts();
    parts.headers.remove(header::HOST);
    parts.headers.remove(header::AUTHORIZATION);
    let is_pod_watch = parts.uri.path().ends_with("/pods")
        && parts.uri.query().is_some_and(|query| query.contains("watch="));
    let body = axum::body::to_bytes(body, usize::MAX).await.ok()?.to_vec();
    let mut response = client.send(http::Request::from_parts(parts, body.into())).await.ok()?;
    response.headers_mut().remove(header::TRANSFER_ENCODING);
    Some(response.map(|body| {
        Body::from_stream(Body::new(body).into_data_stream().then(move |chunk| {
            let mut hold = hold.clone();
            async move {
                let _ = hold.wait_for(|&is_held| !(is_held && is_pod_watch)).await;
                chunk
            }
        }))
    }))
}
