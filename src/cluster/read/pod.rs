//! Pods, PodTemplates, and the pod templates of DaemonSets.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_event::Event;
use plimsoll_model::*;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    Unreadable,
    devices::PodClaim,
    meta::*,
    requests::{self, Amounts, Container, ContainerStatus, Requirements},
    rules::{self, Affinity, PodTerm, SpreadConstraint, WireToleration},
    wire,
};

/// Disks that a pod names itself. The scheduler has rules of its own for their conflicts and limits.
const INLINE_DISKS: [&str; 8] = [
    "awsElasticBlockStore",
    "azureDisk",
    "cinder",
    "gcePersistentDisk",
    "iscsi",
    "portworxVolume",
    "rbd",
    "vsphereVolume",
];

/// The labels and annotations by which gang schedulers' plug-ins know a pod's group.
const GANG_KEYS: [&str; 4] = [
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io/name",
    "scheduling.k8s.io/group-name",
    "gang.scheduling.koordinator.sh/name",
];
const REFUSAL_CHARS_MAX: usize = 500;

wire! {
    pub struct Spec {
        pub containers: Vec<Container>,
        pub init_containers: Vec<Container>,
        pub resources: Requirements,
        pub overhead: Amounts,
        node_name: Text,
        node_selector: TextMap,
        affinity: Affinity,
        tolerations: Vec<WireToleration>,
        topology_spread_constraints: Vec<SpreadConstraint>,
        host_network: bool,
        priority: Option<i32>,
        priority_class_name: Text,
        preemption_policy: Text,
        scheduler_name: Text,
        termination_grace_period_seconds: Option<i64>,
        volumes: Vec<PodVolume>,
        scheduling_gates: Vec<IgnoredAny>,
        resource_claims: Vec<PodClaim>,
        workload_ref: Option<IgnoredAny>,
        scheduling_group: Option<IgnoredAny>,
    }

    pub struct Status {
        pub conditions: Vec<Condition>,
        pub container_statuses: Vec<ContainerStatus>,
        pub init_container_statuses: Vec<ContainerStatus>,
        pub allocated_resources: Amounts,
        pub resources: Requirements,
        /// Where servers before 1.33 say that a resize is infeasible.
        pub resize: Text,
        phase: Text,
        nominated_node_name: Text,
        start_time: Option<jiff::Timestamp>,
    }

    struct PodVolume {
        name: Text,
        empty_dir: Option<EmptyDir>,
        persistent_volume_claim: Option<VolumeClaim>,
        #[serde(flatten)]
        source: BTreeMap<Text, IgnoredAny>,
    }

    struct EmptyDir {
        medium: Text,
    }

    struct VolumeClaim {
        claim_name: Text,
    }

    pub struct Templated {
        template: Wire<Spec, Nothing>,
    }

    pub struct WireTemplate {
        metadata: Meta,
        template: Wire<Spec, Nothing>,
    }
}

pub fn read(key: &ObjectKey, wire: Wire<Spec, Status>) -> Result<Event, Unreadable> {
    let Wire { metadata, spec, status } = wire;
    if has_finished(&status.phase) {
        return Ok(Event::PodGone { pod: key.clone() });
    }
    let owner = metadata.controller().map(owner);
    let mut shared = pod_spec(&key.namespace, &metadata, &spec, &status)?;
    if !spec.node_name.is_empty() && owner.as_ref().is_some_and(|o| o.kind == OwnerKind::DaemonSet)
    {
        unpin(&mut shared.node_affinity);
    }
    let placement = placement(&spec, &status);
    let pod = Pod {
        key: key.clone(),
        uid: uid(key, &metadata.uid),
        created: metadata.created(),
        // A clone has none of the spare capacity that parsing leaves in its lists.
        spec: Shared::new(shared.clone()),
        owner,
        refusal: (placement == Placement::Unschedulable).then(|| refusal(&status)).flatten(),
        placement,
        ready: is_true(&status.conditions, "Ready"),
        deleting: metadata.deletion_timestamp.map(Into::into),
        protected_until: protected_until(&metadata, &status),
        claims: spec
            .volumes
            .iter()
            .filter_map(|volume| volume.claim(&key.name))
            .collect::<Box<_>>()
            .into(),
        deletion_cost: crate::deletion_cost::of(|key| {
            metadata.annotations.get(key).map(Text::as_str)
        }),
        labels: metadata.labels.into(),
    };
    Ok(Event::PodSeen { pod: Arc::new(pod) })
}

