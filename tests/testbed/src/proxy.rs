//! Stands between a client and the API server, to make the client's view of pods fall behind.

use std::path::PathBuf;

use axum::{Router, body::Body, extract::Request, response::Response};
use futures::StreamExt;
use http::{StatusCode, header};
use serde_json::json;
use tempfile::TempDir;
use tokio::{net::TcpListener, sync::watch, task::JoinSet};

use crate::{Api, port};

pub struct Proxy {
    is_held: watch::Sender<bool>,
    dir: TempDir,
    _server: JoinSet<()>,
}

impl Proxy {
    pub async fn start(api: &Api) -> Self {
        let (port, client) = (port(), api.client());
        let (is_held, gate) = watch::channel(false);
        let router = Router::new().fallback(move |request| {
            let forwarded = forward(client.clone(), gate.clone(), request);
            async { forwarded.await.ok_or(StatusCode::BAD_GATEWAY) }
        });
        let listener = TcpListener::bind(("127.0.0.1", port)).await.expect("the proxy's port");
        let mut server = JoinSet::new();
        server.spawn(async { axum::serve(listener, router).await.expect("the proxy") });
        let proxy = Self { is_held, dir: crate::scratch("proxy"), _server: server };
        let kubeconfig = json!({
            "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://127.0.0.1:{port}")}}],
            "users": [{"name": "proxy", "user": {}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
        });
        std::fs::write(proxy.kubeconfig(), kubeconfig.to_string()).expect("a kubeconfig");
        proxy
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("kubeconfig")
    }

    /// While held, watches of pods deliver nothing. Every other request goes through.
    pub fn hold_pod_watches(&self, is_held: bool) {
        self.is_held.send_replace(is_held);
    }
}

async fn forward(
    client: kube::Client,
    gate: watch::Receiver<bool>,
    request: Request,
) -> Option<Response> {
    let (mut parts, body) = request.into_parts();
    parts.headers.remove(header::HOST);
    let is_pod_watch = parts.uri.path().ends_with("/pods")
        && parts.uri.query().is_some_and(|query| query.contains("watch="));
    let body = axum::body::to_bytes(body, usize::MAX).await.ok()?.to_vec();
    let mut response = client.send(http::Request::from_parts(parts, body.into())).await.ok()?;
    response.headers_mut().remove(header::TRANSFER_ENCODING);
    Some(response.map(|body| {
        Body::from_stream(Body::new(body).into_data_stream().then(move |chunk| {
            let mut gate = gate.clone();
            async move {
                let _ = gate.wait_for(|&is_held| !(is_held && is_pod_watch)).await;
                chunk
            }
        }))
    }))
}
