//! Asks the API server what we may do, so that no request has to be refused to find out.

use futures::future::try_join_all;
use http::Method;
use kube::Client;
use plimsoll_model::{Kind, Rights};
use serde_json::{Value, json};

use super::api::{self, ApiError};

pub async fn review(client: &Client, serves_requests: bool) -> Result<Rights, ApiError> {
    let listing = |kind| {
        let (group, resource) = api::resource(kind);
        json!({"verb": "list", "group": group, "resource": resource})
    };
    let binding = json!({"verb": "create", "resource": "pods", "subresource": "binding"});
    let deployments = |verb| json!({"verb": verb, "group": "apps", "resource": "deployments"});
    // Whoever binds must see every rule that the scheduler sees.
    let bind = [binding, listing(Kind::CsiNode), listing(Kind::Namespace)];
    let nodes = |verb| json!({"verb": verb, "resource": "nodes"});
    let eviction = json!({"verb": "create", "resource": "pods", "subresource": "eviction"});
    let (group, resource) = api::resource(Kind::ProvisioningRequest);
    let answer = [("get", ""), ("update", "status")].map(|(verb, subresource)| {
        json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource})
    });
    Ok(Rights {
        cannot_answer_requests: serves_requests && !all_allowed(client, &answer).await?,
        patch_pods: all_allowed(client, &[json!({"verb": "patch", "resource": "pods"})]).await?,
        delete_pods: all_allowed(client, &[json!({"verb": "delete", "resource": "pods"})]).await?,
        cannot_taint: !all_allowed(client, &[nodes("get"), nodes("update")]).await?,
        cannot_evict: !all_allowed(client, &[eviction]).await?,
        bind_pods: all_allowed(client, &bind).await?,
        restart_deployments: all_allowed(client, &[deployments("get"), deployments("patch")])
            .await?,
        ..Rights::default()
    })
}

pub async fn may_follow(client: &Client, kind: Kind) -> Result<bool, ApiError> {
    let (group, resource) = api::resource(kind);
    let request = |verb| json!({"verb": verb, "group": group, "resource": resource});
    all_allowed(client, &["list", "watch"].map(request)).await
}

pub async fn all_allowed(client: &Client, requests: &[Value]) -> Result<bool, ApiError> {
    let answers = try_join_all(requests.iter().map(|request| allowed(client, request))).await?;
    Ok(!answers.contains(&false))
}

async fn allowed(client: &Client, request: &Value) -> Result<bool, ApiError> {
    let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    let review = json!({"spec": {"resourceAttributes": request}});
    let answer = api::patiently(|| api::call(client, Method::POST, path, Some(&review))).await?;
    Ok(answer["status"]["allowed"] == true)
}

pub fn log(rights: Rights, before: Option<Rights>) {
    match rights.bind_pods {
        same if before.is_some_and(|before| before.bind_pods == same) => {}
        true => tracing::info!("pods may be bound, so the pod pinner is available"),
        false => tracing::warn!(
            "the pod pinner is off: it needs create on pods/binding, \
             and list on csinodes and namespaces"
        ),
    }
    if let Some(obstacle) = rights.drain_obstacle(true) {
        tracing::warn!("{obstacle}");
    }
    if !rights.patch_pods {
        tracing::info!("scale-in will not be steered: pod_deletion_cost needs patch on pods");
    }
    if !rights.restart_deployments {
        tracing::info!("no Deployment will be rolled: that needs get and patch on deployments");
    }
}
