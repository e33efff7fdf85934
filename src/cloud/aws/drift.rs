//! Which instances are no longer what their group launches, and whether AWS is replacing them.

use std::collections::BTreeSet;

use aws_sdk_autoscaling::types::{Instance, InstanceRefreshStatus};
use plimsoll_model::{GroupStatus, Text};

use super::{
    Aws,
    asg::{Asg, Member},
    launch::Source,
};
use crate::{
    common::revision,
    support::{CallError, withhold_drift},
};

/// The launch template version or the launch configuration that an instance came from.
pub fn source_of(instance: &Instance) -> Option<String> {
    let Some(template) = instance.launch_template() else {
        return instance.launch_configuration_name.clone();
    };
    // An alias would not say which version it stood for at the launch.
    let version: u64 = template.version()?.parse().ok()?;
    Some(format!("{}:{version}", template.launch_template_id()?))
}

impl Asg {
    /// Whether a mixed instances policy names each type that it may launch.
    fn names_its_types(&self) -> bool {
        let overrides = self.overrides();
        !overrides.is_empty() && overrides.iter().all(|one| one.instance_type().is_some())
    }

    pub fn revision_of(&self, member: &Member) -> Text {
        match (&member.source, &member.instance_type) {
            (Some(source), _) if !self.names_its_types() => source.into(),
            (Some(source), Some(kind)) => format!("{source} {kind}").into(),
            _ => Text::default(),
        }
    }

    /// Each source that it launches from, with the instance type if that is part of the revision.
    fn choices(&self) -> Option<Vec<(Source, Option<&str>)>> {
        if self.overrides().is_empty() {
            return Some(vec![(self.source()?, None)]);
        }
        let choices = self.overrides().iter().map(|one| {
            let own = one.launch_template_specification();
            let source = own.map_or_else(|| self.source(), Source::of_template)?;
            Some((source, one.instance_type().filter(|_| self.names_its_types())))
        });
        choices.collect()
    }
}

fn has_drift(status: &GroupStatus) -> bool {
    status.machines.iter().any(|machine| status.group.is_drifted(machine))
}

impl Aws {
    /// Fills in `launches` and `rolled_by`. If either cannot be read, no instance has drifted.
    pub(super) async fn note_drift(&self, asg: &Asg, status: &mut GroupStatus) {
        // A warm pool hands out instances of whichever version they were prepared from.
        if asg.raw.warm_pool_configuration().is_some() {
            return;
        }
        if let Err(error) = self.read_drift(asg, status).await {
            // A launch template that cannot be read has had its own warning.
            if !error.is_transient() && has_drift(status) {
                self.warn_of(asg, "whether AWS is replacing its drifted instances", &error);
            }
            withhold_drift(status, |_| true);
        }
    }

    async fn read_drift(&self, asg: &Asg, status: &mut GroupStatus) -> Result<(), CallError> {
        status.group.launches = self.launches(asg, None).await?;
        if !has_drift(status) {
            return Ok(());
        }
        // An instance may be newer than what is cached of `$Latest`, `$Default` or a refresh. So
        // answers that decide against one are kept only while the group has the same instances.
        let members: Vec<_> = asg.members.iter().map(|one| &one.instance).collect();
        let moment = |status: &GroupStatus| revision(&(&members, &status.group.launches));
        let confirmed = self.launches(asg, Some(&moment(status))).await?;
        if confirmed != status.group.launches {
            self.recipes.clear();
            status.group.launches = confirmed;
        }
        // Cluster Autoscaler's role has no right to read refreshes, and only a roll needs them.
        if has_drift(status) && self.settings().policy.node_lifecycle.replace_drifted {
            let key = (asg.name.clone(), moment(status));
            status.group.rolled_by = self.rolls.get(&key, self.read_roll(asg)).await?;
        }
        Ok(())
    }

    /// With a `moment`, aliases are as they stood after it was first given.
    async fn launches(&self, asg: &Asg, moment: Option<&Text>) -> Result<Vec<Text>, CallError> {
        let mut launches = BTreeSet::new();
        for (source, instance_type) in asg.choices().unwrap_or_default() {
            let read = self.read_recipe(&source);
            let identity = match (source.fixed_identity(), moment) {
                (Some(identity), _) => identity,
                (None, None) => self.recipes.get(&source, read).await?.identity,
                (None, Some(moment)) => {
                    self.aliases.get(&(source.clone(), moment.clone()), read).await?.identity
                }
            };
            launches.insert(match instance_type {
                Some(kind) => format!("{identity} {kind}"),
                None => identity,
            });
        }
        Ok(launches.into_iter().map(Text::from).collect())
    }

    async fn read_roll(&self, asg: &Asg) -> Result<Option<Text>, CallError> {
        use InstanceRefreshStatus::*;
        if let Some((cluster, name)) = asg.nodegroup() {
            let is_updating = self.clients.eks.describe(cluster, name).await?.is_updating();
            return Ok(is_updating.then(|| format!("an update of EKS node group {name}").into()));
        }
        const ACTION: &str = "DescribeInstanceRefreshes";
        // They are listed from the newest, and a group has one at a time.
        let request = self.clients.scaling.describe_instance_refreshes();
        let request = request.auto_scaling_group_name(&asg.name).max_records(10);
        let reply = self.read(ACTION, || request.clone().send()).await?;
        let malformed = || super::errors::of_reply(ACTION, 200, None, None);
        let mut refreshes = reply.instance_refreshes.ok_or_else(malformed)?.into_iter();
        let open = refreshes.find(|refresh| {
            !matches!(
                refresh.status(),
                Some(Successful | Failed | Cancelled | RollbackSuccessful | RollbackFailed)
            )
        });
        let id = open.map(|refresh| refresh.instance_refresh_id.unwrap_or_default());
        Ok(id.map(|id| format!("instance refresh {id}").into()))
    }
}
