//! The writes that change a group's size.

use plimsoll_model::{GroupId, MachineState};

use super::{
    Google, Mode,
    mig::{Mig, MigId, instance_of},
    pool::NodePool,
};
use crate::{CloudError, Victim, check_resize, support::CallError};

/// The most instances that one request may name.
const BATCH: usize = 1000;

/// A group that is ours to change, as just read.
struct Fresh {
    id: MigId,
    mig: Mig,
    pool: Option<NodePool>,
}

impl Google {
    async fn fresh(&self, group: &GroupId) -> Result<Fresh, CloudError> {
        let not_ours = || CloudError::Conflict(format!("{group} is gone, or not ours to scale"));
        let id = MigId::parse(group).ok_or_else(not_ours)?;
        let pool = match &self.mode {
            Mode::Gce(rules) => rules.bounds(&id).map(|_| None),
            Mode::Gke(gke) => {
                let cluster = gke.read(&self.api).await.map_err(CallError::of_read)?;
                let mut pools = self.pools(gke, &cluster).into_iter().map(|(pool, _)| pool);
                pools.find(|pool| pool.groups().any(|own| own == id)).cloned().map(Some)
            }
        };
        let pool = pool.ok_or_else(not_ours)?;
        match id.get(&self.api).await {
            Ok(mig) if mig.status.autoscaler.is_none() => Ok(Fresh { id, mig, pool }),
            Ok(_) | Err(CallError::Missing(_)) => Err(not_ours()),
            Err(error) => Err(error.of_read()),
        }
    }

    pub(super) async fn raise(
        &self,
        group: &GroupId,
        from: u32,
        to: u32,
    ) -> Result<(), CloudError> {
        let Fresh { id, mig, pool } = self.fresh(group).await?;
        if !check_resize(group, mig.target_size, from, to)? {
            return Ok(());
        }
        if pool.is_some_and(|pool| pool.is_retiring(&id)) {
            let message = format!("an upgrade is emptying {}", id.name);
            return Err(CloudError::misconfigured(message));
        }
        let members = id.members(&self.api, &mig).await.map_err(CallError::of_read)?;
        let names =
            self.orders.names(&id, &mig, &members.machines, to.saturating_sub(from) as usize);
        let result = in_batches(&names, |batch| id.create_instances(&self.api, batch)).await;
        if !matches!(result, Err(CloudError::Unknown(_))) {
            self.orders.close(&id);
        }
        result
    }

    /// Google names even the instances that it cannot create, so they can all go by name. A bare
    /// shrink lets it pick the victim, and is made only of a group that has no instance at all.
    pub(super) async fn lower(
        &self,
        group: &GroupId,
        from: u32,
        to: u32,
    ) -> Result<(), CloudError> {
        let Fresh { id, mig, .. } = self.fresh(group).await?;
        if !check_resize(group, mig.target_size, from, to)? {
            return Ok(());
        }
        let machines = id.members(&self.api, &mig).await.map_err(CallError::of_read)?.machines;
        if mig.instance_count() > 0 || !machines.is_empty() {
            return Err(CloudError::Conflict(format!(
                "{} has instances, which go by name",
                id.name
            )));
        }
        id.resize(&self.api, to).await
    }

    pub(super) async fn shrink(
        &self,
        group: &GroupId,
        victims: &[Victim],
    ) -> Result<(), CloudError> {
        let Fresh { id, mig, pool } = self.fresh(group).await?;
        let mut to_remove = id.members(&self.api, &mig).await.map_err(CallError::of_read)?.machines;
        to_remove.retain(|machine| {
            let is_named =
                |victim: &Victim| instance_of(&victim.machine) == instance_of(&machine.id);
            machine.state != MachineState::Deleting && victims.iter().any(is_named)
        });
        let has_server = to_remove.iter().any(|one| !matches!(one.state, MachineState::Failed(_)));
        if has_server && pool.is_some_and(|pool| pool.is_upgrading()) {
            return Err(CloudError::Conflict(format!(
                "GKE has begun to update the pool of {}",
                id.name
            )));
        }
        in_batches(&to_remove, |batch| id.delete_instances(&self.api, batch)).await
    }
}

async fn in_batches<'a, T, F>(all: &'a [T], write: impl Fn(&'a [T]) -> F) -> Result<(), CloudError>
where
    F: Future<Output = Result<(), CloudError>>,
{
    for (done, batch) in all.chunks(BATCH).enumerate() {
        write(batch).await.map_err(|error| match done {
            0 => error,
            _ => CloudError::Unknown(format!("after {} instances: {error}", done * BATCH)),
        })?;
    }
    Ok(())
}