/// Has no owner and is not understood, so it buys nothing and keeps its node.
pub fn stand_in(key: &ObjectKey, object: &Value, message: &str) -> Event {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default().into();
    if has_finished(&text("/status/phase")) {
        return Event::PodGone { pod: key.clone() };
    }
    let spec = PodSpec {
        requests: Resources { pods: 1, ..Resources::default() },
        unmodelled: Some(format!("an unreadable field ({message})").into()),
        ..PodSpec::default()
    };
    let node = non_empty(&text("/spec/nodeName")).map(NodeName);
    let pod = Pod {
        key: key.clone(),
        uid: uid(key, &text("/metadata/uid")),
        labels: serde_json::from_value(object["metadata"]["labels"].clone()).unwrap_or_default(),
        spec: Shared::new(spec),
        placement: node.map_or(Placement::Unschedulable, Placement::Bound),
        ..Pod::default()
    };
    Event::PodSeen { pod: Arc::new(pod) }
}

pub fn daemon_set(
    key: &ObjectKey,
    wire: Wire<Templated, Nothing>,
) -> Result<DaemonSet, Unreadable> {
    let Wire { metadata, spec, .. } = wire.spec.template;
    let mut shared = pod_spec(&key.namespace, &metadata, &spec, &Status::default())?;
    // The controller adds these to every pod that it makes.
    let evictions = ["not-ready", "unreachable"].map(|key| (key, Effect::NoExecute));
    let conditions = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"];
    let conditions =
        conditions.into_iter().chain(spec.host_network.then_some("network-unavailable"));
    for (key, effect) in
        evictions.into_iter().chain(conditions.map(|key| (key, Effect::NoSchedule)))
    {
        let key = format!("node.kubernetes.io/{key}").into();
        shared.tolerations.push(Toleration { key, value: Tolerated::Any, effect: Some(effect) });
    }
    if let Some(node) = non_empty(&spec.node_name) {
        let name = vec![Requirement::equals("metadata.name", node)];
        shared.node_affinity = vec![NodeTerm { name, ..NodeTerm::default() }];
    }
    Ok(DaemonSet { labels: metadata.labels.into(), spec: Shared::new(shared) })
}

pub fn template(key: &ObjectKey, wire: WireTemplate) -> Result<PodTemplate, Unreadable> {
    let Wire { metadata, spec, .. } = wire.template;
    let shared = pod_spec(&key.namespace, &metadata, &spec, &Status::default())?;
    let claims = spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
    Ok(PodTemplate {
        generation: wire.metadata.generation,
        labels: metadata.labels.into(),
        spec: Shared::new(shared),
        claims: claims.map(|source| source.claim_name.clone()).collect(),
    })
}

fn has_finished(phase: &Text) -> bool {
    phase == "Succeeded" || phase == "Failed"
}

/// A manifest has none.
fn uid(key: &ObjectKey, given: &Text) -> Uid {
    non_empty(given).map_or_else(|| key.to_string().into(), Uid)
}

fn owner(reference: &Reference) -> OwnerRef {
    let kind = match reference.kind.as_str() {
        _ if !is_built_in(&reference.api_version) => OwnerKind::Custom,
        "ReplicaSet" => OwnerKind::ReplicaSet,
        "ReplicationController" => OwnerKind::ReplicationController,
        "StatefulSet" => OwnerKind::StatefulSet,
        "Job" => OwnerKind::Job,
        "DaemonSet" => OwnerKind::DaemonSet,
        _ => OwnerKind::Custom,
    };
    OwnerRef { kind, name: plimsoll_model::deduplicated(reference.name.clone()) }
}

