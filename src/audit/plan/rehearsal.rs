//! Asks the deciders, takes each granted claim as done, and asks again until they rest.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_decide::{ClusterStatus, Condition, decide, group_price, next_node};
use plimsoll_event::*;
use plimsoll_fit as fit;
use plimsoll_model::*;
use plimsoll_sim::SimGroup;
use plimsoll_state::{Proposal, State};

use super::{Addition, PlanInput, PlanResult, Relocation, Removal};
use crate::{Detail, Status, phrase};

/// How far time jumps, at the least, when nothing came of the jumps before. The evictor's cycle
/// never ends, so each timer cannot be waited for in turn.
const JUMPS: [Span; 3] = [Span::ZERO, Span::minutes(60), Span::minutes(24 * 60)];
const ROUNDS_MAX: usize = 10_000;

struct PlanRun {
    given: PlanInput,
    added: u32,
    removed: BTreeMap<NodeName, DisruptionReason>,
}

pub(super) fn rehearse(given: PlanInput) -> PlanResult {
    let mut rehearsal = PlanRun { given, added: 0, removed: BTreeMap::new() };
    rehearsal.prepare();
    let before = rehearsal.given.state.clone();
    rehearsal.settle(Decider::Estimator);
    rehearsal.settle(Decider::ScaleDownPlanner);
    rehearsal.forecast(&before)
}

impl PlanRun {
    fn prepare(&mut self) {
        let state = self.given.state.clone();
        // As time passes here, a node that is starting would otherwise be taken for a broken one.
        let status = ClusterStatus::of(&state);
        for view in status.nodes.iter().filter(|view| view.condition == Condition::Starting) {
            let template = status.group_of(view).and_then(|group| group.template.as_ref());
            let taints = template.map_or(&view.node.taints, |template| &template.taints).clone();
            let node = Arc::new(Node { ready: true, taints, ..Node::clone(view.node) });
            self.given.assume([Event::NodeSeen { node }]);
        }
        let untried =
            state.cluster.unbound.values().filter(|w| w.pod.placement == Placement::Untried);
        untried.for_each(|waiting| self.given.place(&waiting.pod, Placement::Unschedulable));
        let mut events =
            decide(Decider::Manager, &plimsoll_decide::View::new(self.given.state.clone())).events;
        events
            .retain(|event| matches!(event, Event::TemplateLearned { .. } | Event::Halted { .. }));
        self.given.assume(events);
    }

    fn settle(&mut self, decider: Decider) {
        let mut jumps = JUMPS.iter();
        for _ in 0..ROUNDS_MAX {
            let decision = decide(decider, &plimsoll_decide::View::new(self.given.state.clone()));
            let (mut proposals, mut is_news) = (Vec::new(), false);
            for event in decision.events {
                match event {
                    Event::Planned { .. }
                    | Event::GroupWanted { .. }
                    | Event::DisruptionProposed { .. } => {
                        proposals.push(event);
                    }
                    Event::Intent { .. } => {}
                    Event::CompactionPassed {} => self.given.assume([event]),
                    _ => {
                        if let Event::DisruptionSuggested { .. } = event {
                            self.given.notes.push(format!("Out of its dry run, {event}."));
                        }
                        self.given.assume([event]);
                        is_news = true;
                    }
                }
            }
            let has_claims = !proposals.is_empty();
            if has_claims && !self.arbitrate(proposals) {
                return;
            }
            if has_claims || is_news || self.schedule() {
                jumps = JUMPS.iter();
                continue;
            }
            let Some((wake, &least)) = decision.wake.zip(jumps.next()) else { return };
            self.given.state.now = wake.max(self.given.state.now + least);
        }
        let note = format!("The plan stops after {ROUNDS_MAX} steps, and is not whole.");
        self.given.notes.push(note);
    }

    /// Puts the claims to the nodegroup manager, on a copy. Returns whether any was granted.
    fn arbitrate(&mut self, proposals: Vec<Event>) -> bool {
        let mut copy = PlanInput { state: self.given.state.clone(), notes: vec![] };
        copy.assume(proposals);
        let (mut granted, mut refusals) = (false, Vec::new());
        for verdict in
            decide(Decider::Manager, &plimsoll_decide::View::new(copy.state.clone())).events
        {
            match verdict {
                Event::ProposalGranted { proposal } => {
                    copy.state.work.proposals.get(&proposal).inspect(|request| self.enact(request));
                    granted = true;
                }
                Event::ProposalRefused { reason, .. } => {
                    refusals.push(format!("A step is refused: {reason}."))
                }
                _ => {}
            }
        }
        if !granted {
            self.given.notes.extend(refusals);
        }
        granted
    }

    /// Stands in for the scheduler. Returns whether any pod got a node.
    fn schedule(&mut self) -> bool {
        let unbound = self.given.state.cluster.unbound.clone();
        let fitting =
            unbound.values().filter(|w| w.reason.as_deref() == Some(&WaitReason::FitsExisting {}));
        for waiting in fitting {
            let verdicts = fit::verdicts(&self.given.state.cluster, &waiting.pod);
            if let Some((node, _)) = verdicts.into_iter().find(|(_, verdict)| verdict.is_ok()) {
                self.given.place(&waiting.pod, Placement::Bound(node));
            }
        }
        self.given.state.cluster.unbound.len() < unbound.len()
    }

    fn enact(&mut self, request: &Proposal) {
        match request {
            Proposal::Plan(plan) => self.buy(&plan.new_nodes),
            Proposal::Group(spec) => self.create_group(spec),
            Proposal::Disruption(disruption) => {
                self.buy(&disruption.new_nodes);
                disruption.transfers.iter().for_each(|each| self.seat(&each.pods, &each.node));
                disruption.nodes.iter().for_each(|node| self.remove(node, disruption.kind));
            }
        }
    }

