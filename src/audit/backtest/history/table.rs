//! A history as CSV, as people and spreadsheets save it.

use plimsoll_model::{ObjectKey, Timestamp};

use super::{History, Row, from_unix, replicas};

const DELIMITERS: [u8; 3] = *b",;\t";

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
            workload: require("workload").or_else(|missing| find("deployment")?.ok_or(missing))?,
            replicas: require("replicas")?,
            revision: find("revision")?,
            count: header.len(),
        })
    }

    fn reads(&self, index: usize) -> bool {
        [self.time, self.workload, self.replicas].contains(&index)
            || [self.namespace, self.revision].contains(&Some(index))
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

pub fn parse(file: &str, text: &str) -> Result<History, String> {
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
    let unread = columns.iter().flat_map(|(columns, header)| {
        header
            .iter()
            .enumerate()
            .filter(|&(index, title)| !columns.reads(index) && !title.is_empty())
    });
    let notes = unread.map(|(_, title)| format!("The history's column {title:?} is not read."));
    Ok(History { rows, notes: notes.collect(), lists_whole_cluster: false })
}

fn time(text: &str) -> Result<Timestamp, String> {
    let in_utc = || {
        let text = text.strip_suffix(" UTC").unwrap_or(text);
        let spreadsheet = |form| jiff::civil::DateTime::strptime(form, text.replace('/', "-"));
        let civil = (text.parse().or_else(|_| spreadsheet("%Y-%m-%d %H:%M:%S")))
            .or_else(|_| spreadsheet("%Y-%m-%d %H:%M"))?;
        jiff::tz::Offset::UTC.to_timestamp(civil)
    };
    let with_offset = || jiff::Timestamp::strptime("%Y-%m-%d %H:%M:%S %z", text);
    let parsed = match text.parse::<f64>() {
        // A spreadsheet's 1.77E+09 has lost weeks.
        Ok(_) if text.contains(['e', 'E']) => None,
        Ok(number) => from_unix(number),
        // A zone's name without an offset would be dropped.
        Err(_) if text.contains('[') => text.parse::<jiff::Timestamp>().ok().map(Timestamp::from),
        Err(_) => {
            text.parse().or_else(|_| with_offset()).or_else(|_| in_utc()).ok().map(Timestamp::from)
        }
    };
    parsed.filter(|time| time.0 >= 0).ok_or_else(|| {
        format!(
            "the time {text:?} is unclear: write it as 2026-01-05T09:30:00Z, or in Unix seconds"
        )
    })
}
