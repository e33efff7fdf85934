//! The `policy:` section. Names are those of CAST AI's and GKE's Terraform resources.
//!
//! A key that is left out keeps the behaviour that Cluster Autoscaler's flags give.

use std::collections::BTreeMap;

use plimsoll_model::{Span, Taint};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{DisruptionBudget, Forecasting, NodeLifecycle, Schedule};

block!(Policy {
    /// The master switch. Off, nothing is added or removed.
    enabled: bool = true,
    /// Buy only for pods that tolerate the scoped taint, and remove only nodes that have it.
    is_scoped_mode: bool,
    /// Let a pod pick a node template by some of its labels instead of all.
    node_templates_partial_matching_enabled: bool,
    /// Bounds on the cores of all workers.
    cluster_limits: ClusterLimits,
    /// Adding nodes.
    unschedulable_pods: UnschedulablePods,
    /// Capacity that must be Ready by a time of day.
    schedules: Vec<Schedule>,
    /// Buying ahead of the rises that come back each day or week.
    forecast: Forecasting,
    /// Keeping replicas apart, and what preferences are worth.
    availability: Availability,
    /// Spot machines, for pods that opt in.
    spot_instances: SpotInstances,
    /// Removing nodes.
    node_downscaler: NodeDownscaler,
    /// Replacing nodes that are old, changed or sick.
    node_lifecycle: NodeLifecycle,
    /// Creating and deleting node groups.
    cluster_autoscaling: ClusterAutoscaling,
    /// What created groups may be like. With none, any machine type with no extra label or taint.
    node_templates: Vec<NodeTemplate>,
    /// Bounds for existing groups, which win over the provider's.
    node_pools: Vec<NodePool>,
});

block!(ClusterLimits {
    /// Whether the bounds apply.
    enabled: bool = true,
    /// The bounds.
    cpu: CpuLimits,
});

block!(CpuLimits {
    /// Scale-down stops at this many cores.
    min_cores: Option<u32>,
    /// Scale-up stops at this many cores, counting machines on their way.
    max_cores: Option<u32>,
});

block!(UnschedulablePods {
    /// Buy machines for pods that cannot be scheduled.
    enabled: bool = true,
    /// Let created groups have custom machine shapes, on GKE.
    custom_instances_enabled: bool,
    /// A standing buffer of on-demand capacity.
    headroom: Headroom,
    /// A standing buffer of spot capacity.
    headroom_spot: Headroom,
    /// Bounds on the size of each machine that is added.
    node_constraints: NodeConstraints,
    /// Binding pods to the nodes that were bought for them.
    pod_pinner: PodPinner,
    /// Follow the trend of the pods' requests over this long. While they rise, machines are sized for what is coming, and room is not given up lightly: pods wait and move less, for a slightly higher bill.
    trend_window: Option<Span>,
    /// How long the room of a pod that is stopping is waited for, before a machine is bought instead.
    wait_for_stopping_pods: Span = Span::minutes(2),
    /// The longest wait before a group that failed a pod, or that only learned facts rule out, is tried again.
    max_retry_interval: Span = Span::minutes(24 * 60),
});

block!(Availability {
    /// How many percent more an order may cost so as to meet its pods' preferences.
    preference_premium_percentage: u32 = 10,
    /// Let a removal leave all the replicas of a workload on one node.
    allow_single_node: bool,
    /// Let a removal leave a workload in fewer zones than its spread or anti-affinity asks for.
    allow_fewer_zones: bool,
});

block!(Headroom {
    /// Whether the buffer is kept.
    enabled: bool = true,
    /// Spare CPU, as a percentage of what pods request.
    cpu_percentage: u32,
    /// Spare memory, as a percentage of what pods request.
    memory_percentage: u32,
});

block!(NodeConstraints {
    /// Whether the bounds apply.
    enabled: bool,
    /// The fewest cores, inclusive.
    min_cpu_cores: Option<u32>,
    /// The most cores, inclusive.
    max_cpu_cores: Option<u32>,
    /// The least memory in MiB, inclusive.
    min_ram_mib: Option<u32>,
    /// The most memory in MiB, inclusive.
    max_ram_mib: Option<u32>,
});

block!(PodPinner {
    /// Pin pods, where the daemon has the right to bind them.
    enabled: bool = true,
});

block!(SpotInstances {
    /// On, only pods that tolerate `scheduling.cast.ai/spot` get spot machines. Off, none do. Left out, a spot group is a group like any other.
    enabled: Option<bool>,
    /// Put `karpenter.sh/capacity-type` on the nodes of the groups. Left out, that is done while a pod selects the label and none requires its absence.
    label_capacity_type: Option<bool>,
    /// Avoid machine types of which this percentage or more is reclaimed in a month; 0 avoids none.
    max_reclaim_rate: u32,
    /// Monthly reclaim percentages by instance type or group id. Others come from the journal.
    reclaim_rates: BTreeMap<String, u32>,
    /// Falling over to on-demand machines.
    spot_backups: SpotBackups,
    /// Spread spot machines over instance types.
    spot_diversity_enabled: bool,
    /// How many percent more than the cheapest set that may cost.
    spot_diversity_price_increase_limit: u32 = 20,
    /// Leaving machines that are likely to be reclaimed.
    spot_interruption_predictions: SpotInterruptionPredictions,
});

