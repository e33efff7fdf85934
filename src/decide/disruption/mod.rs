//! The evictor: which nodes can go, and the drains that empty them.
//!
//! Every reason to remove a node is a [`method::Method`]. One [`pipeline`] asks each in turn, and
//! proposes what they plan. A granted disruption carries its terms, and [`drain`] follows those
//! without asking which method it came from.

pub mod availability;
mod budget;
mod candidate;
pub mod causes;
mod contention;
pub mod cooldown;
mod deadline;
mod delay;
mod drain;
mod drainability;
mod eviction;
mod method;
mod methods;
mod obstacles;
mod payback;
mod pipeline;
pub mod preemption;
mod priority;
mod relocation;
mod replacement;
mod roll;
mod rollouts;
mod round;
mod shortlist;
mod spare_room;
mod steering;
mod successors;
mod taints;
mod unneeded;

pub use delay::{removal_due, scale_down_delay};
pub use drain::{INSPECTION_LIFE, abandon, is_paused, is_vacant};
use methods::METHODS;
use plimsoll_event::DisruptionReason;
pub use roll::progress::{Progress, Standing, progress};
pub use steering::marked_pods;

use crate::{ClusterStatus, Output};

/// The evictor's periodic look at every node.
pub fn plan(status: &ClusterStatus<'_>, out: &mut Output) {
    steering::steer(status, out);
    if !status.state.halted && status.outage().is_none() {
        deadline::track(status, out);
        pipeline::run(METHODS.iter().filter(|method| !method.terms().urgent), status, out);
    }
}

/// The evictor's look after every change: at the drains under way, and at what cannot wait.
pub fn drain(status: &ClusterStatus<'_>, out: &mut Output) {
    drain::advance_all(status, out);
    if status.state.is_synced() {
        pipeline::run(METHODS.iter().filter(|method| method.terms().urgent), status, out);
    }
    taints::tidy(status, out);
}

/// Completes "It was chosen to go, as …". `None` for a method that this version does not have.
pub fn motive(reason: &DisruptionReason) -> Option<&'static str> {
    let mut motives = METHODS.iter().flat_map(|method| method.motives());
    motives.find(|motive| reason == motive.reason).map(|motive| motive.because)
}
