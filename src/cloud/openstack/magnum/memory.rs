//! What the provider keeps between calls. It is safe to lose all of it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use plimsoll_model::Node;
use tokio::time::Instant;

use super::{api::NodeGroup, members::Member};

/// Longer than the reads of one look are apart, so that a race between them is not a failure.
const STARVED_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Memory {
    /// As of the last look.
    pub nodes: Vec<Arc<Node>>,
    pub offers_catalog: bool,
    /// The size of a boot volume where no driver setting gives one, as a node has shown it.
    pub default_volume_gib: u32,
    /// By group UUID: the size last asked for, and the handles of the members that it leaves out.
    resizes: BTreeMap<String, (u32, Vec<String>)>,
    starved: BTreeMap<String, (u32, Instant)>,
}

impl Memory {
    pub fn note_resize(&mut self, group: &NodeGroup, size: u32, leaving: &[&Member]) {
        let handles = leaving.iter().map(|member| member.handle.clone()).collect();
        self.resizes.insert(group.summary.uuid.clone(), (size, handles));
    }

    /// A removed member stays listed for a while. It is leaving unless Magnum undid the resize.
    pub fn mark_leaving(&self, group: &NodeGroup, members: &mut [Member]) {
        let Some((size, handles)) = self.resizes.get(&group.summary.uuid) else { return };
        if group.node_count <= *size {
            for member in members {
                member.is_leaving |= handles.contains(&member.handle);
            }
        }
    }

    /// Whether the group has lacked the quota for its present size for long enough to be sure.
    pub fn stays_starved(&mut self, group: &NodeGroup, is_starved: bool) -> bool {
        let before = self.starved.remove(&group.summary.uuid);
        if !is_starved {
            return false;
        }
        let now = (group.node_count, Instant::now());
        let (size, since) = before.filter(|(size, _)| *size == group.node_count).unwrap_or(now);
        self.starved.insert(group.summary.uuid.clone(), (size, since));
        since.elapsed() >= STARVED_AFTER
    }

    pub fn forget_all_but(&mut self, exists: impl Fn(&str) -> bool) {
        self.resizes.retain(|uuid, _| exists(uuid));
        self.starved.retain(|uuid, _| exists(uuid));
    }
}
