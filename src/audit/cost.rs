//! The bill of a stretch of time: who it was for, and why it was not less.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_cost::{By, Cause, Gap, IDLE, MachinePrices, shares};
use plimsoll_decide::ClusterStatus;
use plimsoll_event::Event;
use plimsoll_model::{Kind, NodeName, Price, PriceBasis, Span, Text, Timestamp};
use plimsoll_state::State;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::{
    Error, History, Moment, Result,
    meter::{MILLIS_PER_HOUR, Meter, may_change_rate},
    moment, phrase,
    status::cost_basis,
};

/// How often the gap is worked out in the time asked for.
const SAMPLES: u32 = 1000;
/// A sample looks at every pod, so a cluster gets fewer for each so many pods that it has.
const SAMPLE_PODS: usize = 5000;
const CHANGES_MAX: usize = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CostQuery {
    pub by: By,
    pub since: Option<Moment>,
    pub until: Option<Moment>,
}

/// Amounts are in the provider's currency.
#[derive(Debug, Serialize, Deserialize)]
pub struct Bill {
    pub from: Timestamp,
    pub to: Timestamp,
    pub by: By,
    pub total: f64,
    /// The least sure basis of any price in it.
    pub cost_basis: PriceBasis,
    /// The costliest first, and the idle row last. They add up to `total`.
    pub rows: Vec<CostRow>,
    pub floor: f64,
    /// With `floor`, they add up to `total`.
    pub gap: Vec<GapRow>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CostRow {
    pub name: Text,
    pub cost: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GapRow {
    pub cause: Cause,
    pub cost: f64,
    /// Those that would recover the most.
    pub changes: Vec<Recovery>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Recovery {
    pub cost: f64,
    pub text: String,
}

impl Bill {
    /// What an amount would come to if the bill's time were a month.
    pub fn per_month(&self, amount: f64) -> f64 {
        let hours = hours(self.from, self.to);
        if hours > 0.0 { amount / hours * Price::HOURS_PER_MONTH } else { 0.0 }
    }

    pub fn share(&self, amount: f64) -> f64 {
        if self.total > 0.0 { amount / self.total } else { 0.0 }
    }
}

fn hours(from: Timestamp, to: Timestamp) -> f64 {
    to.since(from).0.as_millis() as f64 / MILLIS_PER_HOUR
}

pub fn cost(history: &dyn History, query: &CostQuery) -> Result<Bill> {
    let (end, to) = history.locate(query.until)?;
    let asked = match query.since {
        None => None,
        Some(Moment::Record(seq)) if seq > end => {
            return Err(Error::Invalid(format!(
                "the range starts at #{seq}, after its end at #{end}"
            )));
        }
        Some(Moment::Record(seq)) => Some(history.time_of(seq)?),
        Some(Moment::Time(time)) => Some(moment::extent(time).0),
        Some(Moment::Ago(span)) => Some(history.ago(span)?),
    };
    // Before the first record there is no time.
    let oldest = history.time_of(history.base().head.seq.max(1).min(history.last()))?;
    let from = asked.map_or(oldest, |asked| asked.max(oldest));
    if from > to {
        return Err(Error::Invalid(format!("the range starts at {from}, after its end at {to}")));
    }

    let start = history.seq_at(from)?.min(end);
    let mut meter = Meter::new(history.state_as_of((start, from))?);
    let mut ledger = Ledger::new(&query.by, &meter.state);
    let mut samples = Samples::new(from, to);
    let mut has_gaps = meter.state.has_gaps;
    for record in history.records(start + 1..=end) {
        let record = record?;
        if record.at > meter.state.now {
            ledger.catch_up(&meter.state);
            samples.take_until(record.at, &meter.state);
        }
        ledger.note(&meter.state, &record.event);
        meter.apply(&record);
        has_gaps |= meter.state.has_gaps;
    }
    ledger.catch_up(&meter.state);
    samples.take_until(to, &meter.state);
    meter.pass_to(to);

    let total = meter.totals.cost;
    let notes = [
        asked.is_some_and(|asked| asked < oldest).then(|| {
            format!("The journal has the pods only since {oldest}, so the bill starts there.")
        }),
        has_gaps.then(|| "Part of the journal cannot be read, so the bill may be off.".into()),
        phrase::caveat(samples.basis).map(String::from),
    ];
    let (by, cost_basis) = (query.by.clone(), samples.basis);
    let (floor, gap) = samples.finish(total);
    let (rows, notes) = (ledger.finish(to, total), notes.into_iter().flatten().collect());
    Ok(Bill { from, to, by, total, cost_basis, rows, floor, gap, notes })
}

/// Charges each node's pods for as long as nothing about the node changes, so that a record costs
/// work only for the nodes that it concerns.
struct Ledger<'a> {
    by: &'a By,
    prices: MachinePrices,
    rows: FxHashMap<Text, f64>,
    open: FxHashMap<NodeName, Charges>,
    changed: BTreeSet<NodeName>,
    prices_changed: bool,
    all_changed: bool,
}

struct Charges {
    since: Timestamp,
    price: f64,
    /// Each pod's row, and its share of the price.
    shares: Vec<(Text, f64)>,
}

impl<'a> Ledger<'a> {
    fn new(by: &'a By, state: &State) -> Self {
        Self {
            by,
            prices: MachinePrices::of(state),
            rows: FxHashMap::default(),
            open: FxHashMap::default(),
            changed: BTreeSet::new(),
            prices_changed: false,
            all_changed: true,
        }
    }

    /// `state` is the one before the event.
    fn note(&mut self, state: &State, event: &Event) {
        let last_node = |key| state.cluster.pods.get(key).and_then(|pod| pod.node());
        match event {
            Event::PodSeen { pod } => {
                self.changed.extend(last_node(&pod.key).into_iter().chain(pod.node()).cloned());
            }
            Event::PodGone { pod } => self.changed.extend(last_node(pod).cloned()),
            Event::NodeSeen { node } => {
                let twin = state.node_of(&node.machine).map(|twin| &twin.node.name);
                self.changed.extend(twin.into_iter().chain([&node.name]).cloned());
                // A group without a template is priced by its nodes.
                self.prices_changed |= !state.cluster.nodes.contains_key(&node.name);
            }
            Event::NodeGone { node } => {
                self.changed.insert(node.clone());
                self.prices_changed = true;
            }
            Event::ObjectSeen { id, .. } if id.kind == Kind::Namespace => {
                self.all_changed |= matches!(self.by, By::Label(_));
            }
            Event::Configured { .. } | Event::ClusterSynced {} => self.all_changed = true,
            _ => {}
        }
        self.prices_changed |= may_change_rate(event);
    }

    /// Called before time passes, with all that has happened until then folded.
    fn catch_up(&mut self, state: &State) {
        // The first list shows pods before the controllers and namespaces that name their rows.
        if !state.cluster.was_read {
            return;
        }
        let all_changed = std::mem::take(&mut self.all_changed);
        if std::mem::take(&mut self.prices_changed) || all_changed {
            self.prices = MachinePrices::of(state);
            let repriced = state.cluster.nodes.iter().filter(|(name, entry)| {
                let charged = self.open.get(*name).map(|charges| charges.price);
                all_changed || charged != self.prices.of_node(state, entry)
            });
            self.changed.extend(repriced.map(|(name, _)| name.clone()));
        }
        for name in std::mem::take(&mut self.changed) {
            if let Some(charges) = self.open.remove(&name) {
                self.book(charges, state.now);
            }
            let Some(entry) = state.cluster.nodes.get(&name) else { continue };
            let Some(price) = self.prices.of_node(state, entry) else { continue };
            let shares = shares(state, entry);
            let shares = shares.map(|(pod, share)| (self.by.row(state, entry, pod), share));
            self.open.insert(name, Charges { since: state.now, price, shares: shares.collect() });
        }
    }

    fn book(&mut self, charges: Charges, until: Timestamp) {
        let spent = charges.price * hours(charges.since, until);
        for (row, share) in charges.shares {
            *self.rows.entry(row).or_default() += spent * share;
        }
    }

    fn finish(mut self, to: Timestamp, total: f64) -> Vec<CostRow> {
        let open: BTreeMap<_, _> = self.open.drain().collect();
        open.into_values().for_each(|charges| self.book(charges, to));
        let rows = self.rows.into_iter().filter(|(_, cost)| *cost > 0.0);
        let mut rows: Vec<_> = rows.map(|(name, cost)| CostRow { name, cost }).collect();
        rows.sort_by(|a, b| b.cost.total_cmp(&a.cost).then_with(|| a.name.cmp(&b.name)));
        let idle = total - rows.iter().map(|row| row.cost).sum::<f64>();
        rows.push(CostRow { name: IDLE.into(), cost: idle.max(0.0) });
        rows
    }
}

/// The gap takes a look at the whole cluster, so it is sampled at even steps.
struct Samples {
    next: Timestamp,
    step: Span,
    basis: PriceBasis,
    /// Hourly prices, each times the steps that its sample stands for.
    floor: f64,
    excess: BTreeMap<(Cause, String), f64>,
}

impl Samples {
    fn new(from: Timestamp, to: Timestamp) -> Self {
        let step = Span(to.since(from).0 / SAMPLES).max(Span::millis(1));
        let next = from + Span(step.0 / 2);
        Self { next, step, basis: PriceBasis::default(), floor: 0.0, excess: BTreeMap::new() }
    }

    /// The state holds until `end`.
    fn take_until(&mut self, end: Timestamp, state: &State) {
        let stride = 1 + (state.cluster.pods.len() / SAMPLE_PODS) as u32;
        let mut steps = 0;
        while self.next < end {
            self.next = self.next + self.step.times(stride);
            steps += stride;
        }
        if steps > 0 {
            let gap = Gap::of(&ClusterStatus::of(state));
            self.basis = self.basis.max(cost_basis(state));
            self.floor += gap.floor * f64::from(steps);
            for (key, price) in gap.excess {
                *self.excess.entry(key).or_default() += price * f64::from(steps);
            }
        }
    }

    /// Splits the exact total as the samples were split.
    fn finish(self, total: f64) -> (f64, Vec<GapRow>) {
        let sampled = self.floor + self.excess.values().sum::<f64>();
        let scale = if sampled > 0.0 { total / sampled } else { 0.0 };
        let row = |&cause: &Cause| {
            let own = self.excess.iter().filter(|((other, _), _)| *other == cause);
            let mut changes: Vec<_> = own
                .map(|((_, text), sum)| Recovery { cost: sum * scale, text: text.clone() })
                .collect();
            changes.sort_by(|a, b| b.cost.total_cmp(&a.cost));
            let cost = changes.iter().fold(0.0, |sum, change| sum + change.cost);
            changes.truncate(CHANGES_MAX);
            GapRow { cause, cost, changes }
        };
        let floor = if sampled > 0.0 { self.floor * scale } else { total };
        (floor, Cause::VARIANTS.iter().map(row).collect())
    }
}
