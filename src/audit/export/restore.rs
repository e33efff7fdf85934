//! Makes a data directory from a history.

use std::path::Path;

use plimsoll_journal::{Journal, JournalError, Retention, Snapshot};
use plimsoll_model::Seq;

use crate::{Error, History, Result};

const BATCH: usize = 2_000;

/// The whole history is checked before anything is written, and an existing journal is refused.
pub fn restore(history: &dyn History, dir: &Path) -> Result<()> {
    let base = history.snapshot(history.base().head.seq)?;
    let mut head = base.head.clone();
    for envelope in history.envelopes(head.seq + 1..=history.last()) {
        let envelope = envelope?;
        head.admit_or_skip(&envelope)?;
        if envelope.record()?.seq != head.seq {
            let cause = "it holds another number".into();
            return Err(JournalError::Damaged { seq: Some(head.seq), cause }.into());
        }
    }
    let journal = Journal::create(dir, &base)?;
    copy(history, journal, base).map_err(|error| {
        let dir = dir.display();
        Error::Failed(format!("{error}; the journal in {dir} is incomplete, so remove it"))
    })
}

fn copy(history: &dyn History, mut journal: Journal, base: Snapshot) -> Result<()> {
    let mut state = base.state;
    let last = history.last();
    let waypoints: Vec<Seq> = history.waypoints().iter().map(|point| point.head.seq).collect();
    let mut batch = Vec::new();
    for envelope in history.envelopes(state.seq + 1..=last) {
        let envelope = envelope?;
        state.apply(&envelope.record()?);
        let wants_snapshot = waypoints.binary_search(&state.seq).is_ok();
        let is_full = batch.len() >= BATCH && !envelope.continues;
        batch.push(envelope);
        if wants_snapshot || is_full || state.seq == last {
            journal.append_sealed(&std::mem::take(&mut batch))?;
        }
        if wants_snapshot {
            // Only the leader's own snapshot says what it made of another logic's records.
            if !state.is_exact() {
                let stored = history.snapshot(state.seq)?.state;
                if stored.is_exact() && stored.seq == state.seq {
                    state = stored;
                }
            }
            // The daemon applies its own retention settings later.
            journal.checkpoint(&state).run(Retention::ALL)?;
        }
    }
    Ok(())
}
