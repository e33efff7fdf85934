//! Heat. A group has the stack `outer-<name>`, whose `kube_minions` is the stack `inner-<name>`.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::{Map, Value, json};

use super::{
    Cloud, Group, HeatNames, Member,
    http::{Call, reply},
};

pub fn answer(cloud: &Cloud, call: &Call) -> Response {
    let not_found = || reply(404, json!({"error": {"type": "EntityNotFound", "message": "None"}}));
    let (id, rest) = match call.path {
        ["stacks", "name", id, rest @ ..] => (id, rest),
        ["stacks", rest @ ..] => {
            let query: Vec<_> = call.query.iter().map(|(k, v)| format!("{k}={v}")).collect();
            let location = format!("/heat/stacks/name/{}?{}", rest.join("/"), query.join("&"));
            return (StatusCode::FOUND, [("Location", location)]).into_response();
        }
        _ => return not_found(),
    };
    let (level, name) = id.split_once('-').unwrap_or_default();
    let Some(group) = cloud.groups.iter().find(|group| group.name == name) else {
        return not_found();
    };
    let stack = |outputs| json!({"stack": {"id": id, "stack_name": "name", "outputs": outputs}});
    let body = match (level, rest) {
        ("outer", []) => stack(json!([])),
        ("outer", ["resources", "kube_minions"]) => {
            json!({"resource": resource("kube_minions", "UPDATE_COMPLETE", &format!("inner-{name}"))})
        }
        ("outer", ["resources"]) if call.query.get("nested_depth").is_some_and(|n| n == "2") => {
            json!({"resources": nested_servers(cloud, group)})
        }
        ("inner", []) => {
            stack(json!([{"output_key": "refs_map", "output_value": references(cloud, group)}]))
        }
        ("inner", ["resources"]) => {
            let members = group.members.iter().map(|member| member_resource(group, member));
            json!({"resources": members.collect::<Vec<_>>()})
        }
        _ => return not_found(),
    };
    reply(200, body)
}

fn resource(name: &str, status: &str, physical_id: &str) -> Value {
    json!({"resource_name": name, "resource_status": status, "physical_resource_id": physical_id})
}

fn member_resource(group: &Group, member: &Member) -> Value {
    let status = match &member.failure {
        Some(_) => "CREATE_FAILED",
        None if group.is_updating => "UPDATE_IN_PROGRESS",
        None => "CREATE_COMPLETE",
    };
    // This is the member's own stack, and not its server.
    let own_stack = format!("57ac4000-0000-4000-8000-{:0>12}", member.index);
    let mut resource = resource(&member.index, status, &own_stack);
    resource["resource_status_reason"] = json!(member.failure);
    resource
}

fn references(cloud: &Cloud, group: &Group) -> Map<String, Value> {
    let reference = |member: &Member| match &member.server {
        None => json!("kube-minion"),
        Some(id) => json!((cloud.heat_names == HeatNames::InTheMap).then_some(id)),
    };
    group.members.iter().map(|member| (member.index.clone(), reference(member))).collect()
}

fn nested_servers(cloud: &Cloud, group: &Group) -> Vec<Value> {
    let server = |member: &Member| {
        let id = member.server.as_deref().filter(|_| cloud.heat_names != HeatNames::Nowhere);
        let mut resource = resource("kube-minion-bfv", "CREATE_COMPLETE", id.unwrap_or_default());
        resource["parent_resource"] = json!(member.index);
        resource
    };
    group.members.iter().map(server).collect()
}
