//! The metrics that say how things stand. They are worked out when they are read.

use std::{collections::BTreeMap, sync::Arc};

use opentelemetry::{KeyValue, metrics::Meter};
use parking_lot::Mutex;
use plimsoll_config::Bounds;
use plimsoll_decide::{ClusterStatus, Condition, GroupView};
use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::{Link, State};

use crate::{money, report::NodeCounts};

type Samples = Vec<(Vec<KeyValue>, f64)>;
type Gauge<From> = (&'static str, &'static str, From);
type OfProcess = fn(&Readings) -> Samples;
type OfCluster = fn(&ClusterStatus) -> Samples;
type OfGroup = fn(&ClusterStatus, &GroupView) -> u32;

/// What the gauges are read from.
#[derive(Default)]
pub struct Readings {
    pub state: Arc<State>,
    pub leader: bool,
    pub journal_bytes: u64,
    pub bus_lag: u64,
    pub shadow_saving: Option<f64>,
    /// Unix seconds, by activity.
    activities: BTreeMap<&'static str, f64>,
}

impl Readings {
    pub fn note_activity(&mut self, decider: Decider) {
        let now = jiff::Timestamp::now().as_second() as f64;
        let own = match decider {
            Decider::Estimator => "scaleUp",
            Decider::ScaleDownPlanner | Decider::Drainer => "scaleDown",
            Decider::Manager | Decider::Backoff => "autoscaling",
        };
        self.activities.extend([("main", now), (own, now)]);
    }
}

#[rustfmt::skip]
const PROCESS: &[Gauge<OfProcess>] = &[
    ("plimsoll_build_info", "Always 1.", |_| by("version", [(env!("CARGO_PKG_VERSION"), 1)])),
    ("plimsoll_leader", "Whether this process is the one that acts.", |own| one(own.leader)),
    ("plimsoll_journal_sequence", "The number of the last record.", |own| one(own.state.seq as f64)),
    ("plimsoll_journal_bytes", "The size of the journal.", |own| one(own.journal_bytes as f64)),
    ("plimsoll_bus_lag_records", "Records that NATS has yet to take.", |own| one(own.bus_lag as f64)),
    ("plimsoll_dry_run_saving_per_month", "What a dry run would have saved.", |own| own.shadow_saving.map(one).unwrap_or_default()),
    ("cluster_autoscaler_last_activity", "When each part last ran, in Unix seconds.", |own| by("activity", own.activities.clone())),
];

#[rustfmt::skip]
const CLUSTER: &[Gauge<OfCluster>] = &[
    ("cluster_autoscaler_cluster_safe_to_autoscale", "Whether enough nodes are ready for scaling to go on.", |c| one(!c.state.halted)),
    ("cluster_autoscaler_nodes_count", "Nodes and machines, by state.", nodes),
    ("cluster_autoscaler_node_groups_count", "Node groups.", groups),
    ("cluster_autoscaler_unschedulable_pods_count", "Pods that wait for a node.", unschedulable),
    ("cluster_autoscaler_max_nodes_count", "The most nodes that the groups and the limit allow.", nodes_max),
    ("cluster_autoscaler_cluster_cpu_current_cores", "Cores of all nodes.", |c| one(capacity(c, "cpu") / 1000.0)),
    ("cluster_autoscaler_cluster_memory_current_bytes", "Memory of all nodes.", |c| one(capacity(c, "memory"))),
    ("cluster_autoscaler_cpu_limits_cores", "Bounds on the cluster's cores.", |c| limits(c.state.settings.cores_total, 1.0)),
    ("cluster_autoscaler_memory_limits_bytes", "Bounds on the cluster's memory.", |c| limits(c.state.settings.memory_total, GIB as f64)),
    ("cluster_autoscaler_unneeded_nodes_count", "Nodes whose unneeded clock is running.", |c| one(NodeCounts::of(c, None).unneeded)),
    ("cluster_autoscaler_unremovable_nodes_count", "Nodes that stay, by reason.", unremovable),
    ("cluster_autoscaler_scale_down_in_cooldown", "Whether scale-down is pausing.", |c| one(c.groups.iter().any(|group| plimsoll_decide::scale_down_delay(c, Some(group)).is_some()))),
    ("cluster_autoscaler_pending_node_deletions", "Nodes that are being drained or removed.", |c| one(c.state.work.drains.len() as f64)),
    ("plimsoll_synced", "Whether the view of each source is whole and current.", synced),
    ("plimsoll_watch_stalled", "1 for each kind whose changes are not arriving, while scaling goes on.", stalled),
    ("plimsoll_halted", "Whether too many nodes are unready.", |c| one(c.state.halted)),
    ("plimsoll_paused", "Whether a pause, or policy.enabled, stops this much.", paused),
    ("plimsoll_nodes_to_replace", "Nodes that are to be replaced, by reason and by how far that has got.", to_replace),
    ("plimsoll_drains_overdue", "Nodes that have been blocked past the drain deadline.", |c| one(c.nodes.iter().filter(|view| view.state.overdue_since.is_some()).count() as f64)),
    ("plimsoll_cost_per_hour", "The price of each group's machines.", cost),
    ("plimsoll_namespace_cost_per_hour", "The bill, split by what each namespace's pods request.", |c| by("pod_namespace", money::namespaces(c))),
    ("plimsoll_cause_cost_per_hour", "The bill, split into its floor and the causes of the rest.", |c| by("cause", money::causes(c))),
    ("plimsoll_config_rejected", "Whether the configuration file is invalid, and so not in force.", |c| one(c.state.rejected_config.is_some())),
    ("plimsoll_waiting_pods", "Pending pods that get no machine, by reason.", waiting),
    ("plimsoll_pods_without_group", "Pending pods that no group can take, by what rules out the nearest.", without_group),
    ("plimsoll_backoffs", "1 for each backoff in force.", backoffs),
];

