//! Single requests, as plain JSON so that fields of newer servers survive a write.

use std::{error::Error, time::Duration};

use backon::Retryable;
use futures::AsyncBufRead;
use http::{Method, Request, header::CONTENT_TYPE};
use kube::Client;
use plimsoll_event::Outcome;
use plimsoll_model::{Failure, FailureClass, Kind};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::Permit;

const DEADLINE: Duration = Duration::from_secs(30);
/// Small, because a page is in memory as text and as facts at once.
pub const PAGE_ITEMS: usize = 250;
pub const LIVE_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{message} (HTTP {code})")]
    Status { code: u16, message: String },
    #[error("{0}")]
    NoAnswer(String),
    #[error("this process is no longer the leader")]
    Deposed,
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            _ => None,
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status { code: status.code, message: status.message },
            // It may quote what a credential plugin printed.
            kube::Error::Auth(_) => Self::NoAnswer("the kubeconfig gave no credentials".into()),
            error => {
                let causes = std::iter::successors(Some(&error as &dyn Error), |&e| e.source());
                Self::NoAnswer(causes.last().map(ToString::to_string).unwrap_or_default())
            }
        }
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::NoAnswer(format!("the reply makes no sense: {error}"))
    }
}

impl From<ApiError> for Outcome {
    fn from(error: ApiError) -> Self {
        let message = error.to_string();
        let failed = |class| Self::Failed { failure: Failure::new(class, &message) };
        match error {
            ApiError::Deposed | ApiError::Status { code: 404 | 409, .. } => {
                Self::Conflict { message: message.into() }
            }
            ApiError::Status { code: 429, .. } => failed(FailureClass::Throttled),
            ApiError::Status { code: ..500, .. } => failed(FailureClass::Misconfigured),
            _ => Self::Unknown { message: message.into() },
        }
    }
}

/// Objects of one kind, perhaps narrowed by a field selector.
pub struct Collection {
    pub path: String,
    pub fields: String,
}

/// One page of a list. The items stay text, so that a bad one spoils no other.
#[derive(Deserialize)]
pub struct Page<'a> {
    pub metadata: PageMeta,
    #[serde(borrow)]
    pub items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PageMeta {
    pub resource_version: String,
    #[serde(rename = "continue")]
    pub next: String,
}

/// A kind's API group and resource, as RBAC names them.
pub fn resource(kind: Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::Pod => ("", "pods"),
        Kind::Node => ("", "nodes"),
        Kind::DaemonSet => ("apps", "daemonsets"),
        Kind::ReplicaSet => ("apps", "replicasets"),
        Kind::ReplicationController => ("", "replicationcontrollers"),
        Kind::StatefulSet => ("apps", "statefulsets"),
        Kind::Job => ("batch", "jobs"),
        Kind::PodDisruptionBudget => ("policy", "poddisruptionbudgets"),
        Kind::Namespace => ("", "namespaces"),
        Kind::PersistentVolumeClaim => ("", "persistentvolumeclaims"),
        Kind::PersistentVolume => ("", "persistentvolumes"),
        Kind::StorageClass => ("storage.k8s.io", "storageclasses"),
        Kind::CsiNode => ("storage.k8s.io", "csinodes"),
        Kind::Priorities => ("", "configmaps"),
    }
}

impl Collection {
    pub fn everywhere(kind: Kind, fields: impl Into<String>) -> Self {
        let path = match resource(kind) {
            ("", plural) => format!("/api/v1/{plural}"),
            (group, plural) => format!("/apis/{group}/v1/{plural}"),
        };
        Self { path, fields: fields.into() }
    }

    pub fn named(namespace: &str, plural: &str, name: &str) -> Self {
        Self { path: in_namespace(namespace, plural), fields: format!("metadata.name={name}") }
    }

    /// The text of a [`Page`]. No resource version is named, so the read is a consistent one.
    pub async fn page(&self, client: &Client, next: &str) -> Result<String, ApiError> {
        let uri = self.uri(&[("limit", &PAGE_ITEMS.to_string()), ("continue", next)]);
        timed(client.request_text(request(Method::GET, &uri, None)?)).await
    }

    /// The changes since `version`, one to a line.
    pub async fn changes(
        &self,
        client: &Client,
        version: &str,
    ) -> Result<impl AsyncBufRead + use<>, ApiError> {
        let uri = self.uri(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
        ]);
        timed(client.request_stream(request(Method::GET, &uri, None)?)).await
    }

    fn uri(&self, parameters: &[(&str, &str)]) -> String {
        let all = parameters.iter().copied().chain([("fieldSelector", self.fields.as_str())]);
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(all.filter(|(_, value)| !value.is_empty()));
        format!("{}?{}", self.path, query.finish())
    }
}

/// The path of a collection of the core group.
pub fn in_namespace(namespace: &str, plural: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/{plural}")
}

pub async fn get(client: &Client, path: &str) -> Result<Option<Value>, ApiError> {
    match call(client, Method::GET, path, None).await {
        Err(error) if error.code() == Some(404) => Ok(None),
        found => found.map(Some),
    }
}

/// Every change to the cluster but that of the lock itself passes through here.
pub async fn write(
    client: &Client,
    permit: &Permit,
    method: Method,
    path: &str,
    body: &Value,
) -> Result<Value, ApiError> {
    if !permit.is_valid() {
        return Err(ApiError::Deposed);
    }
    call(client, method, path, Some(body)).await
}

pub async fn call(
    client: &Client,
    method: Method,
    path: &str,
    body: Option<&Value>,
) -> Result<Value, ApiError> {
    let text = timed(client.request_text(request(method, path, body)?)).await?;
    Ok(Value::Object(serde_json::from_str(&text)?))
}

/// Runs a read and a conditional write again while others get in between the two.
pub async fn retrying_conflicts<T, F>(attempt: impl Fn() -> F) -> Result<T, ApiError>
where
    F: Future<Output = Result<T, ApiError>>,
{
    let pauses = (0..10).map(|round| Duration::from_millis(fastrand::u64(0..=round * 20)));
    attempt.retry(pauses).when(|error| error.code() == Some(409)).await
}

fn request(method: Method, uri: &str, body: Option<&Value>) -> Result<Request<Vec<u8>>, ApiError> {
    let format =
        if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
    let request = Request::builder().method(method).uri(uri).header(CONTENT_TYPE, format);
    request.body(body).map_err(|error| ApiError::NoAnswer(format!("{uri:?}: {error}")))
}

async fn timed<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    match tokio::time::timeout(DEADLINE, call).await {
        Ok(answer) => Ok(answer?),
        Err(_) => Err(ApiError::NoAnswer(format!("no answer within {DEADLINE:?}"))),
    }
}
