//! Single requests, as plain JSON so that fields of newer servers survive a write.

use std::{error::Error, io, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use futures::{AsyncBufRead, AsyncBufReadExt, StreamExt, TryStreamExt};
use http::{
    Method, Request, Response,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use http_body_util::BodyExt;
use kube::{Client, client::Body};
use plimsoll_event::Outcome;
use plimsoll_model::{Failure, FailureClass, Kind};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{Permit, capacity};

const DEADLINE: Duration = Duration::from_secs(30);
/// A server that asks for a longer pause is tried again after this one.
const RETRY_AFTER_MAX: Duration = Duration::from_secs(60);
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(2))
    .with_max_times(6)
    .with_jitter();
/// Small, because a page is in memory as text and as facts at once.
pub const PAGE_ITEMS: usize = 250;
pub const LIVE_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{message} (HTTP {code})")]
    Status { code: u16, message: String, retry_after: Option<Duration> },
    #[error("the reply makes no sense: {0}")]
    Senseless(String),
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

    /// Whether the server, or a proxy before it, is busy or failing for the moment.
    pub fn is_transient(&self) -> bool {
        matches!(self.code(), Some(429 | 500..))
    }

    /// The least pause before another try.
    pub fn retry_after(&self) -> Duration {
        match self {
            Self::Status { retry_after: Some(pause), .. } => RETRY_AFTER_MAX.min(*pause),
            _ => Duration::ZERO,
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                let seconds = status.details.map(|details| details.retry_after_seconds.into());
                let retry_after = seconds.map(Duration::from_secs);
                Self::Status { code: status.code, message: status.message, retry_after }
            }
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
        Self::Senseless(error.to_string())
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
        Kind::CronJob => ("batch", "cronjobs"),
        Kind::PodDisruptionBudget => ("policy", "poddisruptionbudgets"),
        Kind::Namespace | Kind::Pause => ("", "namespaces"),
        Kind::PersistentVolumeClaim => ("", "persistentvolumeclaims"),
        Kind::PersistentVolume => ("", "persistentvolumes"),
        Kind::StorageClass => ("storage.k8s.io", "storageclasses"),
        Kind::CsiNode => ("storage.k8s.io", "csinodes"),
        Kind::DeviceClass => ("resource.k8s.io", "deviceclasses"),
        Kind::ResourceSlice => ("resource.k8s.io", "resourceslices"),
        Kind::ResourceClaim => ("resource.k8s.io", "resourceclaims"),
        Kind::ResourceClaimTemplate => ("resource.k8s.io", "resourceclaimtemplates"),
        Kind::Priorities => ("", "configmaps"),
        Kind::PodTemplate => ("", "podtemplates"),
        Kind::ResourceQuota => ("", "resourcequotas"),
        Kind::CapacityBuffer => (capacity::GROUP, "capacitybuffers"),
        Kind::CapacityQuota => (capacity::GROUP, "capacityquotas"),
        Kind::ProvisioningRequest => (capacity::GROUP, "provisioningrequests"),
        Kind::CsiDriver => ("storage.k8s.io", "csidrivers"),
        Kind::CsiStorageCapacity => ("storage.k8s.io", "csistoragecapacities"),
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
        text(client, request(Method::GET, &uri, None)?).await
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
        let response = timed(send(client, request(Method::GET, &uri, None)?)).await?;
        Ok(response.into_body().into_data_stream().map_err(io::Error::other).into_async_read())
    }

    /// Whether a watch that ought to deliver at once does not. One with no resource version starts
    /// with the objects that exist, so only an empty collection may be silent.
    pub async fn is_mute(&self, client: &Client, patience: Duration) -> Result<bool, ApiError> {
        let mut lines = std::pin::pin!(self.changes(client, "").await?.lines());
        if let Ok(Some(Ok(_))) = tokio::time::timeout(patience, lines.next()).await {
            return Ok(false);
        }
        let text = self.page(client, "").await?;
        Ok(serde_json::from_str::<Page>(&text)?.items.is_some_and(|items| !items.is_empty()))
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
    match patiently(|| call(client, Method::GET, path, None)).await {
        Err(error) if error.code() == Some(404) => Ok(None),
        found => found.map(Some),
    }
}

/// For changes that can be repeated: those with a precondition, and those that set a value.
pub async fn write(
    client: &Client,
    permit: &Permit,
    method: Method,
    path: &str,
    body: &Value,
) -> Result<Value, ApiError> {
    patiently(|| write_once(client, permit, method.clone(), path, body)).await
}

/// Every change to the cluster but that of the lock itself passes through here.
pub async fn write_once(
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
    let text = text(client, request(method, path, body)?).await?;
    Ok(Value::Object(serde_json::from_str(&text)?))
}

/// Makes a request again while the server is busy, after the pause that it asks for, and after a
/// 401, which has the credentials renewed.
pub async fn patiently<T, F>(attempt: impl Fn() -> F) -> Result<T, ApiError>
where
    F: Future<Output = Result<T, ApiError>>,
{
    let retry =
        attempt.retry(RETRIES).when(|error| error.is_transient() || error.code() == Some(401));
    retry.adjust(|error, pause| Some(pause?.max(error.retry_after()))).await
}

async fn text(client: &Client, request: Request<Vec<u8>>) -> Result<String, ApiError> {
    timed(async {
        let bytes = send(client, request).await?.into_body().collect_bytes().await?;
        String::from_utf8(bytes.into()).map_err(|error| ApiError::Senseless(error.to_string()))
    })
    .await
}

/// The library's own requests drop `Retry-After`, and API Priority and Fairness says it nowhere else.
async fn send(client: &Client, request: Request<Vec<u8>>) -> Result<Response<Body>, ApiError> {
    let response = client.send(request.map(Body::from)).await?;
    let code = response.status().as_u16();
    if code < 400 {
        return Ok(response);
    }
    let seconds = response.headers().get(RETRY_AFTER).and_then(|s| s.to_str().ok()?.parse().ok());
    let body = response.into_body().collect_bytes().await?;
    let status: Value = serde_json::from_slice(&body).unwrap_or_default();
    let plain = || String::from_utf8_lossy(&body).trim().to_owned();
    let message = status["message"].as_str().map_or_else(plain, str::to_owned);
    Err(ApiError::Status { code, message, retry_after: seconds.map(Duration::from_secs) })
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

async fn timed<T>(call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    match tokio::time::timeout(DEADLINE, call).await {
        Ok(answer) => answer,
        Err(_) => Err(ApiError::NoAnswer(format!("no answer within {DEADLINE:?}"))),
    }
}