#[rustfmt::skip]
const GROUP: &[Gauge<OfGroup>] = &[
    ("cluster_autoscaler_node_group_min_count", "The group's minimum.", |_, group| group.min),
    ("cluster_autoscaler_node_group_max_count", "The group's maximum.", |_, group| group.max),
    ("cluster_autoscaler_node_group_target_count", "The group's target.", |_, group| group.state.target),
    ("cluster_autoscaler_node_group_healthiness", "Whether enough of its nodes are ready.", |c, group| c.group_outage(group).is_none().into()),
    ("cluster_autoscaler_node_group_backoff_status", "Whether it is backed off.", |c, group| c.backoff(group).is_some().into()),
];

/// The samples of one state, cached so that a scrape builds one `ClusterStatus` for all gauges.
#[derive(Default)]
struct Worked {
    seq: Seq,
    samples: BTreeMap<&'static str, Samples>,
}

pub fn register(meter: &Meter, per_group: bool) -> Arc<Mutex<Readings>> {
    let readings = Arc::new(Mutex::new(Readings::default()));
    let add =
        |name: &'static str, help: &'static str, read: Box<dyn Fn() -> Samples + Send + Sync>| {
            let gauge = meter.f64_observable_gauge(name).with_description(help);
            gauge
                .with_callback(move |gauge| {
                    read().iter().for_each(|(labels, n)| gauge.observe(*n, labels))
                })
                .build();
        };
    for &(name, help, read) in PROCESS {
        let readings = readings.clone();
        add(name, help, Box::new(move || read(&readings.lock())));
    }
    let worked = Arc::new(Mutex::new(Worked::default()));
    let group_gauges = if per_group { GROUP } else { &[] };
    let of_groups = group_gauges.iter().map(|&(name, help, _)| (name, help));
    for (name, help) in CLUSTER.iter().map(|&(name, help, _)| (name, help)).chain(of_groups) {
        let readings = readings.clone();
        let worked = worked.clone();
        let read = move || {
            let state = readings.lock().state.clone();
            let mut worked = worked.lock();
            // A standby has seen no record, and so says nothing of the cluster.
            if worked.seq != state.seq {
                *worked = Worked { seq: state.seq, samples: work_out(&state) };
            }
            worked.samples.get(name).cloned().unwrap_or_default()
        };
        add(name, help, Box::new(read));
    }
    readings
}

fn work_out(state: &State) -> BTreeMap<&'static str, Samples> {
    let status = &ClusterStatus::of(state);
    let of_groups = GROUP.iter().map(|&(name, _, read)| {
        (name, by("node_group", status.groups.iter().map(|group| (group.id, read(status, group)))))
    });
    CLUSTER.iter().map(|&(name, _, read)| (name, read(status))).chain(of_groups).collect()
}

fn one(value: impl Into<f64>) -> Samples {
    vec![(vec![], value.into())]
}

fn by(
    key: &'static str,
    values: impl IntoIterator<Item = (impl ToString, impl Into<f64>)>,
) -> Samples {
    values
        .into_iter()
        .map(|(label, n)| (vec![KeyValue::new(key, label.to_string())], n.into()))
        .collect()
}

fn tally(key: &'static str, labels: impl Iterator<Item = &'static str>) -> Samples {
    let mut counts = BTreeMap::<_, u32>::new();
    labels.for_each(|label| *counts.entry(label).or_default() += 1);
    by(key, counts)
}

fn nodes(status: &ClusterStatus) -> Samples {
    let counts = NodeCounts::of(status, None);
    by(
        "state",
        [
            ("ready", counts.ready),
            ("unready", counts.unready),
            ("notStarted", counts.not_started),
            ("suspended", counts.suspended),
            ("unregistered", counts.unregistered),
            ("longUnregistered", counts.long_unregistered),
        ],
    )
}

