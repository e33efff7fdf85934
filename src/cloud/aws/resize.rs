//! The writes that change a group's size.

use std::time::Duration;

use plimsoll_model::GroupId;
use tokio::time::{Instant, sleep};

use super::{
    Aws,
    asg::{Asg, instance_of},
};
use crate::{CloudError, Victim, check_resize, support::CallError};

impl Aws {
    async fn fresh(&self, group: &GroupId) -> Result<Asg, CloudError> {
        let asg = self.find(group).await.map_err(CallError::of_read)?;
        let asg = asg.ok_or_else(|| CloudError::Conflict(format!("{group} is gone")))?;
        if asg.is_weighted() {
            return Err(CloudError::misconfigured(format!(
                "{group}: {}",
                super::observe::WEIGHTED
            )));
        }
        Ok(asg)
    }

    async fn set_desired(&self, group: &GroupId, size: u32) -> Result<(), CloudError> {
        let request = (self.clients.scaling.set_desired_capacity())
            .auto_scaling_group_name(&**group)
            .desired_capacity(i32::try_from(size).unwrap_or(i32::MAX))
            .honor_cooldown(false);
        let reply = self.once("SetDesiredCapacity", request.send()).await;
        reply.map(drop).map_err(CallError::of_write)
    }

    pub(super) async fn raise(
        &self,
        group: &GroupId,
        from: u32,
        to: u32,
    ) -> Result<(), CloudError> {
        let asg = self.fresh(group).await?;
        if !check_resize(group, asg.target(), from, to)? {
            return Ok(());
        }
        if asg.has_suspended("Launch") {
            return Err(CloudError::misconfigured(format!(
                "{group} has its Launch process suspended"
            )));
        }
        self.set_desired(group, to.saturating_sub(asg.held_count())).await
    }

    /// AWS has no conditional resize. If an instance arrives between our read and our write, it
    /// terminates one of its choice, so those in service are protected from scale-in meanwhile.
    pub(super) async fn lower(
        &self,
        group: &GroupId,
        from: u32,
        to: u32,
    ) -> Result<(), CloudError> {
        let Some(asg) = self.ready_to_lower(group, from, to).await? else { return Ok(()) };
        let exposed = asg.live().filter(|member| !member.protected);
        let exposed: Vec<_> = exposed.map(|member| member.instance.clone()).collect();

        let lowered = async {
            self.protect(group, &exposed, true).await.map_err(|error| self.unprotected(error))?;
            let Some(asg) = self.ready_to_lower(group, from, to).await? else { return Ok(()) };
            let mut others = asg.live().filter(|member| !exposed.contains(&member.instance));
            if others.any(|member| !member.protected) {
                return Err(CloudError::Conflict(format!("{group} has a new instance")));
            }
            self.set_desired(group, to.saturating_sub(asg.held_count())).await
        };
        let result = lowered.await;
        if !exposed.is_empty() {
            let may_shrink = matches!(result, Ok(()) | Err(CloudError::Unknown(_)));
            self.lift_protection(group, &exposed, may_shrink.then_some(to)).await;
        }
        result
    }

    /// The group, unless it has been lowered already.
    async fn ready_to_lower(
        &self,
        group: &GroupId,
        from: u32,
        to: u32,
    ) -> Result<Option<Asg>, CloudError> {
        let asg = self.fresh(group).await?;
        if !check_resize(group, asg.target(), from, to)? {
            return Ok(None);
        }
        if self.may_exceed(&asg, to).await.map_err(CallError::of_read)? {
            let message = format!("{group} has, or is launching, more than {to} instances");
            return Err(CloudError::Conflict(message));
        }
        // A lifecycle hook can hold an instance pending while its node already has work.
        if asg.live().any(|member| !member.in_service && !member.protected) {
            return Err(CloudError::Conflict(format!("{group} has instances not yet in service")));
        }
        Ok(Some(asg))
    }

    async fn may_exceed(&self, asg: &Asg, size: u32) -> Result<bool, CallError> {
        Ok(asg.live_count() + asg.held_count() > size || self.is_launching(asg).await?)
    }

    fn unprotected(&self, error: CallError) -> CloudError {
        const DENIED: &str = "without autoscaling:SetInstanceProtection, an order that failed is \
            not withdrawn from a group that has instances, because AWS might terminate a busy one";
        if matches!(error, CallError::Denied(_)) {
            self.warnings.once(DENIED);
            return CloudError::misconfigured(DENIED);
        }
        // Whatever became of the protection, the group's size is unchanged.
        error.of_read()
    }

    async fn protect(&self, group: &GroupId, ids: &[String], on: bool) -> Result<(), CallError> {
        for ids in ids.chunks(50) {
            let request = (self.clients.scaling.set_instance_protection())
                .auto_scaling_group_name(&**group)
                .set_instance_ids(Some(ids.into()))
                .protected_from_scale_in(on);
            self.read("SetInstanceProtection", || request.clone().send()).await?;
        }
        Ok(())
    }

    /// Waits until AWS has no more instances than `size` to choose a victim from.
    async fn lift_protection(&self, group: &GroupId, ids: &[String], size: Option<u32>) {
        const PATIENCE: Duration = Duration::from_secs(60);
        let deadline = Instant::now() + PATIENCE;
        let lifted = async {
            while let Some(asg) = self.find(group).await? {
                if let Some(size) = size
                    && self.may_exceed(&asg, size).await?
                {
                    if Instant::now() > deadline {
                        return Err(CallError::TimedOut("the group is still too large".into()));
                    }
                    sleep(Duration::from_secs(2)).await;
                    continue;
                }
                let held = asg.live().filter(|one| one.protected && ids.contains(&one.instance));
                let held: Vec<_> = held.map(|member| member.instance.clone()).collect();
                return self.protect(group, &held, false).await;
            }
            Ok(())
        };
        if let Err(error) = lifted.await {
            let instances = ids.join(" ");
            tracing::warn!(%group, %error, instances, "instances stay protected from scale-in");
        }
    }

    pub(super) async fn terminate(
        &self,
        group: &GroupId,
        victims: &[Victim],
    ) -> Result<(), CloudError> {
        const ACTION: &str = "TerminateInstanceInAutoScalingGroup";
        let asg = self.fresh(group).await?;
        let named = |id: &str| victims.iter().any(|one| instance_of(&one.machine) == Some(id));
        let to_remove = asg.live().map(|member| member.instance.as_str());
        let to_remove: Vec<_> =
            to_remove.filter(|id| named(id) && !self.terminated.contains(id)).collect();
        for (done, instance) in to_remove.into_iter().enumerate() {
            let request = (self.clients.scaling.terminate_instance_in_auto_scaling_group())
                .instance_id(instance)
                .should_decrement_desired_capacity(true);
            let send = || async {
                let reply = self.once(ACTION, request.clone().send()).await;
                reply.map(drop).map_err(CallError::of_write)
            };
            match self.clients.attempts.write(send).await {
                Ok(()) => self.terminated.insert(group, instance),
                Err(error) if done == 0 => return Err(error),
                Err(error) => {
                    return Err(CloudError::Unknown(format!("after {done} terminations: {error}")));
                }
            }
        }
        // These have left the desired capacity already.
        for member in asg.members.iter().filter(|one| one.is_held && named(&one.instance)) {
            self.terminated.insert(group, &member.instance);
            for hook in self.hooks.on(&member.instance) {
                // Its message comes again, and the hook is then tried once more.
                if let Err(error) = self.complete(&hook).await {
                    tracing::debug!(%error, "cannot complete a lifecycle hook yet");
                }
            }
        }
        Ok(())
    }
}
