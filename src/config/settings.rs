//! The settings that decisions depend on. They are journalled, so they hold no secret.

use std::collections::BTreeMap;

use plimsoll_model::{GIB, Kind, Pod, Resources, Span};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Policy;

/// Each key has the name and default of Cluster Autoscaler's flag, where there is one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    /// Journal what would be done, and do none of it.
    pub dry_run: bool,
    /// The node that the daemon runs on, which it never drains.
    pub own_node: Option<String>,
    /// How often nodes are examined for removal, and an idle provider is polled.
    pub scan_interval: Span,

    /// The most nodes that the cluster may have; 0 is no limit.
    pub max_nodes_total: u32,
    /// Bounds on the cluster's cores.
    pub cores_total: Bounds,
    /// Bounds on the cluster's memory, in GiB.
    pub memory_total: Bounds,
    /// Bounds on the cluster's GPUs, by type.
    pub gpu_total: BTreeMap<String, Bounds>,
    /// The most machines that one plan may buy.
    pub max_nodes_per_scaleup: u32,
    /// Raise groups that are below their minimum.
    pub enforce_node_group_min_size: bool,
    /// Buy machines even when the cluster has no ready node.
    pub scale_up_from_zero: bool,
    /// How old a pod must be before machines are bought for it.
    pub new_pod_scale_up_delay: Span,
    /// Pods of lower priority buy nothing and keep no node.
    pub expendable_pods_priority_cutoff: i32,
    /// If set, pods of other schedulers buy nothing.
    pub allowed_scheduler_names: Vec<String>,
    /// Pods of these schedulers count as unschedulable before they have been tried.
    pub bypassed_scheduler_names: Vec<String>,
    /// How groups are ranked before price.
    pub expander: Vec<Expander>,
    /// Even out the sizes of groups that differ only in zone.
    pub balance_similar_node_groups: bool,
    /// If set, groups are similar when these labels are equal, whatever else differs.
    pub balancing_label: Vec<String>,
    /// Labels that may differ between similar groups.
    pub balancing_ignore_label: Vec<String>,
    /// How far the memory capacity of similar groups may differ.
    pub memory_difference_ratio: f64,
    /// How far the allocatable resources of similar groups may differ.
    pub max_allocatable_difference_ratio: f64,
    /// How far the room that DaemonSets leave in similar groups may differ.
    pub max_free_difference_ratio: f64,
    /// Hourly prices, for groups that the provider does not price.
    pub prices: Prices,

    /// Work out each CapacityBuffer's shape and size, and write them to its status.
    pub capacity_buffer_controller_enabled: bool,
    /// Buy and keep the room that CapacityBuffers ask for.
    pub capacity_buffer_pod_injection_enabled: bool,
    /// Buy no machine that would pass a CapacityQuota.
    pub capacity_quotas_enabled: bool,
    /// Serve ProvisioningRequests.
    pub enable_provisioning_requests: bool,
    /// If set, serve only the check-capacity requests that have this `processorInstance`.
    pub check_capacity_processor_instance: String,
    /// How long a ProvisioningRequest waits after its first miss.
    pub provisioning_request_initial_backoff_time: Span,
    /// The longest that it waits between two attempts.
    pub provisioning_request_max_backoff_time: Span,

    /// Taints that mean that a node is still starting.
    pub startup_taint: Vec<String>,
    /// Prefixes of more such taints.
    pub startup_taint_prefix: Vec<String>,
    /// Taints that new nodes are not expected to have.
    pub status_taint: Vec<String>,
    /// How long a machine may take to register as a node.
    pub max_node_provision_time: Span,
    /// How long a new node may take to become ready.
    pub max_node_startup_time: Span,
    /// Remove machines that never registered even when that takes a group below its minimum.
    pub force_delete_unregistered_nodes: bool,
    /// Scaling halts when more than this percentage of nodes is unready.
    pub max_total_unready_percentage: f64,
    /// This many unready nodes never halt scaling.
    pub ok_total_unready_count: u32,
    /// How long a group is avoided after its first failure.
    pub initial_node_group_backoff_duration: Span,
    /// The longest that a group is avoided.
    pub max_node_group_backoff_duration: Span,
    /// How long after the last failure a backoff starts again from the beginning.
    pub node_group_backoff_reset_timeout: Span,
    /// How long a cloud call without an answer counts as in flight before it may be repeated.
    pub settling_time: Span,

    /// Remove nodes that are not needed.
    pub scale_down_enabled: bool,
    /// Remove nodes that are unready, too.
    pub scale_down_unready_enabled: bool,
    /// How long a node must be unneeded before it goes.
    pub scale_down_unneeded_time: Span,
    /// How long an unready node must be unneeded before it goes.
    pub scale_down_unready_time: Span,
    /// The share of CPU or memory requested at or below which a node may be unneeded.
    pub scale_down_utilization_threshold: f64,
    /// A node with GPUs may go only if at most this share of them is requested.
    pub scale_down_gpu_utilization_threshold: f64,
    /// Leave DaemonSets' pods out of utilisation.
    pub ignore_daemonsets_utilization: bool,
    /// Leave static pods out of utilisation.
    pub ignore_mirror_pods_utilization: bool,
    /// How long scale-down pauses after a scale-up.
    pub scale_down_delay_after_add: Span,
    /// How long scale-down pauses after a removal.
    pub scale_down_delay_after_delete: Span,
    /// How long scale-down pauses after a failed removal.
    pub scale_down_delay_after_failure: Span,
    /// Apply those pauses to each group on its own.
    pub scale_down_delay_type_local: bool,
    /// How long a node whose drain was given up is left alone.
    pub unremovable_node_recheck_timeout: Span,
    /// Plain scale-down and `node_lifecycle` wait while so many nodes are being drained.
    pub max_scale_down_parallelism: u32,
    /// The most nodes whose pods are being evicted at once.
    pub max_drain_parallelism: u32,
    /// The most unneeded nodes that get or lose a PreferNoSchedule taint at once; 0 sets none.
    pub max_bulk_soft_taint_count: u32,
    /// Cordon a node as well as tainting it before a drain.
    pub cordon_node_before_terminating: bool,
    /// How long the scheduler gets to notice the taint.
    pub node_delete_delay_after_taint: Span,
    /// How long a delay-deletion annotation may hold a removal up.
    pub node_deletion_delay_timeout: Span,
    /// How long refused evictions are retried.
    pub max_pod_eviction_time: Span,
    /// The longest grace period that an evicted pod gets, in seconds.
    pub max_graceful_termination_sec: u32,
    /// In its place, pairs of a priority and a grace period in seconds, such as `10000:20,0:60`. Pods are then evicted from the lowest priority up.
    pub drain_priority_config: Option<String>,
    /// Evict DaemonSets' pods from empty nodes.
    pub daemonset_eviction_for_empty_nodes: bool,
    /// Evict DaemonSets' pods from nodes that had other pods.
    pub daemonset_eviction_for_occupied_nodes: bool,
    /// Keep nodes with a kube-system pod that no disruption budget covers.
    pub skip_nodes_with_system_pods: bool,
    /// If set, such a pod stops blocking at this age.
    pub blocking_system_pod_distruption_timeout: Option<Span>,
    /// Keep nodes with a pod that has a hostPath or disk-backed emptyDir volume.
    pub skip_nodes_with_local_storage: bool,
    /// Keep nodes with a pod whose controller is of a custom kind.
    pub skip_nodes_with_custom_controller_pods: bool,
    /// Keep nodes with a pod whose ReplicaSet or ReplicationController has fewer replicas.
    pub min_replica_count: u32,

    /// Compaction, new groups, spot and headroom.
    pub policy: Policy,
}