fn groups(status: &ClusterStatus) -> Samples {
    let created =
        status.groups.iter().filter(|group| group.state.group.created_as.is_some()).count();
    by(
        "node_group_type",
        [
            ("autoscaled", (status.groups.len() - created) as f64),
            ("autoprovisioned", created as f64),
        ],
    )
}

fn unschedulable(status: &ClusterStatus) -> Samples {
    let bypassed = &status.state.settings.bypassed_scheduler_names;
    let pods = || {
        status
            .state
            .cluster
            .unbound
            .values()
            .map(|waiting| &waiting.pod)
            .filter(|pod| pod.deleting.is_none())
    };
    let refused = pods().filter(|pod| pod.placement == Placement::Unschedulable).count();
    let untried = pods().filter(|pod| {
        let scheduler = pod.spec.scheduler.as_deref().unwrap_or("default-scheduler");
        pod.placement == Placement::Untried && bypassed.iter().any(|name| name == scheduler)
    });
    by(
        "type",
        [("unschedulable", refused as f64), ("scheduler_unprocessed", untried.count() as f64)],
    )
}

fn nodes_max(status: &ClusterStatus) -> Samples {
    let of_groups: f64 = status.groups.iter().map(|group| f64::from(group.max)).sum();
    one(match status.state.settings.max_nodes_total {
        0 => of_groups,
        limit => of_groups.min(limit.into()),
    })
}

fn capacity(status: &ClusterStatus, resource: &str) -> f64 {
    let staying = status.nodes.iter().filter(|view| view.condition != Condition::Leaving);
    staying.fold(0.0, |sum, view| sum + view.node.capacity.get(resource) as f64)
}

fn limits(Bounds { min, max }: Bounds, unit: f64) -> Samples {
    by("direction", [("minimum", f64::from(min) * unit), ("maximum", f64::from(max) * unit)])
}

fn unremovable(status: &ClusterStatus) -> Samples {
    let reasons = status.nodes.iter().filter_map(|view| view.state.kept.as_ref());
    tally(
        "reason",
        reasons.map(|reason| match reason {
            KeepReason::Blocked { blocker, .. } => blocker.into(),
            reason => reason.into(),
        }),
    )
}

fn paused(ClusterStatus { state, .. }: &ClusterStatus) -> Samples {
    let all = state.is_stopped();
    by("scope", [(PauseScope::ScaleDown, all || state.pause().is_some()), (PauseScope::All, all)])
}

fn to_replace(status: &ClusterStatus) -> Samples {
    let mut counts = BTreeMap::<(_, &'static str), u32>::new();
    for progress in status.nodes.iter().filter_map(|view| plimsoll_decide::progress(status, view)) {
        *counts.entry((progress.method, progress.standing.into())).or_default() += 1;
    }
    let sample = |((reason, state), count): ((DisruptionReason, _), u32)| {
        (
            vec![KeyValue::new("reason", reason.to_string()), KeyValue::new("state", state)],
            count.into(),
        )
    };
    counts.into_iter().map(sample).collect()
}

fn synced(ClusterStatus { state, .. }: &ClusterStatus) -> Samples {
    by(
        "source",
        [
            ("cluster", state.cluster.link == Link::Synced),
            ("cloud", state.cloud.link == Link::Synced),
        ],
    )
}

fn stalled(ClusterStatus { state, .. }: &ClusterStatus) -> Samples {
    by("kind", state.cluster.stalled.keys().map(|kind| (kind, true)))
}

fn cost(status: &ClusterStatus) -> Samples {
    by(
        "node_group",
        status
            .groups
            .iter()
            .zip(plimsoll_decide::group_costs(status.state))
            .map(|(group, cost)| (group.id, cost.per_hour())),
    )
}

fn waiting(status: &ClusterStatus) -> Samples {
    let reasons = status.state.cluster.unbound.values().filter_map(|pod| pod.reason.as_deref());
    tally("reason", reasons.map(Into::into))
}

fn without_group(status: &ClusterStatus) -> Samples {
    let pods = status.state.cluster.unbound.values();
    tally("nearest", pods.filter_map(|pod| pod.reason.as_deref()?.nearest_miss()).map(Into::into))
}

fn backoffs(ClusterStatus { state, .. }: &ClusterStatus) -> Samples {
    let in_force = state.backoffs.iter().filter(|(_, backoff)| state.now < backoff.until);
    let labels = |scope: &Scope, backoff: &Backoff| {
        vec![
            KeyValue::new("scope", scope.to_string()),
            KeyValue::new("class", backoff.failure.class.to_string()),
        ]
    };
    in_force.map(|(scope, backoff)| (labels(scope, backoff), 1.0)).collect()
}
