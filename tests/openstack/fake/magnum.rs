//! Magnum 20, which still has the Heat driver.

use axum::response::Response;
use serde_json::{Value, json};
use testbed::With;

use super::{
    CLUSTER, Cloud, Driver, Group, Resize,
    http::{Call, reply},
};

fn error(status: u16, detail: &str) -> Response {
    reply(status, json!({"errors": [{"status": status, "title": "Cut short", "detail": detail}]}))
}

pub fn versions(cloud: &Cloud) -> Response {
    reply(200, json!({"versions": [{"id": "v1", "max_version": format!("1.{}", cloud.max_minor)}]}))
}

pub fn answer(cloud: &mut Cloud, call: &Call) -> Response {
    let minor = call.version.strip_prefix("container-infra 1.").map_or(1, |n| n.parse().unwrap());
    if !(9..=cloud.max_minor).contains(&minor) {
        return error(406, "Not acceptable");
    }
    match (call.method, call.path) {
        ("GET", ["clusters", "demo" | CLUSTER]) => {
            let Cloud { cluster_status: status, cluster_labels: labels, .. } = &*cloud;
            let stack = cloud.stack_id();
            let cluster =
                json!({"uuid": CLUSTER, "status": status, "stack_id": stack, "labels": labels});
            reply(200, cluster.with(json!({"cluster_template_id": "t1"})))
        }
        ("GET", ["clustertemplates", "t1"]) => reply(200, json!({"labels": cloud.template_labels})),
        ("GET", ["clusters", CLUSTER, "nodegroups"]) => {
            let false_bounds = json!({"min_node_count": 0, "max_node_count": null});
            let summary = |group| detail(cloud, group).with(false_bounds.clone());
            let all: Vec<_> = cloud.groups.iter().map(summary).collect();
            let page = call.page(&all, "uuid");
            let next = (page.len() == 2).then_some("http://magnum.invalid/next");
            reply(200, json!({"nodegroups": page, "next": next}))
        }
        ("GET", ["clusters", CLUSTER, "nodegroups", id]) => {
            match cloud.groups.iter().find(|group| group.uuid == *id || group.name == *id) {
                Some(group) => reply(200, detail(cloud, group)),
                None => error(404, "The nodegroup could not be found."),
            }
        }
        ("POST", ["clusters", CLUSTER, "actions", "resize"]) => resize(cloud, &call.body, minor),
        _ => error(404, "The resource could not be found."),
    }
}

fn detail(cloud: &Cloud, group: &Group) -> Value {
    let status = match &group.failure {
        _ if group.is_updating => "UPDATE_IN_PROGRESS",
        Some(_) => "UPDATE_FAILED",
        None => "UPDATE_COMPLETE",
    };
    json!({
        "uuid": group.uuid,
        "name": group.name,
        "role": group.role,
        "flavor_id": "m1.medium",
        "node_count": group.count,
        "min_node_count": group.min,
        "max_node_count": group.max,
        "status": status,
        "status_reason": group.failure,
        "labels": {"availability_zone": "az1", "kube_tag": "v1.27.4"},
        "stack_id": (cloud.driver == Driver::Heat).then(|| format!("outer-{}", group.name)),
    })
}

fn resize(cloud: &mut Cloud, body: &Value, minor: u32) -> Response {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Request {
        nodegroup: String,
        node_count: u32,
        nodes_to_remove: Vec<String>,
    }
    let Ok(Request { nodegroup, node_count: count, nodes_to_remove: names }) =
        serde_json::from_value(body.clone())
    else {
        return error(400, "Invalid input.");
    };
    if cloud.refuses_while_busy && cloud.groups.iter().any(|group| group.is_updating) {
        return error(
            400,
            "Resizing a cluster when status is \"UPDATE_IN_PROGRESS\" is not supported.",
        );
    }
    let Some(group) = cloud.groups.iter_mut().find(|group| group.uuid == nodegroup) else {
        return error(404, "The nodegroup could not be found.");
    };
    if !(group.min..=group.max.unwrap_or(u32::MAX)).contains(&count) || (count == 0 && minor < 10) {
        return error(400, "Resizing outside the allowed range is not permitted.");
    }
    cloud.resizes.push(Resize { group: group.name.clone(), count, names: names.clone() });
    let with_provider_id = group.members.iter().filter(|member| member.failure.is_none()).count();
    let is_unfinished = with_provider_id < group.members.len().max(group.count as usize);
    if cloud.driver == Driver::ClusterApi && !names.is_empty() && is_unfinished {
        (group.is_updating, group.failure) = (false, Some("'providerID'".into()));
    } else if !cloud.drops_resizes && cloud.cluster_status.starts_with("UPDATE") {
        group.resize(count, names);
    }
    reply(202, json!({ "uuid": CLUSTER }))
}
