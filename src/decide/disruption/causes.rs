//! Everything that keeps a node. The pipeline stops at the first cause, and journals only that.

use plimsoll_event::{Blocker, KeepReason, Terms};
use plimsoll_fit::NodeIndex;
use plimsoll_model::{NodeName, ObjectKey, OwnerKind};
use plimsoll_state::State;

use super::{
    METHODS,
    candidate::{Candidate, check_enabled},
    drainability::{DrainabilityRules, owner_of},
    obstacles,
    relocation::Relocator,
    round::Round,
};
use crate::{ClusterStatus, Output};

#[derive(Default)]
pub struct Causes {
    /// Those that will not pass by themselves, as a cooldown does.
    pub lasting: Vec<KeepReason>,
    /// A pod that compaction would leave even if none of those held.
    pub uncompactable: Option<KeepReason>,
}

/// It simulates the node's drain, so it is for one node and not for all.
pub fn causes(status: &ClusterStatus<'_>, name: &NodeName) -> Causes {
    let state = status.state;
    let Some(candidate) = candidate(status, name) else { return Causes::default() };
    let (round, out) = (Round::new(status), &mut Output::new(state.now));
    let mut lasting = vec![];
    lasting.extend(candidate.check_marks().err());
    lasting.extend(check_enabled(state).err());
    lasting.extend(obstacles::check(&candidate, out).err());
    lasting.extend(DrainabilityRules::new(state).lasting_blockers(&candidate, terms(state)));
    lasting
        .extend(round.floors().passed_by_node(status, candidate.view).map(KeepReason::AtMinimum));
    if state.is_synced() && !candidate.movers.is_empty() {
        let space = round.space();
        lasting.extend(Relocator::new(space).relocate(&candidate, terms(state), space).err());
    }
    lasting.extend(candidate.check_utilization().err());
    Causes { lasting, uncompactable: uncompactable(&candidate) }
}

/// The pods that no method would evict from each of these nodes.
pub fn blocking_pods<'a>(
    status: &'a ClusterStatus<'a>,
) -> impl FnMut(&NodeName) -> Vec<KeepReason> + 'a {
    let mut rules = DrainabilityRules::new(status.state);
    move |name| {
        candidate(status, name)
            .map(|candidate| rules.lasting_blockers(&candidate, terms(status.state)))
            .unwrap_or_default()
    }
}

fn candidate<'a>(status: &'a ClusterStatus<'a>, name: &NodeName) -> Option<Candidate<'a>> {
    let index = status.nodes.binary_search_by(|view| view.node.name.cmp(name)).ok()?;
    Candidate::whatever_its_marks(status, NodeIndex(index)).ok()
}

/// The most lenient terms on which the settings let a node be drained to save money.
fn terms(state: &State) -> Terms {
    match state.settings.policy.node_downscaler.evictor.enabled {
        true => Terms::PINNED,
        false => Terms::GRACEFUL,
    }
}

fn uncompactable(candidate: &Candidate<'_>) -> Option<KeepReason> {
    let state = candidate.state;
    let compaction = METHODS.iter().find(|method| method.name() == *"compaction")?;
    candidate.movers.iter().find_map(|pod| {
        let owner = owner_of(state, pod).map(|(owner, _)| owner);
        let blocker = compaction.check_pod(state, pod, owner).err()?;
        Some(KeepReason::Blocked { pod: pod.key.clone(), blocker })
    })
}

/// The change that would let this very pod go.
pub fn remedy_for(state: &State, pod: &ObjectKey, blocker: &Blocker) -> String {
    const AGGRESSIVE: &str = "policy.node_downscaler.evictor.aggressive_mode";
    let Some(pod) = state.cluster.pods.get(pod) else { return blocker.remedy() };
    let kind = pod.owner.as_ref().map(|owner| owner.kind);
    let can_have_replicas =
        matches!(kind, Some(OwnerKind::ReplicaSet | OwnerKind::ReplicationController));
    match (blocker, can_have_replicas, pod.claims.is_empty()) {
        (Blocker::NeedsAggressiveMode {}, true, false) => "Add a replica.".into(),
        (Blocker::NeedsAggressiveMode {}, false, true) => format!("Set {AGGRESSIVE}."),
        (Blocker::NeedsAggressiveMode {}, false, false) => Blocker::HasVolumeClaim {}.remedy(),
        _ => blocker.remedy(),
    }
}
