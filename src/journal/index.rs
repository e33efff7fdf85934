//! Tells which stretches of records cannot concern a pod, a node or a group.

use std::ops::RangeInclusive;

use plimsoll_event::{Event, Subject, subjects};
use plimsoll_model::Seq;
use serde::{Deserialize, Serialize};

use super::{Envelope, Reader, Result, SnapshotInfo};

const STRETCH_RECORDS: usize = 4096;

type Fingerprint = [u8; 4];

/// Adjacent records, and what they name. A pod's record does not count as naming its node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Stretch {
    first: Seq,
    last: Seq,
    /// Sorted fingerprints, end to end.
    #[serde(with = "serde_bytes")]
    names: Vec<u8>,
}

fn fingerprint(subject: &Subject) -> Fingerprint {
    let [a, b, c, d, ..] = *blake3::hash(subject.to_string().as_bytes()).as_bytes();
    [a, b, c, d]
}

impl Reader {
    /// The parts of a range that may name the subject. Records that have no index all may.
    pub fn mentions(
        &self,
        subject: &Subject,
        range: RangeInclusive<Seq>,
    ) -> Vec<RangeInclusive<Seq>> {
        mentions(&self.snapshots(), subject, range)
    }

    /// Indexes the records after the newest snapshot, up to `last`.
    pub(super) fn index_through(&self, last: Seq) -> Vec<Stretch> {
        let newest = self.snapshots().iter().map(|info| info.head.seq).rfind(|&seq| seq < last);
        let first = newest.unwrap_or(last) + 1;
        index_of(first, (first..=last).zip(self.envelopes(first)).map(|(_, envelope)| envelope))
    }
}

pub(super) fn mentions(
    snapshots: &[SnapshotInfo],
    subject: &Subject,
    range: RangeInclusive<Seq>,
) -> Vec<RangeInclusive<Seq>> {
    let wanted = fingerprint(subject);
    let mut next = *range.start();
    let end = *range.end();
    let mut parts = vec![];
    for stretch in snapshots.iter().flat_map(|info| &*info.index) {
        let overlaps = next <= stretch.last && stretch.first <= end;
        if overlaps && stretch.names.as_chunks().0.binary_search(&wanted).is_err() {
            parts.push(next..=stretch.first.saturating_sub(1));
            next = stretch.last.saturating_add(1);
        }
    }
    parts.push(next..=end);
    parts.retain(|part| !part.is_empty());
    parts
}

/// Indexes the envelopes from `first` on, up to one that cannot be read.
pub(super) fn index_of(
    mut first: Seq,
    envelopes: impl Iterator<Item = Result<Envelope>>,
) -> Vec<Stretch> {
    let mut records = envelopes.map_while(|envelope| envelope.ok()?.record().ok()).fuse();
    let mut index = vec![];
    loop {
        let mut names = vec![];
        let mut end = None;
        for record in records.by_ref().take(STRETCH_RECORDS) {
            match &record.event {
                Event::PodSeen { pod } => names.push(fingerprint(&Subject::Pod(pod.key.clone()))),
                event => names.extend(subjects(event).iter().map(fingerprint)),
            }
            end = Some(record.seq);
        }
        let Some(end) = end else { return index };
        names.sort_unstable();
        names.dedup();
        index.push(Stretch { first, last: end, names: names.concat() });
        first = end + 1;
    }
}
