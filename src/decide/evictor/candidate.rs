//! Nodes that nothing about the node itself keeps, and the pods that would have to move.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_event::*;
use plimsoll_fit::NodeIndex;
use plimsoll_model::*;
use plimsoll_state::State;

use super::rules::{self, DrainabilityRules, Role};
use crate::{ClusterStatus, Condition, GroupView, NodeView, Output, provisioning::SCOPED_TAINT};

/// A machine that is about to be reclaimed cannot wait long for another try.
const INTERRUPTED_REST: Span = Span::secs(30);

#[derive(Clone)]
pub struct Candidate<'a> {
    pub host: NodeIndex,
    pub view: &'a NodeView<'a>,
    pub group: &'a GroupView<'a>,
    /// The pods that need another node.
    pub movers: Vec<&'a Arc<Pod>>,
    /// It has no pod to evict.
    pub is_empty: bool,
}

/// The setting that turns all removal off.
pub fn disabled_by(state: &State) -> Option<&'static str> {
    let settings = &state.settings;
    [
        (settings.policy.enabled, "policy.enabled"),
        (settings.scale_down_enabled, "scale_down_enabled"),
        (settings.policy.node_downscaler.enabled, "policy.node_downscaler.enabled"),
    ]
    .into_iter()
    .find_map(|(enabled, key)| (!enabled).then_some(key))
}

impl<'a> Candidate<'a> {
    pub fn new(
        status: &'a ClusterStatus<'a>,
        host: NodeIndex,
        out: &mut Output,
    ) -> Result<Self, KeepReason> {
        let (state, view) = (status.state, &status.nodes[host.0]);
        let (settings, node) = (&state.settings, view.node);
        let disabled = |key: &'static str| Err(KeepReason::Disabled { key: Text::new_static(key) });
        if node.is_control_plane() {
            return Err(KeepReason::ControlPlane {});
        }
        let group = status.group_of(view).ok_or(KeepReason::NotInGroup {})?;
        if settings.own_node.as_deref() == Some(&node.name) {
            return Err(KeepReason::OwnNode {});
        }
        if let Some(mark) = node.marks.protected_by.clone() {
            return Err(KeepReason::Protected { mark });
        }
        if let Some(message) = node.marks.unreadable.clone().or(group.state.unreadable.clone()) {
            return Err(KeepReason::Unreadable { message });
        }
        if let Some(message) = group.state.group.removal_refused.clone() {
            return Err(KeepReason::RemovalRefused { message });
        }
        if !group.is_autoscaled() {
            return disabled("policy.node_pools.autoscaling");
        }
        if settings.policy.is_scoped_mode
            && !node.has_taint(SCOPED_TAINT)
            && group.state.group.created_as.is_none()
        {
            return disabled("policy.is_scoped_mode");
        }
        if view.node.marks.suspended {
            return Err(KeepReason::Protected { mark: "Suspended".into() });
        }

        let mut candidate = Self { host, view, group, movers: vec![], is_empty: true };
        for pod in candidate.pods(state) {
            let role = rules::role(state, pod);
            candidate.is_empty &= !matches!(role, Role::Mover | Role::Expendable);
            candidate.movers.extend((role == Role::Mover).then_some(pod));
        }
        let until = candidate.rests_until();
        if out.due_or_requeue(until) { Ok(candidate) } else { Err(KeepReason::Cooldown { until }) }
    }

    fn rests_until(&self) -> Timestamp {
        let entry = self.view.state;
        if self.view.interrupted {
            entry.abandoned.map_or(Timestamp::default(), |(at, _)| at + INTERRUPTED_REST)
        } else if self.movers.is_empty() || self.view.condition == Condition::Unready {
            entry.rest_until
        } else {
            entry.rest_until.max(entry.undisturbed_until)
        }
    }

