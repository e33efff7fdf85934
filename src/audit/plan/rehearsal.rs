//! Asks the deciders, takes each granted claim as done, and asks again until they rest.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_decide::{Census, Condition, decide, group_price, next_node};
use plimsoll_event::*;
use plimsoll_fit as fit;
use plimsoll_model::*;
use plimsoll_sim::SimGroup;
use plimsoll_state::{Request, State};

use super::{Addition, Forecast, Relocation, Removal, Sketch};
use crate::{Detail, Status, phrase};

/// How far time jumps, at the least, when nothing came of the jumps before. The evictor's cycle
/// never ends, so each timer cannot be waited for in turn.
const JUMPS: [Span; 3] = [Span::ZERO, Span::minutes(60), Span::minutes(24 * 60)];
const ROUNDS_MAX: usize = 10_000;

struct Rehearsal {
    sketch: Sketch,
    added: u32,
    removed: BTreeMap<NodeName, MoveKind>,
}

pub(super) fn rehearse(sketch: Sketch) -> Forecast {
    let mut rehearsal = Rehearsal { sketch, added: 0, removed: BTreeMap::new() };
    rehearsal.prepare();
    let before = rehearsal.sketch.state.clone();
    rehearsal.settle(Decider::Estimator);
    rehearsal.settle(Decider::Survey);
    rehearsal.forecast(&before)
}

impl Rehearsal {
    fn prepare(&mut self) {
        let state = self.sketch.state.clone();
        // As time passes here, a node that is starting would otherwise be taken for a broken one.
        let census = Census::of(&state);
        for view in census.nodes.iter().filter(|view| view.condition == Condition::Starting) {
            let template = census.group_of(view).and_then(|group| group.template.as_ref());
            let taints = template.map_or(&view.node.taints, |template| &template.taints).clone();
            let node = Arc::new(Node { ready: true, taints, ..Node::clone(view.node) });
            self.sketch.assume([Event::NodeSeen { node }]);
        }
        let untried =
            state.cluster.unbound.values().filter(|w| w.pod.placement == Placement::Untried);
        untried.for_each(|waiting| self.sketch.place(&waiting.pod, Placement::Unschedulable));
        let mut events = decide(Decider::Manager, &self.sketch.state).events;
        events
            .retain(|event| matches!(event, Event::TemplateLearned { .. } | Event::Halted { .. }));
        self.sketch.assume(events);
    }

    fn settle(&mut self, decider: Decider) {
        let mut jumps = JUMPS.iter();
        for _ in 0..ROUNDS_MAX {
            let decision = decide(decider, &self.sketch.state);
            let (mut claims, mut is_news) = (Vec::new(), false);
            for event in decision.events {
                match event {
                    Event::Planned { .. }
                    | Event::GroupWanted { .. }
                    | Event::MoveProposed { .. } => {
                        claims.push(event);
                    }
                    Event::Intent { .. } => {}
                    Event::CompactionPassed {} => self.sketch.assume([event]),
                    _ => {
                        if let Event::MoveSuggested { .. } = event {
                            self.sketch.notes.push(format!("Out of its dry run, {event}."));
                        }
                        self.sketch.assume([event]);
                        is_news = true;
                    }
                }
            }
            let has_claims = !claims.is_empty();
            if has_claims && !self.arbitrate(claims) {
                return;
            }
            if has_claims || is_news || self.schedule() {
                jumps = JUMPS.iter();
                continue;
            }
            let Some((wake, &least)) = decision.wake.zip(jumps.next()) else { return };
            self.sketch.state.now = wake.max(self.sketch.state.now + least);
        }
        let note = format!("The plan stops after {ROUNDS_MAX} steps, and is not whole.");
        self.sketch.notes.push(note);
    }

    /// Puts the claims to the nodegroup manager, on a copy. Returns whether any was granted.
    fn arbitrate(&mut self, claims: Vec<Event>) -> bool {
        let mut copy = Sketch { state: self.sketch.state.clone(), notes: vec![] };
        copy.assume(claims);
        let (mut granted, mut refusals) = (false, Vec::new());
        for verdict in decide(Decider::Manager, &copy.state).events {
            match verdict {
                Event::ClaimGranted { claim } => {
                    copy.state.work.claims.get(&claim).inspect(|request| self.enact(request));
                    granted = true;
                }
                Event::ClaimRefused { reason, .. } => {
                    refusals.push(format!("A step is refused: {reason}."))
                }
                _ => {}
            }
        }
        if !granted {
            self.sketch.notes.extend(refusals);
        }
        granted
    }

