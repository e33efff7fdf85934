//! The second half of invariant 5: the records alone give the same decisions.

use plimsoll_decide::View;
use plimsoll_event::Record;
use plimsoll_model::Seq;
use plimsoll_state::State;

use super::{Invariant, Violation, Wiring};

/// Checks every decision that was journalled after `known`.
pub(super) fn recompute(records: &[Record], known: Seq, wiring: Wiring) -> Result<(), Violation> {
    let groups = records[known as usize..].chunk_by(|one, next| one.basis == next.basis);
    let mut decisions: Vec<_> = groups.filter_map(|all| Some((all[0].basis?, all))).collect();
    decisions.sort_by_key(|(basis, _)| basis.read);
    let mut state = State::default();
    for (basis, journalled) in decisions {
        let unread = &records[state.seq as usize..basis.read as usize];
        unread.iter().for_each(|record| state.apply(record));
        let events = (wiring.decide)(basis.decider, &View::new(state.clone())).events;
        if !events.iter().eq(journalled.iter().map(|record| &record.event)) {
            let Record { seq, at, .. } = journalled[0];
            let detail = format!("the {} decides #{seq} otherwise in a replay", basis.decider);
            return Err(Violation { invariant: Invariant::Journal, at, detail });
        }
    }
    Ok(())
}
