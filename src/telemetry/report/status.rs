//! The text of the status ConfigMap, in Cluster Autoscaler's format.

use std::collections::BTreeMap;

use plimsoll_decide::{ClusterStatus, Condition, GroupView, NodeView, would_have_been_removed};
use plimsoll_event::Backoff;
use plimsoll_model::*;
use plimsoll_state::{Link, State};
use serde_json::{Value, json};

/// The nodes and machines of one group, or of the whole cluster.
#[derive(Default)]
pub struct NodeCounts {
    pub ready: u32,
    pub not_started: u32,
    pub suspended: u32,
    pub being_deleted: u32,
    pub unready: u32,
    /// Of the unready, those that the kubelet calls ready: they lack a device or keep a taint.
    pub resource_unready: u32,
    pub unregistered: u32,
    pub long_unregistered: u32,
    pub unneeded: u32,
    /// Machines and nodes that are on their way.
    pub upcoming: u32,
}

impl NodeCounts {
    pub fn of(status: &ClusterStatus, group: Option<&GroupView>) -> Self {
        let mut counts = Self::default();
        match group {
            Some(group) => {
                group.nodes.iter().for_each(|&index| counts.add(status, &status.nodes[index]))
            }
            None => status.nodes.iter().for_each(|view| counts.add(status, view)),
        }
        for group in group.map_or(&status.groups[..], std::slice::from_ref) {
            counts.unregistered += group.unregistered;
            counts.long_unregistered += group.long_unregistered;
            counts.upcoming = counts.upcoming.saturating_add(group.upcoming);
        }
        counts
    }

    fn add(&mut self, status: &ClusterStatus, view: &NodeView) {
        *match view.condition {
            Condition::Ready => &mut self.ready,
            Condition::Starting => &mut self.not_started,
            Condition::Unready => &mut self.unready,
            Condition::Suspended => &mut self.suspended,
            Condition::Leaving => &mut self.being_deleted,
        } += 1;
        self.resource_unready += u32::from(view.condition == Condition::Unready && view.node.ready);
        self.upcoming += u32::from(view.condition == Condition::Starting && view.group.is_some());
        self.unneeded += u32::from(
            view.state.unneeded_since.is_some()
                || would_have_been_removed(status.state, view.state),
        );
    }

    fn to_json(&self) -> Value {
        json!({
            "registered": {
                "total": self.ready + self.not_started + self.suspended + self.being_deleted + self.unready,
                "ready": self.ready,
                "notStarted": self.not_started,
                "suspended": self.suspended,
                "beingDeleted": self.being_deleted,
                "unready": {"total": self.unready, "resourceUnready": self.resource_unready},
            },
            "longUnregistered": self.long_unregistered,
            "unregistered": self.unregistered,
        })
    }
}

/// As Go prints a time by default.
pub fn go_time(time: jiff::Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S%.f +0000 UTC").to_string()
}

/// The status of each condition, and since when it has had it.
#[derive(Default)]
pub struct History(BTreeMap<(Option<GroupId>, &'static str), (Value, String)>);

impl History {
    pub fn render(&mut self, state: &State, now: jiff::Timestamp) -> String {
        let mut document = json!({"time": go_time(now), "autoscalerStatus": "Initializing"});
        if state.cluster.link != Link::Unread && state.cloud.link != Link::Unread {
            let status = ClusterStatus::of(state);
            let stamp = format!("{now:.0}");
            self.0
                .retain(|(group, _), _| group.as_ref().is_none_or(|id| status.group(id).is_some()));
            document["autoscalerStatus"] = "Running".into();
            document["clusterWide"] = self.conditions(&status, None, &stamp);
            let groups =
                status.groups.iter().map(|group| self.conditions(&status, Some(group), &stamp));
            document["nodeGroups"] = groups.collect();
        }
        if let Some(pause) = state.pause() {
            document["message"] = pause.to_string().into();
            document["paused"] = json!({"scope": pause.scope, "until": pause.until.to_string()});
        }
        for (source, link) in [("cloud", &state.cloud.link), ("cluster", &state.cluster.link)] {
            if let Link::Lost(why) = link {
                document["message"] = format!("the {source} cannot be read: {why}").into();
            }
        }
        serde_saphyr::to_string(&document).unwrap_or_else(|_| document.to_string())
    }

    fn conditions(
        &mut self,
        status: &ClusterStatus,
        group: Option<&GroupView>,
        now: &str,
    ) -> Value {
        let counts = NodeCounts::of(status, group);
        let healthy =
            group.map_or(!status.state.halted, |group| status.group_outage(group).is_none());
        let backoff = group.and_then(|group| status.backoff(group));
        let scale_up = match backoff {
            _ if group.is_some() && !healthy => "Unhealthy",
            Some(_) => "Backoff",
            None if counts.upcoming > 0 => "InProgress",
            None => "NoActivity",
        };
        let scale_down = if counts.unneeded > 0 { "CandidatesPresent" } else { "NoCandidates" };
        let mut all = json!({
            "health": {"status": if healthy { "Healthy" } else { "Unhealthy" }, "nodeCounts": counts.to_json()},
            "scaleUp": {"status": scale_up},
            "scaleDown": {"status": scale_down, "candidates": counts.unneeded},
        });
        for name in ["health", "scaleUp", "scaleDown"] {
            let condition = &mut all[name];
            let (last, since) =
                self.0.entry((group.map(|group| group.id.clone()), name)).or_default();
            if *last != condition["status"] {
                (*last, *since) = (condition["status"].clone(), now.into());
            }
            condition["lastProbeTime"] = now.into();
            condition["lastTransitionTime"] = since.as_str().into();
        }
        if let Some(group) = group {
            all["name"] = json!(group.id);
            all["health"]["cloudProviderTarget"] = group.state.target.into();
            all["health"]["minSize"] = group.min.into();
            all["health"]["maxSize"] = group.max.into();
        }
        if let Some((_, Backoff { failure, .. })) = backoff {
            all["scaleUp"]["backoffInfo"] =
                json!({"errorCode": failure.class, "errorMessage": failure.message});
        }
        all
    }
}
