//! A node that does not exist yet, with the DaemonSet and static pods that it will start with.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_fit as fit;
use plimsoll_fit::{ClusterSnapshot, NodeIndex};
use plimsoll_model::{
    Device, GIB, HOSTNAME_LABEL, Kind, Node, NodeLocalPod, Object, Pod, PodSpec, Resources, Shared,
    Template, Text, ZONE_LABEL,
};
use plimsoll_state::State;

use crate::{
    ClusterStatus, GroupView,
    status::{capacity_type, template::daemon_set_of},
};

/// More than pods ask for. The first real node then shows how much there is.
const STORAGE_ASSUMED: i64 = 16 * 1024 * GIB;
/// The kubelet's default.
const PODS_ASSUMED: i64 = 110;

#[derive(Clone)]
pub struct TemplateNode {
    pub node: Node,
    pub devices: Arc<[Shared<Device>]>,
    node_local_pods: Vec<Arc<Pod>>,
    attach_limits: Arc<BTreeMap<Text, u32>>,
}

impl TemplateNode {
    pub fn of_group(status: &ClusterStatus<'_>, group: &GroupView<'_>) -> Option<Self> {
        Some(Self::in_group(status, group, group.template.as_ref()?))
    }

    /// The group's next node, if it were like this template.
    pub fn in_group(
        status: &ClusterStatus<'_>,
        group: &GroupView<'_>,
        template: &Template,
    ) -> Self {
        let is_spot = || capacity_type::is_spot_group(group.state);
        let template = &capacity_type::labelled(status.state, template, is_spot);
        let mut template_node = if group.is_declared() {
            Self::declared(status.state, template)
        } else {
            Self::new(status.state, template)
        };
        if let (Some(next), Some(sampled)) =
            (next_zone(status, group), template_node.node.labels.get(ZONE_LABEL))
        {
            // CSI drivers repeat the zone under keys of their own.
            let zonal = template_node
                .node
                .labels
                .iter()
                .filter(|(key, value)| *value == sampled && key.ends_with("zone"));
            template_node.node.labels =
                template_node.node.labels.with(zonal.map(|(key, _)| (key.clone(), next.clone())));
        }
        template_node
    }

    /// Every node has scratch space and pod slots, even if its provider does not say how many.
    pub fn declared(state: &State, template: &Template) -> Self {
        let mut template_node = Self::new(state, template);
        let Resources { storage, pods, .. } = &mut template_node.node.allocatable;
        for (amount, assumed) in [(storage, STORAGE_ASSUMED), (pods, PODS_ASSUMED)] {
            if *amount == 0 {
                *amount = assumed;
            }
        }
        template_node
    }

    fn new(state: &State, template: &Template) -> Self {
        let node = Node {
            labels: template.labels.with([(HOSTNAME_LABEL, "")]),
            taints: template.taints.clone(),
            ready: true,
            capacity: template.capacity.clone(),
            allocatable: template.allocatable.clone(),
            ..Default::default()
        };
        let statics =
            template.node_local_pods.iter().filter(|seen| seen.daemon_set.is_none()).map(|seen| {
                let spec = PodSpec {
                    requests: seen.requests.clone(),
                    host_ports: seen.host_ports.clone(),
                    ..Default::default()
                };
                Arc::new(Pod { spec: spec.into(), ..Default::default() })
            });
        let node_local_pods =
            statics.chain(daemons(state, &node, &template.node_local_pods)).collect();
        Self {
            node,
            devices: template.devices.as_slice().into(),
            node_local_pods,
            attach_limits: Arc::new(template.attach_limits.clone()),
        }
    }

    pub fn attach_limit(&self, driver: &Text) -> Option<u32> {
        self.attach_limits.get(driver).copied()
    }

    /// What is left of its allocatable resources after its DaemonSet and static pods.
    pub fn free(&self) -> Resources {
        let mut free = self.node.allocatable.clone();
        self.node_local_pods.iter().for_each(|pod| free -= &pod.spec.requests);
        free
    }

