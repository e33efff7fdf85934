//! Invariant 7: what the autoscaler does by choice leaves every workload serving.

use plimsoll_config::Settings;
use plimsoll_event::{Action, Marking};
use plimsoll_model::*;

use crate::{Controller, World};

/// How long a pod's failure, or a change of scale, can go unseen under the worst conditions.
const UNSEEN: Span = Span::secs(40);

/// The harm that the action does if it succeeds now.
pub(super) fn harm(action: &Action, world: &World, settings: &Settings) -> Option<String> {
    let cluster = &world.cluster;
    match action {
        Action::Evict { pod, node, .. } => {
            let pod = cluster.exactly(pod)?;
            let machine = world.cloud.machine(&cluster.host(node)?.machine)?;
            let is_known = cluster.disturbed(pod)? + UNSEEN < world.now();
            (is_last_ready(pod, world, settings) && !machine.interrupted && is_known)
                .then(|| format!("pod {} was the last Ready one of its workload", pod.key))
        }
        Action::Mark { node, marking: Marking::Hold } => {
            // A pod that tolerates a hold can arrive while this call is on its way.
            let is_work = |pod: &Pod| !pod.is_node_local() && pod.ready;
            let host = cluster.host(node).filter(|host| host.last_bound + UNSEEN < world.now())?;
            let pod = host.pods.iter().find(|pod| is_work(pod))?;
            Some(format!("the node is cordoned under pod {}", pod.key))
        }
        _ => None,
    }
}

pub(super) fn is_last_ready(pod: &Pod, world: &World, settings: &Settings) -> bool {
    let siblings = world.cluster.siblings(pod);
    is_replica(pod, world)
        && pod.ready
        && pod.spec.priority >= settings.expendable_pods_priority_cutoff
        && siblings.iter().all(|other| other.key == pod.key || !other.ready)
}

/// Whether it is one of several pods that stand in for each other.
pub(super) fn is_replica(pod: &Pod, world: &World) -> bool {
    let Some((controller, wanted)) = world.cluster.controller_of(pod) else { return false };
    matches!(controller, Controller::Deployment | Controller::StatefulSet) && wanted > 1
}
