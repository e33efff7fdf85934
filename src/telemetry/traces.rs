//! One trace for each plan: from its longest-waiting pod, through the orders, to the ready nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use opentelemetry::{
    Context, KeyValue,
    trace::{Span as _, SpanContext, Status, TraceContextExt, Tracer},
};
use opentelemetry_sdk::trace::{SdkTracer, Span};
use plimsoll_event::*;
use plimsoll_model::{Seq, Timestamp};
use plimsoll_state::State;

/// The bus asks soon after a commit, unless the broker has been away for long.
const CONTEXTS_KEPT: usize = 10_000;

pub struct Traces {
    tracer: SdkTracer,
    /// By the record of the plan.
    open: BTreeMap<Seq, ScaleUp>,
    contexts: BTreeMap<Seq, SpanContext>,
}

struct ScaleUp {
    root: Span,
    /// Open until the proposal is granted or refused.
    plan: Option<Span>,
    /// By intent.
    calls: BTreeMap<Seq, Span>,
    nodes: BTreeMap<ReservationId, Span>,
}

impl Traces {
    pub fn new(tracer: SdkTracer) -> Self {
        Self { tracer, open: BTreeMap::new(), contexts: BTreeMap::new() }
    }

    pub fn traceparent(&self, seq: Seq) -> Option<String> {
        let context = self.contexts.get(&seq)?;
        let trace = context.trace_id();
        let span = context.span_id();
        Some(format!("00-{trace}-{span}-{:02x}", context.trace_flags()))
    }

    pub fn observe(&mut self, records: &[Record], state: &State) {
        for record in records {
            if let Event::Planned { plan } = &record.event {
                self.open.insert(record.seq, ScaleUp::begin(&self.tracer, record, plan, state));
            }
            // One order can serve several plans. Each gets a span, and the record names the first.
            for (&proposal, scale_up) in &mut self.open {
                if let Some(context) = scale_up.follow(&self.tracer, proposal, record, state) {
                    self.contexts.entry(record.seq).or_insert(context);
                }
            }
        }
        while self.contexts.len() > CONTEXTS_KEPT {
            self.contexts.pop_first();
        }
        if !records.iter().all(|record| matches!(record.event, Event::PodSeen { .. })) {
            self.open.retain(|&proposal, scale_up| !scale_up.settle(proposal, state));
        }
    }

    /// Ends every open span, so that it is exported.
    pub fn abandon(&mut self) {
        self.open.clear();
    }
}

impl ScaleUp {
    fn begin(tracer: &SdkTracer, record: &Record, plan: &Plan, state: &State) -> Self {
        let pods = || plan.new_nodes.iter().flat_map(|new_node| &new_node.pods);
        let waiting = pods().filter_map(|key| state.cluster.unbound.get(key));
        let first = waiting.min_by_key(|waiting| waiting.since);
        let since = first.map_or(record.at, |waiting| waiting.since.min(record.at));
        let root = tracer.span_builder("scale-up").with_start_time(time(since));
        let root = root.with_attributes([number("plimsoll.seq", record.seq)]);
        let root = root.start_with_context(tracer, &Context::new());
        if let Some(first) = first {
            let attributes = [
                KeyValue::new("k8s.namespace.name", first.pod.key.namespace.to_string()),
                KeyValue::new("k8s.pod.name", first.pod.key.name.to_string()),
                number("plimsoll.pods", pods().count() as u64),
            ];
            child(tracer, &root, "pending", since, attributes).end_with_timestamp(time(record.at));
        }
        let attributes = [
            number("plimsoll.machines", plan.new_nodes.len() as u64),
            KeyValue::new("plimsoll.price_per_hour", plan.price.per_hour()),
        ];
        let plan = Some(child(tracer, &root, "plan", record.at, attributes));
        Self { root, plan, calls: BTreeMap::new(), nodes: BTreeMap::new() }
    }

