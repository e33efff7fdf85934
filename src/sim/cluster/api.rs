//! What the API server does with the autoscaler's calls.

use std::{collections::BTreeSet, sync::Arc};

use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::Input;
use strum::IntoEnumIterator;

use super::{Cluster, scheduler::suits, set_taint};

fn conflict(message: String) -> Outcome {
    Outcome::Conflict { message: message.into() }
}

/// The node with a marking's taints and notes. Its cordon is left as it is.
pub fn marked(node: &Node, marking: Marking, now: Timestamp) -> Node {
    let mut node = node.clone();
    let stamp = (now.0 / 1000).to_string();
    match marking {
        Marking::Hold | Marking::HoldByTaint | Marking::Release => {
            node.marks.held = marking == Marking::Hold;
            let taint = Taint::no_schedule(HOLD_TAINT, stamp);
            set_taint(&mut node, taint, marking == Marking::HoldByTaint);
        }
        Marking::Taint { .. } | Marking::Untaint => {
            let is_draining = marking != Marking::Untaint;
            set_taint(&mut node, Taint::no_schedule(DRAIN_TAINT, stamp), is_draining);
            node.marks.draining = is_draining;
        }
        Marking::SoftTaint | Marking::SoftUntaint => {
            let hard = Taint::no_schedule(CANDIDATE_TAINT, stamp);
            let taint = Taint { effect: Effect::PreferNoSchedule, ..hard };
            set_taint(&mut node, taint, marking == Marking::SoftTaint);
        }
    }
    node
}

/// The node with a label of ours, unless it has one of that key.
pub fn labelled(node: &Node, key: &Text, value: &Text) -> Node {
    let mut node = node.clone();
    if node.labels.get(key).is_none() {
        node.labels = node.labels.with([(key.clone(), value.clone())]);
        node.marks.labelled = Some(key.clone());
    }
    node
}

impl Cluster {
    /// What listing each kind gives, one kind at a time.
    pub(crate) fn lists(&self) -> impl Iterator<Item = (Kind, [Input; 2])> {
        Kind::iter().map(|kind| {
            let (keys, facts): (BTreeSet<_>, Vec<_>) = match kind {
                Kind::Pod => {
                    self.pods().map(|p| (p.key.clone(), Event::PodSeen { pod: p.clone() })).unzip()
                }
                Kind::Node => (self.hosts().map(|host| host.node.clone()))
                    .map(|node| (ObjectKey::global(node.name.0.clone()), Event::NodeSeen { node }))
                    .unzip(),
                _ => (self.objects.iter().filter(|(id, _)| id.kind == kind))
                    .map(|(id, object)| (id.clone(), object.clone()))
                    .map(|(id, object)| (id.key.clone(), Event::ObjectSeen { id, object }))
                    .unzip(),
            };
            (
                kind,
                [
                    Input::Events(Actor::PodWatcher, facts),
                    Input::Listed(kind, keys.into_iter().collect()),
                ],
            )
        })
    }

    pub(crate) fn inspect(&self, name: &NodeName) -> Outcome {
        let host = self.host(name);
        Outcome::Inspected {
            node: host.map(|host| host.node.clone()),
            pods: host.map_or_else(Vec::new, |host| host.pods.clone()),
        }
    }

    pub(crate) fn mark(&mut self, name: &NodeName, marking: Marking) -> Outcome {
        let Some(host) = self.hosts.get_mut(name) else {
            return match marking {
                Marking::Release | Marking::Untaint | Marking::SoftUntaint => Outcome::Done {},
                _ => conflict(format!("node {name} is gone")),
            };
        };
        let is_ours = host.node.marks.held || host.drain_cordon;
        let is_foreign_cordon = host.cordoned_by_another || (host.node.cordoned && !is_ours);
        match marking {
            Marking::Hold if is_foreign_cordon => return conflict(format!("{name} is cordoned")),
            Marking::Taint { cordon } => host.drain_cordon = cordon && !is_foreign_cordon,
            Marking::Untaint => host.drain_cordon = false,
            _ => {}
        }
        let mut node = marked(&host.node, marking, self.now);
        node.cordoned = is_foreign_cordon || node.marks.held || host.drain_cordon;
        self.edit_node(name, |old| *old = node);
        Outcome::Done {}
    }

