//! The metrics that add up what has happened.

use std::{collections::BTreeMap, time::Duration};

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram, Meter},
};
use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::State;

const WORK_SECONDS: [f64; 12] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0];
const WAIT_SECONDS: [f64; 14] =
    [0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1200.0, 3600.0];

type Attributes = Vec<KeyValue>;

fn histogram(
    meter: &Meter,
    name: &'static str,
    help: &'static str,
    bounds: &[f64],
) -> Histogram<f64> {
    meter.f64_histogram(name).with_description(help).with_boundaries(bounds.into()).build()
}

fn label(key: &'static str, value: impl Into<&'static str>) -> KeyValue {
    KeyValue::new(key, value.into())
}

pub struct Timings {
    deciders: Histogram<f64>,
    commits: Histogram<f64>,
}

impl Timings {
    pub fn new(meter: &Meter) -> Self {
        let timing = |name, help| histogram(meter, name, help, &WORK_SECONDS);
        Self {
            deciders: timing(
                "cluster_autoscaler_function_duration_seconds",
                "Time that a look by a decider took.",
            ),
            commits: timing(
                "plimsoll_journal_commit_seconds",
                "Time that a commit to the journal took.",
            ),
        }
    }

    pub fn decided(&self, decider: Decider, took: Duration) {
        let function = match decider {
            Decider::Backoff => "backoff",
            Decider::Manager => "updateClusterState",
            Decider::Estimator => "scaleUp",
            Decider::ScaleDownPlanner => "findUnneeded",
            Decider::Drainer => "scaleDown",
        };
        for function in ["main", function] {
            self.deciders.record(took.as_secs_f64(), &[label("function", function)]);
        }
    }

    pub fn committed(&self, took: Duration) {
        self.commits.record(took.as_secs_f64(), &[]);
    }
}

pub struct Counters {
    scaled_up: Counter<u64>,
    scaled_down: Counter<u64>,
    failed_scale_ups: Counter<u64>,
    evicted: Counter<u64>,
    errors: Counter<u64>,
    skipped: Counter<u64>,
    unregistered_removed: Counter<u64>,
    records: Counter<u64>,
    actions: Counter<u64>,
    backoffs: Counter<u64>,
    abandoned: Counter<u64>,
    reaction: Histogram<f64>,
    pod_wait: Histogram<f64>,
    /// What each open write to the cloud adds once it is known to have happened.
    credits: BTreeMap<Seq, Vec<(Counter<u64>, u64, Attributes)>>,
    /// One failure can back several scopes off.
    last_failure: Seq,
}

impl Counters {
    pub fn new(meter: &Meter) -> Self {
        let counter = |name: &'static str, help: &'static str| {
            meter.u64_counter(name).with_description(help).build()
        };
        let wait = |name, help| histogram(meter, name, help, &WAIT_SECONDS);
        let counters = Self {
            scaled_up: counter("cluster_autoscaler_scaled_up_nodes_total", "Machines ordered."),
            scaled_down: counter("cluster_autoscaler_scaled_down_nodes_total", "Nodes removed."),
            failed_scale_ups: counter(
                "cluster_autoscaler_failed_scale_ups_total",
                "Orders that failed.",
            ),
            evicted: counter("cluster_autoscaler_evicted_pods_total", "Attempts to evict a pod."),
            errors: counter(
                "cluster_autoscaler_errors_total",
                "Failed calls and lost connections.",
            ),
            skipped: counter(
                "cluster_autoscaler_skipped_scale_events_count",
                "Times that a limit on cores or memory stood in the way.",
            ),
            unregistered_removed: counter(
                "cluster_autoscaler_old_unregistered_nodes_removed_count",
                "Machines removed that had no node.",
            ),
            records: counter("plimsoll_journal_records_total", "Records written."),
            actions: counter("plimsoll_actions_total", "Actions on the cloud and the cluster."),
            backoffs: counter("plimsoll_backoffs_total", "Backoffs begun."),
            abandoned: counter("plimsoll_drains_abandoned_total", "Drains given up."),
            reaction: wait(
                "plimsoll_reaction_seconds",
                "Time from a pod being unschedulable to the order of its machine.",
            ),
            pod_wait: wait(
                "plimsoll_pod_wait_seconds",
                "Time from a pod being unschedulable to its having a node.",
            ),
            credits: BTreeMap::new(),
            last_failure: 0,
        };
        counters.start_at_zero();
        counters
    }

