//! The annotation by which a ReplicaSet picks the pods to remove, and ours that says we set it.

use plimsoll_model::DeletionCost;
use serde_json::{Value, json};

const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// Holds the value that we set, so that one which a user has changed since is theirs.
const OURS: &str = "plimsoll.dev/pod-deletion-cost";
/// Pods without the annotation count as 0, and the lowest go first.
const FIRST: &str = "-1";

pub fn of<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> DeletionCost {
    match annotation(COST) {
        None => DeletionCost::Unset,
        cost if cost == annotation(OURS) => DeletionCost::Ours,
        Some(_) => DeletionCost::Theirs,
    }
}

/// A merge patch that applies only to the pod as it was read. `None` if the cost is a user's.
pub fn patch(pod: &Value, first: bool) -> Option<Value> {
    let metadata = &pod["metadata"];
    let value = first.then_some(FIRST);
    let annotations = json!({COST: value, OURS: value});
    (of(|key| metadata["annotations"][key].as_str()) != DeletionCost::Theirs).then(|| {
        json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "annotations": annotations}})
    })
}
