//! Carries out the actions that go to Kubernetes.

use futures::{StreamExt, stream};
use http::Method;
use kube::Client;
use plimsoll_event::{Action, Event, Marking, Outcome, PodRef};
use plimsoll_model::{Kind, NodeName, ObjectKey, Text};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{
    Permit,
    api::{self, ApiError, Collection, LIVE_PODS, Page},
    capacity, deletion_cost, marks, read, restart,
};

/// Each request in flight has a connection of its own. Bindings are counted apart, so that
/// thousands of them do not keep the next node's hold waiting.
static ACTIONS: Semaphore = Semaphore::const_new(32);
static BINDINGS: Semaphore = Semaphore::const_new(32);
const BINDINGS_PER_NODE: usize = 16;

/// One attempt at an action. Each write first checks the permit.
pub async fn perform(client: &Client, action: &Action, permit: &Permit) -> Outcome {
    let _turn = match action {
        Action::Bind { .. } => None,
        _ => ACTIONS.acquire().await.ok(),
    };
    let hands = Hands { client, permit };
    let outcome = match action {
        Action::Mark { node, marking } => {
            api::retrying_conflicts(|| hands.mark(node, *marking)).await
        }
        Action::Label { node, key, value } => {
            api::retrying_conflicts(|| hands.label(node, key, value)).await
        }
        Action::Bind { node, pods } => hands.bind_all(node, pods).await,
        Action::Rank { pod, first, .. } => {
            api::retrying_conflicts(|| hands.rank(pod, *first)).await
        }
        Action::Report { object, uid, status } => {
            api::retrying_conflicts(|| capacity::report(client, permit, (object, uid), status))
                .await
        }
        Action::Inspect { node } => hands.inspect(node).await,
        Action::Evict { pod, grace_seconds, bypass_pdb: true, .. } => {
            hands.delete(pod, *grace_seconds).await
        }
        Action::Evict { pod, grace_seconds, .. } => hands.evict(pod, *grace_seconds).await,
        Action::Restart { pod, deployment, .. } => {
            api::retrying_conflicts(|| hands.restart(pod, deployment)).await
        }
        _ => Ok(conflict(format!("Kubernetes cannot {action}"))),
    };
    outcome.unwrap_or_else(Outcome::from)
}

fn conflict(message: impl Into<Text>) -> Outcome {
    Outcome::Conflict { message: message.into() }
}

struct Hands<'a> {
    client: &'a Client,
    permit: &'a Permit,
}

