//! The records that outlast the others: decisions, and the facts about nodes, groups and prices.
//!
//! They fold as a whole journal does, to a state without pods. They carry no hashes.

use std::{iter, ops::RangeInclusive};

use plimsoll_event::{Action, Event, Subject};
use plimsoll_model::{Seq, Span};
use plimsoll_state::State;

use super::{
    Envelope, Hash, Head, Reader, Result, Snapshot, SnapshotInfo,
    block::{Packer, TIGHT},
    index::{self, index_of},
    lookup::Tier,
    reader::newest_snapshot,
    shelf::Segment,
};

/// Decisions are dropped a snapshot at a time. There is one a day, or for each so many bytes.
const SNAPSHOT_INTERVAL: Span = Span::minutes(24 * 60);
const SNAPSHOT_STEP_BYTES_MIN: u64 = 256 << 10;
const SNAPSHOT_STEP_SIZES: u64 = 4;

fn outlasts(event: &Event) -> bool {
    match event {
        Event::Intent { action } | Event::Outcome { action, .. } => {
            !matches!(action, Action::Bind { .. } | Action::Rank { .. } | Action::Report { .. })
        }
        Event::PodSeen { .. }
        | Event::PodGone { .. }
        | Event::ObjectSeen { .. }
        | Event::ObjectGone { .. }
        | Event::RequestsSampled { .. }
        | Event::PodsCounted { .. }
        | Event::ForecastMetered { .. }
        | Event::Tick {} => false,
        _ => true,
    }
}

impl Reader {
    /// The snapshots of the decisions, oldest first.
    pub fn decision_snapshots(&self) -> Vec<SnapshotInfo> {
        self.extent().decisions.snapshots.clone()
    }

    /// The newest of them at or before `seq` that can be read.
    pub fn decision_snapshot(&self, seq: Seq) -> Result<Snapshot> {
        let snapshots = self.decision_snapshots();
        newest_snapshot(&snapshots, seq).map(|found| found.unwrap_or_else(|| snapshots[0].blank()))
    }

    /// The state after a record as the decisions give it, without pods.
    pub(super) fn state_from_decisions(&self, seq: Seq) -> Result<State> {
        let Snapshot { head, mut state } = self.decision_snapshot(seq)?;
        for envelope in self.decisions(head.seq + 1..=seq) {
            state.apply(&envelope?.record()?);
        }
        state.seq = seq;
        Ok(state)
    }

    /// Gives a time to those whose header is damaged, so that their decisions expire when they should.
    pub(super) fn date_decision_snapshots(&self) -> Result<()> {
        let mut snapshots = self.decision_snapshots();
        for info in snapshots.iter_mut().filter(|info| !info.has_header) {
            info.at = match self.decisions(info.head.seq + 1..=Seq::MAX).next() {
                Some(next) => next?.record()?.at,
                None => self.base().at,
            };
        }
        self.extent().decisions.snapshots = snapshots;
        Ok(())
    }

    /// How many of their databases and snapshots fail their checksums. It reads them all.
    pub fn count_damaged_decision_files(&self) -> usize {
        let shelf = self.extent().decisions.clone();
        let segments = shelf.segments.iter().filter(|segment| !segment.is_sound());
        segments.count() + shelf.snapshots.iter().filter(|info| !info.is_sound()).count()
    }

    /// An error ends it.
    pub fn decisions(
        &self,
        range: RangeInclusive<Seq>,
    ) -> impl Iterator<Item = Result<Envelope>> + use<> {
        let (reader, (first, last)) = (self.clone(), range.into_inner());
        let mut next = Some(first);
        let blocks = iter::from_fn(move || {
            let from = next.take().filter(|&seq| seq <= last)?;
            let block = reader.block_from(Tier::Decisions, from).transpose()?;
            next = block.as_ref().ok().and_then(|block| block.envelopes.last()?.seq.checked_add(1));
            Some(block.map(|block| (from, block)))
        });
        blocks.flat_map(move |found| match found {
            Ok((from, block)) => {
                let wanted = block.envelopes.iter().filter(|one| (from..=last).contains(&one.seq));
                wanted.cloned().map(Ok).collect()
            }
            Err(error) => vec![Err(error)],
        })
    }

    /// The parts of a range in which a decision may name the subject.
    pub fn decision_mentions(
        &self,
        subject: &Subject,
        range: RangeInclusive<Seq>,
    ) -> Vec<RangeInclusive<Seq>> {
        index::mentions(&self.decision_snapshots(), subject, range)
    }

    /// Copies those up to this snapshot that are not copied yet.
    pub(super) fn keep_decisions(&self, present: &Snapshot) -> Result<()> {
        let base = self.base().head;
        if self.extent().decisions.snapshots.is_empty() {
            self.add_decision_snapshot(&self.snapshot(base.seq)?)?;
        }
        let shelf = self.extent().decisions.clone();
        let Some(newest) = shelf.snapshots.last() else { return Ok(()) };
        let seq = shelf.closed_through().max(newest.head.seq).max(base.seq);
        let mut packer = Packer::after(Head { seq, hash: Hash::NONE, ..base }, TIGHT);
        for envelope in self.envelopes(seq + 1).take(present.head.seq.saturating_sub(seq) as usize)
        {
            let envelope = envelope?;
            if !envelope.is_lost() && outlasts(&envelope.record()?.event) {
                packer.push(Envelope { hash: Hash::NONE, ..envelope })?;
            }
        }
        let segments = Segment::write(&shelf.segment_dir(), &packer.finish()?)?;
        let mut extent = self.extent();
        extent.decisions.segments.extend(segments);
        let step = SNAPSHOT_STEP_BYTES_MIN.max(SNAPSHOT_STEP_SIZES * newest.file_bytes);
        let is_due = extent.decisions.bytes_since_snapshot() >= step
            || newest.at + SNAPSHOT_INTERVAL <= present.state.now;
        drop(extent);
        if is_due { self.add_decision_snapshot(present) } else { Ok(()) }
    }

    fn add_decision_snapshot(&self, snapshot: &Snapshot) -> Result<()> {
        let shelf = self.extent().decisions.clone();
        let last = snapshot.head.seq;
        let first = shelf.snapshots.last().map_or(last, |newest| newest.head.seq) + 1;
        let index = index_of(first, self.decisions(first..=last));
        let info = snapshot.without_pods().save(&shelf.snapshot_dir(), index)?;
        self.extent().decisions.add_snapshot(info);
        Ok(())
    }
}
