//! Pods, cut down to what scheduling and draining depend on.

use serde::{Deserialize, Serialize};

use super::{
    ClaimSource, Labels, NodeName, NodeTerm, ObjectKey, Preference, Resources, Selector, Shared,
    Span, Taint, Text, Timestamp, Toleration, Uid, is_default,
};

/// A pod that has not finished. Succeeded and Failed pods count as gone.
// A default for the whole struct would intern an empty spec for every pod that is read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    #[serde(default)]
    pub key: ObjectKey,
    #[serde(default)]
    pub uid: Uid,
    #[serde(default)]
    pub created: Timestamp,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub spec: Shared<PodSpec>,
    /// Its controller, in the same namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<OwnerRef>,
    #[serde(default)]
    pub placement: Placement,
    /// Why the scheduler last found no node for it, without the counts of nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Shared<Text>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ready: bool,
    /// `deletionTimestamp`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleting: Option<Timestamp>,
    /// When a do-not-disrupt mark ends: [`Timestamp::NEVER`] unless it gives a duration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protected_until: Option<Timestamp>,
    /// The PersistentVolumeClaims that it mounts, those of ephemeral volumes included.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<Text>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion_cost: DeletionCost,
}

/// Who has set `controller.kubernetes.io/pod-deletion-cost`, by which a ReplicaSet picks pods to remove.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeletionCost {
    #[default]
    Unset,
    /// It goes before the pods that have none.
    Ours,
    Theirs,
}

impl Pod {
    pub fn node(&self) -> Option<&NodeName> {
        match &self.placement {
            Placement::Bound(node) => Some(node),
            _ => None,
        }
    }

    /// A DaemonSet's pod or a static one: it belongs to its node and needs no other.
    pub fn is_node_local(&self) -> bool {
        self.is_daemon() || self.spec.marks.mirror
    }

    /// Its controller, if that keeps replicas which stand in for each other. A Job's pods do not.
    pub fn workload(&self) -> Option<WorkloadId> {
        let owner = self.owner.as_ref().filter(|owner| owner.kind != OwnerKind::Job)?;
        (!self.is_node_local()).then(|| (self.key.namespace.clone(), owner.clone()))
    }

    pub fn is_daemon(&self) -> bool {
        self.spec.marks.daemon
            || self.owner.as_ref().is_some_and(|o| o.kind == OwnerKind::DaemonSet)
    }
}

/// A controller and its namespace.
pub type WorkloadId = (Text, OwnerRef);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    /// No scheduler has given a verdict yet.
    #[default]
    Untried,
    Gated,
    Unschedulable,
    Nominated(NodeName),
    Bound(NodeName),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct OwnerRef {
    pub kind: OwnerKind,
    #[serde(deserialize_with = "crate::text::deserialize_deduplicated")]
    pub name: Text,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display,
)]
pub enum OwnerKind {
    ReplicaSet,
    ReplicationController,
    StatefulSet,
    Job,
    DaemonSet,
    Custom,
}

/// The part of a pod that its replicas have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct PodSpec {
    /// The scheduler's total, with init containers, sidecars, overhead and one pod slot.
    pub requests: Resources,
    #[serde(skip_serializing_if = "is_default")]
    pub node_selector: Selector,
    /// Required terms, of which one must match. Empty means no requirement.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub node_affinity: Vec<NodeTerm>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub host_ports: Vec<HostPort>,
    /// `resourceClaims`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub device_claims: Vec<ClaimSource>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub affinity: Vec<AffinityTerm>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub anti_affinity: Vec<AffinityTerm>,
    /// The `DoNotSchedule` constraints.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spread: Vec<Spread>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preferences: Vec<Preference>,
    #[serde(skip_serializing_if = "is_default")]
    pub priority: i32,
    /// `None` for `default-scheduler`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduler: Option<Text>,
    /// `terminationGracePeriodSeconds`; `None` for the default of 30.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_seconds: Option<u32>,
    /// A constraint that is not modelled, or why the pod could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmodelled: Option<Text>,
    #[serde(skip_serializing_if = "is_default")]
    pub marks: PodMarks,
}

impl PodSpec {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    /// The keys of other pods' labels that its rules and preferences read.
    pub fn label_keys_read(&self) -> impl Iterator<Item = &Text> {
        let terms = self.affinity.iter().chain(&self.anti_affinity).map(|term| &term.selector);
        let required = terms.chain(self.spread.iter().map(|rule| &rule.selector));
        let preferred = self.preferences.iter().filter_map(|wanted| wanted.rule.selector());
        required.chain(preferred).flat_map(Selector::keys)
    }

    /// Whether it names a ResourceClaim, which ties all pods that use it to one node's devices.
    pub fn shares_devices(&self) -> bool {
        self.device_claims.iter().any(|source| matches!(source, ClaimSource::Named(_)))
    }

    pub fn grace(&self) -> Span {
        Span::secs(self.grace_seconds.unwrap_or(30).into())
    }
}

/// What a pod's annotations and volumes say to an autoscaler.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct PodMarks {
    #[serde(skip_serializing_if = "is_default")]
    pub mirror: bool,
    /// Annotated as a DaemonSet's pod.
    #[serde(skip_serializing_if = "is_default")]
    pub daemon: bool,
    /// The `enable-ds-eviction` annotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evict_daemon: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub safe_to_evict: Option<SafeToEvict>,
    /// CAST AI's disposable mark.
    #[serde(skip_serializing_if = "is_default")]
    pub disposable: bool,
    /// A hostPath or disk-backed emptyDir volume that no annotation declares safe to lose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_volume: Option<Text>,
    /// The `pod-scale-up-delay` annotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale_up_delay: Option<Span>,
    /// The ProvisioningRequest whose room it is to use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumes: Option<Text>,
    /// It is in a pod group, which a scheduler plug-in starts whole or not at all.
    #[serde(skip_serializing_if = "is_default")]
    pub gang: bool,
    /// Its `preemptionPolicy` is `Never`.
    #[serde(skip_serializing_if = "is_default")]
    pub never_preempts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SafeToEvict {
    Yes,
    No,
    OnCompletion,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostPort {
    pub port: u16,
    /// `TCP`, `UDP` or `SCTP`.
    pub protocol: Text,
    /// `None` for an empty address and for `0.0.0.0`.
    pub address: Option<Text>,
}

impl HostPort {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.port == other.port
            && self.protocol == other.protocol
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

/// A pod affinity or anti-affinity term.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AffinityTerm {
    pub topology_key: Text,
    /// With `matchLabelKeys` and `mismatchLabelKeys` merged in.
    pub selector: Selector,
    /// Holds the pod's own namespace when the term names none and has no namespace selector.
    pub namespaces: Vec<Text>,
    pub namespace_selector: Option<Selector>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spread {
    pub topology_key: Text,
    /// With `matchLabelKeys` merged in.
    pub selector: Selector,
    pub max_skew: u32,
    pub min_domains: u32,
    pub honor_node_affinity: bool,
    pub honor_taints: bool,
}
