//! Gives back the machines of a ProvisioningRequest that no longer holds room on them.

use plimsoll_event::{Disruption, DisruptionClass, Purpose, Terms};
use plimsoll_state::Stage;

use crate::{
    ClusterStatus, NodeView, Output,
    disruption::{
        budget::{Budgets, Disrupted},
        candidate::Candidate,
        method::{Method, Motive},
        methods::never_ready::remove_empty,
        relocation::Relocator,
        round::Round,
    },
};

/// The pipeline keeps every node on which a request holds room, so no record of the order is needed.
pub struct UnusedOrder;

impl Method for UnusedOrder {
    fn motives(&self) -> &'static [Motive] {
        &[Motive {
            reason: "unused_order",
            because: "the ProvisioningRequest that it was bought for did not use it",
        }]
    }

    fn terms(&self) -> Terms {
        Terms { class: DisruptionClass::Cleanup, ..Terms::GRACEFUL }
    }

    fn applies_to(&self, view: &NodeView<'_>, status: &ClusterStatus<'_>, _: &mut Output) -> bool {
        matches!(view.state.bought, Some((_, Purpose::Request)))
            && !view.state.was_used
            && status.group_of(view).is_some_and(|group| !group.is_sold_whole())
    }

    fn plan<'a>(
        &self,
        mut candidates: Vec<Candidate<'a>>,
        round: &mut Round<'a>,
        out: &mut Output,
    ) -> Vec<Disruption> {
        let reason = self.name();
        let mut caps = Budgets::now(round.status, |drain| drain.stage < Stage::Removing, out);
        // Spare room may have come to count on them.
        let mut relocator = Relocator::new(round.space());
        candidates.retain(|candidate| {
            let disrupted =
                Disrupted { is_cleanup: true, ..Disrupted::new(&reason, candidate.group) };
            let verdict = (caps.check(disrupted))
                .and_then(|()| relocator.relocate(candidate, self.terms(), round.space()))
                .map(|_| caps.spend(disrupted));
            verdict.map_err(|why| round.pass_over(&reason, candidate.host, why)).is_ok()
        });
        let disruptions = remove_empty(self, &candidates, round);
        candidates.retain(|one| disruptions.iter().any(|all| all.nodes.contains(one.name())));
        round.expect_gone(&candidates.iter().collect::<Vec<_>>());
        disruptions
    }
}