    /// Returns the span that the record belongs to, if it is part of this scale-up.
    fn follow(
        &mut self,
        tracer: &SdkTracer,
        own: Seq,
        record: &Record,
        state: &State,
    ) -> Option<SpanContext> {
        let at = record.at;
        match &record.event {
            Event::Planned { .. } if record.seq == own => {
                Some(self.plan.as_ref()?.span_context().clone())
            }
            Event::ProposalGranted { proposal } if *proposal == own => {
                Some(end(self.plan.take()?, at, None))
            }
            Event::ProposalRefused { proposal, reason } if *proposal == own => {
                Some(end(self.plan.take()?, at, Some(reason.to_string())))
            }
            Event::Intent { action: action @ Action::Grow { group, .. } } => {
                let reservations = state
                    .work
                    .reservations_of(own)
                    .filter(|(_, reservation)| reservation.order == Some(record.seq));
                let reservations: BTreeSet<_> = reservations.map(|(id, _)| *id).collect();
                reservations.first()?;
                let group = KeyValue::new("plimsoll.group", group.to_string());
                let attributes =
                    [group.clone(), KeyValue::new("plimsoll.action", action.to_string())];
                let call = child(tracer, &self.root, "cloud call", at, attributes);
                for reservation in reservations {
                    self.nodes
                        .insert(reservation, child(tracer, &call, "node", at, [group.clone()]));
                }
                Some(self.calls.entry(record.seq).or_insert(call).span_context().clone())
            }
            Event::Outcome { intent, outcome, .. } => {
                let failed = !matches!(outcome, Outcome::Done {} | Outcome::DryRun {});
                Some(end(self.calls.remove(intent)?, at, failed.then(|| outcome.to_string())))
            }
            Event::NodeSeen { node } => {
                let (reservation, _) = state.cluster.nodes.get(&node.name)?.bought?;
                Some(self.nodes.get(&reservation)?.span_context().clone())
            }
            Event::ReservationClosed { reservation, .. } if reservation.proposal == own => {
                Some(self.root.span_context().clone())
            }
            _ => None,
        }
    }

    /// Ends the spans whose end shows in the state, and returns whether that was all of them.
    fn settle(&mut self, proposal: Seq, state: &State) -> bool {
        for (id, mut span) in std::mem::take(&mut self.nodes) {
            let reservation = state.work.reservations.get(&id);
            let node = match reservation {
                Some(reservation) => {
                    reservation.node.as_ref().and_then(|name| state.cluster.nodes.get(name))
                }
                None => {
                    state.cluster.nodes.values().find(|n| n.bought.is_some_and(|(by, _)| by == id))
                }
            };
            match node.map(|entry| &entry.node).filter(|node| node.ready) {
                Some(node) => {
                    span.set_attribute(KeyValue::new("k8s.node.name", node.name.to_string()));
                    end(span, state.now, None);
                }
                None if reservation.is_some() => drop(self.nodes.insert(id, span)),
                None => drop(end(span, state.now, Some("no longer waited for".into()))),
            }
        }
        let awaited = state.work.proposals.contains_key(&proposal)
            || state.work.reservations_of(proposal).next().is_some()
            || self.calls.keys().any(|intent| state.work.intents.contains_key(intent));
        if !awaited {
            self.root.end_with_timestamp(time(state.now));
        }
        !awaited
    }
}

fn child(
    tracer: &SdkTracer,
    parent: &Span,
    name: &'static str,
    start: Timestamp,
    attributes: impl IntoIterator<Item = KeyValue>,
) -> Span {
    let parent = Context::new().with_remote_span_context(parent.span_context().clone());
    let span = tracer.span_builder(name).with_start_time(time(start)).with_attributes(attributes);
    span.start_with_context(tracer, &parent)
}

fn end(mut span: Span, at: Timestamp, failure: Option<String>) -> SpanContext {
    if let Some(failure) = failure {
        span.set_status(Status::error(failure));
    }
    span.end_with_timestamp(time(at));
    span.span_context().clone()
}

fn number(key: &'static str, value: u64) -> KeyValue {
    KeyValue::new(key, i64::try_from(value).unwrap_or(i64::MAX))
}

fn time(at: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(at.0.max(0).unsigned_abs())
}