impl Settings {
    /// How often time is journalled while a write has yet to show.
    pub fn settling_step(&self) -> Span {
        Span(self.settling_time.0 / 4).max(Span::secs(1))
    }

    /// False for a kind that only features which are off would read.
    pub fn watches(&self, kind: Kind) -> bool {
        let buffers =
            self.capacity_buffer_controller_enabled || self.capacity_buffer_pod_injection_enabled;
        match kind {
            Kind::CronJob => self.policy.forecast.reads_cron_jobs(),
            Kind::CapacityBuffer => buffers,
            Kind::ResourceQuota => self.capacity_buffer_controller_enabled,
            Kind::CapacityQuota => self.capacity_quotas_enabled,
            Kind::ProvisioningRequest => self.enable_provisioning_requests,
            Kind::PodTemplate => buffers || self.enable_provisioning_requests,
            _ => true,
        }
    }

    /// Whether a pod ranks too low to buy a machine or to keep one.
    pub fn is_expendable(&self, pod: &Pod) -> bool {
        pod.spec.priority < self.expendable_pods_priority_cutoff && !pod.is_node_local()
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            dry_run: false,
            own_node: None,
            scan_interval: Span::secs(10),
            max_nodes_total: 0,
            cores_total: Bounds { min: 0, max: 320_000 },
            memory_total: Bounds { min: 0, max: 6_400_000 },
            gpu_total: BTreeMap::new(),
            max_nodes_per_scaleup: 1000,
            enforce_node_group_min_size: false,
            scale_up_from_zero: true,
            new_pod_scale_up_delay: Span::ZERO,
            expendable_pods_priority_cutoff: -10,
            allowed_scheduler_names: vec![],
            bypassed_scheduler_names: vec![],
            expander: vec![Expander::LeastWaste],
            balance_similar_node_groups: false,
            balancing_label: vec![],
            balancing_ignore_label: vec![],
            memory_difference_ratio: 0.015,
            max_allocatable_difference_ratio: 0.05,
            max_free_difference_ratio: 0.05,
            prices: Prices::default(),
            capacity_buffer_controller_enabled: false,
            capacity_buffer_pod_injection_enabled: false,
            capacity_quotas_enabled: false,
            enable_provisioning_requests: false,
            check_capacity_processor_instance: String::new(),
            provisioning_request_initial_backoff_time: Span::minutes(1),
            provisioning_request_max_backoff_time: Span::minutes(10),
            startup_taint: vec![],
            startup_taint_prefix: vec![],
            status_taint: vec![],
            max_node_provision_time: Span::minutes(15),
            max_node_startup_time: Span::minutes(15),
            force_delete_unregistered_nodes: false,
            max_total_unready_percentage: 45.0,
            ok_total_unready_count: 3,
            initial_node_group_backoff_duration: Span::minutes(5),
            max_node_group_backoff_duration: Span::minutes(30),
            node_group_backoff_reset_timeout: Span::minutes(180),
            settling_time: Span::secs(30),
            scale_down_enabled: true,
            scale_down_unready_enabled: true,
            scale_down_unneeded_time: Span::minutes(10),
            scale_down_unready_time: Span::minutes(20),
            scale_down_utilization_threshold: 0.5,
            scale_down_gpu_utilization_threshold: 0.5,
            ignore_daemonsets_utilization: false,
            ignore_mirror_pods_utilization: false,
            scale_down_delay_after_add: Span::minutes(10),
            scale_down_delay_after_delete: Span::ZERO,
            scale_down_delay_after_failure: Span::minutes(3),
            scale_down_delay_type_local: false,
            unremovable_node_recheck_timeout: Span::minutes(5),
            max_scale_down_parallelism: 10,
            max_drain_parallelism: 1,
            max_bulk_soft_taint_count: 10,
            cordon_node_before_terminating: true,
            node_delete_delay_after_taint: Span::secs(5),
            node_deletion_delay_timeout: Span::minutes(2),
            max_pod_eviction_time: Span::minutes(2),
            max_graceful_termination_sec: 600,
            drain_priority_config: None,
            daemonset_eviction_for_empty_nodes: false,
            daemonset_eviction_for_occupied_nodes: true,
            skip_nodes_with_system_pods: true,
            blocking_system_pod_distruption_timeout: None,
            skip_nodes_with_local_storage: true,
            skip_nodes_with_custom_controller_pods: true,
            min_replica_count: 0,
            policy: Policy::default(),
        }
    }
}

