//! The rules of the `policy:` section.

use std::{collections::BTreeSet, sync::LazyLock};

use plimsoll_model::{Span, is_label_value};
use regex::Regex;

use super::Rules;
use crate::{
    ClusterAutoscaling, Evictor, NodeDownscaler, NodePool, NodeTemplate, Policy, PredictionSource,
    SpotInstances, UnschedulablePods, Window,
};

impl Rules {
    pub(super) fn policy(&mut self, policy: &Policy, provider: Option<&str>) {
        let cpu = &policy.cluster_limits.cpu;
        self.ordered("policy.cluster_limits.cpu", cpu.min_cores, cpu.max_cores);
        self.unschedulable_pods(&policy.unschedulable_pods, provider);
        self.ahead(policy);
        let premium = policy.availability.preference_premium_percentage;
        self.within("policy.availability.preference_premium_percentage", premium, 0..=1000);
        self.spot(&policy.spot_instances, provider);
        self.downscaler(&policy.node_downscaler);
        self.lifecycle(&policy.node_lifecycle);
        self.provisioning(&policy.cluster_autoscaling);
        self.gke_pools(&policy.cluster_autoscaling, provider);
        self.named("policy.node_templates", "name", policy.node_templates.iter().map(|t| &t.name));
        for (n, template) in policy.node_templates.iter().enumerate() {
            self.template(&format!("policy.node_templates[{n}]"), template);
        }
        self.named("policy.node_pools", "name", policy.node_pools.iter().map(|pool| &pool.name));
        for (n, pool) in policy.node_pools.iter().enumerate() {
            self.pool(&format!("policy.node_pools[{n}]"), pool);
        }
    }

