//! An SQS queue whose messages come again at once, until they are deleted.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use testbed::objects::{items, text};

use crate::stub::Reply;

#[derive(Default)]
pub struct Queue {
    /// Each body and how often it was delivered, by receipt.
    pub messages: BTreeMap<String, (Value, u32)>,
    posted: u32,
}

/// What Auto Scaling says of an instance of `w` that a hook holds.
pub fn lifecycle_action(instance: &str, hook: &str) -> Value {
    json!({
        "LifecycleActionToken": "87654321-4321-4321-4321-210987654321",
        "AutoScalingGroupName": "w",
        "LifecycleHookName": hook,
        "EC2InstanceId": instance,
        "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
    })
}

impl Queue {
    pub fn post(&mut self, body: Value) {
        self.posted += 1;
        self.messages.insert(self.posted.to_string(), (body, 0));
    }

    pub fn announce_hook(&mut self, instance: &str, hook: &str) {
        let detail = lifecycle_action(instance, hook);
        self.post(
            json!({"detail-type": "EC2 Instance-terminate Lifecycle Action", "detail": detail}),
        );
    }

    pub fn answer(&mut self, target: &str, body: &str) -> Reply {
        let reply = match target {
            "AmazonSQS.ReceiveMessage" => {
                let messages = self.messages.iter_mut().map(|(receipt, (body, deliveries))| {
                    *deliveries += 1;
                    let attributes = json!({"ApproximateReceiveCount": deliveries.to_string()});
                    json!({"ReceiptHandle": receipt, "Body": body.to_string(), "Attributes": attributes})
                });
                json!({"Messages": messages.collect::<Vec<_>>()})
            }
            "AmazonSQS.DeleteMessageBatch" => {
                let request: Value = serde_json::from_str(body).unwrap();
                let deleted = items(&request["Entries"]).iter().map(|entry| {
                    self.messages.remove(text(&entry["ReceiptHandle"]));
                    json!({"Id": entry["Id"]})
                });
                json!({"Successful": deleted.collect::<Vec<_>>(), "Failed": []})
            }
            other => panic!("unexpected action {other}"),
        };
        (200, reply.to_string())
    }
}
