//! Replaces machines that are not what their group would launch now.

use plimsoll_event::Due;

use crate::disruption::{
    method::Motive,
    roll::{Roll, revision},
};

pub const DRIFT: Roll = Roll {
    motive: &[Motive { reason: "drifted", because: "its group no longer launched such machines" }],
    is_on: |lifecycle| lifecycle.replace_drifted,
    due: |_, view, _| view.drifted.map(|revision| Due::Drifted { revision: revision.clone() }),
    holds: revision::holds,
};
