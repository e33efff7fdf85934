//! Lifecycle hooks that hold a terminating instance until we have drained its node.
//!
//! Only a hook whose message reaches our queue is ours to complete. Others may be waiting for
//! something else, such as the upload of logs.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Aws;
use crate::support::CallError;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hook {
    pub instance: String,
    pub group: String,
    pub name: String,
}

/// Each hook with the receipt of its message's last delivery, and when that was.
#[derive(Default)]
pub struct Hooks(Mutex<BTreeMap<Hook, (String, Instant)>>);

impl Hooks {
    /// The longest that AWS holds an instance.
    const REMEMBERED: Duration = Duration::from_secs(48 * 3600);

    /// Says whether the hook is new.
    pub fn insert(&self, hook: Hook, receipt: &str) -> bool {
        let mut hooks = self.0.lock();
        hooks.retain(|_, (_, at)| at.elapsed() < Self::REMEMBERED);
        hooks.insert(hook, (receipt.into(), Instant::now())).is_none()
    }

    pub fn on(&self, instance: &str) -> Vec<Hook> {
        self.0.lock().keys().filter(|hook| hook.instance == instance).cloned().collect()
    }

    /// Forgets and returns the hooks that came with these receipts.
    pub fn take(&self, receipts: &[String]) -> Vec<Hook> {
        let mut hooks = self.0.lock();
        let taken = hooks.extract_if(.., |_, (receipt, _)| receipts.contains(receipt));
        taken.map(|(hook, _)| hook).collect()
    }
}

impl Aws {
    /// Lets the termination go on. A hook that we may not complete ends with its timeout.
    pub(super) async fn complete(&self, hook: &Hook) -> Result<(), CallError> {
        let request = (self.clients.scaling.complete_lifecycle_action())
            .auto_scaling_group_name(&hook.group)
            .lifecycle_hook_name(&hook.name)
            .instance_id(&hook.instance)
            .lifecycle_action_result("CONTINUE");
        match self.read("CompleteLifecycleAction", || request.clone().send()).await {
            Err(error) if error.is_transient() => return Err(error),
            Err(CallError::Denied(_)) => self.warnings.once(
                "without autoscaling:CompleteLifecycleAction, a drained instance is billed until \
                 its lifecycle hook times out",
            ),
            // AWS refuses to complete an action that has ended.
            _ => {}
        }
        Ok(())
    }
}