    /// Series start at zero, because `rate()` misses the increase that creates a series.
    fn start_at_zero(&self) {
        self.scaled_up.add(0, &devices(None, None));
        self.unregistered_removed.add(0, &[]);
        for reason in ["empty", "underutilized", "unready"] {
            self.scaled_down.add(0, &devices(None, Some(reason)));
        }
        for reason in ["timeout", "cloudProviderError", "apiCallError"] {
            self.failed_scale_ups.add(0, &devices(None, Some(reason)));
        }
        for (counter, key, values) in [
            (&self.evicted, "eviction_result", ["succeeded", "failed"]),
            (&self.errors, "type", ["cloudProviderError", "apiCallError"]),
        ] {
            values.into_iter().for_each(|value| counter.add(0, &[label(key, value)]));
        }
        for direction in ["up", "down"] {
            for reason in ["CpuResourceLimit", "MemoryResourceLimit"] {
                self.skipped.add(0, &[label("direction", direction), label("reason", reason)]);
            }
        }
    }

    /// `before` and `after` are the states on either side of the record's batch.
    pub fn count(&mut self, record: &Record, before: &State, after: &State) {
        self.records.add(1, &[label("actor", record.actor)]);
        match &record.event {
            Event::Started { .. } => self.credits.clear(),
            Event::PodSeen { pod } if pod.node().is_some() => {
                self.time_waiting(&self.pod_wait, &pod.key, before, record.at);
            }
            Event::ClusterLost { .. } => self.errors.add(1, &[label("type", "apiCallError")]),
            Event::CloudLost { .. } | Event::GroupUnreadable { .. } => {
                self.errors.add(1, &[label("type", "cloudProviderError")]);
            }
            Event::PodsWaiting { reason, .. } => {
                let WaitReason::NoGroup { groups } = &**reason else { return };
                let limits = groups.iter().filter_map(|(_, exclusion)| match exclusion {
                    Exclusion::Limit(limit) => Some(limit),
                    _ => None,
                });
                self.skip("up", limits);
            }
            Event::NodeKept { reason: KeepReason::AtMinimum(limit), .. } => {
                self.skip("down", [limit])
            }
            Event::DrainAbandoned { reason, .. } => {
                self.abandoned.add(1, &[label("reason", reason)])
            }
            Event::Intent { action } if after.work.intents.contains_key(&record.seq) => {
                self.intend(record, action, after);
            }
            Event::Outcome { intent, action, outcome } => self.conclude(*intent, action, outcome),
            Event::Settled { intent, confirmed, .. } => self.settle(*intent, *confirmed),
            Event::BackedOff { cause, backoff, .. } => self.back_off(*cause, backoff, before),
            _ => {}
        }
    }

    fn time_waiting(
        &self,
        histogram: &Histogram<f64>,
        pod: &ObjectKey,
        state: &State,
        now: Timestamp,
    ) {
        let waiting = state.cluster.unbound.get(pod);
        if let Some(waiting) = waiting.filter(|w| w.pod.placement == Placement::Unschedulable) {
            histogram.record(now.since(waiting.since).0.as_secs_f64(), &[]);
        }
    }

