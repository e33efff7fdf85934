//! What a group's next node will be like, going by the nodes that it has.

use plimsoll_config::Settings;
use plimsoll_model::{
    CANDIDATE_TAINT, CORDON_TAINT, DRAIN_TAINT, HOSTNAME_LABEL, INSTANCE_TYPE_LABEL, Kind, Node,
    NodeLocalPod, Object, ObjectKey, OwnerKind, Pod, Span, Taint, Template, Text,
};
use plimsoll_state::{NodeState, State};

use crate::{Condition, GroupView, NodeView};

/// A younger node may still be gaining labels and losing taints.
const MATURITY: Span = Span::minutes(1);
/// How many of the newest nodes are compared. A label or taint that only some of them have was
/// probably added by hand, so the next node is not expected to have it.
const SAMPLES: usize = 3;

/// Whether a taint means that its node cannot take pods yet, or any more.
pub fn means_not_ready(key: &str, settings: &Settings) -> bool {
    const PREFIXES: [&str; 2] = [
        "startup-taint.cluster-autoscaler.kubernetes.io/",
        "ignore-taint.cluster-autoscaler.kubernetes.io/",
    ];
    matches!(
        key.strip_prefix("node.kubernetes.io/"),
        Some("not-ready" | "unreachable" | "disk-pressure" | "network-unavailable")
    ) || key == "node.cloudprovider.kubernetes.io/uninitialized"
        || key.ends_with("/agent-not-ready")
        || PREFIXES.iter().any(|prefix| key.starts_with(prefix))
        || settings.startup_taint.iter().any(|taint| taint == key)
        || settings.startup_taint_prefix.iter().any(|prefix| key.starts_with(prefix))
}

/// Whether a taint reflects one node's temporary state, and so does not belong in a template.
pub fn is_transient(key: &str, settings: &Settings) -> bool {
    const PASSING: [&str; 8] = [
        DRAIN_TAINT,
        CANDIDATE_TAINT,
        CORDON_TAINT,
        "node.kubernetes.io/memory-pressure",
        "node.kubernetes.io/pid-pressure",
        "node.cloudprovider.kubernetes.io/shutdown",
        "cloud.google.com/impending-node-termination",
        "NodeWithImpairedVolumes",
    ];
    PASSING.contains(&key)
        || key.starts_with("status-taint.cluster-autoscaler.kubernetes.io/")
        || settings.status_taint.iter().any(|taint| taint == key)
        || means_not_ready(key, settings)
}

/// A template from the group's newest ready nodes, if it has any that fit its present definition.
pub fn sample(state: &State, group: &GroupView<'_>, nodes: &[NodeView<'_>]) -> Option<Template> {
    let declared = group.state.group.template.as_ref();
    let machine_type = declared.and_then(|template| template.labels.get(INSTANCE_TYPE_LABEL));
    let is_mature = |entry: &NodeState| entry.born() + MATURITY <= state.now;
    let is_sample = |entry: &&NodeState| {
        let own_type = || entry.node.labels.get(INSTANCE_TYPE_LABEL);
        entry.seen > group.state.redefined
            && entry.node.marks.unreadable.is_none()
            && machine_type.is_none_or(|wanted| own_type().is_none_or(|own| own == wanted))
    };
    let ready = group.nodes.iter().map(|&index| &nodes[index]);
    let ready = ready.filter(|view| view.condition == Condition::Ready).map(|view| view.state);
    // Only the best few are kept, so that most nodes of a large group cost one comparison.
    let rank = |entry: &NodeState| (is_mature(entry), entry.node.created);
    let mut best = Vec::<&NodeState>::new();
    for entry in ready {
        let place = best.iter().take_while(|&&other| rank(other) >= rank(entry)).count();
        if place < SAMPLES && is_sample(&entry) {
            best.insert(place, entry);
            best.truncate(SAMPLES);
        }
    }
    let (newest, mature) = best.first().map(|entry| (&*entry.node, is_mature(entry)))?;
    let samples: Vec<&Node> =
        best.iter().filter(|entry| is_mature(entry) == mature).map(|entry| &*entry.node).collect();

    let lasting = |taint: &&Taint| {
        !is_transient(&taint.key, &state.settings)
            && samples.iter().all(|node| node.taints.contains(taint))
    };
    let common = |key: &Text| {
        key != HOSTNAME_LABEL && samples.iter().all(|node| node.labels.get(key).is_some())
    };
    let mut template = Template {
        labels: newest.labels.filtered(common),
        taints: newest.taints.iter().filter(lasting).cloned().collect(),
        capacity: newest.capacity.clone(),
        allocatable: newest.allocatable.clone(),
        attach_limits: Default::default(),
        node_local_pods: node_local_pods(state, newest),
    };
    if let Some(before) = group.state.learned.as_deref().or(declared) {
        template.attach_limits.clone_from(&before.attach_limits);
        if !mature {
            template.labels =
                before.labels.with(template.labels.iter().map(|(k, v)| (k.clone(), v.clone())));
            template.taints.clone_from(&before.taints);
        }
    }
    if let Some(Object::AttachLimits(limits)) =
        state.cluster.object(Kind::CsiNode, ObjectKey::global(&*newest.name))
    {
        template.attach_limits.extend(limits.clone());
    }
    Some(template)
}

fn node_local_pods(state: &State, node: &Node) -> Vec<NodeLocalPod> {
    let pods = state
        .cluster
        .pods_on(&node.name)
        .iter()
        .filter(|pod| pod.is_node_local() && pod.deleting.is_none());
    let mut node_local_pods: Vec<_> = pods
        .map(|pod| NodeLocalPod {
            daemon_set: daemon_set_of(pod),
            requests: pod.spec.requests.clone(),
            host_ports: pod.spec.host_ports.clone(),
        })
        .collect();
    node_local_pods
        .sort_by_key(|pod| (pod.daemon_set.clone(), pod.requests.cpu, pod.requests.memory));
    node_local_pods
}

pub fn daemon_set_of(pod: &Pod) -> Option<ObjectKey> {
    pod.owner
        .as_ref()
        .filter(|owner| owner.kind == OwnerKind::DaemonSet)
        .map(|owner| pod.key.sibling(&owner.name))
}
