//! GKE, Compute Engine and Google's token service. Each request and each successful reply is checked
//! against the API descriptions; the behaviour is our reading of the documentation.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use testbed::objects::{items, text};

use super::description::{Call, Descriptions};
use crate::{
    contract::Fault,
    stub::{Reply, Request, Service, pairs},
};

pub const PROJECT: &str = "https://www.googleapis.com/compute/v1/projects/shop";
pub const ZONES: [&str; 2] = ["europe-west1-b", "europe-west1-c"];

pub struct Project {
    descriptions: &'static Descriptions,
    /// Without its pools.
    pub cluster: Value,
    pub pools: BTreeMap<String, Value>,
    /// By name, which is unique over the zones here.
    pub migs: BTreeMap<String, Mig>,
    /// The properties of the one instance template.
    pub template: Value,
    /// The last two parts of each method's id.
    pub calls: Vec<String>,
    /// A call, a part of its path, and the error that it gets each time.
    pub refusal: Option<(&'static str, &'static str, u16, Value)>,
    /// The next operation has no effect, and ends with this error.
    pub operation_error: Option<Value>,
    /// Instances that someone else adds just before our next write to a group.
    pub surge: usize,
    /// The link of each preempted instance, and when that was.
    pub preemptions: Vec<(String, jiff::Timestamp)>,
    /// How many more requests for a token are refused.
    pub token_refusals: u32,
    pub retry_after: Option<&'static str>,
    /// Compute Engine's part of the Billing Catalog.
    pub skus: Vec<Value>,
    /// How often each operation is still to be polled, and its error.
    operations: Vec<(u32, Option<Value>)>,
}

#[derive(Default)]
pub struct Mig {
    pub zone: String,
    /// Oldest first.
    pub instances: Vec<Instance>,
    /// The code with which launches fail.
    pub failure: Option<&'static str>,
    pub autoscaled: bool,
    /// How far the target is above the instances.
    pub unnamed: usize,
    /// Tells its instance template from its earlier ones.
    pub template: u32,
    /// A second instance template, which a tenth of the instances are to have.
    pub canary: Option<u32>,
    pub is_proactive: bool,
    created: u32,
}

pub struct Instance {
    pub name: String,
    pub action: &'static str,
    error: Option<&'static str>,
    pub template: u32,
}

impl Mig {
    fn members(&mut self) -> impl Iterator<Item = &mut Instance> {
        self.instances.iter_mut().filter(|instance| instance.action != "DELETING")
    }

    pub fn target(&self) -> usize {
        self.instances.iter().filter(|instance| instance.action != "DELETING").count()
            + self.unnamed
    }

    /// A shrink takes the oldest.
    pub fn resize(&mut self, name: &str, size: usize) {
        self.unnamed = 0;
        let excess = self.target().saturating_sub(size);
        self.members().take(excess).for_each(|instance| instance.action = "DELETING");
        while self.target() < size {
            self.created += 1;
            let name = format!("{name}-{:03}", self.created);
            self.instances.push(Instance {
                name,
                action: "CREATING",
                error: None,
                template: self.template,
            });
        }
    }

    fn settle(&mut self) {
        self.instances.retain(|instance| instance.action != "DELETING");
        for instance in self.instances.iter_mut().filter(|instance| instance.action == "CREATING") {
            instance.error = self.failure;
            instance.action = if self.failure.is_some() { "CREATING" } else { "NONE" };
        }
    }

    fn json(&self, name: &str) -> Value {
        let count = |action| self.instances.iter().filter(|one| one.action == action).count();
        let mut status = json!({"isStable": count("NONE") == self.instances.len()});
        if self.autoscaled {
            status["autoscaler"] = format!("{PROJECT}/zones/{}/autoscalers/a", self.zone).into();
        }
        let link = |template| format!("{PROJECT}/global/instanceTemplates/t{template}");
        let mut versions = vec![json!({"instanceTemplate": link(self.template)})];
        let canary = |own| json!({"instanceTemplate": link(own), "targetSize": {"percent": 10}});
        versions.extend(self.canary.map(canary));
        let is_current =
            |one: &Instance| one.template == self.template || Some(one.template) == self.canary;
        status["versionTarget"] = json!({"isReached": self.instances.iter().all(is_current)});
        json!({
            "name": name,
            "baseInstanceName": name,
            "targetSize": self.target(),
            "instanceTemplate": link(self.template),
            "versions": versions,
            "updatePolicy": {"type": if self.is_proactive { "PROACTIVE" } else { "OPPORTUNISTIC" }},
            "currentActions": {"none": count("NONE"), "creating": count("CREATING"), "deleting": count("DELETING"), "recreating": count("RECREATING")},
            "status": status,
        })
    }

