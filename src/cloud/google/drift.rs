//! Which instance templates a group launches, and whether Google is replacing the other instances.

use std::collections::BTreeSet;

use plimsoll_model::{GroupStatus, MachineState, Text};

use super::{
    Google,
    mig::{Mig, MigId},
    pool::NodePool,
};
use crate::{common::last_segment, support::withhold_drift};

/// A template's name. Its link may have the project's name in one reply and its number in another.
pub fn revision_of(template_link: &str) -> Text {
    last_segment(template_link).into()
}

impl Mig {
    /// `versions` wins over `instanceTemplate`, and has two templates during a canary.
    fn launches(&self) -> Vec<Text> {
        let versions = self.versions.iter().map(|version| &version.instance_template);
        let links = versions.chain(self.versions.is_empty().then_some(&self.instance_template));
        let names: BTreeSet<_> = links.map(|link| revision_of(link)).collect();
        if names.contains("") { vec![] } else { names.into_iter().collect() }
    }
}

impl Google {
    pub(super) fn note_drift(
        &self,
        status: &mut GroupStatus,
        id: &MigId,
        mig: &Mig,
        pool: Option<&NodePool>,
    ) {
        status.group.launches = mig.launches();
        // The group was read before its instances, and may have got a new template in between.
        withhold_drift(status, |machine| machine.state != MachineState::Running);
        let GroupStatus { group, machines, .. } = status;
        let has_drift = machines.iter().any(|machine| group.is_drifted(machine));
        let is_behind = has_drift || mig.status.version_target.is_reached == Some(false);
        if mig.update_policy.kind == "PROACTIVE" && is_behind {
            group.rolled_by = Some("a proactive update of its instance group".into());
        }
        let Some(pool) = pool else { return };
        if pool.is_upgrading() || pool.is_retiring(id) {
            group.rolled_by = Some(format!("an update of GKE node pool {}", pool.name).into());
        }
        // An upgrade changes the template, and what is cached of the pool may be from before it.
        let before = self.pool_launches.lock().insert(id.clone(), group.launches.clone());
        if before.is_some_and(|before| before != group.launches) {
            self.cluster.outdate();
            withhold_drift(status, |_| true);
        }
    }
}
