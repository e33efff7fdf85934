//! A state, with what every decider works out from it.

use std::sync::{Arc, OnceLock};

use plimsoll_state::State;

use crate::ClusterStatus;

self_cell::self_cell!(
    struct OwnedStatus {
        owner: Arc<State>,
        #[covariant]
        dependent: ClusterStatus,
    }
);

/// Deciders that are given one view share one [`ClusterStatus`], which takes a pass over every node
/// and machine. It is built when the first of them needs it.
pub struct View {
    state: Arc<State>,
    status: OnceLock<OwnedStatus>,
}

impl View {
    pub fn new(state: impl Into<Arc<State>>) -> Self {
        Self { state: state.into(), status: OnceLock::new() }
    }

    pub fn state(&self) -> &Arc<State> {
        &self.state
    }

    pub fn status(&self) -> &ClusterStatus<'_> {
        let build = || OwnedStatus::new(self.state.clone(), |state| ClusterStatus::of(state));
        self.status.get_or_init(build).borrow_dependent()
    }
}