    fn instance_json(&self, Instance { name, action, error, template }: &Instance) -> Value {
        let link = format!("{PROJECT}/zones/{}/instances/{name}", self.zone);
        let mut instance = json!({"name": name, "instance": link, "currentAction": action});
        if *action != "DELETING" {
            // With the project's number, where the group has its name.
            let link = format!("projects/1234/global/instanceTemplates/t{template}");
            instance["version"] = json!({"instanceTemplate": link});
        }
        if *action == "NONE" {
            instance["instanceStatus"] = "RUNNING".into();
        }
        if *action == "RECREATING" {
            instance["instanceStatus"] = "STOPPING".into();
        }
        if let Some(code) = error {
            instance["lastAttempt"] =
                json!({"errors": {"errors": [{"code": code, "message": "No"}]}});
        }
        instance
    }
}

fn machine_types() -> Vec<Value> {
    let plain =
        |name, cpus, gib: u32| json!({"name": name, "guestCpus": cpus, "memoryMb": gib * 1024});
    let mut types = vec![
        plain("e2-medium", 2, 4),
        plain("g2-standard-4", 4, 16),
        plain("t2a-standard-4", 4, 16),
        plain("e2-standard-4", 4, 16),
        plain("n2-highmem-8", 8, 64),
        plain("m1-ultramem-40", 40, 961),
        plain("ct5lp-hightpu-4t", 112, 192),
    ];
    types[0]["isSharedCpu"] = true.into();
    types[1]["accelerators"] =
        json!([{"guestAcceleratorType": "nvidia-l4", "guestAcceleratorCount": 1}]);
    types[2]["architecture"] = "ARM64".into();
    types
}

fn machine_type(name: &str) -> Option<Value> {
    let Some((cpus, memory)) =
        name.strip_prefix("e2-custom-").and_then(|rest| rest.split_once('-'))
    else {
        return machine_types().into_iter().find(|machine| machine["name"] == name);
    };
    let (cpus, memory): (u32, u32) = (cpus.parse().ok()?, memory.parse().ok()?);
    Some(json!({"name": name, "guestCpus": cpus, "memoryMb": memory}))
}

/// Pages are short, and an empty list is left out, as Google does.
fn page(mut reply: Value, key: &str, all: &[Value], query: &BTreeMap<String, String>) -> Value {
    let start = query.get("pageToken").map_or(0, |token| token.parse().unwrap());
    let end = all.len().min(start + 3);
    if start < end {
        reply[key] = all[start..end].into();
    }
    if end < all.len() {
        reply["nextPageToken"] = end.to_string().into();
    }
    reply
}

impl Project {
    pub fn new(descriptions: &'static Descriptions) -> Self {
        Self {
            descriptions,
            cluster: json!({"name": "main", "locations": ZONES}),
            pools: BTreeMap::new(),
            migs: BTreeMap::new(),
            template: json!({"machineType": "e2-standard-4"}),
            calls: vec![],
            refusal: None,
            operation_error: None,
            surge: 0,
            preemptions: vec![],
            token_refusals: 0,
            retry_after: None,
            skus: vec![],
            operations: vec![],
        }
    }

    pub fn add_mig(&mut self, name: &str, zone: &str) -> &mut Mig {
        self.migs.entry(name.into()).or_insert(Mig { zone: zone.into(), ..Mig::default() })
    }

