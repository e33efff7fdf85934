//! Zonal managed instance groups: reading them, and changing their size.

use std::{collections::BTreeMap, time::Duration};

use http::Method;
use plimsoll_model::{GroupId, Machine, MachineId, MachineState};
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::{
    api::{Api, List, Page, Write, join},
    drift::revision_of,
    errors::Fault,
    site::project_path,
};
use crate::{CloudError, common::last_segment, support::CallError};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Zone {
    pub project: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MigId {
    pub zone: Zone,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mig {
    pub name: String,
    #[serde(default)]
    pub target_size: u32,
    #[serde(default)]
    pub instance_template: String,
    #[serde(default)]
    pub versions: Vec<Version>,
    #[serde(default)]
    pub update_policy: UpdatePolicy,
    #[serde(default)]
    pub base_instance_name: String,
    /// How many instances are in each state.
    #[serde(default)]
    current_actions: BTreeMap<String, u32>,
    #[serde(default)]
    pub status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub is_stable: bool,
    /// Set when Compute Engine's own autoscaler resizes the group.
    pub autoscaler: Option<String>,
    pub version_target: VersionTarget,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VersionTarget {
    pub is_reached: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Version {
    pub instance_template: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UpdatePolicy {
    #[serde(rename = "type")]
    pub kind: String,
}

/// A group's instances, in the order of their names.
#[derive(Clone, Default)]
pub struct Members {
    pub machines: Vec<Machine>,
    /// The links of those that have stopped, or are being recreated.
    pub halted: Vec<(MachineId, String)>,
}

/// The zone and the name in a provider ID. Its project may be a name or a number.
pub fn instance_of(machine: &str) -> Option<&str> {
    Some(machine.strip_prefix("gce://")?.split_once('/')?.1)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Instances {
    #[serde(default)]
    managed_instances: Vec<Instance>,
    next_page_token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Instance {
    name: String,
    instance: String,
    current_action: String,
    instance_status: String,
    target_status: String,
    last_attempt: Attempt,
    version: Version,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Attempt {
    errors: Fault,
}

impl Page for Instances {
    type Item = Instance;
    fn split(self) -> (Vec<Instance>, Option<String>) {
        (self.managed_instances, self.next_page_token)
    }
}

impl Zone {
    pub fn url(&self, api: &Api, path: &[&str]) -> Url {
        join(&api.compute(&self.project, &["zones", &self.name]), path)
    }

    pub async fn groups(&self, api: &Api) -> Result<Vec<Mig>, CallError> {
        api.list::<List<Mig>>(Method::GET, &self.url(api, &["instanceGroupManagers"])).await
    }
}

impl Mig {
    pub fn instance_count(&self) -> u32 {
        self.current_actions.values().fold(0, |sum, count| sum.saturating_add(*count))
    }
}

impl Instance {
    /// `None` for one in the standby pool, which the target does not count.
    fn state(&self) -> Option<MachineState> {
        let action = self.current_action.as_str();
        if matches!(self.target_status.as_str(), "STOPPED" | "SUSPENDED") {
            return None;
        }
        Some(match self.last_attempt.errors.failure() {
            _ if matches!(action, "DELETING" | "ABANDONING") => MachineState::Deleting,
            // The error of an earlier attempt lingers while a later one boots.
            Some(failure) if action.contains("CREATING") && !self.has_server() => {
                MachineState::Failed(failure)
            }
            _ if action.contains("CREATING") => MachineState::Creating,
            _ => MachineState::Running,
        })
    }

    fn has_halted(&self) -> bool {
        match self.current_action.as_str() {
            "RECREATING" => self.instance_status != "RUNNING",
            "NONE" => {
                matches!(self.instance_status.as_str(), "STOPPING" | "STOPPED" | "TERMINATED")
            }
            _ => false,
        }
    }

    fn has_server(&self) -> bool {
        matches!(self.instance_status.as_str(), "RUNNING" | "STAGING" | "REPAIRING")
    }
}

impl MigId {
    /// Takes the URL of the instance group or of its manager.
    pub fn parse(link: &str) -> Option<Self> {
        match project_path(link)[..] {
            [project, "zones", zone, "instanceGroups" | "instanceGroupManagers", name]
                if ![project, zone, name].iter().any(|part| matches!(*part, "" | "." | "..")) =>
            {
                let zone = Zone { project: project.into(), name: zone.into() };
                Some(Self { zone, name: name.into() })
            }
            _ => None,
        }
    }

    /// As Cluster Autoscaler spells it.
    pub fn group(&self) -> GroupId {
        let Zone { project, name: zone } = &self.zone;
        let base = "https://www.googleapis.com/compute/v1";
        format!("{base}/projects/{project}/zones/{zone}/instanceGroups/{}", self.name).into()
    }

    fn url(&self, api: &Api, verb: &[&str]) -> Url {
        join(&self.zone.url(api, &["instanceGroupManagers", &self.name]), verb)
    }

    pub async fn get(&self, api: &Api) -> Result<Mig, CallError> {
        api.get(&self.url(api, &[])).await
    }

    /// `mig` is the group as it was read just before.
    pub async fn members(&self, api: &Api, mig: &Mig) -> Result<Members, CallError> {
        let url = self.url(api, &["listManagedInstances"]);
        let instances = api.list::<Instances>(Method::POST, &url).await?;
        // An empty list is `{}`, and so is many a malformed reply.
        if instances.is_empty() && mig.current_actions.get("none").is_some_and(|count| *count > 0) {
            return Err(CallError::Broken(format!("{} has instances, but lists none", self.name)));
        }
        let Zone { project, name: zone } = &self.zone;
        let mut members = Members::default();
        for one in &instances {
            let name = if one.name.is_empty() { last_segment(&one.instance) } else { &one.name };
            if name.is_empty() {
                return Err(CallError::Broken(format!("{} lists a nameless instance", self.name)));
            }
            let Some(state) = one.state() else { continue };
            // The user may have given the project's number, and nodes have its name.
            let project = project_path(&one.instance).first().copied().unwrap_or(project);
            let id: MachineId = format!("gce://{project}/{zone}/{name}").into();
            members.halted.extend(one.has_halted().then(|| (id.clone(), one.instance.clone())));
            let revision = revision_of(&one.version.instance_template);
            members.machines.push(Machine { id, state, revision });
        }
        members.machines.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(members)
    }

    fn write(&self, api: &Api, url: Url, body: Option<serde_json::Value>) -> Write {
        let home = self.zone.url(api, &[]);
        let patience = Duration::from_secs(120);
        Write { method: Method::POST, url, body, home, patience }
    }

    pub async fn resize(&self, api: &Api, size: u32) -> Result<(), CloudError> {
        let mut url = self.url(api, &["resize"]);
        url.query_pairs_mut().append_pair("size", &size.to_string());
        api.operate(self.write(api, url, None)).await
    }

    /// Unlike a resize, this only ever adds.
    pub async fn create_instances(&self, api: &Api, names: &[String]) -> Result<(), CloudError> {
        let instances: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
        let body = json!({"instances": instances});
        api.operate(self.write(api, self.url(api, &["createInstances"]), Some(body))).await
    }

    /// Google skips those that are already going, so a repeat does not lower the target again.
    pub async fn delete_instances(
        &self,
        api: &Api,
        to_remove: &[Machine],
    ) -> Result<(), CloudError> {
        let link =
            |one: &Machine| format!("zones/{}/instances/{}", self.zone.name, last_segment(&one.id));
        let instances: Vec<_> = to_remove.iter().map(link).collect();
        let body = json!({"instances": instances, "skipInstancesOnValidationError": true});
        api.operate(self.write(api, self.url(api, &["deleteInstances"]), Some(body))).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_instance_without_a_server_has_failed() {
        let failed = json!({"errors": {"errors": [{"code": "QUOTA_EXCEEDED"}]}});
        for (action, status, attempt, expected) in [
            ("CREATING", "", json!({}), "Creating"),
            ("CREATING", "", failed.clone(), "Failed"),
            ("CREATING", "STAGING", failed.clone(), "Creating"),
            ("RECREATING", "TERMINATED", failed.clone(), "Failed"),
            ("RECREATING", "RUNNING", failed.clone(), "Creating"),
            ("NONE", "RUNNING", failed.clone(), "Running"),
            ("DELETING", "", failed, "Deleting"),
            ("SOMETHING_NEW", "RUNNING", json!({}), "Running"),
        ] {
            let raw =
                json!({"currentAction": action, "instanceStatus": status, "lastAttempt": attempt});
            let state = serde_json::from_value::<Instance>(raw.clone()).unwrap().state().unwrap();
            assert!(format!("{state:?}").starts_with(expected), "{raw}: {state:?}");
        }
    }

    #[test]
    fn only_a_zonal_group_has_an_id() {
        let id = MigId::parse("projects/p/zones/z/instanceGroupManagers/g").unwrap();
        assert_eq!(MigId::parse(&id.group()), Some(id));
        for link in
            ["g", "projects/p/regions/r/instanceGroups/g", "projects/p/zones/../instanceGroups/g"]
        {
            assert_eq!(MigId::parse(link), None, "{link}");
        }
    }
}
