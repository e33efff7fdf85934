//! Interruption notices, from EventBridge events in an SQS queue.

use std::{collections::BTreeMap, time::Duration};

use aws_sdk_sqs::types::{DeleteMessageBatchRequestEntry, Message, MessageSystemAttributeName};
use plimsoll_model::{MachineId, Notice, NoticeKind, Observation};
use serde::Deserialize;

use super::{Aws, asg::instance_of, errors};
use crate::{Notices, support::CallError};

pub const LONG_POLL: Duration = Duration::from_secs(20);
/// The most messages that one request may receive or delete.
const BATCH: usize = 10;
/// A notice about an instance that we have not seen is left to come again, this many times in all.
const DELIVERIES_MAX: u32 = 3;
const DELIVERIES: MessageSystemAttributeName = MessageSystemAttributeName::ApproximateReceiveCount;

/// By instance id. `None` until the first look at the cloud.
pub type Known = Option<BTreeMap<String, MachineId>>;

pub fn known(seen: &Observation) -> Known {
    let machines = seen.groups.iter().flat_map(|status| &status.machines);
    Some(machines.filter_map(|one| Some((instance_of(&one.id)?.into(), one.id.clone()))).collect())
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "detail-type")]
    kind: String,
    detail: Detail,
}

#[derive(Deserialize)]
struct Detail {
    #[serde(rename = "instance-id", alias = "EC2InstanceId")]
    instance: String,
    state: Option<String>,
}

/// The instance and the warning, if the message is one.
fn parse(body: &str) -> Option<(String, NoticeKind)> {
    let Event { kind, detail } = serde_json::from_str(body).ok()?;
    let kind = match (kind.as_str(), detail.state.as_deref()) {
        ("EC2 Instance Rebalance Recommendation", _) => NoticeKind::Rebalance,
        (
            "EC2 Spot Instance Interruption Warning" | "EC2 Instance-terminate Lifecycle Action",
            _,
        )
        | (
            "EC2 Instance State-change Notification",
            Some("stopping" | "stopped" | "shutting-down" | "terminated"),
        ) => NoticeKind::Interruption,
        _ => return None,
    };
    Some((detail.instance, kind))
}

impl Aws {
    pub(super) async fn receive(&self, queue: &str) -> Result<Notices, CallError> {
        // The sender is our own, so this ends only with a look.
        let _ = self.known.subscribe().wait_for(Option::is_some).await;
        let request = (self.clients.sqs.receive_message())
            .queue_url(queue)
            .max_number_of_messages(BATCH as i32)
            .wait_time_seconds(LONG_POLL.as_secs() as i32)
            .message_system_attribute_names(DELIVERIES);
        loop {
            let mut batch = Notices::default();
            match self.read("ReceiveMessage", || request.clone().send()).await {
                Ok(reply) => reply.messages().iter().for_each(|one| self.sort(one, &mut batch)),
                Err(CallError::Denied(_)) => {
                    self.warnings.once("without sqs:ReceiveMessage, interruptions go unnoticed");
                    tokio::time::sleep(Duration::from_secs(60)).await;
                }
                Err(error) => return Err(error),
            }
            if !batch.receipts.is_empty() {
                return Ok(batch);
            }
            // A queue that answers at once with nothing must not make us spin.
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    fn sort(&self, message: &Message, batch: &mut Notices) {
        // Our own terminations are announced too, and are no interruptions.
        let warning =
            message.body().and_then(parse).filter(|(id, _)| !self.terminated.contains(id));
        if let Some((instance, kind)) = warning {
            let machine = self.known.borrow().as_ref().and_then(|all| all.get(&instance).cloned());
            let deliveries =
                message.attributes().and_then(|all| all.get(&DELIVERIES)?.parse().ok());
            match machine {
                Some(machine) => batch.notices.push(Notice { machine, kind }),
                None if deliveries.is_some_and(|count: u32| count < DELIVERIES_MAX) => return,
                None => {}
            }
        }
        batch.receipts.extend(message.receipt_handle.clone());
    }

    pub(super) async fn discard(&self, queue: &str, receipts: &[String]) -> Result<(), CallError> {
        const ACTION: &str = "DeleteMessageBatch";
        for receipts in receipts.chunks(BATCH) {
            let mut request = self.clients.sqs.delete_message_batch().queue_url(queue);
            for (index, receipt) in receipts.iter().enumerate() {
                let entry = DeleteMessageBatchRequestEntry::builder().id(index.to_string());
                let entry = entry.receipt_handle(receipt).build();
                request = request.entries(entry.map_err(|e| CallError::invalid(e.to_string()))?);
            }
            match self.read(ACTION, || request.clone().send()).await {
                Ok(reply) => {
                    if let Some(failed) = reply.failed().first() {
                        let code = Some(failed.code());
                        return Err(errors::of_reply(ACTION, 400, code, failed.message()));
                    }
                }
                Err(CallError::Denied(_)) => {
                    self.warnings.once("without sqs:DeleteMessage, the queue is never emptied");
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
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
            assert_eq!(parse(&body), expected.map(|kind| ("i-1".into(), kind)), "{body}");
        }
    }
}
