//! A loopback HTTP server around a fake cloud, which injects the contract's faults.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use axum::{Router, extract::State};
use http::{HeaderMap, Method, StatusCode, Uri};
use plimsoll::{
    cloud::{CloudError, Provider, SetupError, Victim},
    config::Config,
    model::{Failure, GroupStatus, Node, Observation, Template},
};
use serde_json::json;
use testbed::With;
use tokio::{net::TcpListener, task::JoinHandle};

use crate::contract::Fault;

/// Long enough for a busy machine, and short enough to wait out.
pub const TIMEOUT: Duration = Duration::from_secs(8);

pub struct Request {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: String,
}

pub type Reply = (u16, String);

pub trait Service: Send + 'static {
    fn is_write(request: &Request) -> bool;

    /// A fault other than `Throttle` and `Garble` is the server's to apply.
    fn answer(&mut self, request: &Request, fault: Option<Fault>) -> Reply;

    /// The `Retry-After` that it throttles with.
    fn retry_after(&self) -> Option<&'static str>;
}

pub fn pairs(encoded: &str) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(encoded.as_bytes()).into_owned().collect()
}

type Shared<S> = Arc<Mutex<(S, Option<Fault>)>>;

pub struct Stub<S> {
    pub url: String,
    shared: Shared<S>,
    server: JoinHandle<()>,
    dir: tempfile::TempDir,
}

impl<S: Service> Stub<S> {
    pub async fn start(service: S) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::new(Mutex::new((service, None)));
        let router = Router::new().fallback(serve::<S>).with_state(shared.clone());
        let server = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { url, shared, server, dir: tempfile::tempdir().unwrap() }
    }

    pub fn with<T>(&self, action: impl FnOnce(&mut S) -> T) -> T {
        action(&mut self.shared.lock().expect("the fake accepted every request").0)
    }

    pub fn set_fault(&self, fault: Option<Fault>) {
        self.shared.lock().unwrap().1 = fault;
    }

    pub fn file(&self, name: &str, text: &str) -> PathBuf {
        let path = self.dir.path().join(name);
        std::fs::write(&path, text).unwrap();
        path
    }
}

impl<S> Drop for Stub<S> {
    fn drop(&mut self) {
        self.server.abort();
        // A fake panics at a request that it objects to, which the provider sees as a mere outage.
        let objected = self.shared.is_poisoned() && !std::thread::panicking();
        assert!(!objected, "the fake objected to a request: see its panic above");
    }
}

async fn serve<S: Service>(
    State(shared): State<Shared<S>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, HeaderMap, String) {
    let request = Request { method, uri, headers, body };
    let mut headers = HeaderMap::new();
    let reply = {
        let (service, fault) = &mut *shared.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(wait) = service.retry_after().filter(|_| *fault == Some(Fault::Throttle)) {
            headers.insert("retry-after", wait.parse().unwrap());
        }
        match (*fault, S::is_write(&request)) {
            (Some(Fault::Hang), true) => None,
            (Some(Fault::LoseReply), true) => {
                service.answer(&request, None);
                Some((502, "<html>Bad gateway</html>".into()))
            }
            (fault, _) => Some(service.answer(&request, fault)),
        }
    };
    let Some((status, body)) = reply else { return std::future::pending().await };
    (StatusCode::from_u16(status).unwrap(), headers, body)
}

/// A pod with no owner that fills most of this node, and may be evicted.
pub fn busy_pod(node: &str) -> serde_json::Value {
    let marks = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"});
    let placed = json!({"metadata": {"annotations": marks}, "spec": {"nodeName": node}});
    testbed::objects::pod(node, 3000, 1024).with(placed)
}

pub fn config(yaml: &str) -> Config {
    Config::from_yaml(yaml).unwrap()
}

/// A fresh look, in spite of the provider's pacing.
pub async fn look(provider: &dyn Provider, config: &Config) -> Observation {
    look_from(provider, config, &[]).await
}

/// A fresh look from a cluster with these nodes.
pub async fn look_from(
    provider: &dyn Provider,
    config: &Config,
    nodes: &[Arc<Node>],
) -> Observation {
    provider.reconfigure(&config.settings);
    provider.observe(nodes).await.unwrap()
}

#[track_caller]
pub fn assert_labels(template: &Template, labels: &[(&str, &str)]) {
    for &(key, value) in labels {
        assert_eq!(template.labels.get(key).map(|own| own.as_str()), Some(value), "{key}");
    }
}

/// The groups' ids, without the front of a URL.
pub fn names(seen: &Observation) -> Vec<&str> {
    seen.groups.iter().filter_map(|status| status.group.id.rsplit('/').next()).collect()
}

pub fn named<'a>(seen: &'a Observation, name: &str) -> &'a GroupStatus {
    let index = names(seen).iter().position(|own| *own == name);
    &seen.groups[index.unwrap_or_else(|| panic!("no {name} in {seen:?}"))]
}

pub fn victims(status: &GroupStatus) -> Vec<Victim> {
    status.machines.iter().map(|one| Victim { machine: one.id.clone(), node: None }).collect()
}

#[track_caller]
pub fn refusal(result: Result<(), CloudError>) -> Failure {
    match result {
        Err(CloudError::Refused(failure)) => failure,
        other => panic!("not refused: {other:?}"),
    }
}

#[track_caller]
pub fn assert_conflict(result: Result<(), CloudError>) {
    assert!(matches!(result, Err(CloudError::Conflict(_))), "{result:?}");
}

#[track_caller]
pub fn assert_invalid(result: Result<Arc<dyn Provider>, SetupError>, cause: &str) {
    match result.map(drop) {
        Err(SetupError::Invalid(message)) => assert!(message.contains(cause), "{message}"),
        other => panic!("not refused for {cause}: {other:?}"),
    }
}
