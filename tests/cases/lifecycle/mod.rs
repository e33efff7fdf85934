//! Replacing nodes, and the operator's control over disruption.

mod budgets;
mod deadline;
mod methods;
mod minimums;
mod pause;

use plimsoll::config::{DisruptionBudget, NodeLifecycle};

use crate::*;

fn group(id: &str, size: std::ops::RangeInclusive<u32>) -> SimGroup {
    SimGroup::new(id, size).with(|this| this.group.launches = vec!["image-0".into()])
}

fn lifecycle(settings: &mut Settings) -> &mut NodeLifecycle {
    &mut settings.policy.node_lifecycle
}

fn budget(nodes: &str) -> DisruptionBudget {
    DisruptionBudget { nodes: nodes.into(), ..Default::default() }
}

/// Replaces drifted nodes under these budgets.
fn rolling(budgets: Vec<DisruptionBudget>) -> impl Fn(&mut Settings) {
    move |settings| {
        lifecycle(settings).replace_drifted = true;
        settings.policy.node_downscaler.evictor.disruption_budgets.clone_from(&budgets);
    }
}

/// Three to a node, so that no node is under-used and none has room for another's pods.
fn web() -> Workload {
    Workload::deployment("web", 0).cpu(1200)
}

impl Case {
    fn retire(&mut self, node: &NodeName) {
        self.world.cluster.edit_node(node, |node| node.marks.retire = true);
    }

    fn left_of(&self, nodes: &[NodeName]) -> usize {
        nodes.iter().filter(|node| self.has_node(node)).count()
    }

    fn why_not(&self, method: &'static str, node: &NodeName) -> KeepReason {
        let reason =
            self.state().cluster.nodes[node].passed_over_by(&DisruptionReason::new(method));
        reason.expect("a reason for passing the node over").clone()
    }

    /// Runs until the nodes are gone. Returns the most drains that were open at once.
    fn roll_off(&mut self, nodes: &[NodeName]) -> usize {
        let mut most = 0;
        let is_done = self.run_until(Span::minutes(120), |sim| {
            most = most.max(sim.state().work.drains.len());
            nodes.iter().all(|node| sim.world.cluster.host(node).is_none())
        });
        assert!(is_done, "{} of the nodes are left", self.left_of(nodes));
        most
    }

    /// Whether a machine was ever bought for a pod that was already waiting.
    fn bought_late(&self) -> bool {
        self.events().any(|event| matches!(event, Event::Planned { .. }))
    }
}
