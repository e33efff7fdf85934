//! Nova, at microversion 2.64.

use axum::response::Response;
use serde_json::{Value, json};

use super::{
    Cloud, FLAVORS, Server,
    http::{Call, reply},
};

pub fn answer(cloud: &Cloud, call: &Call) -> Response {
    let paged = |kind: &str, all: Vec<Value>| {
        let page = call.page(&all, "id");
        let mut body = json!({ kind: page });
        if page.len() == 2 {
            body[format!("{kind}_links")] = json!([{"rel": "next", "href": "http://nova.invalid"}]);
        }
        body
    };
    let body = match (call.method, call.path) {
        _ if call.version != "compute 2.64" => return reply(406, Value::Null),
        ("GET", ["flavors", "detail"]) => {
            let flavors = FLAVORS.map(|(id, name, cores, gib, disk)| {
                json!({"id": id, "name": name, "vcpus": cores, "ram": gib * 1024, "disk": disk})
            });
            paged("flavors", flavors.into())
        }
        ("GET", ["servers", "detail"]) => {
            let listed = cloud.servers.iter().filter(|(id, _)| !cloud.unlisted.contains(id));
            paged("servers", listed.map(|(id, server)| detail(cloud, id, server)).collect())
        }
        ("GET", ["servers", id]) if cloud.servers.contains_key(*id) => {
            json!({"server": detail(cloud, id, &cloud.servers[*id])})
        }
        ("GET", ["limits"]) => {
            let shown = |max: usize| if cloud.hides_quota { -1 } else { max as i64 };
            let other = |max: i64| if cloud.registers_only_servers { 0 } else { max };
            json!({"limits": {"absolute": {
                "maxTotalInstances": shown(cloud.instances_max),
                "totalInstancesUsed": cloud.servers.len(),
                "maxTotalCores": other(-1),
                "totalCoresUsed": cloud.servers.len() * 4,
                "maxTotalRAMSize": other(-1),
                "totalRAMUsed": cloud.servers.len() * 8192,
                "maxServerGroupMembers": other(shown(cloud.members_max)),
            }}})
        }
        ("GET", ["os-server-groups"]) => {
            let groups = cloud.server_groups.iter().map(|group| {
                let members = cloud.members_of(&group.id);
                json!({"id": group.id, "name": group.name, "policy": group.policy, "members": members})
            });
            json!({"server_groups": groups.collect::<Vec<_>>()})
        }
        _ => return reply(404, json!({"itemNotFound": {"code": 404, "message": "Not found."}})),
    };
    reply(200, body)
}

fn detail(cloud: &Cloud, id: &str, server: &Server) -> Value {
    let image = if cloud.boots_from_volume { json!("") } else { json!({"id": "fedora"}) };
    match &server.fault {
        None => json!({"id": id, "name": server.name, "status": "ACTIVE", "image": image}),
        Some(message) => {
            let fault = json!({"code": 500, "message": message});
            json!({"id": id, "name": server.name, "status": "ERROR", "fault": fault})
        }
    }
}
