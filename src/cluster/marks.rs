//! Our taints and cordons, and the annotations by which we know them from other people's.

use plimsoll_event::Marking;
use plimsoll_model::{CANDIDATE_TAINT, DRAIN_TAINT, Effect, HOLD_TAINT};
use serde_json::{Value, json};

/// The node's cordon is a hold of ours.
pub const HOLD_ANNOTATION: &str = "plimsoll.dev/hold";
/// What we set for a drain: `taint` or `taint,cordon`.
pub const DRAIN_ANNOTATION: &str = "plimsoll.dev/drain";
/// The key of the label that we set.
pub const LABEL_ANNOTATION: &str = "plimsoll.dev/labelled";
const WITH_CORDON: &str = "taint,cordon";

/// Set by controllers that cordon a node. On one that we have cordoned already, nothing else shows
/// that they rely on the cordon too.
const MAINTENANCE_ANNOTATIONS: [&str; 1] = ["weave.works/kured-reboot-in-progress"];

#[derive(Debug, PartialEq)]
pub struct CordonedByAnother;

/// A hold and a drain can share the cordon, which then stays until both have ended.
pub fn apply(node: &mut Value, marking: Marking, now: i64) -> Result<(), CordonedByAnother> {
    let annotations = &node["metadata"]["annotations"];
    let held = annotations[HOLD_ANNOTATION].is_string();
    let drain_cordons = annotations[DRAIN_ANNOTATION] == WITH_CORDON;
    let is_ours = (held || drain_cordons) && !is_cordon_taken_over(node);
    let foreign_cordon = node["spec"]["unschedulable"] == true && !is_ours;
    match marking {
        Marking::Hold if foreign_cordon => return Err(CordonedByAnother),
        Marking::Hold => {
            node["metadata"]["annotations"][HOLD_ANNOTATION] = "true".into();
            node["spec"]["unschedulable"] = true.into();
            lift_taint(node, HOLD_TAINT);
        }
        Marking::HoldByTaint | Marking::Release => {
            remove(node, "/metadata/annotations", HOLD_ANNOTATION);
            if is_ours && !drain_cordons {
                remove(node, "/spec", "unschedulable");
            }
            if marking == Marking::Release {
                lift_taint(node, HOLD_TAINT);
            } else {
                add_taint(node, HOLD_TAINT, Effect::NoSchedule, now);
            }
        }
        Marking::Taint { cordon } => {
            let cordons = (drain_cordons || cordon) && !foreign_cordon;
            let set = if cordons { WITH_CORDON } else { "taint" };
            node["metadata"]["annotations"][DRAIN_ANNOTATION] = set.into();
            if cordons {
                node["spec"]["unschedulable"] = true.into();
            }
            add_taint(node, DRAIN_TAINT, Effect::NoSchedule, now);
        }
        Marking::Untaint => {
            remove(node, "/metadata/annotations", DRAIN_ANNOTATION);
            if is_ours && !held {
                remove(node, "/spec", "unschedulable");
            }
            lift_taint(node, DRAIN_TAINT);
        }
        Marking::SoftTaint => add_taint(node, CANDIDATE_TAINT, Effect::PreferNoSchedule, now),
        Marking::SoftUntaint => lift_taint(node, CANDIDATE_TAINT),
    }
    Ok(())
}

/// A value that someone else has set meanwhile stays.
pub fn label(node: &mut Value, key: &str, value: &str) {
    let metadata = &mut node["metadata"];
    if metadata["labels"].get(key).is_none() {
        metadata["labels"][key] = value.into();
        metadata["annotations"][LABEL_ANNOTATION] = key.into();
    }
}

/// Whether someone else has cordoned the node since we did. The API server notes who set each
/// field, and whoever set our annotations is us.
fn is_cordon_taken_over(node: &Value) -> bool {
    let metadata = &node["metadata"];
    let mut managers = metadata["managedFields"].as_array().into_iter().flatten();
    let is_another = |manager: &Value| {
        let fields = &manager["fieldsV1"];
        let annotations = &fields["f:metadata"]["f:annotations"];
        let is_us = [HOLD_ANNOTATION, DRAIN_ANNOTATION]
            .iter()
            .any(|key| annotations[format!("f:{key}")].is_object());
        fields["f:spec"]["f:unschedulable"].is_object() && !is_us
    };
    managers.any(is_another)
        || MAINTENANCE_ANNOTATIONS.iter().any(|key| metadata["annotations"][key].is_string())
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
            (&[Hold, HoldByTaint], &[HoldByTaint]),
            (&[HoldByTaint, Hold], &[Hold]),
            (&[Hold, HoldByTaint, Release], &[]),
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
    fn a_cordon_that_another_has_come_to_rely_on_stays() {
        let recordoned = json!([{"fieldsV1": {"f:spec": {"f:unschedulable": {}}}}]);
        let takeovers = [
            ("/metadata", "managedFields", recordoned),
            ("/metadata/annotations", MAINTENANCE_ANNOTATIONS[0], "true".into()),
        ];
        for (parent, key, value) in takeovers {
            for (set, lift) in [(Hold, Release), (Hold, HoldByTaint), (DRAIN, Untaint)] {
                let mut node = after(false, &[set]);
                node.pointer_mut(parent).unwrap()[key] = value.clone();
                apply(&mut node, lift, 7).unwrap();
                assert_eq!(node["spec"]["unschedulable"], true, "{key}, {lift:?}");
            }
        }
        assert_eq!(after(false, &[HoldByTaint])["spec"].get("unschedulable"), None);
    }

    #[test]
    fn cluster_autoscalers_taint_is_lifted_and_its_cordon_left() {
        let mut node = after(true, &[]);
        add_taint(&mut node, DRAIN_TAINT, Effect::NoSchedule, 1);
        apply(&mut node, Untaint, 7).unwrap();
        assert_eq!(node, after(true, &[]));
    }
}
