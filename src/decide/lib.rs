//! The deciders: pure functions from a state to events.

mod backoff;
mod estimator;
mod evictor;
mod expansion;
mod headroom;
mod limits;
mod manager;
mod new_node;
mod packing;
mod planned;
mod price;
mod provisioning;
mod simulation;
mod spot;
mod status;
mod template;
mod template_node;
mod view;

use plimsoll_event::{Action, Decider, Event, Marking};
use plimsoll_model::{Span, Timestamp};
use plimsoll_state::{NodeState, State};
pub use price::group_price;
pub use status::{ClusterStatus, Condition, GroupView, NodeView};
pub use template_node::next_node;
pub use view::View;

/// What a decider wants journalled, and when it wants another look even if nothing happens.
#[derive(Debug, Default)]
pub struct Decision {
    pub events: Vec<Event>,
    pub wake: Option<Timestamp>,
}

/// Equal states give equal decisions. A caller journals the events as one input, and does not ask
/// the same decider again until they have been folded. It may ask at any other time.
pub fn decide(decider: Decider, view: &View) -> Decision {
    let state = view.state();
    let mut out = Output { now: state.now, decision: Decision::default() };
    match decider {
        Decider::Backoff => backoff::decide(state, &mut out),
        _ if !state.is_synced() => {}
        Decider::Manager => manager::decide(view, &mut out),
        Decider::Estimator => estimator::decide(view, &mut out),
        Decider::ScaleDownPlanner => evictor::survey(view, &mut out),
        Decider::Drainer => evictor::drain(view, &mut out),
    }
    out.decision
}

/// The least time that a caller should leave between two looks by one decider.
///
/// It grows with the work of a look, so that a large cluster's churn cannot fill a core.
pub fn pace(decider: Decider, state: &State) -> Span {
    let cluster = &state.cluster;
    let (pods, nodes, unbound) =
        (cluster.pods.len() as u64, cluster.nodes.len() as u64, cluster.unbound.len() as u64);
    match decider {
        Decider::Backoff => Span::ZERO,
        Decider::Manager => Span::millis(5 + nodes / 100),
        Decider::Estimator => Span::millis(10 + nodes / 100 + unbound / 20),
        Decider::Drainer => Span::millis(20 + nodes / 50),
        Decider::ScaleDownPlanner => {
            Span::millis(1000 + pods / 5).min(state.settings.scan_interval)
        }
    }
}

/// A decision in the making.
struct Output {
    now: Timestamp,
    decision: Decision,
}

impl Output {
    /// How long the watch gets to show a change to a node before it is asked for again.
    const MARKING_LAG: Span = Span::secs(5);

    fn emit(&mut self, event: impl Into<Event>) {
        self.decision.events.push(event.into());
    }

    /// Whether `time` has come. If not, the decider looks again when it does.
    fn due_or_requeue(&mut self, time: Timestamp) -> bool {
        if self.now < time && time < self.decision.wake.unwrap_or(Timestamp::NEVER) {
            self.decision.wake = Some(time);
        }
        self.now >= time
    }

    /// Asks for a change to a node, unless one is under way or the same was just made.
    fn mark(&mut self, state: &State, node: &NodeState, marking: Marking) -> bool {
        let name = &node.node.name;
        let busy = |action: &Action| matches!(action, Action::Mark { node, .. } if node == name);
        let allowed = !state.work.intents.values().any(busy)
            && node.marked.is_none_or(|(last, at)| {
                last != marking || self.due_or_requeue(at + Self::MARKING_LAG)
            });
        if allowed {
            self.emit(Action::Mark { node: name.clone(), marking });
        }
        allowed
    }
}
