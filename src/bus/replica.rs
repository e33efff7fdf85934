//! Applies a leader's events and snapshots to a standby's own journal.

use plimsoll_event::Record;
use plimsoll_journal::{Checkpointer, Envelope, Head, Journal, JournalError, Reader, Snapshot};
use plimsoll_model::Timestamp;
use plimsoll_state::State;

/// Of two histories, the one whose leader started later wins.
pub(super) struct Replica {
    /// `None` only after an error that ends the process.
    journal: Option<Journal>,
    state: State,
    checkpointer: Checkpointer,
    /// Admitted to the chain, and not yet committed.
    pending: Vec<(Envelope, Record)>,
}

impl Replica {
    pub fn new(journal: Journal, state: State, checkpointer: Checkpointer) -> Self {
        Self { journal: Some(journal), state, checkpointer, pending: Vec::new() }
    }

    pub fn into_parts(self) -> (Journal, State) {
        (self.journal.expect("a replica that failed is not used again"), self.state)
    }

    pub fn reader(&self) -> Reader {
        self.journal.as_ref().expect("a replica that failed is not used again").reader()
    }

    fn journal(&mut self) -> &mut Journal {
        self.journal.as_mut().expect("a replica that failed is not used again")
    }

    /// `term` is when its publisher started. An event that fits nowhere is passed over: it is one
    /// that we have, or of a history that a snapshot will bring.
    pub fn take_event(&mut self, envelope: Envelope, term: Timestamp) -> Result<(), JournalError> {
        let tip = self.pending.last().map_or_else(|| self.reader().head(), |(last, _)| last.head());
        let record = envelope.record()?;
        if !follows(tip, &envelope) {
            self.commit()?;
            let reader = self.reader();
            let before = envelope.seq.saturating_sub(1);
            if term <= self.state.started
                || reader.contains(&envelope.head())?
                || !reader.head_at(before)?.is_some_and(|head| follows(head, &envelope))
            {
                return Ok(());
            }
            self.forget_pending();
            if before < self.state.seq {
                self.checkpointer.finish();
                let (state, aside) = self.journal().rewind(before)?;
                let aside = aside.display();
                tracing::warn!("a later leader went on from record {before}: ours are in {aside}");
                self.state = state;
            }
        }
        self.pending.push((envelope, record));
        Ok(())
    }

    /// Whether a snapshot at this head is of a history that should replace ours.
    pub fn wants_snapshot(&mut self, head: &Head, term: Timestamp) -> Result<bool, JournalError> {
        self.commit()?;
        let is_ahead = (term, head.seq) > (self.state.started, self.state.seq);
        Ok(is_ahead && !self.reader().contains(head)?)
    }

    pub fn take_snapshot(&mut self, snapshot: Snapshot) -> Result<(), JournalError> {
        self.checkpointer.finish();
        self.forget_pending();
        let Some(old) = self.journal.take() else { return Ok(()) };
        let (journal, aside) = old.supersede(&snapshot)?;
        if let Some(aside) = aside {
            tracing::warn!("the leader's history replaces ours, which is in {}", aside.display());
        }
        self.journal = Some(journal);
        self.state = snapshot.state;
        Ok(())
    }

    /// Commits the whole decisions that are pending. Half of one must never be acted on.
    pub fn commit(&mut self) -> Result<(), JournalError> {
        let Some(last) = self.pending.iter().rposition(|(envelope, _)| !envelope.continues) else {
            return Ok(());
        };
        let (envelopes, records): (Vec<_>, Vec<_>) = self.pending.drain(..=last).unzip();
        self.journal().append_sealed(&envelopes)?;
        records.iter().for_each(|record| self.state.apply(record));
        if let Some(journal) = &self.journal {
            self.checkpointer.tend(journal, &self.state);
        }
        Ok(())
    }

    pub fn forget_pending(&mut self) {
        self.pending.clear();
    }
}

fn follows(mut head: Head, envelope: &Envelope) -> bool {
    head.admit(envelope).is_ok()
}

#[cfg(test)]
mod tests {
    use plimsoll_config::Runtime;
    use plimsoll_event::{Actor, Basis, Decider, Event};
    use plimsoll_journal::Retention;
    use plimsoll_state::Input;
    use tempfile::TempDir;

    use super::*;

    /// A leader that started at `term`, and went on from `from`.
    fn lead(from: &Snapshot, term: i64, decided: usize) -> (Snapshot, Vec<Envelope>) {
        let mut end = from.clone();
        let started = Input::Events(Actor::Daemon, vec![Event::started()]);
        let mut records = end.state.accept(started, Timestamp(term));
        let basis = Basis { decider: Decider::Manager, read: end.state.seq };
        let decision = Input::Decided(basis, vec![Event::Tick {}; decided]);
        records.extend(end.state.accept(decision, Timestamp(term)));
        let envelopes = end.head.seal(&records);
        (end, envelopes)
    }

    fn replica(dir: &TempDir, start: &Snapshot) -> Replica {
        let checkpointer = Checkpointer::new(Retention::of(&Runtime::default()));
        Replica::new(Journal::create(dir.path(), start).unwrap(), start.state.clone(), checkpointer)
    }

    fn feed(replica: &mut Replica, envelopes: &[Envelope], term: i64) -> Head {
        for envelope in envelopes {
            replica.take_event(envelope.clone(), Timestamp(term)).unwrap();
        }
        replica.commit().unwrap();
        replica.reader().head()
    }

    #[test]
    fn half_a_decision_is_never_committed() {
        let dir = TempDir::new().unwrap();
        let start = Snapshot::empty();
        let mut replica = replica(&dir, &start);
        let (_, first) = lead(&start, 10, 3);
        assert_eq!(feed(&mut replica, &first[..3], 10), first[0].head());

        let (end, second) = lead(&replica.reader().snapshot_at(1).unwrap(), 20, 1);
        assert_eq!(feed(&mut replica, &second, 20), end.head);
    }

    #[test]
    fn only_a_later_leader_displaces_a_forked_tail() {
        let dir = TempDir::new().unwrap();
        let start = Snapshot::empty();
        let mut replica = replica(&dir, &start);
        let (fork, shared) = lead(&start, 10, 1);
        let [early, ours, late] = [20, 30, 40].map(|term| lead(&fork, term, 2));
        feed(&mut replica, &shared, 10);
        feed(&mut replica, &ours.1, 30);

        assert_eq!(feed(&mut replica, &early.1, 20), ours.0.head);
        assert!(!replica.wants_snapshot(&early.0.head, Timestamp(20)).unwrap());
        assert!(!replica.wants_snapshot(&fork.head, Timestamp(40)).unwrap());
        assert!(replica.wants_snapshot(&late.0.head, Timestamp(40)).unwrap());
        assert_eq!(feed(&mut replica, &late.1, 40), late.0.head);
        assert_eq!(replica.state.started, Timestamp(40));
    }
}
