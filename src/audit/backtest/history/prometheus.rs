//! A history as the JSON of a Prometheus range query.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_model::{ObjectKey, Span, Text, Timestamp};
use serde::Deserialize;

use super::{History, Row, from_unix, replicas};

#[derive(Deserialize)]
struct Reply {
    error: Option<String>,
    #[serde(default)]
    warnings: Vec<String>,
    data: Option<Matrix>,
}

#[derive(Deserialize)]
struct Matrix {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    values: Vec<(f64, String)>,
}

impl Series {
    fn workload(&self) -> Result<ObjectKey, String> {
        // A scrape that has a namespace label of its own renames the metric's.
        let label = |name: &str| {
            let value = self.metric.get(&format!("exported_{name}")).or(self.metric.get(name));
            value.map(String::as_str).ok_or(format!("it has no label {name}"))
        };
        Ok(ObjectKey::new(label("namespace")?, label("deployment")?))
    }
}

/// All the series of one Deployment. Each copy or restart of kube-state-metrics gives another.
#[derive(Default)]
struct Samples {
    place: String,
    replicas: BTreeMap<Timestamp, u32>,
}

impl Samples {
    fn add(&mut self, series: &Series) -> Result<(), String> {
        let (mut shared, mut differing) = (0, 0);
        for (seconds, count) in &series.values {
            let at = from_unix(*seconds).ok_or(format!("{seconds} is not a time"))?;
            let count = replicas(count)?;
            let known = self.replicas.get(&at).copied();
            shared += usize::from(known.is_some());
            differing += usize::from(known.is_some_and(|known| known != count));
            self.replicas.insert(at, count.max(known.unwrap_or(0)));
        }
        // Two copies see each change a moment apart, but they agree most of the time.
        if differing > 1 && differing * 2 > shared {
            let advice = "if they are of two clusters, select one in the query";
            return Err(format!("it mostly disagrees with {}: {advice}", self.place));
        }
        Ok(())
    }

    fn intervals(&self) -> impl Iterator<Item = Span> {
        let times = self.replicas.keys();
        times.clone().zip(times.skip(1)).map(|(&one, next)| next.since(one))
    }
}

pub fn parse(file: &str, text: &str) -> Result<History, String> {
    let unfit = |cause: &dyn std::fmt::Display| {
        format!("{file} is not the result of a Prometheus range query: {cause}")
    };
    let reply: Reply = serde_json::from_str(text).map_err(|error| unfit(&error))?;
    let matrix = reply.data.ok_or_else(|| unfit(&reply.error.as_deref().unwrap_or("no data")))?;
    if matrix.result.is_empty() {
        return Err(format!("{file} has no series: check the query's metric, start and end"));
    }
    let mut workloads = BTreeMap::<_, Samples>::new();
    for (number, series) in matrix.result.iter().enumerate() {
        let place = format!("{file}, series {}", number + 1);
        let named = |cause| format!("{place}: {cause}");
        let samples = workloads.entry(series.workload().map_err(named)?).or_default();
        samples.add(series).map_err(named)?;
        samples.place = place;
    }
    let notes = reply.warnings.iter().map(|warning| format!("Prometheus warned: {warning}"));
    Ok(History { rows: rows(&workloads), notes: notes.collect(), lists_whole_cluster: true })
}

/// A Deployment did not exist at the times when only others were sampled. When none was,
/// Prometheus was down.
fn rows(workloads: &BTreeMap<ObjectKey, Samples>) -> Vec<Row> {
    let times: BTreeSet<_> = workloads.values().flat_map(|one| one.replicas.keys()).collect();
    let intervals = || workloads.values().flat_map(Samples::intervals);
    let step = intervals().min().unwrap_or_default();
    // Raw samples are on no common grid, so a gap between two of them says nothing.
    let is_on_grid = 2 * intervals().filter(|&one| one == step).count() > intervals().count();
    let mut rows = vec![];
    for (workload, Samples { place, replicas: sampled }) in workloads {
        let mut shown = None;
        for &&at in &times {
            let holds = |&(&since, _): &(&Timestamp, _)| {
                at <= since
                    || at < since + step
                    || (!is_on_grid && sampled.range(at..).next().is_some())
            };
            let replicas = sampled.range(..=at).next_back().filter(holds).map_or(0, |(_, n)| *n);
            if shown.replace(replicas) != Some(replicas) || times.last() == Some(&&at) {
                let (place, workload) = (place.clone(), workload.clone());
                rows.push(Row { place, at, workload, replicas, revision: Text::default() });
            }
        }
    }
    rows
}
