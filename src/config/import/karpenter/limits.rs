//! The NodePools' limits, which add up to the cluster's.

use plimsoll_model::{GIB, parse_millis, parse_units};
use serde_json::json;

use super::{Import, Pool};
use crate::tree::Tree;

/// Creating groups needs a maximum of both. These ratios give one that the other reaches first.
const GIB_PER_CORE_MAX: i64 = 32;
const GIB_PER_CORE_MIN: i64 = 1;

#[derive(Default)]
struct Limits {
    cores: Option<i64>,
    gib: Option<i64>,
    nodes: Option<i64>,
}

impl Import {
    /// Returns the pools that may have a node at all.
    pub(super) fn limits<'a>(&mut self, pools: &'a [Pool<'a>]) -> Vec<&'a Pool<'a>> {
        let mut buying = vec![];
        let mut all = vec![];
        for pool in pools {
            let limits = self.limits_of(pool);
            if [limits.cores, limits.gib, limits.nodes].contains(&Some(0)) {
                self.leave(
                    pool.object,
                    pool.name,
                    "its limits allow no node, so it gets no template",
                );
            } else {
                buying.push(pool);
                all.push(limits);
            }
        }
        let Some(first) = buying.first() else { return buying };
        let origin = &first.object.origin;
        let mut total = |name: &str, of: fn(&Limits) -> Option<i64>| {
            let stated = all.iter().filter_map(of);
            let unbounded = buying.iter().zip(&all).find(|(_, limits)| of(limits).is_none());
            let message = match (unbounded, stated.clone().count()) {
                (_, 0) => return None,
                (Some((pool, _)), _) => format!(
                    "not carried over: limits are for the whole cluster, and {} has none",
                    pool.name
                ),
                (None, _) => "now bounds the whole cluster by the sum over the NodePools: add \
                    the nodes that Karpenter does not manage"
                    .into(),
            };
            self.note(origin, &format!("spec.limits.{name}"), message);
            unbounded.is_none().then(|| stated.fold(0, i64::saturating_add).min(u32::MAX.into()))
        };
        let (cores, gib) = (total("cpu", |own| own.cores), total("memory", |own| own.gib));
        if let Some(nodes) = total("nodes", |own| own.nodes) {
            self.set("max_nodes_total", Tree::made(origin, nodes.into()));
        }
        let implied_gib = cores.map(|cores| (cores * GIB_PER_CORE_MAX).min(u32::MAX.into()));
        let implied_cores = gib.map(|gib| gib / GIB_PER_CORE_MIN);
        if let Some((max_cores, max_gib)) = cores.or(implied_cores).zip(gib.or(implied_gib)) {
            if cores.and(gib).is_none() {
                let key = if cores.is_none() { "max_cpu_cores" } else { "max_memory_gb" };
                let message = "creating groups needs it, so it is set too high to be reached first";
                self.note(origin, key, message);
            }
            let scaling =
                json!({"enabled": true, "max_cpu_cores": max_cores, "max_memory_gb": max_gib});
            self.set("policy.cluster_autoscaling", Tree::made(origin, scaling));
        }
        buying
    }

    fn limits_of(&mut self, pool: &Pool<'_>) -> Limits {
        let mut limits = Limits::default();
        let Some(block) = pool.object.get("spec.limits") else { return limits };
        self.expect_block(block, "spec.limits");
        for (name, value) in block.entries() {
            let path = format!("spec.limits.{name}");
            let text = value.as_text().unwrap_or_default();
            let (limit, amount) = match name {
                "cpu" => (&mut limits.cores, parse_millis(text).map(|n| n.div_euclid(1000))),
                "memory" => (&mut limits.gib, parse_units(text).map(|n| n.div_euclid(GIB))),
                "nodes" => (&mut limits.nodes, parse_units(text)),
                _ => {
                    let why = "GPUs are bounded by type, in policy.cluster_autoscaling.gpu_resources, \
                        and other resources not at all";
                    self.leave(value, &path, why);
                    continue;
                }
            };
            *limit = amount.ok().filter(|amount| *amount >= 0);
            if limit.is_none() {
                self.refuse(
                    value,
                    &path,
                    format_args!("{text:?} is not a quantity, like 1000 or 64Gi"),
                );
            }
        }
        limits
    }
}