    fn seat(&mut self, pods: &[ObjectKey], node: &NodeName) {
        for key in pods {
            if let Some(pod) = self.given.state.cluster.pods.get(key).cloned() {
                self.given.place(&pod, Placement::Bound(node.clone()));
            }
        }
    }

    fn buy(&mut self, new_nodes: &[NewNode]) {
        let state = self.given.state.clone();
        let status = ClusterStatus::of(&state);
        for NewNode { group, pods, .. } in new_nodes {
            let Some((blank, node_local_pods)) =
                status.group(group).and_then(|g| next_node(&status, g))
            else {
                continue;
            };
            self.added += 1;
            // No real node has a space in its name.
            let name = NodeName::from(format!("new {}", self.added));
            let labels = blank.labels.with([(HOSTNAME_LABEL, name.0.clone())]);
            let machine = MachineId(name.0.clone());
            self.resize(group, Some(machine.clone()), None);
            let created = self.given.state.now;
            let node = Arc::new(Node { name: name.clone(), machine, labels, created, ..blank });
            self.given.assume([Event::NodeSeen { node }]);
            for (index, resident) in node_local_pods.iter().enumerate() {
                self.given.place(&lodger(resident, &name, index), Placement::Bound(name.clone()));
            }
            self.seat(pods, &name);
        }
    }

    fn remove(&mut self, name: &NodeName, kind: DisruptionReason) {
        let state = self.given.state.clone();
        let Some(entry) = state.cluster.nodes.get(name) else { return };
        let Some(group) = state.group_of(&entry.node) else { return };
        for pod in state.cluster.pods_on(name) {
            if !pod.is_node_local() && pod.deleting.is_none() {
                self.given
                    .notes
                    .push(format!("Pod {} is evicted with no room kept for it.", pod.key));
            }
            self.given.assume([Event::PodGone { pod: pod.key.clone() }]);
        }
        self.resize(&group.group.id, None, Some(entry.node.machine.clone()));
        self.given.assume([Event::NodeGone { node: name.clone() }]);
        self.removed.insert(name.clone(), kind);
    }

    fn resize(&mut self, group: &GroupId, new: Option<MachineId>, gone: Option<MachineId>) {
        let target = self.given.state.cloud.groups.get(group).map_or(0, |group| group.target);
        self.given.assume([Event::MachinesSeen {
            group: group.clone(),
            target: target
                .saturating_add(new.is_some().into())
                .saturating_sub(gone.is_some().into()),
            changed: Vec::from_iter(new.map(|id| Machine { id, state: MachineState::Running })),
            gone: Vec::from_iter(gone),
            shortfall: None,
        }]);
    }

    fn create_group(&mut self, spec: &GroupSpec) {
        let catalog = self.given.state.cloud.catalog.clone();
        let offering = catalog.iter().find(|offering| {
            (&offering.machine_type, &offering.zone, offering.spot)
                == (&spec.machine_type, &spec.zone, spec.spot)
        });
        if let Some(offering) = offering {
            self.given
                .notes
                .push(format!("Group {} of {} is created.", spec.name, spec.machine_type));
            let group = Arc::new(SimGroup::made_from(offering, spec).group);
            self.given.assume([Event::GroupSeen { group }]);
        }
    }

    /// Only the net change counts: a pod that is moved twice is moved once.
    fn forecast(self, before: &State) -> PlanResult {
        let PlanInput { mut state, mut notes } = self.given;
        state.now = before.now;
        let priced = |state: &State, name: &NodeName| {
            let group = state.group_of(&state.cluster.nodes.get(name)?.node)?;
            Some((group.group.id.clone(), group_price(state, group)))
        };
        let names = (1..=self.added).map(|number| NodeName::from(format!("new {number}")));
        let add = names.filter_map(|node| {
            let (group, price) = priced(&state, &node)?;
            let pods = state.cluster.pods_on(&node).iter().filter(|pod| !pod.is_node_local());
            Some(Addition { group, price, pods: pods.map(|pod| pod.key.clone()).collect(), node })
        });
        let remove = self.removed.into_iter().filter_map(|(node, kind)| {
            priced(before, &node).map(|(group, price)| Removal { node, group, price, kind })
        });
        let moved = before.cluster.pods.values().filter_map(|pod| {
            let (from, to) = (pod.node()?, state.cluster.pods.get(&pod.key)?.node()?);
            (from != to).then(|| Relocation {
                pod: pod.key.clone(),
                from: from.clone(),
                to: to.clone(),
            })
        });
        let unpriced =
            state.cloud.groups.values().filter(|group| group.group.price.is_none()).count();
        if unpriced > 0 {
            notes.push(format!("The prices setting prices {}.", phrase::count(unpriced, "group")));
        }
        notes.dedup();
        let after = Status::of(&state, Detail::Nodes);
        PlanResult {
            cost_before: ClusterStatus::of(before).hourly_cost(),
            cost_after: after.cost,
            add: add.collect(),
            r#move: moved.collect(),
            remove: remove.collect(),
            after,
            notes,
        }
    }
}

/// The pod that a DaemonSet, or the kubelet itself, would start on a new node.
fn lodger(resident: &Pod, node: &NodeName, index: usize) -> Pod {
    let key = resident.key.sibling(&format!("{} {index} on {node}", resident.key.name).into());
    let owner = (!resident.key.name.is_empty())
        .then(|| OwnerRef { kind: OwnerKind::DaemonSet, name: resident.key.name.clone() });
    let mut spec = PodSpec::clone(&resident.spec);
    spec.marks.mirror = owner.is_none();
    Pod { uid: key.to_string().into(), key, owner, spec: spec.into(), ..resident.clone() }
}
