//! Whether a pod may go on a node, exactly as kube-scheduler filters.
//!
//! A [`Sandbox`] is a copy of the cluster in which pods can be placed and lifted, and nodes added.
//! Pods that the scheduler cannot tell apart share a shape, and are handled by count.

mod node_rules;
mod peers;
mod sandbox;
mod shape;
mod tally;
#[cfg(test)]
mod tests;
mod topology;
mod volumes;

pub use node_rules::{admits, node_misfit};
use plimsoll_event::Misfit;
use plimsoll_model::*;
use plimsoll_state::Cluster;
pub use sandbox::{HostId, Sandbox};
pub use shape::{Shape, ShapeId};

/// The scheduler's verdict on each node of the cluster, for one pod.
pub fn verdicts(
    cluster: &Cluster,
    pod: &std::sync::Arc<Pod>,
) -> Vec<(NodeName, Result<(), Misfit>)> {
    let nodes = cluster.nodes.values().map(|entry| std::borrow::Cow::Borrowed(&entry.node));
    let mut sandbox = Sandbox::new(cluster, nodes, [&**pod]);
    let shape = sandbox.shape_of(pod);
    sandbox
        .hosts()
        .map(|host| (sandbox.node(host).name.clone(), sandbox.check(shape, host)))
        .collect()
}
