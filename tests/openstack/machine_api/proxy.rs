//! A way to the API server that can be made to fail.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    http::{Method, header::HOST},
};
use serde_json::json;
use tempfile::NamedTempFile;
use testbed::Api;
use tokio::task::JoinSet;

use crate::{contract::Fault, support};

pub struct Proxy {
    fault: Arc<Mutex<Option<Fault>>>,
    kubeconfig: NamedTempFile,
    _server: JoinSet<()>,
}

impl Proxy {
    pub async fn start(api: &Api) -> Self {
        let (fault, client) = (Arc::new(Mutex::new(None)), api.client());
        let current = fault.clone();
        let forward = move |request: Request| async move {
            let (mut head, body) = request.into_parts();
            head.headers.remove(HOST);
            let (fault, is_write) = (*current.lock().unwrap(), head.method != Method::GET);
            let answer = async {
                let body = to_bytes(body, usize::MAX).await.unwrap();
                let answer = client.send(Request::from_parts(head, body.into())).await;
                answer.unwrap().map(Body::new)
            };
            support::with_fault(fault, is_write, answer).await
        };
        let mut server = JoinSet::new();
        let url = support::serve(Router::new().fallback(forward), &mut server).await;
        let text = json!({
            "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": url}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
        });
        let kubeconfig = NamedTempFile::new().unwrap();
        std::fs::write(&kubeconfig, text.to_string()).unwrap();
        Self { fault, kubeconfig, _server: server }
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig.path().into()
    }

    pub fn inject(&self, fault: Option<Fault>) {
        *self.fault.lock().unwrap() = fault;
    }
}
