//! What a journal holds, as its files show. Finding that out changes none of them.

use std::{path::Path, sync::Arc};

use super::{
    Hash, Head, JournalError, Result,
    block::Block,
    database,
    mark::{Mark, Reading},
    shelf::Shelf,
};

/// The open database, and its successor until that has taken its name.
pub(super) const OPEN: [&str; 2] = ["events", "events.next"];
const DECISIONS: &str = "decisions";

pub(super) struct Extent {
    pub head: Head,
    /// Every record. It has at least one snapshot.
    pub records: Shelf,
    /// The blocks that are in no closed database yet.
    pub tail: Vec<Arc<Block>>,
    pub tail_bytes: u64,
    /// The records that outlast the others, with snapshots that have no pods.
    pub decisions: Shelf,
}

impl Extent {
    /// Also says what is damaged in the files that a writer would replace. `converted` has the
    /// closed databases of a journal in format 1.
    pub fn read(journal: &Path, converted: Option<&Path>) -> Result<(Self, Vec<String>)> {
        let mut records = Shelf::read(journal.to_owned())?;
        let mut tail = match converted {
            Some(dir) => {
                records.segments = super::shelf::Segment::list(dir)?;
                vec![]
            }
            None => database::read(&[&journal.join(OPEN[0]), &journal.join(OPEN[1])])?,
        };
        let mut damage = vec![];
        let synced = match Mark::read(journal)? {
            Reading::Sound(head) => Some(head),
            Reading::Absent | Reading::Bare(_) => None,
            Reading::Damaged => {
                damage.push("the file `synced` is unreadable".into());
                None
            }
        };

        let closed = records.closed_through();
        let mut reached = closed.max(records.snapshots.first().map_or(0, |base| base.head.seq));
        tail.retain(|block| {
            let has_gap = block.before.seq > reached;
            // A gap in what was never synced is where a crash cut a commit short.
            let is_torn = has_gap && synced.as_ref().is_some_and(|head| head.seq <= reached);
            if is_torn || block.end.seq <= reached {
                return false;
            }
            damage.extend(has_gap.then(|| lost(reached, block.before.seq)));
            reached = block.end.seq;
            true
        });

        let mut heads: Vec<_> = tail.last().map(|block| block.end.clone()).into_iter().collect();
        heads.extend(synced);
        let sound = records.snapshots.iter().filter(|info| info.has_header);
        heads.extend(sound.map(|info| info.head.clone()));
        if let Some(newest) = records.segments.last()
            && heads.iter().all(|head| head.seq < closed)
        {
            heads.extend(newest.read()?.pop().map(|block| block.end));
        }
        let head = heads.into_iter().max_by_key(|head| head.seq);
        let mut head = head.ok_or_else(|| JournalError::damaged("nothing in it can be read"))?;
        if head.seq < closed {
            head = Head { seq: closed, hash: Hash::NONE, ..head };
        }
        damage.extend((head.seq > reached).then(|| lost(reached, head.seq)));
        records.snapshots.retain(|info| info.head.seq <= head.seq);

        let decisions = Shelf::read(journal.join(DECISIONS))?;
        let mut extent = Self { head, records, tail: vec![], tail_bytes: 0, decisions };
        extent.extend(tail);
        Ok((extent, damage))
    }

    pub fn extend(&mut self, blocks: Vec<Block>) {
        self.tail_bytes += blocks.iter().map(Block::bytes).sum::<u64>();
        self.tail.extend(blocks.into_iter().map(Arc::new));
    }

    pub fn shorten_tail(&mut self, count: usize) {
        self.tail_bytes -= self.tail.drain(..count).map(|block| block.bytes()).sum::<u64>();
    }

    /// About what it takes on disk.
    pub fn bytes(&self) -> u64 {
        self.records.bytes() + self.decisions.bytes() + self.open_bytes()
    }

    /// sled keeps about four copies of what is in the open database.
    pub fn open_bytes(&self) -> u64 {
        4 * self.tail_bytes
    }
}

fn lost(after: u64, last: u64) -> String {
    format!("records {} to {last} are lost", after + 1)
}
