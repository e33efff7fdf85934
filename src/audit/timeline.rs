//! Nodes, waiting pods and cost over time, with the decisions that shaped them.

use std::collections::{BTreeMap, VecDeque};

use plimsoll_event::{Actor, Event, Record};
use plimsoll_model::{ObjectKey, Price, Seq, Timestamp};
use plimsoll_state::{Proposal, State};
use serde::{Deserialize, Serialize};

use super::{
    History, Moment, Result,
    extended::Extended,
    meter::{MILLIS_PER_HOUR, Meter},
};

/// About one for every second pixel of a wide chart.
const COLUMNS: i64 = 600;
/// Marks are wider than a column, and those of one kind that would overlap are merged.
const MARK_COLUMNS: i64 = 200;
/// What is remembered: about 10 MiB in all.
const POINTS_MAX: usize = 200_000;
const MARKS_MAX: usize = 20_000;
const MARK_TEXT_BYTES_MAX: usize = 200;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TimelineQuery {
    /// A time ago counts back from `until`.
    pub since: Option<Moment>,
    pub until: Option<Moment>,
    /// Every mark of this kind, unmerged, and no other.
    pub kind: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Chart {
    from: Timestamp,
    to: Timestamp,
    /// Each holds until the next.
    points: Vec<Point>,
    marks: Vec<Mark>,
    /// What the machines cost over this time, in the provider's currency.
    spent: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
struct Point {
    at: Timestamp,
    nodes: u32,
    waiting: u32,
    cost: Price,
    /// All that was spent up to `at`, as if the second's last cost had held from its start.
    #[serde(skip)]
    spent: f64,
}

impl Point {
    fn spent_by(&self, time: Timestamp) -> f64 {
        self.spent + self.cost.per_hour() * (time.0 - self.at.0) as f64 / MILLIS_PER_HOUR
    }

    fn moved_to(self, at: Timestamp) -> Self {
        Self { at, spent: self.spent_by(at), ..self }
    }
}

#[derive(Clone, Debug, Serialize)]
struct Mark {
    seq: Seq,
    at: Timestamp,
    kind: &'static str,
    text: String,
    /// How many marks it stands for, and the time of the last. The other fields are the first's.
    count: u32,
    last: Timestamp,
}

/// Folds each record once, however often it is asked.
#[derive(Default)]
pub struct Timeline {
    meter: Option<Meter>,
    /// The meter has missed something since it was last set from a snapshot.
    has_gaps: bool,
    /// At most one a second.
    points: VecDeque<Point>,
    marks: VecDeque<Mark>,
}

impl Timeline {
    pub fn chart(&mut self, history: &dyn History, query: &TimelineQuery) -> Result<Chart> {
        let extended = Extended::of(history);
        let history = extended.history();
        self.catch_up(history)?;
        let (_, to) = history.locate(query.until)?;
        let oldest = self.points.front().map_or(to, |point| point.at);
        let from = match query.since {
            None => oldest,
            Some(Moment::Record(seq)) => history.time_of(seq.min(history.last()))?,
            Some(Moment::Time(time)) => time.into(),
            Some(Moment::Ago(span)) => {
                Timestamp(to.0.saturating_sub(span.0.as_millis().try_into().unwrap_or(i64::MAX)))
            }
        };
        let from = from.max(oldest).max(history.base().at).min(to);
        let column = |at: Timestamp, columns: i64| {
            (at.since(from).0.as_secs_f64() / to.since(from).0.as_secs_f64().max(0.001)
                * columns as f64) as i64
        };
        let start = self.points.partition_point(|point| point.at <= from).saturating_sub(1);
        let shown: Vec<_> = (self.points.range(start..))
            .take_while(|point| point.at <= to)
            .map(|point| point.moved_to(point.at.max(from)))
            .collect();
        let columns = shown.chunk_by(|a, b| column(a.at, COLUMNS) == column(b.at, COLUMNS));
        let marks = self.marks.iter().filter(|mark| (from..=to).contains(&mark.at));
        let marks = match &query.kind {
            Some(kind) => marks.filter(|mark| mark.kind == kind).cloned().collect(),
            None => merged(marks, |at| column(at, MARK_COLUMNS)),
        };
        let spent = shown
            .first()
            .zip(shown.last())
            .map_or(0.0, |(first, last)| last.spent_by(to) - first.spent);
        Ok(Chart { from, to, points: columns.flat_map(condense).collect(), marks, spent })
    }

    fn catch_up(&mut self, history: &dyn History) -> Result<()> {
        let base = history.base().head.seq;
        let last = history.last();
        let mut meter = match self.meter.take().filter(|m| (base..=last).contains(&m.state.seq)) {
            Some(meter) => meter,
            None => {
                *self = Self::default();
                let meter = light_meter(history, base)?;
                if base > 0 {
                    self.sample(&meter);
                }
                meter
            }
        };
        // After only decisions, or after a gap, a snapshot knows more than the fold.
        for seq in history.waypoints().iter().map(|waypoint| waypoint.head.seq) {
            if seq <= meter.state.seq || seq > last {
                continue;
            }
            self.follow(&mut meter, history, seq)?;
            if seq == history.whole_after() || self.has_gaps {
                let mut next = light_meter(history, seq)?;
                if next.state.seq == seq {
                    meter.pass_to(next.state.now);
                    next.totals = meter.totals;
                    (meter, self.has_gaps) = (next, false);
                    self.sample(&meter);
                }
            }
        }
        self.follow(&mut meter, history, last)?;

        self.meter = Some(meter);
        Ok(())
    }

    fn follow(&mut self, meter: &mut Meter, history: &dyn History, last: Seq) -> Result<()> {
        for record in history.records(meter.state.seq + 1..=last) {
            let record = lightened(record?, &meter.state);
            self.has_gaps |= meter.state.has_gaps;
            self.mark(meter, &record);
            meter.apply(&record);
            self.sample(meter);
        }
        Ok(())
    }

    fn sample(&mut self, Meter { state, rate, totals, .. }: &Meter) {
        let nodes = state.cluster.nodes.len() as u32;
        let waiting = state.cluster.unbound.len() as u32;
        let point = Point { at: state.now, nodes, waiting, cost: *rate, spent: totals.cost };
        match self.points.back_mut() {
            Some(last) if (last.nodes, last.waiting, last.cost) == (nodes, waiting, *rate) => {}
            Some(last) if last.at.0 / 1000 == point.at.0 / 1000 => {
                *last = point.moved_to(last.at);
            }
            _ => push(&mut self.points, point, POINTS_MAX),
        }
    }

    /// A proposal is marked once it is granted.
    fn mark(&mut self, meter: &Meter, record: &Record) {
        let own = |kind| (record.seq, kind, record.event.to_string());
        let (seq, kind, mut text) = match &record.event {
            Event::ProposalGranted { proposal } => match meter.state.work.proposals.get(proposal) {
                Some(Proposal::Plan(plan)) => {
                    (*proposal, "purchase", Event::Planned { plan: plan.clone() }.to_string())
                }
                Some(Proposal::Disruption(disruption)) => {
                    (*proposal, "removal", disruption.to_string())
                }
                _ => return,
            },
            Event::BackedOff { .. } => own("backoff"),
            Event::DrainAbandoned { reason: plimsoll_event::AbandonReason::DryRun {}, .. } => {
                return;
            }
            Event::DrainAbandoned { .. } => own("abandoned"),
            Event::Halted { .. } => own("halt"),
            Event::Started { .. } => own("start"),
            _ => return,
        };
        text.truncate(text.floor_char_boundary(MARK_TEXT_BYTES_MAX));
        text.shrink_to_fit();
        push(
            &mut self.marks,
            Mark { seq, at: record.at, kind, text, count: 1, last: record.at },
            MARKS_MAX,
        );
    }
}

/// The chart needs no object and no pod that has a node. Folding them would copy the cluster.
fn light_meter(history: &dyn History, seq: Seq) -> Result<Meter> {
    let whole = history.snapshot(seq)?.state;
    let (seq, mut state) = (whole.seq, whole.without_pods());
    for waiting in whole.cluster.unbound.values() {
        let event = Event::PodSeen { pod: waiting.pod.clone() };
        state.apply(&Record { seq, at: whole.now, actor: Actor::PodWatcher, basis: None, event });
    }
    Ok(Meter::new(state))
}

/// Keeps such a meter light.
fn lightened(record: Record, state: &State) -> Record {
    let left = |pod: &ObjectKey| match state.cluster.unbound.contains_key(pod) {
        true => Event::PodGone { pod: pod.clone() },
        false => Event::Tick {},
    };
    let event = match record.event {
        Event::PodSeen { pod } if pod.node().is_some() => left(&pod.key),
        Event::PodGone { pod } => left(&pod),
        Event::ObjectSeen { .. } | Event::ObjectGone { .. } => Event::Tick {},
        event => event,
    };
    Record { event, ..record }
}

fn push<T>(queue: &mut VecDeque<T>, item: T, most: usize) {
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(item);
}

fn merged<'a>(
    marks: impl Iterator<Item = &'a Mark>,
    column: impl Fn(Timestamp) -> i64,
) -> Vec<Mark> {
    let (mut merged, mut places) = (Vec::<Mark>::new(), BTreeMap::new());
    for mark in marks {
        let place = *places.entry((mark.kind, column(mark.at))).or_insert(merged.len());
        match merged.get_mut(place) {
            Some(first) => (first.count, first.last) = (first.count + 1, mark.at),
            None => merged.push(mark.clone()),
        }
    }
    merged
}

/// A column's ends, and each series' highest and lowest point, so that no burst or dip is hidden.
/// They are all real points, so each is true of its own time.
fn condense(column: &[Point]) -> Vec<Point> {
    let series: [fn(&Point) -> u64; 3] = [|p| p.nodes.into(), |p| p.waiting.into(), |p| p.cost.0];
    let mut kept = vec![0, column.len().saturating_sub(1)];
    for value in series {
        kept.extend((0..column.len()).rev().max_by_key(|&index| value(&column[index])));
        kept.extend((0..column.len()).min_by_key(|&index| value(&column[index])));
    }
    kept.sort_unstable();
    kept.dedup();
    kept.into_iter().filter_map(|index| column.get(index).copied()).collect()
}