    /// Gives it a group for each of its `locations`, named like `pool-b`.
    pub fn add_pool(&mut self, mut pool: Value) {
        let name = text(&pool["name"]).to_owned();
        let link = |zone: &Value| {
            let (zone, group) =
                (text(zone), format!("{name}-{}", text(zone).rsplit('-').next().unwrap()));
            self.add_mig(&group, zone);
            format!("{PROJECT}/zones/{zone}/instanceGroupManagers/{group}")
        };
        pool["instanceGroupUrls"] = items(&pool["locations"]).iter().map(link).collect();
        pool["status"] = "RUNNING".into();
        self.pools.insert(name, pool);
    }

    pub fn mig(&mut self, name: &str) -> &mut Mig {
        self.migs.get_mut(name).unwrap()
    }

    pub fn pool(&mut self, name: &str) -> &mut Value {
        self.pools.get_mut(name).unwrap()
    }

    pub fn settle(&mut self) {
        self.migs.values_mut().for_each(Mig::settle);
    }

    pub fn has_open_operations(&self) -> bool {
        self.operations.iter().any(|(polls, _)| *polls > 0)
    }

    /// `None` is a resource that does not exist.
    fn read(
        &mut self,
        name: &str,
        path: &[String],
        query: &BTreeMap<String, String>,
    ) -> Option<Value> {
        let last = path.last()?;
        let mig = self.migs.get(last).filter(|mig| mig.zone == path[1]);
        Some(match name {
            "clusters.get" => {
                assert_eq!(path, ["shop", "europe-west1", "main"]);
                let mut cluster = self.cluster.clone();
                cluster["nodePools"] = self.pools.values().cloned().collect();
                cluster
            }
            "instanceGroupManagers.get" => mig?.json(last),
            "instanceGroupManagers.list" => {
                let own = self.migs.iter().filter(|(_, mig)| mig.zone == *last);
                let own: Vec<_> = own.map(|(name, mig)| mig.json(name)).collect();
                page(json!({"kind": "compute#instanceGroupManagerList"}), "items", &own, query)
            }
            "instanceGroupManagers.listManagedInstances" => {
                let mig = mig?;
                let all: Vec<_> = mig.instances.iter().map(|one| mig.instance_json(one)).collect();
                page(json!({}), "managedInstances", &all, query)
            }
            "machineTypes.get" => machine_type(last)?,
            "machineTypes.list" => {
                page(json!({"kind": "compute#machineTypeList"}), "items", &machine_types(), query)
            }
            "instanceTemplates.get" => json!({"properties": self.template}),
            "regions.get" => json!({"zones": ZONES.map(|zone| format!("{PROJECT}/zones/{zone}"))}),
            "zoneOperations.list" => {
                let filter = &query["filter"];
                assert!(filter.contains(r#"(operationType = "compute.instances.preempted")"#));
                let named = |link: &str| filter.contains(&format!(r#"(targetLink = "{link}")"#));
                let found = self.preemptions.iter().filter(|(link, _)| named(link));
                let found = found.map(|(link, time)| {
                    // Compute Engine writes its times with the offset of California.
                    let time = time.display_with_offset(jiff::tz::offset(-8)).to_string();
                    json!({"operationType": "compute.instances.preempted", "targetLink": link, "insertTime": time})
                });
                page(
                    json!({"kind": "compute#operationList"}),
                    "items",
                    &found.collect::<Vec<_>>(),
                    query,
                )
            }
            "zoneOperations.get" | "operations.get" => {
                let (polls, error) = self.operations.get_mut(last.parse::<usize>().ok()?)?;
                *polls = polls.saturating_sub(1);
                let mut operation =
                    json!({"name": last, "status": if *polls > 0 { "RUNNING" } else { "DONE" }});
                if let (0, Some(error)) = (polls, error) {
                    operation["error"] = error.clone();
                }
                operation
            }
            other => panic!("unexpected call {other}"),
        })
    }

    fn write(
        &mut self,
        name: &str,
        last: &str,
        query: &BTreeMap<String, String>,
        body: &Value,
    ) -> Option<Value> {
        let error = self.operation_error.take();
        if let Some(mig) = self.migs.get_mut(last).filter(|_| self.surge > 0) {
            mig.resize(last, mig.target() + std::mem::take(&mut self.surge));
        }
        match name {
            _ if error.is_some() => {}
            "instanceGroupManagers.createInstances" => {
                let mig = self.migs.get_mut(last)?;
                for name in items(&body["instances"]).iter().map(|one| text(&one["name"])) {
                    assert!(name.starts_with(&format!("{last}-")) && name.len() <= 63, "{name}");
                    assert!(name.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-')));
                    mig.instances.push(Instance {
                        name: name.into(),
                        action: "CREATING",
                        error: None,
                        template: mig.template,
                    });
                }
            }
            "instanceGroupManagers.resize" => {
                self.migs.get_mut(last)?.resize(last, query["size"].parse().unwrap())
            }
            "instanceGroupManagers.deleteInstances" => {
                assert_eq!(body["skipInstancesOnValidationError"], true);
                let mig = self.migs.get_mut(last)?;
                let home = format!("zones/{}/instances", mig.zone);
                for instance in mig.members() {
                    if items(&body["instances"])
                        .contains(&format!("{home}/{}", instance.name).into())
                    {
                        instance.action = "DELETING";
                    }
                }
            }
            "nodePools.create" => {
                assert!(!self.pools.contains_key(text(&body["nodePool"]["name"])));
                self.add_pool(body["nodePool"].clone());
            }
            "nodePools.delete" => {
                for link in items(&self.pools.remove(last)?["instanceGroupUrls"]) {
                    self.migs.remove(text(link).rsplit('/').next()?);
                }
            }
            other => panic!("unexpected call {other}"),
        }
        self.operations.push((2, error));
        Some(json!({"name": (self.operations.len() - 1).to_string(), "status": "PENDING"}))
    }
}

fn error(status: u16, mut error: Value) -> Reply {
    error["code"] = status.into();
    (status, json!({"error": error}).to_string())
}

pub fn because(reason: &str) -> Value {
    json!({"message": "No", "errors": [{"reason": reason, "message": "No"}]})
}

fn short_name(call: &Call) -> String {
    let parts: Vec<_> = call.id.split('.').collect();
    parts[parts.len() - 2..].join(".")
}

impl Service for Project {
    fn retry_after(&self) -> Option<&'static str> {
        self.retry_after
    }

    fn is_write(request: &Request) -> bool {
        let path = request.uri.path();
        request.method != "GET" && path != "/token" && !path.ends_with("/listManagedInstances")
    }

    fn answer(&mut self, request: &Request, fault: Option<Fault>) -> Reply {
        let path = request.uri.path();
        if path == "/token" {
            assert!(request.body.contains("dummy-refresh"), "{}", request.body);
            if self.token_refusals > 0 {
                self.token_refusals -= 1;
                return error(403, because("forbidden"));
            }
            let token =
                json!({"access_token": "dummy-access", "token_type": "Bearer", "expires_in": 3600});
            return (200, token.to_string());
        }
        assert_eq!(request.headers["authorization"], "Bearer dummy-access");
        assert!(request.method != "POST" || request.headers.contains_key("content-length"));
        let call = self.descriptions.find(request.method.as_str(), path).unwrap();
        let query = pairs(request.uri.query().unwrap_or_default());
        let body = serde_json::from_str(&request.body).unwrap_or_default();
        call.check_request(&query, &body).unwrap();
        let name = short_name(&call);
        self.calls.push(name.clone());

        match (fault, &self.refusal) {
            (Some(Fault::Throttle), _) => return error(403, because("rateLimitExceeded")),
            (Some(Fault::Garble), _) => return (200, "{}".into()),
            (_, Some((refused, part, status, why))) if *refused == name && path.contains(part) => {
                return error(*status, why.clone());
            }
            _ => {}
        }
        if name == "instanceGroupManagers.createInstances" {
            let members = self.migs.values().flat_map(|mig| &mig.instances);
            let asked = items(&body["instances"]);
            if members.into_iter().any(|one| asked.iter().any(|new| new["name"] == one.name)) {
                return error(409, because("alreadyExists"));
            }
        }
        let reply = match Self::is_write(request) {
            false if name == "skus.list" => Some(page(json!({}), "skus", &self.skus, &query)),
            true => self.write(&name, call.path.last().unwrap(), &query, &body),
            false => self.read(&name, &call.path, &query),
        };
        let Some(reply) = reply else { return error(404, because("notFound")) };
        call.check_reply(&reply).unwrap();
        (200, reply.to_string())
    }
}
