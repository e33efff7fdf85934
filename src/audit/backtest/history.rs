//! Reads how many replicas each workload had over time: from CSV, or from Prometheus's JSON.

use std::path::Path;

use plimsoll_config::read_text;
use plimsoll_model::{ObjectKey, Span, Text, Timestamp};
use serde::Deserialize;

use crate::{Error, Result};

const FILE_BYTES_MAX: u64 = 256 << 20;
/// As many pods as Kubernetes supports in a cluster.
const REPLICAS_MAX: u32 = 150_000;
/// A longer history is more likely a mistyped year than a wish to wait for its simulation.
const LENGTH_MAX: Span = Span::minutes(366 * 24 * 60);
const DELIMITERS: [u8; 3] = *b",;\t";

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

/// Rows in the order of their times. The last one marks the end.
pub fn read(path: &Path) -> Result<Vec<Row>> {
    let source = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    let text = read_text(source, FILE_BYTES_MAX).map_err(|e| Error::Invalid(e.to_string()))?;
    parse(&path.display().to_string(), &text).map_err(Error::Invalid)
}

fn parse(file: &str, text: &str) -> Result<Vec<Row>, String> {
    let is_json = text.trim_start().starts_with(['{', '[']);
    let mut rows = if is_json { from_prometheus(file, text)? } else { from_csv(file, text)? };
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
        (Some(first), Some(last)) if first.at < last.at => Ok(rows),
        _ => Err(format!("{file} covers no time: it needs rows of at least two different times")),
    }
}

/// Where each column is.
struct Columns {
    time: usize,
    namespace: Option<usize>,
    workload: usize,
    replicas: usize,
    revision: Option<usize>,
    count: usize,
}

impl Columns {
    fn of(header: &csv::StringRecord) -> Result<Self, String> {
        let find = |name: &str| {
            let titles = header.iter().enumerate();
            let mut found = titles.filter(|(_, title)| title.eq_ignore_ascii_case(name));
            match (found.next(), found.next()) {
                (_, Some(_)) => Err(format!("two columns are called {name}")),
                (first, None) => Ok(first.map(|(index, _)| index)),
            }
        };
        let require = |name| {
            let form = "the first row must name time, namespace, workload and replicas";
            find(name)?.ok_or_else(|| format!("there is no column {name}: {form}"))
        };
        Ok(Self {
            time: require("time")?,
            namespace: find("namespace")?,
            workload: require("workload")?,
            replicas: require("replicas")?,
            revision: find("revision")?,
            count: header.len(),
        })
    }

    fn row(&self, place: &str, record: &csv::StringRecord) -> Result<Row, String> {
        if record.iter().skip(self.count).any(|cell| !cell.is_empty()) {
            return Err(format!("it has {} cells, and the first row {}", record.len(), self.count));
        }
        let cell = |index: Option<usize>| record.get(index?).filter(|cell| !cell.is_empty());
        let required = |index, name| cell(Some(index)).ok_or(format!("it has no {name}"));
        let namespace = self.namespace.map_or(Ok("default"), |n| required(n, "namespace"))?;
        Ok(Row {
            place: place.into(),
            at: time(required(self.time, "time")?)?,
            workload: ObjectKey::new(namespace, required(self.workload, "workload")?),
            replicas: replicas(required(self.replicas, "replicas")?)?,
            revision: cell(self.revision).unwrap_or_default().into(),
        })
    }
}

fn from_csv(file: &str, text: &str) -> Result<Vec<Row>, String> {
    // Excel may state the delimiter on a line of its own, before the titles.
    let is_preamble = |line: &str| line.starts_with('#') || line.starts_with("sep=");
    let titles = text.lines().find(|line| !line.trim().is_empty() && !is_preamble(line));
    let titles = titles.unwrap_or_default().as_bytes();
    let delimiter = DELIMITERS.into_iter().find(|one| titles.contains(one)).unwrap_or(b',');
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(text.as_bytes());
    let mut columns = None::<(Columns, csv::StringRecord)>;
    let mut rows = vec![];
    for record in reader.records() {
        let record = record.map_err(|error| format!("{file}: {error}"))?;
        // A record's position is where the last one ended, before any blank lines.
        let line = record.position().map_or(0, |start| {
            let rest = text.as_bytes().iter().skip(start.byte() as usize);
            start.line() + rest.take_while(|&&byte| byte == b'\n').count() as u64
        });
        let place = format!("{file}, line {line}");
        let named = |cause| format!("{place}: {cause}");
        if record.iter().all(str::is_empty) || record.get(0).is_some_and(is_preamble) {
            continue;
        }
        match &columns {
            None => columns = Some((Columns::of(&record).map_err(named)?, record)),
            // Files that were joined repeat their titles.
            Some((_, header)) if *header == record => {}
            Some((columns, _)) => rows.push(columns.row(&place, &record).map_err(named)?),
        }
    }
    Ok(rows)
}

