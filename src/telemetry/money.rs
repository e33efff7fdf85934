//! The samples of the gauges that split the bill.

use plimsoll_cost::{By, Cause, Gap, IDLE, split};
use plimsoll_decide::ClusterStatus;
use plimsoll_model::Text;
use strum::VariantArray;

/// A cluster with a namespace for each pull request must not flood Prometheus.
const NAMESPACES_MAX: usize = 50;

/// The costliest namespaces, then the rest as one, then what is idle.
pub fn namespaces(status: &ClusterStatus) -> Vec<(Text, f64)> {
    let mut rows = split(status.state, &By::Namespace);
    let idle = rows.remove_entry(IDLE);
    let mut rows = Vec::from_iter(rows);
    rows.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let rest = rows.split_off(NAMESPACES_MAX.min(rows.len()));
    if !rest.is_empty() {
        rows.push(("(other)".into(), rest.iter().map(|(_, cost)| cost).sum()));
    }
    rows.extend(idle);
    rows
}

/// The floor, and each cause of the gap to it.
pub fn causes(status: &ClusterStatus) -> Vec<(String, f64)> {
    let gap = Gap::of(status);
    let causes = Cause::VARIANTS.iter().map(|&cause| (cause.to_string(), gap.of_cause(cause)));
    causes.chain([("floor".into(), gap.floor)]).collect()
}
