//! Interruption notices, from the messages in an SQS queue.

use std::{collections::BTreeMap, time::Duration};

use aws_sdk_sqs::types::{DeleteMessageBatchRequestEntry, Message, MessageSystemAttributeName};
use jiff::Timestamp;
use plimsoll_model::{MachineId, Notice, Observation};

use super::{Aws, asg::instance_of, errors, messages::parse};
use crate::{Notices, support::CallError};

pub const LONG_POLL: Duration = Duration::from_secs(20);
/// The most messages that one request may receive or delete.
const BATCH: usize = 10;
/// A notice about an instance that we have not seen is left to come again, this many times in all.
const DELIVERIES_MAX: u32 = 3;
const DELIVERIES: MessageSystemAttributeName = MessageSystemAttributeName::ApproximateReceiveCount;
/// How long a hook's notice waits for the look that shows its instance as held.
const LOOK_PATIENCE: Duration = Duration::from_secs(5);

/// The groups' instances at the last look.
#[derive(Default)]
pub struct Known {
    /// `None` until the first look.
    at: Option<Timestamp>,
    /// By instance id, each with the time of the last look that did not show it.
    machines: BTreeMap<String, (MachineId, Option<Timestamp>)>,
}

impl Known {
    pub fn update(&mut self, seen: &Observation) {
        let machines = seen.groups.iter().flat_map(|status| &status.machines);
        let machines = machines.filter_map(|one| {
            let instance = instance_of(&one.id)?;
            let absent_at = self.machines.get(instance).map_or(self.at, |(_, at)| *at);
            Some((instance.into(), (one.id.clone(), absent_at)))
        });
        *self = Self { machines: machines.collect(), at: Some(Timestamp::now()) };
    }
}

impl Aws {
    pub(super) async fn receive(&self, queue: &str) -> Result<Notices, CallError> {
        // The sender is our own, so this ends only with a look.
        let _ = self.known.subscribe().wait_for(|known| known.at.is_some()).await;
        let request = (self.clients.sqs.receive_message())
            .queue_url(queue)
            .max_number_of_messages(BATCH as i32)
            .wait_time_seconds(LONG_POLL.as_secs() as i32)
            .message_system_attribute_names(DELIVERIES);
        loop {
            let mut batch = Notices::default();
            match self.read("ReceiveMessage", || request.clone().send()).await {
                Ok(reply) => {
                    let mut has_new_hook = false;
                    for message in reply.messages() {
                        has_new_hook |= self.sort(message, &mut batch);
                    }
                    if has_new_hook && !batch.notices.is_empty() {
                        self.await_look().await;
                    }
                }
                Err(CallError::Denied(_)) => {
                    self.warnings.once("without sqs:ReceiveMessage, interruptions go unnoticed");
                    tokio::time::sleep(Duration::from_secs(60)).await;
                }
                Err(error) => return Err(error),
            }
            if !(batch.receipts.is_empty() && batch.notices.is_empty()) {
                return Ok(batch);
            }
            // A queue that answers at once with nothing must not make us spin.
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// Without it, the core would buy a replacement that AWS is already launching.
    async fn await_look(&self) {
        let mut looks = self.known.subscribe();
        self.pacer.outdate();
        self.look_wanted.notify_one();
        let _ = tokio::time::timeout(LOOK_PATIENCE, looks.changed()).await;
    }

    /// Says whether the message tells of a hook that we did not know.
    fn sort(&self, message: &Message, batch: &mut Notices) -> bool {
        let Some(receipt) = message.receipt_handle() else { return false };
        let Some(warning) = message.body().and_then(parse) else {
            batch.receipts.push(receipt.into());
            return false;
        };
        // Our own terminations are announced too, and are no interruptions.
        let is_ours = self.terminated.contains(&warning.instance);
        let known = self.known.borrow().machines.get(&warning.instance).cloned();
        let hook = warning.hook.filter(|_| is_ours || known.is_some());
        let has_hook = hook.is_some();
        let is_new_hook = hook.is_some_and(|hook| self.hooks.insert(hook, receipt));
        let is_dealt_with = match known {
            _ if is_ours => true,
            Some((_, absent_at)) if warning.stopped.is_some() && warning.stopped < absent_at => {
                true
            }
            Some((machine, _)) => {
                batch.notices.push(Notice { machine, kind: warning.kind });
                // The queue is what remembers an open hook across a restart.
                !has_hook
            }
            None => {
                let deliveries =
                    message.attributes().and_then(|all| all.get(&DELIVERIES)?.parse().ok());
                deliveries.is_none_or(|count: u32| count >= DELIVERIES_MAX)
            }
        };
        batch.receipts.extend(is_dealt_with.then(|| receipt.into()));
        is_new_hook
    }

    /// Completes the hooks that these messages tell of, and deletes the messages.
    pub(super) async fn discard(&self, queue: &str, receipts: &[String]) -> Result<(), CallError> {
        const ACTION: &str = "DeleteMessageBatch";
        for hook in self.hooks.take(receipts) {
            self.complete(&hook).await?;
        }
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