/// A DaemonSet pins each pod to its node by name, which would give each a spec of its own.
fn unpin(terms: &mut Vec<NodeTerm>) {
    terms.iter_mut().for_each(|term| term.name.clear());
    if terms.contains(&NodeTerm::default()) {
        terms.clear();
    }
}

fn placement(spec: &Spec, status: &Status) -> Placement {
    let verdict = condition(&status.conditions, "PodScheduled");
    if let Some(node) = non_empty(&spec.node_name) {
        Placement::Bound(NodeName(node))
    } else if !spec.scheduling_gates.is_empty() {
        Placement::Gated
    } else if let Some(node) = non_empty(&status.nominated_node_name) {
        Placement::Nominated(NodeName(node))
    } else if verdict.is_some_and(|v| v.status == "False" && v.reason == "Unschedulable") {
        Placement::Unschedulable
    } else {
        Placement::Untried
    }
}

/// The scheduler's message counts nodes, and would be journalled anew whenever one comes or goes.
/// "0/5 nodes are available: 2 Insufficient cpu, 3 node(s) were unschedulable. preemption: …"
/// becomes "Insufficient cpu, node(s) were unschedulable".
fn refusal(status: &Status) -> Option<Shared<Text>> {
    let message = &condition(&status.conditions, "PodScheduled")?.message;
    let message = message.split_once(" nodes are available: ").map_or(&**message, |(_, rest)| rest);
    let filters = message.split(". ").next().unwrap_or_default().trim_end_matches('.');
    let mut causes: Vec<_> = filters.split(", ").map(without_count).collect();
    causes.sort_unstable();
    let text: Text = causes.join(", ").chars().take(REFUSAL_CHARS_MAX).collect();
    non_empty(&text).map(Shared::new)
}

fn without_count(cause: &str) -> &str {
    match cause.split_once(' ') {
        Some((count, rest)) if count.parse::<u32>().is_ok() => rest,
        _ => cause,
    }
}

fn protected_until(metadata: &Meta, status: &Status) -> Option<Timestamp> {
    if metadata.deletion_timestamp.is_some() {
        return None;
    }
    if metadata.removal_disabled().is_some() || metadata.says_true(DO_NOT_DISRUPT) {
        return Some(Timestamp::NEVER);
    }
    let span =
        metadata.annotation(DO_NOT_DISRUPT)?.parse().ok().filter(|span| *span > Span::ZERO)?;
    Some(status.start_time.map_or(Timestamp::NEVER, |start| Timestamp::from(start) + span))
}

pub fn pod_spec(
    namespace: &Text,
    metadata: &Meta,
    spec: &Spec,
    status: &Status,
) -> Result<PodSpec, Unreadable> {
    // A server merges label keys into affinity terms once, at creation. Later labels do not count.
    let none = TextMap::new();
    let unmerged = if metadata.resource_version.is_empty() { &metadata.labels } else { &none };
    let terms =
        |terms: &[PodTerm]| terms.iter().map(|term| term.read(namespace, unmerged)).collect();
    let mut preferences = spec.affinity.preferences(namespace, unmerged);
    let mut spread = vec![];
    for constraint in &spec.topology_spread_constraints {
        let rule = constraint.read(&metadata.labels);
        if constraint.is_preference() {
            preferences.push(Preference { weight: 100, rule: PreferredRule::Spread(rule) });
        } else {
            spread.push(rule);
        }
    }
    Ok(PodSpec {
        requests: requests::total(spec, status)?,
        node_selector: rules::equalities(&spec.node_selector),
        node_affinity: rules::node_terms(spec.affinity.node_affinity.required.as_ref()),
        tolerations: spec.tolerations.iter().filter_map(WireToleration::read).collect(),
        host_ports: host_ports(spec),
        device_claims: spec.resource_claims.iter().filter_map(PodClaim::read).collect(),
        affinity: terms(&spec.affinity.pod_affinity.required),
        anti_affinity: terms(&spec.affinity.pod_anti_affinity.required),
        spread,
        preferences,
        priority: spec.priority.unwrap_or(match spec.priority_class_name.as_str() {
            "system-node-critical" => 2_000_001_000,
            "system-cluster-critical" => 2_000_000_000,
            _ => 0,
        }),
        scheduler: non_empty(&spec.scheduler_name).filter(|name| name != "default-scheduler"),
        grace_seconds: spec
            .termination_grace_period_seconds
            .map(count)
            .filter(|&grace| grace != 30),
        unmodelled: unmodelled(spec),
        marks: marks(metadata, spec),
    })
}

