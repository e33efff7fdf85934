//! Reads how many replicas each workload had over time: from CSV, or from Prometheus's JSON.

mod prometheus;
mod table;

use std::path::Path;

use plimsoll_config::read_text;
use plimsoll_model::{ObjectKey, Span, Text, Timestamp};

use crate::{Error, Result};

const FILE_BYTES_MAX: u64 = 256 << 20;
/// As many pods as Kubernetes supports in a cluster.
const REPLICAS_MAX: u32 = 150_000;
/// A longer history is more likely a mistyped year than a wish to wait for its simulation.
const LENGTH_MAX: Span = Span::minutes(366 * 24 * 60);

#[derive(Debug)]
pub struct History {
    /// In the order of their times. The last one marks the end.
    pub rows: Vec<Row>,
    pub notes: Vec<String>,
    /// So it may well name workloads that are long gone, and an unknown name is no typo.
    pub lists_whole_cluster: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// The file, and the line or series.
    pub place: String,
    pub at: Timestamp,
    pub workload: ObjectKey,
    pub replicas: u32,
    /// A change of it is a rollout.
    pub revision: Text,
}

pub fn read(path: &Path) -> Result<History> {
    let source = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    let text = read_text(source, FILE_BYTES_MAX).map_err(|e| Error::Invalid(e.to_string()))?;
    parse(&path.display().to_string(), &text).map_err(Error::Invalid)
}

fn parse(file: &str, text: &str) -> Result<History, String> {
    let is_json = text.trim_start().starts_with(['{', '[']);
    let mut history =
        if is_json { prometheus::parse(file, text) } else { table::parse(file, text) }?;
    let rows = &mut history.rows;
    rows.sort_by(|one, other| (one.at, &one.workload).cmp(&(other.at, &other.workload)));
    for pair in rows.windows(2) {
        let (one, other) = (&pair[0], &pair[1]);
        if (one.at, &one.workload) == (other.at, &other.workload)
            && (one.replicas, &one.revision) != (other.replicas, &other.revision)
        {
            let Row { place, workload, at, .. } = other;
            return Err(format!("{place}: it disagrees with {} on {workload} at {at}", one.place));
        }
    }
    match (rows.first(), rows.last()) {
        (Some(first), Some(last)) if last.at.since(first.at) > LENGTH_MAX => Err(format!(
            "{}: {} is more than a year after {}, in {}",
            last.place, last.at, first.at, first.place
        )),
        (Some(first), Some(last)) if first.at < last.at => Ok(history),
        _ => Err(format!("{file} covers no time: it needs rows of at least two different times")),
    }
}

/// Seconds from 2001 on, or milliseconds, as Grafana exports them. A smaller number is more likely
/// a spreadsheet's count of days.
fn from_unix(number: f64) -> Option<Timestamp> {
    let millis = if number < 1e11 { number * 1000.0 } else { number };
    (1e12..1e14).contains(&millis).then_some(Timestamp(millis.round() as i64))
}

fn replicas(text: &str) -> Result<u32, String> {
    // Spreadsheets write 4 as 4.0 or 4,00. But 4,000 and 4.000 may each mean four thousand.
    let whole = [".0", ".00", ",0", ",00"].into_iter().find_map(|zeros| text.strip_suffix(zeros));
    let count = whole.unwrap_or(text).parse().ok().filter(|&count| count <= REPLICAS_MAX);
    count
        .ok_or_else(|| format!("replicas is {text:?}, not a whole number from 0 to {REPLICAS_MAX}"))
}

#[cfg(test)]
mod tests;