    pub(super) fn named<'a>(
        &mut self,
        list: &str,
        field: &str,
        names: impl Iterator<Item = &'a String>,
    ) {
        let mut seen = BTreeSet::new();
        for (n, name) in names.enumerate() {
            let key = format!("{list}[{n}].{field}");
            self.require(!name.is_empty(), &key, "is missing");
            let fresh = name.is_empty() || seen.insert(name);
            self.require(fresh, &key, format_args!("{name:?} is listed twice"));
        }
    }

    fn unschedulable_pods(&mut self, pods: &UnschedulablePods, provider: Option<&str>) {
        let at = |key: &str| format!("policy.unschedulable_pods.{key}");
        for (name, headroom) in
            [("headroom", &pods.headroom), ("headroom_spot", &pods.headroom_spot)]
        {
            self.within(&at(&format!("{name}.cpu_percentage")), headroom.cpu_percentage, 0..=100);
            self.within(
                &at(&format!("{name}.memory_percentage")),
                headroom.memory_percentage,
                0..=100,
            );
        }
        if let Some(window) = pods.trend_window {
            self.at_least(&at("trend_window"), window, Span::secs(1));
        }
        let size = &pods.node_constraints;
        self.ordered(&at("node_constraints.min_cpu_cores"), size.min_cpu_cores, size.max_cpu_cores);
        self.ordered(&at("node_constraints.min_ram_mib"), size.min_ram_mib, size.max_ram_mib);
        let custom = pods.custom_instances_enabled;
        self.only_with(&at("custom_instances_enabled"), custom, "gke", provider);
    }

    fn spot(&mut self, spot: &SpotInstances, provider: Option<&str>) {
        let at = |key: &str| format!("policy.spot_instances.{key}");
        self.within(&at("max_reclaim_rate"), spot.max_reclaim_rate, 0..=100);
        for (name, &rate) in &spot.reclaim_rates {
            self.within(&at(&format!("reclaim_rates.{name}")), rate, 0..=100);
        }
        let restore = spot.spot_backups.spot_backup_restore_rate_seconds;
        self.at_least(&at("spot_backups.spot_backup_restore_rate_seconds"), restore, 1);
        let predictions = &spot.spot_interruption_predictions;
        let window = at("spot_interruption_predictions.reclaim_window");
        self.at_least(&window, predictions.reclaim_window, Span::secs(1));
        let from_aws =
            predictions.spot_interruption_predictions_type == PredictionSource::Rebalance;
        let key = at("spot_interruption_predictions.spot_interruption_predictions_type");
        self.only_with(&key, predictions.enabled && from_aws, "aws", provider);
    }

    fn downscaler(&mut self, downscaler: &NodeDownscaler) {
        let at = |key: &str| format!("policy.node_downscaler.{key}");
        // At zero, every drain that moves a pod would be given up.
        self.at_least(&at("successor_timeout"), downscaler.successor_timeout, Span::millis(100));
        self.at_least(&at("rollout_timeout"), downscaler.rollout_timeout, Span::secs(1));
        self.at_least(&at("steering.idle_after"), downscaler.steering.idle_after, Span::secs(1));
        self.evictor(&downscaler.evictor);
    }

    fn evictor(&mut self, evictor: &Evictor) {
        let at = |key: &str| format!("policy.node_downscaler.evictor.{key}");
        self.at_least(&at("cycle_interval"), evictor.cycle_interval, Span::millis(10));
        if let Some(wait) = evictor.pod_eviction_failure_back_off_interval {
            self.at_least(&at("pod_eviction_failure_back_off_interval"), wait, Span::millis(10));
        }
        self.at_least(&at("payback_period"), evictor.payback_period, Span::secs(1));
        self.within(&at("min_saving_percentage"), evictor.min_saving_percentage, 0..=99);
        for (n, budget) in evictor.disruption_budgets.iter().enumerate() {
            self.budget(&at(&format!("disruption_budgets[{n}].")), budget);
        }
    }

    /// `prefix` is the path of the block that has the window's keys, with its final dot.
    pub(super) fn window(&mut self, prefix: &str, window: Window<'_>) {
        let start = window.start.unwrap_or_default();
        let message = format!("{start:?} is not a time of day, like 09:30");
        self.require(window.start_time().is_some(), &format!("{prefix}start"), message);
        let zone = window.time_zone.unwrap_or_default();
        let message = format!("{zone:?} is not an IANA time zone, like Europe/Berlin");
        self.require(window.zone().is_some(), &format!("{prefix}time_zone"), message);
        if let Some(duration) = window.duration {
            let range = Span::secs(1)..=Span::minutes(7 * 24 * 60);
            self.within(&format!("{prefix}duration"), duration, range);
        }
    }

    fn provisioning(&mut self, scaling: &ClusterAutoscaling) {
        let at = |key: &str| format!("policy.cluster_autoscaling.{key}");
        for (unit, min, max) in [
            ("cpu_cores", scaling.min_cpu_cores, scaling.max_cpu_cores),
            ("memory_gb", scaling.min_memory_gb, scaling.max_memory_gb),
        ] {
            let bounded = !scaling.enabled || max.is_some_and(|max| max > 0);
            let message = "is missing or 0: creating groups needs a maximum of both CPU and memory";
            self.require(bounded, &at(&format!("max_{unit}")), message);
            self.ordered(&at(&format!("min_{unit}")), min, max);
        }
        let gpus = &scaling.gpu_resources;
        self.named(
            &at("gpu_resources"),
            "resource_type",
            gpus.iter().map(|gpu| &gpu.resource_type),
        );
        for (n, gpu) in gpus.iter().enumerate() {
            self.ordered(&at(&format!("gpu_resources[{n}]")), gpu.minimum, gpu.maximum);
        }
    }

    fn gke_pools(&mut self, scaling: &ClusterAutoscaling, provider: Option<&str>) {
        let at = |key: &str| format!("policy.cluster_autoscaling.{key}");
        macro_rules! only_on_gke {
            ($($key:ident),*) => {
                $(self.only_with(&at(stringify!($key)), scaling.$key.is_some(), "gke", provider);)*
            };
        }
        only_on_gke!(auto_repair, auto_upgrade, disk_size, disk_type, image_type, strategy);
        only_on_gke!(max_surge, max_unavailable, node_pool_soak_duration, batch_soak_duration);
        only_on_gke!(batch_percentage, batch_node_count);
        only_on_gke!(enable_secure_boot, enable_integrity_monitoring);
        if let Some(strategy) = scaling.strategy.as_deref() {
            let message = format!("{strategy:?} is not one of SURGE, BLUE_GREEN");
            self.require(matches!(strategy, "SURGE" | "BLUE_GREEN"), &at("strategy"), message);
        }
        if let Some(share) = scaling.batch_percentage {
            self.within(&at("batch_percentage"), share, 0.0..=1.0);
            let message = "give either this or batch_percentage";
            self.require(scaling.batch_node_count.is_none(), &at("batch_node_count"), message);
        }
    }

    fn template(&mut self, path: &str, template: &NodeTemplate) {
        self.label_value(&format!("{path}.name"), &template.name);
        for (key, value) in &template.custom_labels {
            self.label(&format!("{path}.custom_labels.{key}"), key, value);
        }
        for (n, taint) in template.custom_taints.iter().enumerate() {
            self.label(&format!("{path}.custom_taints[{n}]"), &taint.key, &taint.value);
        }
        let at = |key: &str| format!("{path}.constraints.{key}");
        let limits = &template.constraints;
        self.ordered(&at("min_cpu"), limits.min_cpu, limits.max_cpu);
        self.ordered(&at("min_memory"), limits.min_memory, limits.max_memory);
        let message = "with neither spot nor on_demand, no machine is allowed";
        self.require(limits.spot || limits.on_demand, &at("on_demand"), message);
    }

    /// A label that the kubelet refuses would make machines that never join.
    fn label(&mut self, path: &str, key: &str, value: &str) {
        static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$").expect("the pattern is valid")
        });
        let (prefix, name) = key.split_once('/').map_or((None, key), |(p, name)| (Some(p), name));
        let valid = prefix.is_none_or(|prefix| prefix.len() <= 253 && PREFIX.is_match(prefix))
            && !name.is_empty()
            && is_label_value(name);
        self.require(valid, path, format_args!("{key:?} is not a Kubernetes label key"));
        self.label_value(path, value);
    }

    fn label_value(&mut self, path: &str, value: &str) {
        let rule = "up to 63 letters and digits, with -, _ or . between them";
        self.require(is_label_value(value), path, format_args!("{value:?} is not {rule}"));
    }

    fn pool(&mut self, path: &str, pool: &NodePool) {
        self.ordered(&format!("{path}.min_count"), pool.min_count, pool.max_count);
        self.ordered(
            &format!("{path}.total_min_count"),
            pool.total_min_count,
            pool.total_max_count,
        );
        for (key, each, total) in [
            ("min_count", pool.min_count, pool.total_min_count),
            ("max_count", pool.max_count, pool.total_max_count),
        ] {
            let message = format!("give either this or total_{key}");
            self.require(each.and(total).is_none(), &format!("{path}.{key}"), message);
        }
    }
}