impl Hands<'_> {
    /// By update, since Cluster Autoscaler's role may not patch nodes.
    async fn mark(&self, name: &NodeName, marking: Marking) -> Result<Outcome, ApiError> {
        let path = format!("/api/v1/nodes/{name}");
        let Some(before) = api::get(self.client, &path).await? else {
            return Ok(match marking {
                Marking::Release | Marking::Untaint | Marking::SoftUntaint => Outcome::Done {},
                _ => conflict("the node is gone"),
            });
        };
        let mut node = before.clone();
        if marks::apply(&mut node, marking, jiff::Timestamp::now().as_second()).is_err() {
            return Ok(conflict("someone else has cordoned the node"));
        }
        if node != before {
            api::write(self.client, self.permit, Method::PUT, &path, &node).await?;
        }
        Ok(Outcome::Done {})
    }

    async fn label(&self, name: &NodeName, key: &str, value: &str) -> Result<Outcome, ApiError> {
        let path = format!("/api/v1/nodes/{name}");
        let Some(mut node) = api::get(self.client, &path).await? else {
            return Ok(conflict("the node is gone"));
        };
        marks::label(&mut node, key, value);
        api::write(self.client, self.permit, Method::PUT, &path, &node).await?;
        Ok(Outcome::Done {})
    }

    async fn bind_all(&self, node: &NodeName, pods: &[PodRef]) -> Result<Outcome, ApiError> {
        let bindings: Vec<_> = pods.iter().map(|pod| self.bind(node, pod)).collect();
        let answers: Vec<_> =
            stream::iter(bindings).buffer_unordered(BINDINGS_PER_NODE).collect().await;
        let some_bound = answers.iter().any(Result::is_ok);
        let missed: Vec<_> = answers.iter().flatten().flatten().cloned().collect();
        match answers.into_iter().find_map(Result::err) {
            None => Ok(missed.first().map_or(Outcome::Done {}, |first| {
                conflict(format!("{} of {} pods were not bound: {first}", missed.len(), pods.len()))
            })),
            // A refusal would claim that nothing changed.
            Some(error) if some_bound => Err(ApiError::NoAnswer(format!("done in part: {error}"))),
            Some(error) => Err(error),
        }
    }

    /// Returns why the pod was no longer ours to bind, if it was not.
    async fn bind(&self, node: &NodeName, pod: &PodRef) -> Result<Option<String>, ApiError> {
        let _turn = BINDINGS.acquire().await;
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.key.name, "uid": pod.uid},
            "target": {"kind": "Node", "name": node},
        });
        match api::patiently(|| self.post_to(pod, "binding", &binding)).await {
            Ok(_) => Ok(None),
            Err(ApiError::Status { code: 404 | 409, message, .. }) => {
                let is_there = message.ends_with(&format!("already assigned to node \"{node}\""));
                Ok((!is_there).then_some(message))
            }
            Err(error) => Err(error),
        }
    }

    /// The node first: if it shows our taint, the pods were listed after the taint was there.
    async fn inspect(&self, name: &NodeName) -> Result<Outcome, ApiError> {
        let senseless = |error: read::ConvertError| ApiError::Senseless(error.to_string());
        let node = api::get(self.client, &format!("/api/v1/nodes/{name}")).await?;
        let node = node.map(|node| read::fact(Kind::Node, &node.to_string()));
        let node = match node.transpose().map_err(senseless)? {
            Some((_, Event::NodeSeen { node })) => Some(node),
            _ => None,
        };
        let on_node =
            Collection::everywhere(Kind::Pod, format!("spec.nodeName={name},{LIVE_PODS}"));
        let mut pods = Vec::new();
        let mut next = String::new();
        loop {
            let text = api::patiently(|| on_node.page(self.client, &next)).await?;
            let page: Page = serde_json::from_str(&text)?;
            for item in page.items.unwrap_or_default() {
                if let (_, Event::PodSeen { pod }) =
                    read::fact(Kind::Pod, item.get()).map_err(senseless)?
                {
                    pods.push(pod);
                }
            }
            next = page.metadata.next;
            if next.is_empty() {
                return Ok(Outcome::Inspected { node, pods });
            }
        }
    }

    /// Tried once: by a later try the pod may be the last Ready one, which the drainer must judge.
    async fn evict(&self, pod: &PodRef, grace_seconds: u32) -> Result<Outcome, ApiError> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.key.name, "namespace": pod.key.namespace},
            "deleteOptions": {"gracePeriodSeconds": grace_seconds, "preconditions": {"uid": pod.uid}},
        });
        let Err(error) = self.post_to(pod, "eviction", &eviction).await else {
            return Ok(Outcome::Done {});
        };
        // The status alone cannot tell a pod that was replaced from a race on its budget.
        if matches!(error.code(), Some(404 | 409)) && self.find(pod).await?.is_none() {
            return Ok(Outcome::Done {});
        }
        match error {
            ApiError::Status { code: 429, message, .. } => Ok(conflict(message)),
            ApiError::Status { code: 500, message, .. }
                if message.contains("more than one PodDisruptionBudget") =>
            {
                Ok(conflict(message))
            }
            error => Err(error),
        }
    }

    async fn delete(&self, pod: &PodRef, grace_seconds: u32) -> Result<Outcome, ApiError> {
        let path = format!("{}/{}", api::in_namespace(&pod.key.namespace, "pods"), pod.key.name);
        let options =
            json!({"gracePeriodSeconds": grace_seconds, "preconditions": {"uid": pod.uid}});
        match api::write_once(self.client, self.permit, Method::DELETE, &path, &options).await {
            // A conflict means that the name is another pod's by now.
            Ok(_) | Err(ApiError::Status { code: 404 | 409, .. }) => Ok(Outcome::Done {}),
            Err(error) => Err(error),
        }
    }

    async fn restart(&self, pod: &PodRef, key: &ObjectKey) -> Result<Outcome, ApiError> {
        let path = format!("/apis/apps/v1/namespaces/{}/deployments/{}", key.namespace, key.name);
        let Some(found) = self.find(pod).await? else { return Ok(Outcome::Done {}) };
        let Some(deployment) = api::get(self.client, &path).await? else {
            return Ok(conflict(format!("deployment {key} is gone")));
        };
        match restart::patch(&deployment, &found) {
            Ok(Some(patch)) => {
                api::write(self.client, self.permit, Method::PATCH, &path, &patch).await?;
            }
            Ok(None) => {}
            Err(reason) => return Ok(conflict(format!("deployment {key} {reason}"))),
        }
        Ok(Outcome::Done {})
    }

    async fn rank(&self, pod: &PodRef, first: bool) -> Result<Outcome, ApiError> {
        let Some(found) = self.find(pod).await? else { return Ok(Outcome::Done {}) };
        let Some(patch) = deletion_cost::patch(&found, first) else {
            return Ok(conflict("someone else has set its deletion cost"));
        };
        let path = format!("{}/{}", api::in_namespace(&pod.key.namespace, "pods"), pod.key.name);
        api::write(self.client, self.permit, Method::PATCH, &path, &patch).await?;
        Ok(Outcome::Done {})
    }

    /// By a list, which needs no right that the watch does not.
    async fn find(&self, pod: &PodRef) -> Result<Option<Value>, ApiError> {
        let named = Collection::named(&pod.key.namespace, "pods", &pod.key.name);
        let text = api::patiently(|| named.page(self.client, "")).await?;
        let page: Value = serde_json::from_str(&text)?;
        Ok(Some(&page["items"][0]).filter(|found| found["metadata"]["uid"] == *pod.uid).cloned())
    }

    async fn post_to(&self, pod: &PodRef, part: &str, body: &Value) -> Result<Value, ApiError> {
        let pods = api::in_namespace(&pod.key.namespace, "pods");
        let path = format!("{pods}/{}/{part}", pod.key.name);
        api::write_once(self.client, self.permit, Method::POST, &path, body).await
    }
}