fn time(text: &str) -> Result<Timestamp, String> {
    let in_utc = || {
        let text = text.strip_suffix(" UTC").unwrap_or(text);
        let spreadsheet = |form| jiff::civil::DateTime::strptime(form, text.replace('/', "-"));
        let civil = (text.parse().or_else(|_| spreadsheet("%Y-%m-%d %H:%M:%S")))
            .or_else(|_| spreadsheet("%Y-%m-%d %H:%M"))?;
        jiff::tz::Offset::UTC.to_timestamp(civil)
    };
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => from_unix(seconds),
        Err(_) => text.parse().or_else(|_| in_utc()).ok().map(Timestamp::from),
    };
    parsed.filter(|time| time.0 >= 0).ok_or_else(|| {
        format!(
            "the time {text:?} is unclear: write it as 2026-01-05T09:30:00Z, or in Unix seconds"
        )
    })
}

/// From 2001 on. A smaller number is more likely a spreadsheet's count of days.
fn from_unix(seconds: f64) -> Option<Timestamp> {
    (1e9..1e11).contains(&seconds).then_some(Timestamp((seconds * 1000.0).round() as i64))
}

fn replicas(text: &str) -> Result<u32, String> {
    // Spreadsheets write 4 as 4.0 or 4,00. But 4,000 and 4.000 may each mean four thousand.
    let whole = [".0", ".00", ",0", ",00"].into_iter().find_map(|zeros| text.strip_suffix(zeros));
    let count = whole.unwrap_or(text).parse().ok().filter(|&count| count <= REPLICAS_MAX);
    count
        .ok_or_else(|| format!("replicas is {text:?}, not a whole number from 0 to {REPLICAS_MAX}"))
}

#[derive(Deserialize)]
struct Reply {
    error: Option<String>,
    data: Option<Matrix>,
}

#[derive(Deserialize)]
struct Matrix {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: std::collections::BTreeMap<String, String>,
    values: Vec<(f64, String)>,
}