    fn skip<'a>(&self, direction: &'static str, limits: impl IntoIterator<Item = &'a Limit>) {
        let reason = limits.into_iter().find_map(|limit| match limit {
            Limit::Cores { .. } => Some("CpuResourceLimit"),
            Limit::Memory { .. } => Some("MemoryResourceLimit"),
            _ => None,
        });
        if let Some(reason) = reason {
            self.skipped.add(1, &[label("direction", direction), label("reason", reason)]);
        }
    }

    fn intend(&mut self, record: &Record, action: &Action, state: &State) {
        let group = action.group().map(|id| (state, id));
        let credits = match action {
            Action::Grow { from, to, .. } => {
                let reservations = state
                    .work
                    .reservations
                    .values()
                    .filter(|reservation| reservation.order == Some(record.seq));
                for planned in reservations.flat_map(|reservation| &reservation.planned_pods) {
                    self.time_waiting(&self.reaction, &planned.pod.key, state, record.at);
                }
                vec![(
                    self.scaled_up.clone(),
                    to.saturating_sub(*from).into(),
                    devices(group, None),
                )]
            }
            Action::Remove { machines, .. } => {
                let credit = |machine: &MachineId| match state
                    .work
                    .drains
                    .values()
                    .find(|d| d.machine == *machine)
                {
                    Some(drain) => {
                        (self.scaled_down.clone(), 1, devices(group, Some(&drain.reason.0)))
                    }
                    None => (self.unregistered_removed.clone(), 1, vec![]),
                };
                machines.iter().map(credit).collect()
            }
            _ => return,
        };
        self.credits.insert(record.seq, credits);
    }

    fn conclude(&mut self, intent: Seq, action: &Action, outcome: &Outcome) {
        self.actions.add(1, &[label("action", action), label("outcome", outcome)]);
        let done = matches!(outcome, Outcome::Done {});
        if matches!(action, Action::Evict { .. }) && !matches!(outcome, Outcome::DryRun {}) {
            self.evicted
                .add(1, &[label("eviction_result", if done { "succeeded" } else { "failed" })]);
        }
        if matches!(outcome, Outcome::Failed { .. } | Outcome::Unknown { .. }) {
            let kind = if action.is_for_cloud() { "cloudProviderError" } else { "apiCallError" };
            self.errors.add(1, &[label("type", kind)]);
        }
        if !matches!(outcome, Outcome::Unknown { .. }) {
            self.settle(intent, done);
        }
    }

    fn settle(&mut self, intent: Seq, happened: bool) {
        let credits = self.credits.remove(&intent).unwrap_or_default();
        if happened {
            for (counter, amount, attributes) in credits {
                counter.add(amount, &attributes);
            }
        }
    }

    fn back_off(&mut self, cause: Seq, backoff: &Backoff, before: &State) {
        self.backoffs.add(1, &[label("class", backoff.failure.class)]);
        if std::mem::replace(&mut self.last_failure, cause) == cause {
            return;
        }
        let reason = match backoff.failure.class {
            FailureClass::Timeout => "timeout",
            FailureClass::Throttled => "apiCallError",
            _ => "cloudProviderError",
        };
        let group = before.failures.get(&cause).map(|(id, _)| (before, id));
        self.failed_scale_ups.add(1, &devices(group, Some(reason)));
    }
}

/// The labels by which Cluster Autoscaler tells GPU nodes apart, and perhaps a reason.
fn devices(group: Option<(&State, &GroupId)>, reason: Option<&str>) -> Attributes {
    let template = group.and_then(|(state, id)| {
        let group = state.cloud.groups.get(id)?;
        group.learned.as_deref().or(group.group.template.as_ref())
    });
    let gpu = group.zip(template).and_then(|((state, _), template)| {
        let resource = template.capacity.extended.keys().find(|name| name.ends_with("/gpu"))?;
        let name = state.cloud.info.gpu_label.as_ref().and_then(|key| template.labels.get(key));
        Some((resource.to_string(), name.map_or("generic", Text::as_str).to_owned()))
    });
    let (resource, name) = gpu.unwrap_or_default();
    let mut drivers: Vec<_> =
        template.iter().flat_map(|t| &t.devices).map(|d| &*d.driver).collect();
    drivers.dedup();
    let mut labels = vec![
        KeyValue::new("gpu_resource_name", resource),
        KeyValue::new("gpu_name", name),
        KeyValue::new("dra_drivers", drivers.join(",")),
    ];
    labels.extend(reason.map(|reason| KeyValue::new("reason", reason.to_owned())));
    labels
}
