//! The variables of the terraform-google-kubernetes-engine module.

use super::{Import, gke_resources::flat_autoscaling, search::Found, translate::Dialect};
use crate::{
    nearest,
    tree::{Content, Tree},
};

const SCALING: Dialect = Dialect {
    renamed: &[],
    dropped: &[
        (
            &["enable_default_compute_class", "default_compute_class_enabled"],
            "compute classes belong to GKE's own autoscaler",
        ),
        (&["service_account", "oauth_scopes"], "a created pool takes them from the cluster"),
    ],
    is_moot: |_, value| value.is_blank(),
};

/// The shape and the present size of a pool are read from GKE, so only a bound deserves a note.
const POOL: Dialect = Dialect {
    renamed: &[],
    dropped: &[],
    is_moot: |key, _| {
        let has = |words: &[&str]| key.split('_').any(|word| words.contains(&word));
        let is_bound = has(&["min", "max"]) && has(&["count", "size", "nodes", "replicas"]);
        let near = nearest(key, ["min_count", "max_count", "autoscaling", "location_policy"]);
        let is_typo =
            near.is_some_and(|near| near.len() == key.len() || near.len() == key.len() + 1);
        key == "node_count" || !(is_bound || is_typo || key.contains("autoscal"))
    },
};

const LIMITS: [&str; 4] = ["min_cpu_cores", "max_cpu_cores", "min_memory_gb", "max_memory_gb"];

impl Import {
    pub(super) fn gke(&mut self, found: &Found) {
        let mut pools = Vec::new();
        if let Some(module) = found.gke_modules.first() {
            pools = self.gke_module(module);
        }
        let mut resources = found.gke_pools.clone();
        if let Some(cluster) = found.gke_clusters.first() {
            if let Some(block) = cluster.get("cluster_autoscaling") {
                self.cluster_autoscaling(flat_autoscaling(block));
            }
            let inline = cluster.entries().filter(|(key, _)| *key == "node_pool");
            resources.extend(inline.flat_map(|(_, pools)| pools.items()));
        }
        for resource in resources {
            if let Some(pool) = self.pool_resource(resource) {
                pools.extend(self.pools(&pool));
            }
        }
        if let Some(origin) = pools.first().map(|pool| pool.origin.clone()) {
            self.set("policy.node_pools", Tree::new(&origin, Content::List(pools)));
        }
    }

    /// Returns its pools.
    fn gke_module(&mut self, module: &Tree) -> Vec<Tree> {
        if let Some(source) = module.get("cluster_autoscaling").and_then(|it| it.items().first()) {
            self.cluster_autoscaling(source.clone());
            if source.switch("enabled") == Some(true) && source.get("disk_type").is_none() {
                let message = "is left to GKE; the module's default is pd-standard";
                self.note(&source.origin, "cluster_autoscaling.disk_type", message);
            }
        }
        let default_pool = Tree::text(&module.origin, "default-node-pool").under("name");
        let has_default = module.text_at("source").is_some_and(|source| {
            source.contains("kubernetes-engine") && !source.contains("gke-standard-cluster")
        });
        let linux = module.get("node_pools").or(has_default.then_some(&default_pool));
        let lists = linux.into_iter().chain(module.get("windows_node_pools"));
        let mut pools: Vec<_> = lists.flat_map(|list| self.pools(list)).collect();
        pools.iter_mut().for_each(|pool| self.module_defaults(pool));
        pools
    }

    fn pools(&mut self, source: &Tree) -> Vec<Tree> {
        let mut pools = self.translate(source, "policy.node_pools", &POOL).items().to_vec();
        pools.retain(|pool| {
            let name = pool.get("name").map(|name| &name.content);
            let is_unknown = matches!(name, Some(Content::Unresolved(_)));
            if is_unknown {
                self.leave(pool, "node_pools", "the whole pool, because its name is not known");
            }
            !is_unknown && !matches!(pool.content, Content::Unresolved(_))
        });
        pools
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
                let why = "limits apply only while cluster_autoscaling is enabled";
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

    fn module_defaults(&mut self, pool: &mut Tree) {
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
