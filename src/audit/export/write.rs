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
    let (start, end) = whole_decisions(history, query)?;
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

/// The record before a range and its last, widened so that neither end cuts a decision.
pub(crate) fn whole_decisions(history: &dyn History, query: &ExportQuery) -> Result<(Seq, Seq)> {
    let mut start = history.just_before(query.since)?;
    let mut end = history.up_to(query.until)?;
    if start > end {
        return Err(Error::Invalid("the range ends before it starts".into()));
    }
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

pub(crate) fn unwritable(error: impl std::fmt::Display) -> Error {
    Error::Failed(format!("cannot write the export: {error}"))
}

struct Length(u64);

impl Write for Length {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) struct Frames<W: Write> {
    output: BufWriter<zstd::Encoder<'static, W>>,
    budget: Budget,
}

impl<W: Write> Frames<W> {
    pub(crate) fn new(output: W) -> io::Result<Self> {
        let mut encoder = zstd::Encoder::new(output, LEVEL)?;
        encoder.include_checksum(true)?;
        let mut output = BufWriter::with_capacity(BUFFER_BYTES, encoder);
        output.write_all(SIGNATURE)?;
        output.write_all(&FORMAT.to_be_bytes())?;
        Ok(Self { output, budget: Budget::default() })
    }

    pub(crate) fn snapshot(&mut self, Snapshot { head, state }: Snapshot) -> Result<()> {
        let waypoint = rmp_serde::to_vec_named(&Waypoint { head, at: state.now });
        let waypoint = waypoint.map_err(unwritable)?;
        // Its length comes first, and a large cluster's state is too large to hold as bytes too.
        let mut length = Length(waypoint.len() as u64);
        plimsoll_codec::encode_state(&state, &mut length).map_err(unwritable)?;
        self.begin(SNAPSHOT, length.0)?;
        self.output.write_all(&waypoint).map_err(unwritable)?;
        plimsoll_codec::encode_state(&state, &mut self.output).map_err(unwritable)
    }

    pub(crate) fn record(&mut self, envelope: &Envelope) -> Result<()> {
        let format = envelope.format.to_be_bytes();
        let epoch = envelope.epoch.to_be_bytes();
        let continues = [envelope.continues.into()];
        let parts: [&[u8]; _] = [&format, &epoch, &continues, &envelope.hash.0, &envelope.body];
        self.begin(RECORD, parts.iter().map(|part| part.len() as u64).sum())?;
        parts.iter().try_for_each(|part| self.output.write_all(part)).map_err(unwritable)
    }

    fn begin(&mut self, kind: u8, bytes: u64) -> Result<()> {
        let spent = self.budget.spend(kind, bytes);
        spent.map_err(|limit| unwritable(format!("{limit}; narrow it with --since or --until")))?;
        let length = u32::try_from(bytes).map_err(unwritable)?.to_be_bytes();
        [&[kind][..], &length]
            .iter()
            .try_for_each(|part| self.output.write_all(part))
            .map_err(unwritable)
    }

    pub(crate) fn finish(self) -> io::Result<()> {
        self.output.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?.flush()
    }
}
