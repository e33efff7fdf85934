//! Whether a Deployment can be rolled without a gap, and the patch that rolls it.

use serde_json::{Value, json};

/// On the pod template: the uid of the pod that the last restart was to replace.
const RESTART_ANNOTATION: &str = "plimsoll.dev/restarted-for";

/// `None` if a restart that replaces `pod` was made already. The error completes "the Deployment".
pub fn patch(deployment: &Value, pod: &Value) -> Result<Option<Value>, &'static str> {
    let spec = &deployment["spec"];
    // Pods inherit the annotation, so one that differs from the template is of an older revision.
    let last_restart =
        |object: &Value| object["metadata"]["annotations"][RESTART_ANNOTATION].clone();
    if last_restart(&spec["template"]) != last_restart(pod) {
        return Ok(None);
    }
    let replicas = spec["replicas"].as_u64().unwrap_or(1);
    let hundredths = |key: &str| match &spec["strategy"]["rollingUpdate"][key] {
        Value::String(share) => share.strip_suffix('%')?.parse::<u64>().ok()?.checked_mul(replicas),
        count => count.as_u64()?.checked_mul(100),
    };
    if spec["paused"] == true {
        return Err("is paused");
    }
    // The controller rounds the surge up and the unavailable down.
    if hundredths("maxSurge").is_none_or(|surge| surge == 0) {
        return Err("does not surge");
    }
    if hundredths("maxUnavailable").is_none_or(|unavailable| unavailable >= 100) {
        return Err("would stop a pod before its successor is ready");
    }
    Ok(Some(json!({
        "metadata": {"resourceVersion": deployment["metadata"]["resourceVersion"]},
        "spec": {"template": {"metadata": {"annotations": {RESTART_ANNOTATION: pod["metadata"]["uid"]}}}},
    })))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_strategy_without_a_gap_is_rolled() {
        let rolling = |surge: Value, unavailable: Value| json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
        for (replicas, strategy, rolled) in [
            (1, rolling(json!("25%"), json!("25%")), true),
            (3, rolling(json!("25%"), json!("25%")), true),
            (4, rolling(json!("25%"), json!("25%")), false),
            (9, rolling(json!(1), json!(0)), true),
            (1, rolling(json!(1), json!(1)), false),
            (1, rolling(json!(0), json!("25%")), false),
            (1, json!({"type": "Recreate"}), false),
        ] {
            let deployment = json!({"spec": {"replicas": replicas, "strategy": strategy}});
            let patch = patch(&deployment, &json!({"metadata": {"uid": "u"}}));
            assert_eq!(matches!(patch, Ok(Some(_))), rolled, "{deployment}");
        }
    }
}