    pub(crate) fn label(&mut self, name: &NodeName, key: &Text, value: &Text) -> Outcome {
        if self.host(name).is_none() {
            return conflict(format!("node {name} is gone"));
        }
        self.edit_node(name, |node| *node = labelled(node, key, value));
        Outcome::Done {}
    }

    /// The API server checks no scheduling rule. A kubelet turns away what it has no room for.
    pub(crate) fn bind_pods(&mut self, name: &NodeName, pods: &[PodRef]) -> Outcome {
        for wanted in pods {
            let Some(host) = self.host(name) else {
                let failure = Failure::new(FailureClass::Misconfigured, format!("{name} is gone"));
                return Outcome::Failed { failure };
            };
            let Some(pod) = self.exactly(wanted).filter(|pod| pod.node().is_none()) else {
                continue;
            };
            let mut node = Node::clone(&host.node);
            node.taints.retain(|taint| taint.key != HOLD_TAINT);
            let filter = self.filter(pod, None);
            let has_room = filter.has_room(host);
            // Only the scheduler allocates devices.
            let is_allowed = has_room
                && pod.spec.device_claims.is_empty()
                && suits(&pod.spec, &node)
                && filter.likes(&node.labels);
            self.pods_misplaced += u32::from(!is_allowed);
            self.bind(&wanted.key, name);
            if !has_room {
                self.drop_pod(&wanted.key);
            }
        }
        self.retry_the_sociable();
        Outcome::Done {}
    }

    /// The Eviction API. A pod that is not ready may go as long as its budget is met.
    pub(crate) fn evict(&mut self, wanted: &PodRef, grace: Span) -> Outcome {
        let Some(pod) = self.exactly(wanted).filter(|pod| pod.deleting.is_none()) else {
            return Outcome::Done {};
        };
        if self.budgets_of(pod).count() > 1 {
            return conflict("the pod has more than one PodDisruptionBudget".into());
        }
        let forbids = |&(budget, spare): &(_, i64)| {
            if pod.ready { spare < 1 } else { !self.spares_unready(budget) }
        };
        if let Some((budget, _)) = self.budgets_of(pod).find(forbids) {
            return conflict(format!("the eviction would violate disruption budget {budget}"));
        }
        self.evictions += u32::from(!pod.is_node_local());
        self.terminate(&wanted.key, grace);
        Outcome::Done {}
    }

    pub(crate) fn delete(&mut self, wanted: &PodRef, grace: Span) -> Outcome {
        if self.exactly(wanted).is_some_and(|pod| pod.deleting.is_none()) {
            self.evictions += 1;
            self.terminate(&wanted.key, grace);
        }
        Outcome::Done {}
    }

    pub(crate) fn rank(&mut self, wanted: &PodRef, first: bool) -> Outcome {
        match self.exactly(wanted).map(|pod| pod.deletion_cost) {
            None => {}
            Some(DeletionCost::Theirs) => return conflict("the cost is someone else's".into()),
            Some(_) => {
                let cost = if first { DeletionCost::Ours } else { DeletionCost::Unset };
                self.edit_pod(&wanted.key, |pod| pod.deletion_cost = cost);
            }
        }
        Outcome::Done {}
    }

    pub(crate) fn restart(&mut self, deployment: &ObjectKey) -> Outcome {
        let missing = || conflict(format!("there is no Deployment {deployment}"));
        self.roll(deployment).map_or_else(missing, |()| Outcome::Done {})
    }

    pub(crate) fn exactly(&self, wanted: &PodRef) -> Option<&Arc<Pod>> {
        self.pod(&wanted.key).filter(|pod| pod.uid == wanted.uid)
    }
}
