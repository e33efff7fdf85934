//! Replaces nodes whose other pods leave no room for a new or grown DaemonSet.

use plimsoll_event::Due;

use crate::{
    ClusterStatus, NodeView, Output,
    disruption::{
        method::Motive,
        roll::{Roll, revision},
    },
};

pub const DAEMON_SETS: Roll = Roll {
    motive: &[Motive { reason: "daemonsets", because: "a DaemonSet no longer fitted on it" }],
    is_on: |lifecycle| lifecycle.replace_for_daemonsets,
    due,
    holds: revision::holds,
};

fn due(status: &ClusterStatus<'_>, view: &NodeView<'_>, out: &mut Output) -> Option<Due> {
    let state = status.state;
    let mut waiting = status.waiting_daemons.get(&view.node.name.0)?.iter();
    // The room of a pod that is stopping, such as its own predecessor, is about to be free.
    let mut room = view.state.free();
    let stopping = state.cluster.pods_on(&view.node.name).iter().filter(|p| p.deleting.is_some());
    stopping.for_each(|pod| room += &pod.spec.requests);
    let waiting = waiting.find(|waiting| {
        !room.holds(&waiting.pod.spec.requests)
            && out.due_or_requeue(waiting.since + state.settings.settling_time)
    })?;
    Some(Due::DaemonSet { pod: waiting.pod.key.clone() })
}
