//! The messages that warn of an instance's end.

use jiff::Timestamp;
use plimsoll_model::NoticeKind;
use serde_json::Value;

use super::hooks::Hook;

#[derive(Debug, PartialEq)]
pub struct Warning {
    pub instance: String,
    pub kind: NoticeKind,
    pub hook: Option<Hook>,
    /// When it stopped, which is no news if it has been started since.
    pub stopped: Option<Timestamp>,
}

/// Reads an EventBridge event or a hook's own notification, either of them perhaps sent on by SNS.
pub fn parse(body: &str) -> Option<Warning> {
    let mut event: Value = serde_json::from_str(body).ok()?;
    if event["Type"] == "Notification" {
        event = serde_json::from_str(event["Message"].as_str()?).ok()?;
    }
    let detail = event.get("detail").unwrap_or(&event);
    let text = |key: &str| detail[key].as_str().map(String::from);
    let instance = text("instance-id").or_else(|| text("EC2InstanceId"))?;
    let mut warning =
        Warning { instance, kind: NoticeKind::Interruption, hook: None, stopped: None };
    let is_terminating = detail["LifecycleTransition"] == "autoscaling:EC2_INSTANCE_TERMINATING";
    match (event["detail-type"].as_str(), detail["state"].as_str()) {
        (Some("EC2 Instance Rebalance Recommendation"), _) => warning.kind = NoticeKind::Rebalance,
        (Some("EC2 Spot Instance Interruption Warning"), _) => {}
        (
            Some("EC2 Instance State-change Notification"),
            Some("stopping" | "stopped" | "shutting-down" | "terminated"),
        ) => warning.stopped = event["time"].as_str().and_then(|time| time.parse().ok()),
        (kind, _) if is_terminating || kind == Some("EC2 Instance-terminate Lifecycle Action") => {
            let names = text("AutoScalingGroupName").zip(text("LifecycleHookName"));
            warning.hook =
                names.map(|(group, name)| Hook { instance: warning.instance.clone(), group, name });
        }
        _ => return None,
    }
    Some(warning)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_warnings_become_notices() {
        use NoticeKind::*;
        let change = "EC2 Instance State-change Notification";
        for (kind, detail, expected) in [
            (
                "EC2 Spot Instance Interruption Warning",
                json!({"instance-id": "i-1"}),
                Some(Interruption),
            ),
            (
                "EC2 Instance Rebalance Recommendation",
                json!({"instance-id": "i-1"}),
                Some(Rebalance),
            ),
            (
                "EC2 Instance-terminate Lifecycle Action",
                json!({"EC2InstanceId": "i-1"}),
                Some(Interruption),
            ),
            (change, json!({"instance-id": "i-1", "state": "stopping"}), Some(Interruption)),
            (change, json!({"instance-id": "i-1", "state": "running"}), None),
            ("EC2 Spot Instance Interruption Warning", json!({"instance-id": 1}), None),
            ("AWS Health Event", json!({}), None),
        ] {
            let body = json!({"detail-type": kind, "detail": detail}).to_string();
            let found = parse(&body).map(|warning| (warning.instance, warning.kind));
            assert_eq!(found, expected.map(|kind| ("i-1".into(), kind)), "{body}");
        }
    }
}
