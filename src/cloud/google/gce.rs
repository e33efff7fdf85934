//! Plain instance groups, found by their URL or by the start of their name.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::{
    Google,
    machine::MachineType,
    mig::{MigId, Zone},
    site::{Site, last_segment, project_path, region_of},
};
use crate::{
    cloud::{
        NodeSpec, SetupError,
        support::{CallError, parse_taint},
    },
    config::{Runtime, parse_yaml},
    model::*,
};

pub struct Rules {
    pub named: BTreeMap<MigId, (u32, u32)>,
    prefixes: Vec<(String, (u32, u32))>,
    /// The project and region that prefixes apply in.
    region: Option<(String, String)>,
}

#[derive(Deserialize)]
struct Region {
    zones: Vec<String>,
}

impl Rules {
    pub fn new(runtime: &Runtime, site: &Site) -> Result<Self, SetupError> {
        let mut named = BTreeMap::new();
        for NodeSpec { min, max, name } in NodeSpec::parse_all(&runtime.nodes)? {
            let form = "https://www.googleapis.com/compute/v1/projects/P/zones/Z/instanceGroups/G";
            let invalid = SetupError::Invalid(format!("--nodes: write {name:?} as {form}"));
            named.insert(MigId::parse(&name).ok_or(invalid)?, (min, max));
        }
        let mut prefixes = vec![];
        for rule in &runtime.node_group_auto_discovery {
            let form = "write it as mig:namePrefix=PREFIX,min=N,max=N, with min at most max";
            let invalid =
                SetupError::Invalid(format!("--node-group-auto-discovery={rule}: {form}"));
            prefixes.push(parse_rule(rule).ok_or(invalid)?);
        }
        if named.is_empty() && prefixes.is_empty() {
            return Err(SetupError::Invalid(
                "no groups to scale: give --nodes=min:max:URL or \
                 --node-group-auto-discovery=mig:namePrefix=PREFIX,min=N,max=N"
                    .into(),
            ));
        }
        let place = (!prefixes.is_empty()).then(|| site.place("mig: discovery")).transpose()?;
        let region = place.map(|(project, location)| (project.into(), region_of(location).into()));
        Ok(Self { named, prefixes, region })
    }

    pub fn bounds(&self, id: &MigId) -> Option<(u32, u32)> {
        let in_region = self.region.as_ref().is_some_and(|(project, region)| {
            *project == id.zone.project && region == region_of(&id.zone.name)
        });
        let rule =
            self.prefixes.iter().find(|(prefix, _)| in_region && id.name.starts_with(prefix));
        self.named.get(id).or(rule.map(|(_, bounds)| bounds)).copied()
    }
}

fn parse_rule(rule: &str) -> Option<(String, (u32, u32))> {
    let (mut prefix, mut min, mut max) = (None, 0, None);
    for part in rule.strip_prefix("mig:")?.split(',') {
        match part.split_once('=')? {
            ("namePrefix", text) if !text.is_empty() => prefix = Some(text.to_owned()),
            ("min", number) => min = number.parse().ok()?,
            ("max", number) => max = Some(number.parse().ok()?),
            _ => return None,
        }
    }
    Some((prefix?, (min, max.filter(|max| min <= *max)?)))
}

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
    /// The zones that may hold a group that the rules take in.
    pub(super) async fn zones_for(&self, rules: &Rules) -> Result<Vec<Zone>, CallError> {
        let mut zones: Vec<_> = rules.named.keys().map(|id| id.zone.clone()).collect();
        if let Some((project, region)) = &rules.region {
            let url = self.api.compute(project, &["regions", region]);
            let read = async { Ok(self.api.get::<Region>(&url).await?.zones) };
            for link in self.region_zones.get(&(), read).await? {
                zones.push(Zone { project: project.clone(), name: last_segment(&link).into() });
            }
        }
        Ok(zones)
    }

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_discovery_rule_needs_a_prefix_and_sound_bounds() {
        assert_eq!(parse_rule("mig:max=3,namePrefix=w"), Some(("w".into(), (0, 3))));
        for rule in [
            "mig:namePrefix=,max=3",
            "mig:namePrefix=w",
            "mig:namePrefix=w,min=4,max=3",
            "mig:name=w,max=3",
        ] {
            assert_eq!(parse_rule(rule), None, "{rule}");
        }
    }
}
