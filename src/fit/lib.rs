//! Whether a pod may go on a node, exactly as kube-scheduler filters.
//!
//! A [`ClusterSnapshot`] is a copy of the cluster in which pods can be placed and removed, and
//! nodes added. A *host* is one of its nodes, real or simulated. Pods that the scheduler cannot
//! tell apart share a [`PodClass`], and are handled by count.

mod class;
mod devices;
mod node_rules;
mod peers;
mod snapshot;
mod tally;
#[cfg(test)]
mod tests;
mod topology;
mod volumes;

pub use class::{PodClass, PodClassId};
pub use devices::{DeviceMeasure, check_selector, has_devices_for, selector_matches};
pub use node_rules::{admits, node_failure};
use plimsoll_event::FilterFailure;
use plimsoll_model::{NodeName, Pod};
use plimsoll_state::Cluster;
pub use snapshot::{ClusterSnapshot, NodeIndex};

/// The scheduler's verdict on each node of the cluster, for one pod.
pub fn verdicts(
    cluster: &Cluster,
    pod: &std::sync::Arc<Pod>,
) -> Vec<(NodeName, Result<(), FilterFailure>)> {
    let nodes = cluster.nodes.values().map(|entry| std::borrow::Cow::Borrowed(&entry.node));
    let mut snapshot = ClusterSnapshot::new(cluster, nodes, [&**pod]);
    let class = snapshot.class_of(pod);
    snapshot
        .hosts()
        .map(|host| (snapshot.node(host).name.clone(), snapshot.check(class, host)))
        .collect()
}
