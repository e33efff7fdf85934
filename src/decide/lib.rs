//! The deciders: pure functions from a state to events.
//!
//! Each module uses only those above it in this list.
//!
//! | Module | Job |
//! |---|---|
//! | `status` | How each node and group stands, with templates, limits and prices. |
//! | `trend` | How the pods' requests have been moving. |
//! | `ahead` | When schedules and forecasts want capacity before its pods. |
//! | `demand` | What capacity is wanted, and by whom. |
//! | `simulation` | The cluster as it will be, in which pods can be tried. |
//! | `scale_up` | The estimator. |
//! | `reports` | The status of buffers, quotas and requests, which the estimator writes. |
//! | `disruption` | The evictor. |
//! | `nodegroups` | The nodegroup manager. |
//! | `backoff` | The cloud-backoff tracker. |

mod ahead;
mod backoff;
mod demand;
mod disruption;
mod nodegroups;
mod output;
mod reports;
mod scale_up;
mod simulation;
mod spot;
mod status;
mod trend;
mod view;

pub use ahead::schedules::in_force as schedules_in_force;
pub use demand::{minimum::orphans, spare_room};
pub use disruption::causes::{Causes, blocking_pods, causes, remedy_for};
pub use disruption::cooldown::would_have_been_removed;
pub use disruption::{
    Progress, Standing, marked_pods, motive, progress, removal_due, scale_down_delay,
};
pub use nodegroups::{SCHEDULER_LAG, releases_on_stop, spared_machines};
pub use output::Decision;
use output::Output;
use plimsoll_event::Decider;
use plimsoll_model::Span;
use plimsoll_state::{Link, State};
pub use reports::{FIXED_MESSAGES, capacity_statuses};
pub use scale_up::provisioning::{creatable_groups, created_name};
pub use scale_up::{
    plan::Dissimilarity,
    survey::{likeness, unavailable_groups},
};
pub use status::{
    ClusterStatus, Condition, GroupView, NodeView,
    commitments::{Commitments, commitments_saving, group_costs},
    pools::unknown_pools,
    price::{group_price, price_basis},
    taints::is_transient,
    template_node::{next_node, room_on_next_node},
};
pub use view::View;

/// Equal states give equal decisions. A caller journals the events as one input, and does not ask
/// the same decider again until they have been folded. It may ask at any other time.
pub fn decide(decider: Decider, view: &View) -> Decision {
    let state = view.state();
    let mut out = Output::new(state.now);
    if let Some(pause) = state.pause() {
        out.requeue_at(pause.until);
    }
    match decider {
        Decider::Backoff => backoff::decide(state, &mut out),
        Decider::Manager if matches!(state.cluster.link, Link::Lost(_)) => {
            nodegroups::release_all(state, &mut out)
        }
        _ if state.cluster.link != Link::Synced => {}
        // What we have put on nodes must come off again, whatever the cloud is doing.
        Decider::Manager if !state.is_synced() => nodegroups::pin(view.status(), &mut out),
        Decider::Drainer => disruption::drain(view.status(), &mut out),
        _ if !state.is_synced() => {}
        Decider::Manager => nodegroups::decide(view.status(), &mut out),
        Decider::Estimator => {
            trend::sample(state, &mut out);
            ahead::decide(view, &mut out);
            scale_up::decide(view, &mut out);
            reports::write_all(state, &mut out);
        }
        Decider::ScaleDownPlanner => disruption::plan(view.status(), &mut out),
    }
    out.finish()
}

/// How long a caller may put a look off while only routine records come: see [`State::stirred`].
pub fn routine_pace(state: &State) -> Span {
    Span::millis(state.cluster.nodes.len() as u64 / 5).min(Span::secs(1))
}

/// The time that a caller should leave between two looks by one decider, on average.
///
/// It grows with the work of a look, so that a large cluster's churn cannot fill a core.
pub fn pace(decider: Decider, state: &State) -> Span {
    let pods = state.cluster.pods.len() as u64;
    let nodes = state.cluster.nodes.len() as u64;
    let unbound = state.cluster.unbound.len() as u64;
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
