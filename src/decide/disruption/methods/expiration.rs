//! Replaces nodes that are older than `max_node_age`.

use plimsoll_event::Due;
use plimsoll_model::{Seq, Span};

use crate::{
    ClusterStatus, NodeView, Output,
    disruption::{
        method::Motive,
        roll::{Roll, revision},
    },
};

pub const EXPIRATION: Roll = Roll {
    motive: &[Motive { reason: "expired", because: "it was older than max_node_age" }],
    is_on: |lifecycle| lifecycle.max_node_age.is_some(),
    due,
    holds: revision::holds,
};

fn due(status: &ClusterStatus<'_>, view: &NodeView<'_>, out: &mut Output) -> Option<Due> {
    let max_age = status.state.settings.policy.node_lifecycle.max_node_age?;
    let expires = view.state.born() + max_age + stagger(view.state.seen, max_age);
    (view.group.is_some() && out.due_or_requeue(expires)).then_some(Due::Expired { max_age })
}

/// Up to a tenth of the age. Multiplying by the golden ratio spreads nodes that were first `seen` in
/// neighbouring records evenly over that time.
fn stagger(seen: Seq, max_age: Span) -> Span {
    let share = (seen.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u32;
    Span(max_age.0 / 2560 * share)
}