fn from_prometheus(file: &str, text: &str) -> Result<Vec<Row>, String> {
    let unfit = |cause: &dyn std::fmt::Display| {
        format!("{file} is not the result of a Prometheus range query: {cause}")
    };
    let reply: Reply = serde_json::from_str(text).map_err(|error| unfit(&error))?;
    let matrix = reply.data.ok_or_else(|| unfit(&reply.error.as_deref().unwrap_or("no data")))?;
    let mut rows = vec![];
    let mut lasts = std::collections::BTreeMap::<ObjectKey, Row>::new();
    let mut step = Span(std::time::Duration::MAX);
    for (number, Series { metric, values }) in matrix.result.iter().enumerate() {
        let place = format!("{file}, series {}", number + 1);
        // A scrape that has a namespace label of its own renames the metric's.
        let label = |name: &str| {
            let value = metric.get(&format!("exported_{name}")).or(metric.get(name));
            value.map(String::as_str).ok_or(format!("{place}: it has no label {name}"))
        };
        let workload = ObjectKey::new(label("namespace")?, label("deployment")?);
        let mut before = None::<Row>;
        for (seconds, count) in values {
            let row = Row {
                at: from_unix(*seconds).ok_or(format!("{place}: {seconds} is not a time"))?,
                replicas: replicas(count).map_err(|cause| format!("{place}: {cause}"))?,
                place: place.clone(),
                workload: workload.clone(),
                revision: Text::default(),
            };
            step = before.iter().map(|before| row.at.since(before.at)).fold(step, Span::min);
            rows.push(row.clone());
            before = Some(row);
        }
        if let Some(last) =
            before.filter(|last| lasts.get(&workload).is_none_or(|l| l.at < last.at))
        {
            lasts.insert(workload, last);
        }
    }
    // A Deployment's series ends when it is deleted.
    let end = lasts.values().map(|last| last.at).max().unwrap_or_default();
    let deleted = lasts.into_values().filter(|last| last.at + step < end);
    rows.extend(deleted.map(|last| Row { at: last.at + step, replicas: 0, ..last }));
    // Two copies of kube-state-metrics see each change a moment apart.
    rows.sort_by(|a, b| (a.at, &a.workload, b.replicas).cmp(&(b.at, &b.workload, a.replicas)));
    rows.dedup_by(|next, kept| (next.at, &next.workload) == (kept.at, &kept.workload));
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TITLES: &str = "time,namespace,workload,replicas\n";
    const NINE: i64 = 1_767_603_600_000;

    fn counts(text: &str) -> Vec<(i64, String, u32)> {
        let rows = parse("f", text).unwrap().into_iter();
        rows.map(|row| ((row.at.0 - NINE) / 60_000, row.workload.to_string(), row.replicas))
            .collect()
    }

    #[test]
    fn the_forms_that_people_save_give_the_same_rows() {
        let prometheus = r#"{"status": "success", "data": {"resultType": "matrix", "result": [
            {"metric": {"namespace": "monitoring", "exported_namespace": "a", "deployment": "web"},
             "values": [[1767603600, "4"], [1767605400.0, "6"]]}]}}"#;
        for text in [
            &format!("{TITLES}2026-01-05T09:00:00Z,a,web,4\n2026-01-05T09:30:00Z,a,web,6\n"),
            &format!(
                "{TITLES}2026-01-05T10:30:00+01:00,a,web,6\n\n,,,\n{TITLES}1767603600,a,web,4,"
            ),
            "sep=;\nReplicas;Time;Workload;Namespace;Note\n4,0;2026-01-05 9:00;web;a\n6;2026/01/05 09:30:00;web;a;x",
            "# a week\n\"time\"\t namespace \tworkload\treplicas\n2026-01-05 09:00:00\ta\t\"web\"\t4.0\n2026-01-05 09:30\ta\tweb\t 6",
            prometheus,
        ] {
            assert_eq!(counts(text), [(0, "a/web".into(), 4), (30, "a/web".into(), 6)], "{text}");
        }
    }

    #[test]
    fn a_bad_row_is_named_with_its_cause() {
        for (row, cause) in [
            ("01/05/2026 09:30,a,web,6", "is unclear"),
            ("01/05/26 09:30,a,web,6", "is unclear"),
            ("46027.4,a,web,6", "is unclear"),
            ("2026-01-05T09:30:00Z,a,web,-1", "not a whole number"),
            ("2026-01-05T09:30:00Z,a,web,1.000", "not a whole number"),
            ("2026-01-05T09:30:00Z,a,web,1,000", "5 cells"),
            ("2026-01-05T09:30:00Z,a,web", "no replicas"),
            ("2026-01-05T09:00:00Z,a,web,5", "disagrees with f, line 2"),
            ("2062-01-05T09:00:00Z,a,web,5", "more than a year"),
        ] {
            let error = parse("f", &format!("{TITLES}2026-01-05T09:00:00Z,a,web,4\n\n{row}\n"));
            let error = error.unwrap_err();
            assert!(error.starts_with("f, line 4: ") && error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_series_that_ends_early_was_deleted() {
        let series = |name, values| {
            format!(
                r#"{{"metric": {{"namespace": "a", "deployment": "{name}"}}, "values": {values}}}"#
            )
        };
        let old = series("old", r#"[[1767603600, "2"]]"#);
        let web = series("web", r#"[[1767603600, "1"], [1767603660, "1"], [1767603720, "1"]]"#);
        let rows = counts(&format!(r#"{{"data": {{"result": [{old}, {web}]}}}}"#));
        assert_eq!(rows[2], (1, "a/old".into(), 0));
    }

    proptest! {
        #![proptest_config(seeded::config())]

        #[test]
        fn any_text_gives_rows_or_names_the_file(
            text in r#"(time,workload,replicas\n|17676036[0-9]{2}|2026-01-05|,|;|"|\n|web|-?[0-9]|\{|é){0,24}"#
        ) {
            match parse("f", &text) {
                Ok(rows) => prop_assert!(rows.is_sorted_by_key(|row| row.at) && rows.len() > 1),
                Err(error) => prop_assert!(error.starts_with('f')),
            }
        }
    }
}
