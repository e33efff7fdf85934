//! Which pods stand in for one another.

use plimsoll_model::*;
use plimsoll_state::State;

/// What keeps a pod in being. For a ReplicaSet that is its Deployment, which outlasts a rollout.
pub(super) fn controller(state: &State, pod: &Pod) -> Option<(OwnerKind, Text)> {
    let owner = pod.owner.as_ref()?;
    let object = |kind| state.cluster.object(kind, pod.key.sibling(&owner.name));
    match owner.kind.watched().and_then(object) {
        Some(Object::Owner(Owner { deployment: Some(name), .. })) => {
            Some((owner.kind, name.clone()))
        }
        _ => Some((owner.kind, owner.name.clone())),
    }
}