block!(SpotBackups {
    /// Let pods that select spot fall back to on-demand groups, and move spot pods back once spot is to be had.
    enabled: bool,
    /// How often to try to move those pods back to spot.
    spot_backup_restore_rate_seconds: u32 = 1800,
});

block!(SpotInterruptionPredictions {
    /// Replace and drain machines that are predicted to be reclaimed.
    enabled: bool,
    /// Where predictions come from.
    spot_interruption_predictions_type: PredictionSource,
    /// For predictions from history: two reclaims in one group within this time put the rest at risk.
    reclaim_window: Span = Span::minutes(10),
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PredictionSource {
    /// Recent reclaims in the same group, from our own journal. This is not CAST AI's model.
    #[default]
    #[serde(rename = "CASTAIInterruptionPredictions")]
    History,
    /// AWS's rebalance recommendations.
    #[serde(rename = "AWSRebalanceRecommendations")]
    Rebalance,
}

block!(NodeDownscaler {
    /// Remove nodes at all. Off also stops the evictor.
    enabled: bool = true,
    /// Nodes with no pods but DaemonSets' and static ones.
    empty_nodes: EmptyNodes,
    /// Compaction.
    evictor: Evictor,
    /// Emptying nodes by the comings and goings of pods, without evictions.
    steering: Steering,
    /// How long a node's pods stay after a move whose pods missed their planned places. Also the longest cooldown after failed drains.
    cooldown_after_miss: Span = Span::minutes(24 * 60),
    /// How long an evicted pod's successor may be without a node before the move counts as a miss.
    successor_timeout: Span = Span::secs(45),
    /// How long a rollout that has stopped moving still keeps its pods' nodes, and how long a successor or a surged replica gets to become Ready.
    rollout_timeout: Span = Span::minutes(10),
    /// How long a drained node's volumes get to detach before its machine is removed anyway.
    volume_detach_timeout: Span = Span::minutes(2),
});

block!(Steering {
    /// Keep new pods off the most wasteful nodes, by a `PreferNoSchedule` taint.
    soft_taints: bool,
    /// Have ReplicaSets scale in from the most wasteful nodes first. Needs `patch` on pods.
    pod_deletion_cost: bool,
    /// A workload is steered until it has not been rescaled for this long.
    idle_after: Span = Span::minutes(120),
});

block!(EmptyNodes {
    /// Remove empty nodes.
    enabled: bool = true,
    /// How long an empty node is kept, in place of `scale_down_unneeded_time`.
    delay_seconds: Option<u32>,
});

block!(Evictor {
    /// Drain nodes whose pods fit on the others, whatever their utilisation.
    enabled: bool,
    /// Journal the moves without making them.
    dry_run: bool,
    /// Also move single replicas, Jobs and StatefulSets, unless they have a volume claim.
    aggressive_mode: bool,
    /// Compact only nodes of groups that we created.
    scoped_mode: bool,
    /// The time between passes, and how long a workload must be steady before it is moved.
    cycle_interval: Span = Span::minutes(1),
    /// How old a node must be before it is compacted.
    node_grace_period_minutes: u32 = 5,
    /// How long a node is not compacted after it was bought for a move, or took a replacement's pods.
    cooldown_after_move: Span = Span::minutes(30),
    /// The wait before a refused eviction is tried again; 10s if left out.
    pod_eviction_failure_back_off_interval: Option<Span>,
    /// Try to evict pods whose budget allows no disruption. A refusal still stands.
    ignore_pod_disruption_budgets: bool,
    /// Also swap nodes for a cheaper set.
    replace_nodes: bool,
    /// A swap must save more than this percentage of the price of the nodes that it removes.
    min_saving_percentage: u32 = 5,
    /// What one eviction is worth: as much as running the average pod for this long. Higher evicts less and costs more. Left out, evictions are not priced. With it, `scale_down_delay_after_add` does not apply.
    eviction_cost: Option<Span>,
    /// With `eviction_cost`: how soon a move must have paid for itself while workloads are being rescaled.
    payback_period: Span = Span::minutes(60),
    /// Move a single-replica Deployment by a rolling restart, so that its new pod is ready first.
    surge_single_replicas: bool,
    /// Caps on the nodes that are drained at once, for any reason but an interruption. All that apply hold, in place of `max_drain_parallelism`.
    disruption_budgets: Vec<DisruptionBudget>,
});

block!(ClusterAutoscaling {
    /// Create groups from the cloud's catalogue. Needs `max_cpu_cores` and `max_memory_gb`.
    enabled: bool,
    /// `OPTIMIZE_UTILIZATION` halves the time that a node must be unneeded.
    autoscaling_profile: AutoscalingProfile,
    /// Scale-down stops at this many cores in the whole cluster.
    min_cpu_cores: Option<u32>,
    /// Scale-up stops at this many cores in the whole cluster.
    max_cpu_cores: Option<u32>,
    /// Scale-down stops at this many GiB in the whole cluster.
    min_memory_gb: Option<u32>,
    /// Scale-up stops at this many GiB in the whole cluster.
    max_memory_gb: Option<u32>,
    /// Bounds by type of GPU. No group is created with a type that is not listed.
    gpu_resources: Vec<GpuResource>,
    /// The most created groups that may exist at once.
    max_groups: u32 = 15,
    /// How long a created group must be empty before it is deleted.
    empty_group_delay: Span = Span::minutes(10),
    /// GKE: repair the nodes of created pools.
    auto_repair: Option<bool>,
    /// GKE: upgrade the nodes of created pools.
    auto_upgrade: Option<bool>,
    /// GKE: the boot disk of created pools, in GB.
    disk_size: Option<u32>,
    /// GKE: the type of that disk.
    disk_type: Option<String>,
    /// GKE: the node image of created pools.
    image_type: Option<String>,
    /// GKE: the upgrade strategy of created pools, `SURGE` or `BLUE_GREEN`.
    strategy: Option<String>,
    /// GKE: extra nodes during a surge upgrade.
    max_surge: Option<u32>,
    /// GKE: unavailable nodes during a surge upgrade.
    max_unavailable: Option<u32>,
    /// GKE: the soak after a blue-green upgrade.
    node_pool_soak_duration: Option<Span>,
    /// GKE: the soak after each batch of a blue-green upgrade.
    batch_soak_duration: Option<Span>,
    /// GKE: the share of nodes in each batch, from 0 to 1.
    batch_percentage: Option<f64>,
    /// GKE: the number of nodes in each batch.
    batch_node_count: Option<u32>,
    /// GKE: secure boot in created pools.
    enable_secure_boot: Option<bool>,
    /// GKE: integrity monitoring in created pools.
    enable_integrity_monitoring: Option<bool>,
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum AutoscalingProfile {
    #[default]
    Balanced,
    OptimizeUtilization,
}

block!(GpuResource {
    /// The value of the provider's GPU label, such as `nvidia-l4`.
    resource_type: String,
    /// Scale-down stops at this many.
    minimum: u32,
    /// Scale-up stops at this many.
    maximum: u32,
});

block!(NodeTemplate {
    /// Nodes get it as the label `scheduling.cast.ai/node-template`, by which pods may select it.
    name: String,
    /// Labels of its nodes. A pod picks the template by selecting all of them.
    custom_labels: BTreeMap<String, String>,
    /// Taints of its nodes.
    custom_taints: Vec<Taint>,
    /// With no custom taint, taint its nodes with `scheduling.cast.ai/node-template`.
    should_taint: bool,
    /// Serve any pod that fits, as a Karpenter NodePool does: pods need not select its labels, and its spot machines get no spot taint.
    for_any_pod: bool,
    /// The machines that it may use.
    constraints: TemplateConstraints,
});

block!(TemplateConstraints {
    /// The fewest cores.
    min_cpu: Option<u32>,
    /// The most cores.
    max_cpu: Option<u32>,
    /// The least memory, in MiB.
    min_memory: Option<u32>,
    /// The most memory, in MiB.
    max_memory: Option<u32>,
    /// Allow spot machines.
    spot: bool,
    /// Allow on-demand machines.
    on_demand: bool = true,
    /// The zones allowed. Empty is any.
    azs: Vec<String>,
    /// The architectures allowed. Empty is any.
    architectures: Vec<String> = vec!["amd64".into()],
    /// The machine families allowed.
    instance_families: InstanceFamilies,
});

block!(InstanceFamilies {
    /// Only these. Empty is any.
    include: Vec<String>,
    /// Never these.
    exclude: Vec<String>,
});

block!(NodePool {
    /// A group's id, or a GKE pool's name.
    name: String,
    /// Off, the group keeps its size.
    autoscaling: bool = true,
    /// The group's minimum; on GKE, in each zone.
    min_count: Option<u32>,
    /// The group's maximum; on GKE, in each zone.
    max_count: Option<u32>,
    /// The minimum over all of a pool's zones.
    total_min_count: Option<u32>,
    /// The maximum over all of a pool's zones.
    total_max_count: Option<u32>,
    /// The group is either empty or at its maximum. Left out, the provider says whether it is.
    all_or_nothing: Option<bool>,
    /// `BALANCED` evens out the pool's zones. `ANY` and leaving it out do not.
    location_policy: Option<LocationPolicy>,
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum LocationPolicy {
    Balanced,
    Any,
}

impl Evictor {
    /// Whether the price of evictions governs what is really removed, and not only what is suggested.
    pub fn prices_real_moves(&self) -> bool {
        self.enabled && !self.dry_run && self.eviction_cost.is_some()
    }
}
