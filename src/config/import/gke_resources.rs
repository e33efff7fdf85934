//! The Google provider's `google_container_cluster` and `google_container_node_pool`, reshaped as
//! the GKE module's inputs.

use super::Import;
use crate::tree::{Content, Tree};

/// The keys of a pool's `autoscaling` block, and the module's.
const BOUNDS: [(&str, &str); 5] = [
    ("min_node_count", "min_count"),
    ("max_node_count", "max_count"),
    ("total_min_node_count", "total_min_count"),
    ("total_max_node_count", "total_max_count"),
    ("location_policy", "location_policy"),
];

/// The blocks of `cluster_autoscaling` whose keys the module has side by side.
const NESTED: [&str; 6] = [
    "auto_provisioning_defaults",
    "management",
    "upgrade_settings",
    "blue_green_settings",
    "standard_rollout_policy",
    "shielded_instance_config",
];

pub(super) fn flat_autoscaling(block: &Tree) -> Tree {
    let entries = block.entries().flat_map(|(key, value)| match &value.content {
        Content::Map(_) | Content::List(_) if NESTED.contains(&key) => {
            flat_autoscaling(value).remove(|_, _| true)
        }
        _ => vec![(key.into(), value.clone())],
    });
    match block.content {
        Content::Unresolved(_) => block.clone(),
        _ => Tree::new(&block.origin, Content::Map(entries.collect())),
    }
}

impl Import {
    pub(super) fn pool_resource(&mut self, resource: &Tree) -> Option<Tree> {
        let scaling = resource.get("autoscaling");
        if !self.is_known(resource, "node_pool")
            || scaling.is_some_and(|block| !self.is_known(block, "autoscaling"))
        {
            return None;
        }
        let Some(name) = resource.get("name") else {
            self.leave(resource, "node_pools", "the whole pool, because GKE chooses its name");
            return None;
        };
        let mut pool = name.clone().under("name");
        pool.fill_text("autoscaling", if scaling.is_some() { "true" } else { "false" });
        let Some(scaling) = scaling else { return Some(pool) };
        for (theirs, value) in scaling.entries() {
            let key = BOUNDS.iter().find(|(name, _)| *name == theirs).map_or(theirs, |it| it.1);
            pool.fill(key, value.clone());
        }
        // To the provider 0 is a bound that is not set, and only one pair may be.
        let is_total = pool.get("total_max_count").is_some_and(|max| !max.is_zero());
        pool.remove(|key, bound| bound.is_zero() && key.starts_with("total_") != is_total);
        pool.fill_text(if is_total { "total_min_count" } else { "min_count" }, "0");
        if !is_total && pool.get("max_count").is_none() {
            self.refuse(scaling, "autoscaling", "needs max_node_count or total_max_node_count");
        }
        Some(pool)
    }
}
