//! Finds the few records that matter among many, decoding only those whose bytes hold a name.

use std::{fmt::Write, num::NonZero, ops::RangeInclusive, panic, thread};

use plimsoll_event::{Record, Subject};
use plimsoll_model::Seq;
use regex::bytes::{Regex, RegexBuilder};

use super::{Error, History, Result};

/// A backward search may stop after each round of this many records a thread.
const SEGMENT: Seq = 16_384;
/// The same where only decisions are left.
const SPARSE_SEGMENT: Seq = 16 * SEGMENT;
const THREADS_MAX: usize = 4;

pub(super) struct Search<'a> {
    history: &'a dyn History,
    needle: Regex,
    subject: Option<Subject>,
    wanted: Box<dyn Fn(&Record) -> bool + Sync + 'a>,
}

impl<'a> Search<'a> {
    /// Looks at the records that hold one of `names` as a whole string, or with no names at all.
    pub fn new(
        history: &'a dyn History,
        names: &[&str],
        wanted: impl Fn(&Record) -> bool + Sync + 'a,
    ) -> Result<Self> {
        let pattern = names.iter().map(|name| encoded(name)).collect::<Vec<_>>().join("|");
        let needle = RegexBuilder::new(&pattern).unicode(false).build();
        let needle = needle.map_err(|_| Error::Invalid("the name is too long".into()))?;
        Ok(Self { history, needle, subject: None, wanted: Box::new(wanted) })
    }

    /// Uses the history's index, and so may pass over the records of a node's pods.
    pub fn about(
        history: &'a dyn History,
        subject: &Subject,
        wanted: impl Fn(&Record) -> bool + Sync + 'a,
    ) -> Result<Self> {
        let search = Self::new(history, subject.name().as_deref().as_slice(), wanted)?;
        Ok(Self { subject: Some(subject.clone()), ..search })
    }

    pub fn forward(&self, range: RangeInclusive<Seq>) -> impl Iterator<Item = Result<Record>> {
        // A clone has scratch space of its own, which threads would otherwise contend for.
        let needle = self.needle.clone();
        let parts = match &self.subject {
            Some(subject) => self.history.mentions(subject, range),
            None => vec![range],
        };
        (parts.into_iter().flat_map(|part| self.history.envelopes(part)))
            .filter(move |found| found.as_ref().map_or(true, |found| needle.is_match(&found.body)))
            .map(|envelope| self.history.decode(&envelope?))
            .filter(|record| record.as_ref().map_or(true, &self.wanted))
    }

    /// Goes back through a range until `enough` accepts what has been found, newest first, and the
    /// oldest record looked at. Returns what was found, oldest first.
    pub fn backward(
        &self,
        range: RangeInclusive<Seq>,
        enough: impl Fn(&[Record], Seq) -> Result<bool>,
    ) -> Result<Vec<Record>> {
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(THREADS_MAX);
        let first = *range.start().max(&1);
        let mut last = *range.end();
        let mut found = Vec::new();
        let whole_after = self.history.whole_after();
        while first <= last {
            let mut segments = Vec::new();
            while first <= last && segments.len() < threads {
                let length = if last > whole_after { SEGMENT } else { SPARSE_SEGMENT };
                let start = last.saturating_sub(length - 1).max(first);
                segments.push(start..=last);
                last = start - 1;
            }
            for records in self.each(segments) {
                found.extend(records?.into_iter().rev());
            }
            if enough(&found, last + 1)? {
                break;
            }
        }
        found.reverse();
        Ok(found)
    }

    /// The newest `count` matches, oldest first.
    pub fn newest(&self, range: RangeInclusive<Seq>, count: usize) -> Result<Vec<Record>> {
        let mut found = self.backward(range, |found, _| Ok(found.len() >= count))?;
        Ok(found.split_off(found.len().saturating_sub(count)))
    }

    fn each(&self, segments: Vec<RangeInclusive<Seq>>) -> Vec<Result<Vec<Record>>> {
        thread::scope(|scope| {
            let start = |segment| scope.spawn(|| self.forward(segment).collect());
            let running: Vec<_> = segments.into_iter().map(start).collect();
            let ended = running.into_iter().map(|thread| thread.join());
            ended.map(|found| found.unwrap_or_else(|cause| panic::resume_unwind(cause))).collect()
        })
    }
}

/// With the length that MessagePack puts before it, `node-1` is not found in `node-10`.
fn encoded(name: &str) -> String {
    let bytes = rmp_serde::to_vec(name).unwrap_or_default();
    bytes.iter().fold(String::new(), |mut pattern, byte| {
        write!(pattern, "\\x{byte:02x}").ok();
        pattern
    })
}