    /// Stands in for the scheduler. Returns whether any pod got a node.
    fn schedule(&mut self) -> bool {
        let unbound = self.sketch.state.cluster.unbound.clone();
        let fitting =
            unbound.values().filter(|w| w.reason.as_deref() == Some(&WaitReason::FitsExisting {}));
        for waiting in fitting {
            let verdicts = fit::verdicts(&self.sketch.state.cluster, &waiting.pod);
            if let Some((node, _)) = verdicts.into_iter().find(|(_, verdict)| verdict.is_ok()) {
                self.sketch.place(&waiting.pod, Placement::Bound(node));
            }
        }
        self.sketch.state.cluster.unbound.len() < unbound.len()
    }

    fn enact(&mut self, request: &Request) {
        match request {
            Request::Plan(plan) => self.buy(&plan.purchases),
            Request::Group(spec) => self.create_group(spec),
            Request::Move(proposal) => {
                self.buy(&proposal.purchases);
                proposal.transfers.iter().for_each(|each| self.seat(&each.pods, &each.node));
                proposal.nodes.iter().for_each(|node| self.remove(node, proposal.kind));
            }
        }
    }

    fn seat(&mut self, pods: &[ObjectKey], node: &NodeName) {
        for key in pods {
            if let Some(pod) = self.sketch.state.cluster.pods.get(key).cloned() {
                self.sketch.place(&pod, Placement::Bound(node.clone()));
            }
        }
    }

    fn buy(&mut self, purchases: &[Purchase]) {
        let state = self.sketch.state.clone();
        let census = Census::of(&state);
        for Purchase { group, pods, .. } in purchases {
            let Some((blank, residents)) = census.group(group).and_then(|g| next_node(&census, g))
            else {
                continue;
            };
            self.added += 1;
            // No real node has a space in its name.
            let name = NodeName::from(format!("new {}", self.added));
            let labels = blank.labels.with([(HOSTNAME_LABEL, name.0.clone())]);
            let machine = MachineId(name.0.clone());
            self.resize(group, Some(machine.clone()), None);
            let created = self.sketch.state.now;
            let node = Arc::new(Node { name: name.clone(), machine, labels, created, ..blank });
            self.sketch.assume([Event::NodeSeen { node }]);
            for (index, resident) in residents.iter().enumerate() {
                self.sketch.place(&lodger(resident, &name, index), Placement::Bound(name.clone()));
            }
            self.seat(pods, &name);
        }
    }

    fn remove(&mut self, name: &NodeName, kind: MoveKind) {
        let state = self.sketch.state.clone();
        let Some(entry) = state.cluster.nodes.get(name) else { return };
        let Some(group) = state.group_of(&entry.node) else { return };
        for pod in state.cluster.pods_on(name) {
            if !pod.is_resident() && pod.deleting.is_none() {
                self.sketch
                    .notes
                    .push(format!("Pod {} is evicted with no room kept for it.", pod.key));
            }
            self.sketch.assume([Event::PodGone { pod: pod.key.clone() }]);
        }
        self.resize(&group.group.id, None, Some(entry.node.machine.clone()));
        self.sketch.assume([Event::NodeGone { node: name.clone() }]);
        self.removed.insert(name.clone(), kind);
    }

    fn resize(&mut self, group: &GroupId, new: Option<MachineId>, gone: Option<MachineId>) {
        let target = self.sketch.state.cloud.groups.get(group).map_or(0, |group| group.target);
        self.sketch.assume([Event::MachinesSeen {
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
        let catalog = self.sketch.state.cloud.catalog.clone();
        let offering = catalog.iter().find(|offering| {
            (&offering.machine_type, &offering.zone, offering.spot)
                == (&spec.machine_type, &spec.zone, spec.spot)
        });
        if let Some(offering) = offering {
            self.sketch
                .notes
                .push(format!("Group {} of {} is created.", spec.name, spec.machine_type));
            let group = Arc::new(SimGroup::made_from(offering, spec).group);
            self.sketch.assume([Event::GroupSeen { group }]);
        }
    }

    /// Only the net change counts: a pod that is moved twice is moved once.
    fn forecast(self, before: &State) -> Forecast {
        let Sketch { mut state, mut notes } = self.sketch;
        state.now = before.now;
        let priced = |state: &State, name: &NodeName| {
            let group = state.group_of(&state.cluster.nodes.get(name)?.node)?;
            Some((group.group.id.clone(), group_price(state, group)))
        };
        let names = (1..=self.added).map(|number| NodeName::from(format!("new {number}")));
        let add = names.filter_map(|node| {
            let (group, price) = priced(&state, &node)?;
            let pods = state.cluster.pods_on(&node).iter().filter(|pod| !pod.is_resident());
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
        Forecast {
            cost_before: Census::of(before).hourly_cost(),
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