    pub fn name(&self) -> &'a NodeName {
        &self.view.node.name
    }

    fn pods(&self, state: &'a State) -> &'a [Arc<Pod>] {
        state.cluster.pods_on(self.name())
    }

    /// The kind of removal that Cluster Autoscaler would make of it.
    pub fn plain_kind(&self) -> DisruptionReason {
        match self.view.condition {
            Condition::Unready => DisruptionReason::Unready,
            _ if self.is_empty => DisruptionReason::Empty,
            _ => DisruptionReason::Underutilized,
        }
    }

    /// Fails if more of it is requested than the threshold allows.
    pub fn check_utilization(&self, state: &State) -> Result<(), KeepReason> {
        let (settings, options, node) =
            (&state.settings, &self.group.state.group.options, self.view.node);
        let ignore_daemons =
            options.ignore_daemonsets_utilization.unwrap_or(settings.ignore_daemonsets_utilization);
        let (mut requested, mut room) = (Resources::default(), node.allocatable.clone());
        for pod in self.pods(state) {
            if (ignore_daemons && pod.is_daemon())
                || (settings.ignore_mirror_pods_utilization && pod.spec.marks.mirror)
            {
                room -= &pod.spec.requests;
            } else if pod.is_node_local()
                || !matches!(rules::role(state, pod), Role::Stays | Role::Expendable)
            {
                requested += &pod.spec.requests;
            }
        }
        let share =
            |used: i64, of: i64| if used > 0 { used as f64 / of.max(0) as f64 } else { 0.0 };
        let labelled =
            state.cloud.info.gpu_label.as_ref().is_some_and(|key| node.labels.get(key).is_some());
        let (used, threshold) = if labelled || room.gpus() > 0 {
            (
                share(requested.gpus(), room.gpus()),
                options
                    .gpu_utilization_threshold
                    .unwrap_or(settings.scale_down_gpu_utilization_threshold),
            )
        } else {
            let used = share(requested.cpu, room.cpu).max(share(requested.memory, room.memory));
            (
                used,
                options.utilization_threshold.unwrap_or(settings.scale_down_utilization_threshold),
            )
        };
        if used > threshold {
            Err(KeepReason::Busy { threshold_percent: (threshold * 100.0).round() as u32 })
        } else {
            Ok(())
        }
    }

    /// Fails on the first pod that keeps the node from a move of this kind.
    pub fn check_pods(
        &self,
        state: &'a State,
        judge: &PdbTracker<'a>,
        kind: DisruptionReason,
        out: &mut Output,
    ) -> Result<(), KeepReason> {
        for pod in self.pods(state) {
            if let Some((blocker, lapses)) = judge.scruples.against(pod, kind) {
                lapses.map(|at| out.due_or_requeue(at));
                return Err(KeepReason::Blocked { pod: pod.key.clone(), blocker });
            }
        }
        if kind.is_steered()
            && state.settings.policy.node_downscaler.evictor.ignore_pod_disruption_budgets
        {
            return Ok(());
        }
        for pod in self.movers.iter().filter(|pod| rules::surged_by(state, pod, kind).is_none()) {
            // A pod that is not ready is no disruption, and that is what an unready node's pods are.
            let mut budgets = rules::budgets(state, pod)
                .filter(|_| pod.ready || kind != DisruptionReason::Unready);
            if let Some((key, _)) = budgets
                .find(|(key, budget)| budget.allowed <= judge.spent.get(key).copied().unwrap_or(0))
            {
                return Err(KeepReason::Blocked {
                    pod: pod.key.clone(),
                    blocker: Blocker::NotEnoughPdb { budget: key.name.clone() },
                });
            }
        }
        Ok(())
    }
}

/// The rules, and the disruptions that nodes already chosen will use up.
pub struct PdbTracker<'a> {
    scruples: DrainabilityRules<'a>,
    spent: BTreeMap<&'a ObjectKey, u32>,
}

impl<'a> PdbTracker<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { scruples: DrainabilityRules::new(state), spent: BTreeMap::new() }
    }

    pub fn spend(&mut self, state: &'a State, candidate: &Candidate<'a>) {
        for (key, _) in candidate.movers.iter().flat_map(|pod| rules::budgets(state, pod)) {
            *self.spent.entry(key).or_default() += 1;
        }
    }
}
