//! Our taints and cordons, and the annotations by which we know them from other people's.

use plimsoll_event::Marking;
use plimsoll_model::{CANDIDATE_TAINT, DRAIN_TAINT, Effect};
use serde_json::{Value, json};

/// The node's cordon is a hold of ours.
pub const HOLD_ANNOTATION: &str = "plimsoll.dev/hold";
/// What we set for a drain: `taint` or `taint,cordon`.
pub const DRAIN_ANNOTATION: &str = "plimsoll.dev/drain";
const WITH_CORDON: &str = "taint,cordon";

#[derive(Debug, PartialEq)]
pub struct CordonedByAnother;

/// A hold and a drain can share the cordon, which then stays until both have ended.
pub fn apply(node: &mut Value, marking: Marking, now: i64) -> Result<(), CordonedByAnother> {
    let annotations = &node["metadata"]["annotations"];
    let held = annotations[HOLD_ANNOTATION].is_string();
    let drain_cordons = annotations[DRAIN_ANNOTATION] == WITH_CORDON;
    let foreign_cordon = node["spec"]["unschedulable"] == true && !held && !drain_cordons;
    match marking {
        Marking::Hold if foreign_cordon => return Err(CordonedByAnother),
        Marking::Hold => {
            node["metadata"]["annotations"][HOLD_ANNOTATION] = "true".into();
            node["spec"]["unschedulable"] = true.into();
        }
        Marking::Release => {
            remove(node, "/metadata/annotations", HOLD_ANNOTATION);
            if held && !drain_cordons {
                remove(node, "/spec", "unschedulable");
            }
        }
        Marking::Taint { cordon } => {
            let cordons = drain_cordons || (cordon && !foreign_cordon);
            let set = if cordons { WITH_CORDON } else { "taint" };
            node["metadata"]["annotations"][DRAIN_ANNOTATION] = set.into();
            if cordons {
                node["spec"]["unschedulable"] = true.into();
            }
            add_taint(node, DRAIN_TAINT, Effect::NoSchedule, now);
        }
        Marking::Untaint => {
            remove(node, "/metadata/annotations", DRAIN_ANNOTATION);
            if drain_cordons && !held {
                remove(node, "/spec", "unschedulable");
            }
            lift_taint(node, DRAIN_TAINT);
        }
        Marking::SoftTaint => add_taint(node, CANDIDATE_TAINT, Effect::PreferNoSchedule, now),
        Marking::SoftUntaint => lift_taint(node, CANDIDATE_TAINT),
    }
    Ok(())
}

fn remove(node: &mut Value, parent: &str, key: &str) {
    if let Some(Value::Object(fields)) = node.pointer_mut(parent) {
        fields.remove(key);
    }
}

fn add_taint(node: &mut Value, key: &str, effect: Effect, now: i64) {
    let mut taints = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
    if !taints.iter().any(|taint| taint["key"] == key && taint["effect"] == json!(effect)) {
        taints.push(json!({"key": key, "value": now.to_string(), "effect": effect}));
        node["spec"]["taints"] = taints.into();
    }
}

fn lift_taint(node: &mut Value, key: &str) {
    if let Some(Value::Array(taints)) = node.pointer_mut("/spec/taints") {
        taints.retain(|taint| taint["key"] != key);
    }
}

#[cfg(test)]
mod tests {
    use Marking::*;

    use super::*;

    const DRAIN: Marking = Taint { cordon: true };

    fn after(cordoned: bool, markings: &[Marking]) -> Value {
        let mut node = json!({"metadata": {"annotations": {}}, "spec": {"taints": [], "novel": 1}});
        if cordoned {
            node["spec"]["unschedulable"] = true.into();
        }
        markings.iter().for_each(|&marking| apply(&mut node, marking, 7).unwrap());
        node
    }

    #[test]
    fn a_shared_cordon_lasts_until_its_last_user_is_done() {
        for (markings, left) in [
            (&[Hold, DRAIN, Release][..], &[DRAIN][..]),
            (&[DRAIN, Hold, Release], &[DRAIN]),
            (&[Hold, DRAIN, Untaint], &[Hold]),
            (&[DRAIN, Hold, Untaint], &[Hold]),
            (&[Hold, DRAIN, Release, Untaint], &[]),
            (&[DRAIN, Hold, Untaint, Release], &[]),
            (&[Hold, Taint { cordon: false }, Release], &[Taint { cordon: false }]),
            (&[DRAIN, DRAIN, SoftTaint, SoftTaint, SoftUntaint], &[DRAIN]),
        ] {
            assert_eq!(after(false, markings), after(false, left), "{markings:?}");
        }
        assert_eq!(after(false, &[DRAIN])["spec"]["unschedulable"], true);
    }

    #[test]
    fn the_cordon_of_another_is_neither_taken_nor_lifted() {
        assert_eq!(apply(&mut after(true, &[]), Hold, 7), Err(CordonedByAnother));
        assert_eq!(apply(&mut after(true, &[DRAIN]), Hold, 7), Err(CordonedByAnother));
        assert_eq!(after(true, &[DRAIN, DRAIN, Release, Untaint]), after(true, &[]));
    }

    #[test]
    fn cluster_autoscalers_taint_is_lifted_and_its_cordon_left() {
        let mut node = after(true, &[]);
        add_taint(&mut node, DRAIN_TAINT, Effect::NoSchedule, 1);
        apply(&mut node, Untaint, 7).unwrap();
        assert_eq!(node, after(true, &[]));
    }
}
