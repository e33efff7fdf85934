//! The groups that have failed a waiting pod.

use std::sync::Arc;

use plimsoll_event::FilterFailure;
use plimsoll_model::{GroupId, Labels, NodeName, ObjectKey, Seq, Timestamp};
use serde::{Deserialize, Serialize};

use crate::State;

/// A node was bought from the group for a pod, and the pod could not use it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ban {
    pub group: GroupId,
    pub node: NodeName,
    /// The node's labels at the time.
    pub labels: Labels,
    pub failure: FilterFailure,
    pub seq: Seq,
    pub until: Timestamp,
    /// How often the group has failed the pod, this time included.
    pub count: u32,
}

impl State {
    pub(crate) fn ban(&mut self, pods: &[ObjectKey], ban: Ban) {
        let ban = Arc::new(ban);
        for key in pods {
            if let Some(waiting) = self.cluster.unbound.get_mut(key) {
                waiting.bans.retain(|last| last.group != ban.group);
                waiting.bans.push(ban.clone());
            }
        }
    }
}
