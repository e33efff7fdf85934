//! Reads the instance template of a plain instance group.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_config::parse_yaml;
use plimsoll_model::*;
use serde::Deserialize;

use super::{Google, machine::MachineType, mig::Zone, site::project_path};
use crate::{
    common::last_segment,
    support::{CallError, parse_taint},
};

/// What an instance template says about a node. Its metadata holds secrets, and is not kept.
pub struct Blueprint {
    pub machine_type: String,
    pub spot: bool,
    gpus: Option<i64>,
    variables: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct InstanceTemplate {
    properties: Properties,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Properties {
    machine_type: String,
    #[serde(default)]
    guest_accelerators: Vec<Accelerator>,
    #[serde(default)]
    scheduling: Scheduling,
    #[serde(default)]
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Accelerator {
    accelerator_count: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Scheduling {
    preemptible: bool,
    provisioning_model: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    items: Vec<Item>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Item {
    key: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "SCREAMING_SNAKE_CASE")]
struct KubeEnv {
    autoscaler_env_vars: Option<String>,
    node_labels: Option<String>,
    node_taints: Option<String>,
}

impl Blueprint {
    fn new(properties: Properties) -> Result<Self, CallError> {
        let text = properties.metadata.items.iter().find(|item| item.key == "kube-env");
        let env = text.map(|item| parse_yaml::<KubeEnv>(&item.value)).transpose();
        let env = env.map_err(|_| CallError::invalid("its kube-env is not YAML"))?;
        let KubeEnv { autoscaler_env_vars, node_labels, node_taints } = env.unwrap_or_default();
        let older = [("node_labels", node_labels), ("node_taints", node_taints)];
        let mut variables: BTreeMap<_, _> =
            older.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();
        let newer = autoscaler_env_vars.iter().flat_map(|all| all.split(';'));
        let newer = newer.filter_map(|variable| variable.trim().split_once('='));
        variables.extend(newer.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let gpus = properties.guest_accelerators.iter().map(|gpu| i64::from(gpu.accelerator_count));
        let Scheduling { preemptible, provisioning_model } = properties.scheduling;
        Ok(Self {
            machine_type: last_segment(&properties.machine_type).into(),
            spot: preemptible || provisioning_model == "SPOT",
            gpus: gpus.reduce(i64::saturating_add),
            variables,
        })
    }

    fn entries(&self, variable: &str) -> impl Iterator<Item = &str> {
        let list = self.variables.get(variable).into_iter();
        list.flat_map(|list| list.split(',')).filter(|entry| !entry.is_empty())
    }

    pub fn template(&self, machine: &MachineType, zone: &Zone) -> Result<Template, CallError> {
        let invalid =
            |entry: &str| CallError::invalid(format!("{entry:?} in its kube-env makes no sense"));
        let mut template = machine.template(zone, self.gpus);
        let labels =
            self.entries("node_labels").map(|one| one.split_once('=').unwrap_or((one, "")));
        template.labels = template.labels.with(labels);
        for entry in self.entries("node_taints") {
            let end = entry.find(['=', ':']).unwrap_or(entry.len());
            let taint = parse_taint(&entry[..end], entry[end..].trim_start_matches('='));
            template.taints.push(taint.ok_or_else(|| invalid(entry))?);
        }
        let mut reserved = Resources::default();
        for entry in self.entries("kube_reserved") {
            let (name, quantity) = entry.split_once('=').ok_or_else(|| invalid(entry))?;
            reserved.set_quantity(name, quantity).map_err(|_| invalid(entry))?;
        }
        // The kubelet's default eviction threshold.
        let memory = reserved.memory.max(0).saturating_add(100 * MIB);
        template.allocatable -=
            &Resources { cpu: reserved.cpu.max(0), memory, ..Resources::default() };
        Ok(template)
    }
}

impl Google {
    pub(super) async fn blueprint(&self, link: &str) -> Result<Arc<Blueprint>, CallError> {
        let path = project_path(link);
        let Some((project, rest @ [.., "instanceTemplates", _])) = path.split_first() else {
            return Err(CallError::invalid("it has no instance template"));
        };
        let url = self.api.compute(project, rest);
        let read = async {
            let found: InstanceTemplate = self.api.get(&url).await?;
            Blueprint::new(found.properties).map(Arc::new)
        };
        self.blueprints.get(&link.to_owned(), read).await
    }
}