    pub fn add_node(&self, snapshot: &mut ClusterSnapshot<'_>) -> NodeIndex {
        // No real node has a space in its name.
        let name = format!("new {}", snapshot.hosts().next_back().map_or(0, |last| last.0 + 1));
        let labels = self.node.labels.with([(HOSTNAME_LABEL, name.as_str())]);
        let host =
            snapshot.add_host(Arc::new(Node { name: name.into(), labels, ..self.node.clone() }));
        snapshot.assume_new(host, self.attach_limits.clone());
        snapshot.assume_devices(host, self.devices.clone());
        self.node_local_pods.iter().for_each(|pod| add_daemon_pod(snapshot, host, pod));
        host
    }
}

/// A group's next node, and the DaemonSet and static pods that it will start with.
pub fn next_node(
    status: &ClusterStatus<'_>,
    group: &GroupView<'_>,
) -> Option<(Node, Vec<Arc<Pod>>)> {
    TemplateNode::of_group(status, group)
        .map(|template_node| (template_node.node, template_node.node_local_pods))
}

/// Sets room aside on a new node for the DaemonSets' pods that have not reached it yet.
pub fn reserve_daemons(
    state: &State,
    snapshot: &mut ClusterSnapshot<'_>,
    host: NodeIndex,
    template: Option<&Template>,
) {
    let node = snapshot.node(host).clone();
    for pod in missing_daemons(state, &node, template) {
        add_daemon_pod(snapshot, host, &pod);
    }
}

/// A pod for each DaemonSet that would run on the node, and has none bound to it.
pub fn missing_daemons<'a>(
    state: &'a State,
    node: &'a Node,
    template: Option<&'a Template>,
) -> impl Iterator<Item = Arc<Pod>> {
    let present: Vec<_> =
        state.cluster.pods_on(&node.name).iter().filter_map(|pod| daemon_set_of(pod)).collect();
    let seen = template.map_or(&[][..], |template| &template.node_local_pods);
    daemons(state, node, seen).filter(move |pod| !present.contains(&pod.key))
}

fn add_daemon_pod(snapshot: &mut ClusterSnapshot<'_>, host: NodeIndex, pod: &Arc<Pod>) {
    let class = snapshot.class_of(pod);
    if snapshot.has_room(class, host) {
        snapshot.place(class, host, 1);
    }
}

/// A pod for each DaemonSet that would run on the node. Admission can raise a pod's requests above
/// its template's, so the requests of the real pods in `seen` count where they are larger.
fn daemons<'a>(
    state: &'a State,
    node: &'a Node,
    seen: &'a [NodeLocalPod],
) -> impl Iterator<Item = Arc<Pod>> {
    state.cluster.objects_of(Kind::DaemonSet, None).filter_map(|(key, object)| {
        let Object::DaemonSet(set) = object else { return None };
        let mut spec = fit::admits(node, &set.spec).then(|| set.spec.clone())?;
        let real = seen.iter().find(|pod| pod.daemon_set.as_ref() == Some(key));
        if let Some(real) = real.filter(|real| !spec.requests.holds(&real.requests)) {
            let mut larger = PodSpec::clone(&spec);
            larger.requests.raise_to(&real.requests);
            spec = larger.into();
        }
        Some(Arc::new(Pod {
            key: key.clone(),
            labels: set.labels.clone(),
            spec,
            ..Default::default()
        }))
    })
}

/// Clouds even out a group that spans zones, so its next machine lands in the emptiest.
fn next_zone(status: &ClusterStatus<'_>, group: &GroupView<'_>) -> Option<Text> {
    let zones = Some(&group.state.group.zones).filter(|zones| zones.len() > 1)?;
    let nodes_in = |zone: &&Text| {
        group
            .nodes
            .iter()
            .filter(|&&node| status.nodes[node].node.labels.get(ZONE_LABEL) == Some(zone))
            .count()
    };
    zones.iter().min_by_key(nodes_in).cloned()
}

pub fn spans_zones(status: &ClusterStatus<'_>, group: &GroupView<'_>) -> bool {
    let mut zones = group.nodes.iter().map(|&node| status.nodes[node].node.labels.get(ZONE_LABEL));
    let first = zones.next();
    group.state.group.zones.len() > 1 || zones.any(|zone| Some(zone) != first)
}

/// What a group's next node has free beside its DaemonSets' and static pods.
pub fn room_on_next_node(status: &ClusterStatus<'_>, group: &GroupView<'_>) -> Option<Resources> {
    TemplateNode::of_group(status, group).map(|node| node.free())
}
