//! The variables of the terraform-google-kubernetes-engine module.

use super::{Dialect, Import};
use crate::tree::{Content, Tree};

const SCALING: Dialect = Dialect {
    renamed: &[],
    dropped: &[(
        &["enable_default_compute_class"],
        "compute classes belong to GKE's own autoscaler",
    )],
};

const POOL: Dialect = Dialect {
    renamed: &[],
    dropped: &[
        (&["node_count", "initial_node_count"], "a pool's present size is read from GKE"),
        (
            &[
                "machine_type",
                "node_locations",
                "spot",
                "preemptible",
                "accelerator_type",
                "accelerator_count",
                "max_pods_per_node",
                "disk_size_gb",
                "disk_type",
                "image_type",
                "local_ssd_count",
            ],
            "the shape of a pool's nodes is read from GKE",
        ),
    ],
};

const LIMITS: [&str; 4] = ["min_cpu_cores", "max_cpu_cores", "min_memory_gb", "max_memory_gb"];

impl Import {
    pub(super) fn gke(&mut self, cluster: &Tree) {
        if let Some(source) =
            cluster.get("cluster_autoscaling").and_then(|tree| tree.items().first())
        {
            self.cluster_autoscaling(source.clone());
        }
        if let Some(source) = cluster.get("node_pools") {
            let mut pools = self.translate(source, "policy.node_pools", &POOL);
            pools.items_mut().iter_mut().for_each(|pool| self.pool(pool));
            self.set("policy.node_pools", pools);
        }
    }

    fn cluster_autoscaling(&mut self, mut source: Tree) {
        let nested = source.remove(|key, _| key == "resource_limits");
        let limits = nested.iter().flat_map(|(_, limits)| limits.items());
        let flat: Vec<_> = limits.flat_map(|limit| self.flatten(limit)).collect();
        if let Content::Map(entries) = &mut source.content {
            entries.extend(flat);
        }
        let mut scaling = self.translate(&source, "policy.cluster_autoscaling", &SCALING);
        // To the module, 0 is a limit that is not set.
        scaling.remove(|key, limit| LIMITS.contains(&key) && limit.is_zero());
        if scaling.get("enabled").is_none() || scaling.switch("enabled") == Some(false) {
            let is_limit = |key: &str| LIMITS.contains(&key) || key == "gpu_resources";
            for (key, limit) in
                scaling.remove(|key, limit| is_limit(key) && !limit.items().is_empty())
            {
                let why = "the module applies no limit while cluster_autoscaling is not enabled";
                self.leave(&limit, &format!("cluster_autoscaling.{key}"), why);
            }
        }
        self.set("policy.cluster_autoscaling", scaling);
    }

    /// `resource_limits` is a map of the flat keys, or a list as in the provider's resource.
    fn flatten(&mut self, limit: &Tree) -> Vec<(String, Tree)> {
        let unit = match limit.get("resource_type").map(|kind| &kind.content) {
            Some(Content::Text(kind)) if kind == "cpu" => "cpu_cores",
            Some(Content::Text(kind)) if kind == "memory" => "memory_gb",
            Some(_) => return vec![("gpu_resources".into(), limit.clone())],
            None if self.is_known(limit, "cluster_autoscaling.resource_limits") => "",
            None => return vec![],
        };
        let entries = limit.entries().filter(|(key, _)| *key != "resource_type");
        let flat = entries.map(|(key, value)| match key {
            "minimum" if !unit.is_empty() => (format!("min_{unit}"), value.clone()),
            "maximum" if !unit.is_empty() => (format!("max_{unit}"), value.clone()),
            _ => (key.into(), value.clone()),
        });
        flat.collect()
    }

    fn pool(&mut self, pool: &mut Tree) {
        if pool.get("name").is_some_and(|name| matches!(name.content, Content::Unresolved(_))) {
            self.leave(pool, "node_pools", "the whole pool, because its name is not known");
            pool.content = Content::Null;
        }
        pool.fill_text("autoscaling", "true");
        for (each, default) in [("min_count", "1"), ("max_count", "100")] {
            if pool.get(&format!("total_{each}")).is_some() {
                for (key, bound) in pool.remove(|key, _| key == each) {
                    self.leave(
                        &bound,
                        &format!("node_pools.{key}"),
                        format_args!("total_{key} replaces it"),
                    );
                }
            } else if pool.switch("autoscaling") != Some(false) {
                pool.fill_text(each, default);
            }
        }
    }
}
