//! Finds the block that holds a record, in the tail or in a closed database.

use std::{
    collections::VecDeque,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use plimsoll_model::Seq;

use super::{Envelope, Head, Reader, Result, block::Block, shelf::Segment};

/// One for each thread of a search, and for the bus.
const CACHED: usize = 6;
const IDLE_MAX: Duration = Duration::from_secs(2);

type Blocks = Arc<[Arc<Block>]>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tier {
    Records,
    Decisions,
}

pub(super) struct Unpacked {
    pub before: Head,
    /// Never empty.
    pub envelopes: Vec<Envelope>,
}

#[derive(Default)]
pub(super) struct Cache {
    /// Each with when it was last used.
    segments: Mutex<VecDeque<(PathBuf, Blocks, Instant)>>,
    blocks: Mutex<VecDeque<(Arc<Block>, Arc<Unpacked>)>>,
    /// The damaged databases that the log has named.
    reported: Mutex<Vec<PathBuf>>,
}

impl Cache {
    pub fn clear(&self) {
        self.segments.lock().clear();
    }

    pub fn drop_idle(&self) {
        self.segments.lock().retain(|(.., used)| used.elapsed() < IDLE_MAX);
    }

    fn segment(&self, segment: &Segment) -> Result<Blocks> {
        self.drop_idle();
        let path = &segment.path;
        if let Some((_, blocks, used)) =
            self.segments.lock().iter_mut().find(|(known, ..)| known == path)
        {
            *used = Instant::now();
            return Ok(blocks.clone());
        }
        let blocks = segment.read()?;
        if !segment.is_whole(&blocks) && path.exists() && !self.reported.lock().contains(path) {
            self.reported.lock().push(path.clone());
            tracing::warn!("{} is damaged, and some of its records are lost", path.display());
        }
        let blocks: Arc<[_]> = blocks.into_iter().map(Arc::new).collect();
        remember(&self.segments, (path.clone(), blocks.clone(), Instant::now()));
        Ok(blocks)
    }

    fn unpack(&self, block: &Arc<Block>) -> Option<Arc<Unpacked>> {
        let is_it = |(known, _): &&(Arc<Block>, _)| Arc::ptr_eq(known, block);
        if let Some((_, unpacked)) = self.blocks.lock().iter().find(is_it) {
            return Some(unpacked.clone());
        }
        let unpacked =
            Arc::new(Unpacked { before: block.before.clone(), envelopes: block.unpack()? });
        remember(&self.blocks, (block.clone(), unpacked.clone()));
        Some(unpacked)
    }
}

fn remember<T>(cache: &Mutex<VecDeque<T>>, entry: T) {
    let mut cache = cache.lock();
    cache.push_front(entry);
    cache.truncate(CACHED);
}

impl Reader {
    /// The first sound block that ends at or after `seq`.
    pub(super) fn block_from(&self, tier: Tier, mut seq: Seq) -> Result<Option<Arc<Unpacked>>> {
        let first_in = |blocks: &[Arc<Block>], seq| {
            blocks.get(blocks.partition_point(|block| block.end.seq < seq)).cloned()
        };
        loop {
            let extent = self.extent();
            let shelf = if tier == Tier::Records { &extent.records } else { &extent.decisions };
            let segment = shelf.segments.iter().find(|segment| segment.last >= seq).cloned();
            let in_tail = first_in(&extent.tail, seq).filter(|_| tier == Tier::Records);
            drop(extent);
            let block = match &segment {
                Some(segment) => match self.0.cache.segment(segment) {
                    // Retention has taken it meanwhile.
                    Err(_) if !segment.path.exists() => None,
                    blocks => first_in(&blocks?, seq),
                },
                None => in_tail,
            };
            let passed = match (block, segment) {
                (Some(block), _) => match self.0.cache.unpack(&block) {
                    Some(unpacked) => return Ok(Some(unpacked)),
                    None => block.end.seq,
                },
                (None, Some(segment)) => segment.last,
                (None, None) => return Ok(None),
            };
            let Some(next) = passed.checked_add(1) else { return Ok(None) };
            seq = next;
        }
    }
}
