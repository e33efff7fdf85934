//! Notices when something keeps putting the replicas back, as GitOps tools and ClusterClass do.

use std::{collections::BTreeMap, time::Duration};

use kube::{ResourceExt, api::DynamicObject};
use plimsoll_model::GroupId;
use tokio::time::Instant;

use super::inventory::Scalable;
use crate::CloudError;

/// Longer than the longest backoff by default, so that a tool that is still at it is known.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);
/// One reset may be a person's correction.
const RESETS_TOLERATED: u32 = 1;

#[derive(Default)]
pub struct Resets(BTreeMap<GroupId, History>);

struct History {
    /// What our writes left the replicas at, until the next order has been checked against it.
    left_at: Option<u32>,
    resets: u32,
    ordered: Instant,
}

impl Resets {
    pub fn note_order(&mut self, id: &GroupId, to: u32) {
        let resets = self.0.get(id).map_or(0, |history| history.resets);
        self.0.insert(id.clone(), History { left_at: Some(to), resets, ordered: Instant::now() });
    }

    pub fn note_lowering(&mut self, id: &GroupId, to: u32) {
        if let Some(history) = self.0.get_mut(id) {
            history.left_at = history.left_at.map(|left_at| left_at.min(to));
        }
    }

    /// Refuses one order after each further reset, which makes the caller back off.
    pub fn check_order(&mut self, group: &Scalable, replicas: u32) -> Result<(), CloudError> {
        self.0.retain(|_, history| history.ordered.elapsed() < REMEMBERED_FOR);
        let id = group.id();
        let Some(history) = self.0.get_mut(&id) else { return Ok(()) };
        let Some(left_at) = history.left_at.take() else { return Ok(()) };
        history.resets = if replicas < left_at { history.resets + 1 } else { 0 };
        if history.resets <= RESETS_TOLERATED {
            return Ok(());
        }
        let who = manager_of_replicas(&group.object).unwrap_or("something");
        Err(CloudError::misconfigured(format!(
            "{who} has again set the replicas of {id} back, from {left_at} to {replicas}: leave \
             spec.replicas out of Git and out of the Cluster's topology"
        )))
    }
}

fn manager_of_replicas(object: &DynamicObject) -> Option<&str> {
    let entry = object.managed_fields().iter().find(|entry| {
        entry.fields_v1.as_ref().is_some_and(|fields| fields.0["f:spec"]["f:replicas"].is_object())
    });
    entry?.manager.as_deref()
}
