//! Node groups without a provider: from the nodes' own labels, and from `--group`.

use std::{collections::BTreeMap, str::FromStr};

use plimsoll_config::{NodeSpec, Runtime};
use plimsoll_model::*;

use super::PlanInput;
use crate::{Error, Result};

/// The labels by which installers and clouds name a node's pool.
const POOL_LABELS: [&str; 7] = [
    "magnum.openstack.org/nodegroup",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "kops.k8s.io/instancegroup",
    "karpenter.sh/nodepool",
];
const SIZE_MAX: u32 = 1000;
const PODS_PER_NODE: i64 = 110;

/// An empty group, written `NAME:cpu=4,memory=16Gi` with any other resources after.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupShape {
    name: GroupId,
    allocatable: Resources,
}

impl FromStr for GroupShape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = || "write it as NAME:cpu=4,memory=16Gi".to_owned();
        let (name, list) =
            text.split_once(':').filter(|(name, _)| !name.is_empty()).ok_or_else(form)?;
        let pairs: Option<Vec<_>> =
            list.split(',').map(|pair| pair.trim().split_once('=')).collect();
        let pairs = pairs.ok_or_else(form)?;
        let is_resource = |name: &str| {
            ["cpu", "memory", "pods", "ephemeral-storage"].contains(&name)
                || name.contains('/')
                || name.starts_with("hugepages-")
        };
        if let Some((unknown, _)) = pairs.iter().find(|(name, _)| !is_resource(name)) {
            return Err(format!(
                "{unknown} is not a resource; prices and bounds have flags of their own"
            ));
        }
        let mut allocatable = Resources::parse(pairs).map_err(|error| error.to_string())?;
        if allocatable.pods == 0 {
            allocatable.pods = PODS_PER_NODE;
        }
        (allocatable.cpu > 0 && allocatable.memory > 0)
            .then(|| Self { name: name.into(), allocatable })
            .ok_or_else(form)
    }
}

fn bounds(specs: &[String]) -> Result<Vec<NodeSpec>> {
    plimsoll_cloud::node_specs(specs).map_err(|error| Error::Invalid(error.to_string()))
}

fn bounded(id: GroupId, specs: &[NodeSpec]) -> Group {
    let spec = specs.iter().rfind(|spec| spec.name == *id);
    let (min, max) = spec.map_or((0, SIZE_MAX), |spec| (spec.min, spec.max));
    Group { id, min, max, ..Group::default() }
}

/// A group is one pool's nodes of one type in one zone. Its name has as much of that as tells it
/// from the others.
pub(super) fn of_nodes(
    given: &mut PlanInput,
    specs: &[String],
    shapes: &[GroupShape],
) -> Result<Observation> {
    let specs = bounds(specs)?;
    let mut pools = BTreeMap::<Text, BTreeMap<_, Vec<&Node>>>::new();
    let nodes = given.state.cluster.nodes.values().map(|entry| &*entry.node);
    for node in nodes.filter(|node| !node.is_control_plane()) {
        let label = |key| node.labels.get(key).cloned();
        let gib = (node.capacity.memory as f64 / GIB as f64).round();
        let kind = label(INSTANCE_TYPE_LABEL)
            .unwrap_or_else(|| format!("{}cpu-{gib}gib", node.capacity.cpu / 1000).into());
        let pool = POOL_LABELS.into_iter().find_map(label).unwrap_or_else(|| kind.clone());
        let spot = node.labels.say_spot();
        pools
            .entry(pool)
            .or_default()
            .entry((kind, label(ZONE_LABEL), spot))
            .or_default()
            .push(node);
    }
    let mut groups = Vec::new();
    for (pool, parts) in &pools {
        for (part @ (kind, zone, spot), nodes) in parts {
            let kind = parts.keys().any(|other| other.0 != part.0).then_some(kind.as_str());
            let zones_differ = parts.keys().any(|other| other.1 != part.1);
            let place = if zones_differ { zone.as_deref() } else { None };
            let market = (*spot && parts.keys().any(|other| !other.2)).then_some("spot");
            let name: Vec<_> =
                [Some(pool.as_str()), kind, place, market].into_iter().flatten().collect();
            let machine = |node: &&Node| Machine::new(node.machine.clone(), MachineState::Running);
            let group = bounded(name.join("/").into(), &specs);
            groups.push(GroupStatus {
                group: Group { spot: *spot, zones: zone.iter().cloned().collect(), ..group },
                target: nodes.len() as u32,
                machines: nodes.iter().map(machine).collect(),
                shortfall: None,
            });
        }
    }
    let names =
        groups.iter().map(|status| &*status.group.id).chain(shapes.iter().map(|s| &*s.name));
    let names: Vec<&str> = names.collect();
    if let Some(NodeSpec { name, .. }) = specs.iter().find(|spec| !names.contains(&&*spec.name)) {
        let names = crate::phrase::some(names).join(", ");
        return Err(Error::Invalid(format!("--nodes names {name}, and the groups are: {names}")));
    }
    if !groups.is_empty() {
        let bounds =
            format!("0 to {SIZE_MAX} machines unless --nodes or policy.node_pools bounds them");
        given.notes.push(format!("Groups come from the nodes' labels, with {bounds}."));
    }
    Ok(Observation { groups, ..Observation::default() })
}

pub(super) fn add_shapes(
    cloud: &mut Observation,
    shapes: &[GroupShape],
    runtime: &Runtime,
) -> Result<()> {
    let specs = bounds(&runtime.nodes)?;
    for GroupShape { name, allocatable } in shapes {
        if cloud.groups.iter().any(|status| status.group.id == *name) {
            return Err(Error::Invalid(format!("--group {name}: there is already such a group")));
        }
        let labels = [(OS_LABEL, "linux"), (ARCH_LABEL, "amd64"), (INSTANCE_TYPE_LABEL, name)];
        let template = Template {
            labels: labels.into_iter().collect(),
            capacity: allocatable.clone(),
            allocatable: allocatable.clone(),
            ..Template::default()
        };
        let group = Group { template: Some(template), ..bounded(name.clone(), &specs) };
        cloud.groups.push(GroupStatus { group, ..GroupStatus::default() });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_shape_takes_quantities_and_refuses_what_is_no_resource() {
        let GroupShape { name, allocatable } =
            "gpu:cpu=3500m, memory=1Gi,nvidia.com/gpu=2".parse().unwrap();
        assert_eq!((&*name, allocatable.cpu, allocatable.memory), ("gpu", 3500, GIB));
        assert_eq!((allocatable.pods, allocatable.gpus()), (110, 2));
        let error = "a:cpu=1,memory=1,price=2".parse::<GroupShape>().unwrap_err();
        assert!(error.starts_with("price is not a resource"), "{error}");
    }

    proptest! {
        #![proptest_config(seeded::config())]

        #[test]
        fn whatever_parses_has_a_name_and_room(text in "a?:?((cpu|memory|x)=?-?[0-9]{0,2}(Gi|m)?,?){0,3}") {
            if let Ok(GroupShape { name, allocatable }) = text.parse() {
                prop_assert!(!name.is_empty() && allocatable.cpu > 0 && allocatable.memory > 0);
            }
        }
    }
}
