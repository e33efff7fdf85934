//! What a disruption method has to say for itself.

use plimsoll_event::{Blocker, Disruption, DisruptionReason, KeepReason, Terms};
use plimsoll_model::{Owner, Pod};
use plimsoll_state::State;

use super::{candidate::Candidate, round::Round};
use crate::{ClusterStatus, NodeView, Output};

/// One reason to remove nodes. The pipeline calls these in the order in which they stand here.
pub trait Method: Sync {
    /// The reasons that its disruptions have. The first is the method's name.
    fn motives(&self) -> &'static [Motive];

    fn terms(&self) -> Terms;

    /// The terms for one node, where they can differ.
    fn terms_for(&self, _: &Candidate<'_>) -> Terms {
        self.terms()
    }

    fn turn(&self, _: &mut Round<'_>, _: &mut Output) -> Turn {
        Turn::Now
    }

    /// Whether the node is one for this method. If it is and stays, the journal will say why.
    fn applies_to(&self, view: &NodeView<'_>, status: &ClusterStatus<'_>, out: &mut Output)
    -> bool;

    /// The method's own rules for a node. Marks, cooldowns, drain rules and minimums are checked
    /// for it.
    fn check_node(&self, _: &Candidate<'_>, _: &mut Output) -> Result<(), KeepReason> {
        Ok(())
    }

    /// The method's own rules for a pod that the drain rules allow to move.
    fn check_pod(&self, _: &State, _: &Pod, _: Option<&Owner>) -> Result<(), Blocker> {
        Ok(())
    }

    /// Chooses among the nodes that passed every check, and gives `round` a reason for the others.
    fn plan<'a>(
        &self,
        candidates: Vec<Candidate<'a>>,
        round: &mut Round<'a>,
        out: &mut Output,
    ) -> Vec<Disruption>;

    /// Whether its verdict is the node's own: "unneeded", or the reason that it stays. Exactly one
    /// such method applies to each node.
    fn runs_unneeded_clock(&self) -> bool {
        false
    }

    fn name(&self) -> DisruptionReason {
        DisruptionReason::new(self.motives()[0].reason)
    }
}

pub struct Motive {
    /// In the journal, in metrics and in `status`, so it never changes.
    pub reason: &'static str,
    /// Completes "It was chosen to go, as …".
    pub because: &'static str,
}

/// Whether a method looks at nodes in this round.
pub enum Turn {
    Now,
    /// Not now, and what it last said of each node stands.
    Later,
    /// Not for as long as this holds.
    Held(KeepReason),
    /// The settings turn it off.
    Off,
}
