//! Karpenter's label for how a machine is paid for, and the pods that go by it.

use super::{Labels, Operator, PodSpec, PreferredRule, Requirement};

pub const CAPACITY_TYPE_LABEL: &str = "karpenter.sh/capacity-type";
pub const SPOT: &str = "spot";
pub const ON_DEMAND: &str = "on-demand";

/// The labels by which clouds, installers and other autoscalers mark spot nodes.
const SPOT_LABELS: [(&str, &str); 9] = [
    (CAPACITY_TYPE_LABEL, SPOT),
    ("eks.amazonaws.com/capacityType", "SPOT"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("node.kubernetes.io/lifecycle", "spot"),
    ("scheduling.cast.ai/spot", "true"),
    (CLUSTER_API_SPOT_LABEL, ""),
    (OPENSHIFT_SPOT_LABEL, ""),
];
pub const CLUSTER_API_SPOT_LABEL: &str = "cluster.x-k8s.io/interruptible";
pub const OPENSHIFT_SPOT_LABEL: &str = "machine.openshift.io/interruptible-instance";

impl Labels {
    pub fn say_spot(&self) -> bool {
        SPOT_LABELS.iter().any(|(key, value)| self.get(key).is_some_and(|own| own == value))
    }
}

impl PodSpec {
    fn capacity_type_requirements(&self) -> impl Iterator<Item = &Requirement> {
        let terms = self.node_affinity.iter().flat_map(|term| &term.labels.0);
        self.node_selector.0.iter().chain(terms).filter(|rule| rule.key == CAPACITY_TYPE_LABEL)
    }

    /// Whether where it may or would like to run depends on the label's value.
    pub fn reads_capacity_type(&self) -> bool {
        let reads = |rule: &Requirement| {
            rule.key == CAPACITY_TYPE_LABEL && rule.operator != Operator::DoesNotExist
        };
        self.capacity_type_requirements().any(reads)
            || self.spread.iter().any(|spread| spread.topology_key == CAPACITY_TYPE_LABEL)
            || self.preferences.iter().any(|wanted| match &wanted.rule {
                PreferredRule::NodeAffinity(term) => term.labels.0.iter().any(reads),
                PreferredRule::Spread(spread) => spread.topology_key == CAPACITY_TYPE_LABEL,
                _ => false,
            })
    }

    /// Whether it runs only on nodes without the label, as a pod that keeps off Karpenter's does.
    pub fn shuns_capacity_type(&self) -> bool {
        let shuns = |rule: &Requirement| {
            rule.key == CAPACITY_TYPE_LABEL && rule.operator == Operator::DoesNotExist
        };
        !self.node_affinity.is_empty()
            && self.node_affinity.iter().all(|term| term.labels.0.iter().any(shuns))
    }

    /// Whether it names spot among the capacity types that it requires.
    pub fn selects_spot(&self) -> bool {
        self.capacity_type_requirements()
            .any(|rule| rule.operator == Operator::In && rule.values.iter().any(|it| it == SPOT))
    }
}
