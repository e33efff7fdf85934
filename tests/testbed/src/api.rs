//! An administrator's access to the API server, with objects as JSON.

use serde_json::{Value, json};

use crate::{objects::NAMESPACE, wait::Patience};

#[derive(Clone)]
pub struct Api(pub(crate) kube::Client);

impl Api {
    pub fn client(&self) -> kube::Client {
        self.0.clone()
    }

    /// One request. `PATCH` sends a JSON merge patch, `MERGE` a strategic merge patch, and `APPLY`
    /// a server-side apply.
    pub async fn request(
        &self,
        method: &str,
        path: &str,
        body: Option<Value>,
    ) -> Result<Value, kube::Error> {
        let (method, content_type) = match method {
            "APPLY" => ("PATCH", "application/apply-patch+yaml"),
            "MERGE" => ("PATCH", "application/strategic-merge-patch+json"),
            "PATCH" => ("PATCH", "application/merge-patch+json"),
            other => (other, "application/json"),
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(http::header::CONTENT_TYPE, content_type)
            .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default());
        self.0.request(request.expect("a valid request")).await
    }

    pub async fn create(&self, object: Value) -> Value {
        self.must("POST", &collection(&object), object).await
    }

    /// Creates a pod and turns it down, for a control plane without a scheduler.
    pub async fn create_unschedulable(&self, pod: Value) {
        let path = format!("{}/{}/status", collection(&pod), crate::objects::name(&pod));
        self.create(pod).await;
        let condition =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
        self.patch(&path, json!({"status": {"conditions": [condition]}})).await;
    }

    /// Creates or updates, by server-side apply.
    pub async fn apply(&self, object: Value) -> Value {
        let name = object["metadata"]["name"].as_str().expect("a name");
        let path = format!("{}/{name}?fieldManager=testbed&force=true", collection(&object));
        self.must("APPLY", &path, object).await
    }

    pub async fn get(&self, path: &str) -> Option<Value> {
        self.unless_gone("GET", path, None).await
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        let list = self.get(path).await.unwrap_or_else(|| panic!("there is no {path}"));
        crate::objects::items(&list["items"]).to_vec()
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        self.must("PATCH", path, patch).await
    }

    /// It is no error if the object is gone.
    pub async fn delete(&self, path: &str) {
        self.unless_gone("DELETE", path, None).await;
    }

    pub async fn scale(&self, deployment: &str, replicas: u32) {
        let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{deployment}");
        self.patch(&path, json!({"spec": {"replicas": replicas}})).await;
    }

    /// Repeats a request for as long as the server is away or starting.
    pub(crate) async fn persist(
        &self,
        method: &str,
        path: &str,
        body: Option<Value>,
    ) -> Result<Value, kube::Error> {
        let patience = Patience::new("the API server to answer");
        loop {
            match self.request(method, path, body.clone()).await {
                Err(kube::Error::Api(status)) if status.code < 429 => {
                    return Err(kube::Error::Api(status));
                }
                Err(_) => patience.pause().await,
                answer => return answer,
            }
        }
    }

    async fn must(&self, method: &str, path: &str, body: Value) -> Value {
        let answer = self.persist(method, path, Some(body)).await;
        answer.unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    async fn unless_gone(&self, method: &str, path: &str, body: Option<Value>) -> Option<Value> {
        match self.persist(method, path, body).await {
            Err(kube::Error::Api(status)) if status.code == 404 => None,
            answer => Some(answer.unwrap_or_else(|error| panic!("{method} {path}: {error}"))),
        }
    }
}

fn collection(object: &Value) -> String {
    let root = match object["apiVersion"].as_str().expect("an apiVersion") {
        "v1" => "/api/v1".to_owned(),
        version => format!("/apis/{version}"),
    };
    let kind = object["kind"].as_str().expect("a kind").to_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{root}/namespaces/{namespace}/{plural}"),
        None => format!("{root}/{plural}"),
    }
}
