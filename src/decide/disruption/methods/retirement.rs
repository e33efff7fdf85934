//! Replaces the nodes that an operator has marked.

use plimsoll_event::Due;

use crate::disruption::{method::Motive, roll::Roll};

pub const RETIREMENT: Roll = Roll {
    motive: &[Motive { reason: "retired", because: "it was marked plimsoll.dev/retire" }],
    is_on: |_| true,
    due: |_, view, _| view.node.marks.retire.then_some(Due::Retired {}),
    holds: |_, _| vec![],
};
