//! When nodes are replaced, and what happens if one cannot be.

use plimsoll_model::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

block!(NodeLifecycle {
    /// Replace nodes that are older than this. Each gets up to a tenth more, so that those bought together do not go together.
    max_node_age: Option<Span>,
    /// Replace machines that are not what their group would launch now.
    replace_drifted: bool,
    /// Replace nodes on which a DaemonSet's pod finds no room.
    replace_for_daemonsets: bool,
    /// Replace nodes that have had one of these conditions for too long.
    repair: Vec<RepairRule>,
    /// Also repair by the built-in rules, for Ready and node-problem-detector's conditions, where `repair` does not name the condition.
    repair_defaults: bool,
    /// Repair stops while more than this percentage of a group's nodes, or of all, is sick. It is rounded up to whole nodes.
    max_unhealthy_percentage: u32 = 20,
    /// What happens when a node that is to be replaced stays blocked.
    drain_deadline: DrainDeadline,
});

block!(RepairRule {
    /// The type of a node's condition, such as `KernelDeadlock`.
    condition: String,
    /// The status that means trouble. It may be left out for a condition that has a built-in rule.
    status: Option<ConditionStatus>,
    /// How long it must last. Left out, as in the built-in rule, or else 10m.
    after: Option<Span>,
});

block!(DrainDeadline {
    /// Raise an Event and an alert for a node that has been blocked this long.
    after: Option<Span>,
    /// This long after that Event, delete the pods whose PodDisruptionBudget refuses, one at a time. Needs `delete` on pods. Left out, never.
    bypass_pod_disruption_budgets_after: Option<Span>,
});

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr,
)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

const AFTER_DEFAULT: Span = Span::minutes(10);

/// Ready outwaits a reboot, and the five minutes after which Kubernetes moves a lost node's pods.
/// The `Frequent` conditions clear by themselves once the restarts end, so they get longer.
const BUILT_IN: [(&str, &[ConditionStatus], Span); 10] = {
    use ConditionStatus::*;
    [
        ("Ready", &[False, Unknown], Span::minutes(15)),
        ("NetworkUnavailable", &[True], Span::minutes(15)),
        ("KernelDeadlock", &[True], AFTER_DEFAULT),
        ("ReadonlyFilesystem", &[True], AFTER_DEFAULT),
        ("CorruptDockerOverlay2", &[True], AFTER_DEFAULT),
        ("KubeletUnhealthy", &[True], AFTER_DEFAULT),
        ("ContainerRuntimeUnhealthy", &[True], AFTER_DEFAULT),
        ("FrequentKubeletRestart", &[True], Span::minutes(30)),
        ("FrequentContainerdRestart", &[True], Span::minutes(30)),
        ("FrequentUnregisterNetDevice", &[True], Span::minutes(30)),
    ]
};

fn built_in(condition: &str) -> Option<(&'static [ConditionStatus], Span)> {
    let mut rules = BUILT_IN.iter();
    rules.find(|(name, ..)| *name == condition).map(|&(_, statuses, after)| (statuses, after))
}

impl RepairRule {
    /// The statuses that mean trouble. Empty if neither the rule nor a built-in one says.
    pub(crate) fn statuses(&self) -> &[ConditionStatus] {
        match (&self.status, built_in(&self.condition)) {
            (None, Some((statuses, _))) => statuses,
            (status, _) => status.as_slice(),
        }
    }

    /// The built-in condition that this one differs from only in case.
    pub(crate) fn miscased(&self) -> Option<&'static str> {
        let mut names = BUILT_IN.iter().map(|(name, ..)| *name);
        names.find(|name| *name != self.condition && name.eq_ignore_ascii_case(&self.condition))
    }
}

impl NodeLifecycle {
    pub fn repairs(&self) -> bool {
        self.repair_defaults || !self.repair.is_empty()
    }

    /// How long a node may have this condition, if it means trouble.
    pub fn repair_after(&self, condition: &str, status: &str) -> Option<Span> {
        let is_among = |all: &[ConditionStatus]| all.iter().any(|one| <&str>::from(one) == status);
        let built_in = built_in(condition);
        let mut rules = self.repair.iter().filter(|rule| rule.condition == condition).peekable();
        if rules.peek().is_none() {
            let (statuses, after) = built_in.filter(|_| self.repair_defaults)?;
            return is_among(statuses).then_some(after);
        }
        let usual = built_in.map_or(AFTER_DEFAULT, |(_, after)| after);
        rules.filter(|rule| is_among(rule.statuses())).map(|rule| rule.after.unwrap_or(usual)).min()
    }
}