fn host_ports(spec: &Spec) -> Vec<HostPort> {
    let sidecars = spec.init_containers.iter().filter(|container| container.is_sidecar());
    let ports = sidecars.chain(&spec.containers).flat_map(|container| &container.ports);
    let ports = ports.map(|port| HostPort {
        port: if spec.host_network && port.host_port == 0 {
            port.container_port
        } else {
            port.host_port
        },
        protocol: non_empty(&port.protocol).unwrap_or_else(|| "TCP".into()),
        address: non_empty(&port.host_ip).filter(|address| address != "0.0.0.0"),
    });
    ports.filter(|port| port.port != 0).collect()
}

fn unmodelled(spec: &Spec) -> Option<Text> {
    if spec.resource_claims.iter().any(|claim| claim.read().is_none()) {
        return Some("a resource claim with no source".into());
    }
    if spec.workload_ref.is_some() || spec.scheduling_group.is_some() {
        return Some("gang scheduling".into());
    }
    let mut sources = spec.volumes.iter().flat_map(|volume| volume.source.keys());
    let disk = sources.find(|source| INLINE_DISKS.contains(&source.as_str()))?;
    Some(format!("an inline {disk} volume").into())
}

fn marks(metadata: &Meta, spec: &Spec) -> PodMarks {
    let ours = metadata.annotations.iter().filter_map(|(key, value)| {
        Some((key.strip_prefix("cluster-autoscaler.kubernetes.io/")?, value.as_str()))
    });
    let ours: BTreeMap<_, _> = ours.collect();
    let safe_to_lose = |volume: &PodVolume| {
        let names = ours.get("safe-to-evict-local-volumes");
        names.is_some_and(|names| names.split(',').any(|name| name == volume.name))
    };
    let at_risk = spec.volumes.iter().find(|volume| volume.is_local() && !safe_to_lose(volume));
    PodMarks {
        mirror: metadata.annotations.contains_key("kubernetes.io/config.mirror"),
        daemon: ours.get("daemonset-pod") == Some(&"true"),
        evict_daemon: ours.get("enable-ds-eviction").map(|value| *value == "true"),
        safe_to_evict: match ours.get("safe-to-evict").copied() {
            Some("true") => Some(SafeToEvict::Yes),
            Some("false") => Some(SafeToEvict::No),
            Some("on-completion") => Some(SafeToEvict::OnCompletion),
            _ => None,
        },
        disposable: metadata.says_true("autoscaling.cast.ai/disposable")
            || metadata.says_true("beta.evictor.cast.ai/disposable"),
        local_volume: at_risk.map(|volume| volume.name.clone()),
        scale_up_delay: ours.get("pod-scale-up-delay").and_then(|delay| delay.parse().ok()),
        consumes: (metadata.annotation("autoscaling.x-k8s.io/consume-provisioning-request"))
            .or(ours.get("consume-provisioning-request").copied())
            .map(Text::from),
        never_preempts: spec.preemption_policy == "Never",
        gang: GANG_KEYS.iter().any(|&key| {
            metadata.labels.contains_key(key) || metadata.annotations.contains_key(key)
        }),
    }
}

impl PodVolume {
    fn claim(&self, pod: &Text) -> Option<Text> {
        if self.source.contains_key("ephemeral") {
            return Some(format!("{pod}-{}", self.name).into());
        }
        self.persistent_volume_claim.as_ref().map(|source| source.claim_name.clone())
    }

    fn is_local(&self) -> bool {
        match &self.empty_dir {
            Some(empty_dir) => empty_dir.medium != "Memory",
            // A volume without a source is an emptyDir.
            None if self.source.is_empty() => self.persistent_volume_claim.is_none(),
            None => self.source.contains_key("hostPath"),
        }
    }
}
