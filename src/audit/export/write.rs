//! Writes a range of a history as an export.

use std::io::{self, BufWriter, Write};

use plimsoll_journal::{Envelope, Snapshot};
use plimsoll_model::Seq;
use serde::{Deserialize, Serialize};

use super::{BUFFER_BYTES, Budget, FORMAT, RECORD, SIGNATURE, SNAPSHOT};
use crate::{Error, History, Moment, Result, Waypoint};

const LEVEL: i32 = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExportQuery {
    pub since: Option<Moment>,
    pub until: Option<Moment>,
}

/// Nothing is written if the range is wrong. Records are copied unchecked, so that an altered
/// journal can be exported for a bug report.
pub fn export(history: &dyn History, query: &ExportQuery, output: impl Write) -> Result<()> {
    let start = history.just_before(query.since)?;
    let end = history.up_to(query.until)?;
    if start > end {
        return Err(Error::Invalid("the range ends before it starts".into()));
    }
    let (start, end) = whole_decisions(history, start, end)?;
    let first = history.snapshot_at(start)?;
    let waypoints: Vec<_> = history.waypoints().iter().map(|waypoint| waypoint.head.seq).collect();

    let mut frames = Frames::new(output).map_err(unwritable)?;
    frames.snapshot(first)?;
    for envelope in history.envelopes(start + 1..=end) {
        let envelope = envelope?;
        frames.record(&envelope)?;
        if waypoints.binary_search(&envelope.seq).is_ok() {
            // An unreadable snapshot gives way to an older one, and the records say the same.
            let snapshot = history.snapshot(envelope.seq)?;
            if snapshot.head.seq == envelope.seq {
                frames.snapshot(snapshot)?;
            }
        }
    }
    frames.finish().map_err(unwritable)
}

/// Widens a range so that neither end cuts a decision.
fn whole_decisions(history: &dyn History, mut start: Seq, mut end: Seq) -> Result<(Seq, Seq)> {
    let base = history.base().head.seq;
    let continues = |seq: Seq| -> Result<bool> {
        let envelope = history.envelopes(seq..=seq).next().transpose()?;
        Ok(envelope.is_some_and(|envelope| envelope.continues))
    };
    while start > base && continues(start)? {
        start -= 1;
    }
    while end > base && end < history.last() && continues(end)? {
        end += 1;
    }
    Ok((start, end))
}

fn unwritable(error: impl std::fmt::Display) -> Error {
    Error::Failed(format!("cannot write the export: {error}"))
}

struct Frames<W: Write> {
    output: BufWriter<zstd::Encoder<'static, W>>,
    budget: Budget,
}

impl<W: Write> Frames<W> {
    fn new(output: W) -> io::Result<Self> {
        let mut encoder = zstd::Encoder::new(output, LEVEL)?;
        encoder.include_checksum(true)?;
        let mut output = BufWriter::with_capacity(BUFFER_BYTES, encoder);
        output.write_all(SIGNATURE)?;
        output.write_all(&FORMAT.to_be_bytes())?;
        Ok(Self { output, budget: Budget::default() })
    }

    fn snapshot(&mut self, Snapshot { head, state }: Snapshot) -> Result<()> {
        let waypoint = rmp_serde::to_vec_named(&Waypoint { head, at: state.now });
        let mut bytes = vec![];
        plimsoll_codec::encode_state(&state, &mut bytes).map_err(unwritable)?;
        self.frame(SNAPSHOT, &[&waypoint.map_err(unwritable)?, &bytes])
    }

    fn record(&mut self, envelope: &Envelope) -> Result<()> {
        let format = envelope.format.to_be_bytes();
        let epoch = envelope.epoch.to_be_bytes();
        let continues = [envelope.continues.into()];
        self.frame(RECORD, &[&format, &epoch, &continues, &envelope.hash.0, &envelope.body])
    }

    fn frame(&mut self, kind: u8, parts: &[&[u8]]) -> Result<()> {
        let bytes: u64 = parts.iter().map(|part| part.len() as u64).sum();
        let spent = self.budget.spend(kind, bytes);
        spent.map_err(|limit| unwritable(format!("{limit}; narrow it with --since or --until")))?;
        let length = u32::try_from(bytes).map_err(unwritable)?.to_be_bytes();
        let kind = [kind];
        let mut all = [&kind[..], &length].into_iter().chain(parts.iter().copied());
        all.try_for_each(|part| self.output.write_all(part)).map_err(unwritable)
    }

    fn finish(self) -> io::Result<()> {
        self.output.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?.flush()
    }
}