/// A floor for scale-down and a ceiling for scale-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Bounds {
    pub min: u32,
    pub max: u32,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::EnumString,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Expander {
    /// Groups of the highest priority in the ConfigMap come first.
    Priority,
    /// The fewest machines, and of those the cheapest.
    LeastNodes,
    /// The cheapest set of machines.
    Price,
    /// As `price`: the cheapest set wastes the least money.
    LeastWaste,
    /// As `price`: one plan already places every pod that can be placed.
    MostPods,
    /// As `price`, which is one of the choices that `random` allows.
    Random,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Prices {
    /// The price of one machine, by group id, pool name or instance type.
    pub machines: BTreeMap<String, f64>,
    /// The price of a core, for machines that are not listed.
    pub core: f64,
    /// The price of a GiB of memory, for machines that are not listed.
    pub memory_gib: f64,
    /// The price of a GPU, for machines that are not listed.
    pub gpu: f64,
    /// The share of those rates that a spot machine costs.
    pub spot_factor: f64,
    /// Reserved instances and committed cores. They fill first and empty last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commitments: Vec<Commitment>,
}

/// So many on-demand machines, or cores, that are paid for in advance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Commitment {
    /// Group ids, pool names or instance types. A `*` at the end stands for any rest.
    pub applies_to: Vec<String>,
    /// How many machines it covers.
    pub machines: Option<u32>,
    /// How many cores it covers, with their memory. Give this or `machines`.
    pub cores: Option<u32>,
    /// The hourly price of one such machine, or of one such core.
    pub price: f64,
}

impl Commitment {
    pub fn size(&self) -> u32 {
        self.cores.or(self.machines).unwrap_or(0)
    }

    pub fn covers(&self, name: &str) -> bool {
        self.applies_to.iter().any(|pattern| {
            pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
        })
    }
}

impl Prices {
    /// What these resources cost an hour at the on-demand rates.
    pub fn at_rates(&self, resources: &Resources) -> f64 {
        self.core * resources.cpu as f64 / 1000.0
            + self.memory_gib * resources.memory as f64 / GIB as f64
            + self.gpu * resources.gpus() as f64
    }
}

impl Default for Prices {
    fn default() -> Self {
        Self {
            machines: BTreeMap::new(),
            core: 0.033,
            memory_gib: 0.0045,
            gpu: 0.7,
            spot_factor: 0.35,
            commitments: vec![],
        }
    }
}
