//! One Auto Scaling group, as just read.

use std::time::SystemTime;

use aws_sdk_autoscaling::types::{AutoScalingGroup, Filter, Instance};
use plimsoll_model::{MachineId, MachineState};

use super::{Aws, discovery::PAGE, drift::source_of, errors};
use crate::support::{CallError, Pages};

pub struct Asg {
    pub name: String,
    pub desired: u32,
    pub min: u32,
    pub max: u32,
    pub members: Vec<Member>,
    pub raw: AutoScalingGroup,
}

pub struct Member {
    pub instance: String,
    pub zone: String,
    /// Its launch template version or launch configuration, if AWS says which.
    pub source: Option<String>,
    pub instance_type: Option<String>,
    pub state: MachineState,
    pub in_service: bool,
    pub protected: bool,
    /// A lifecycle hook has paused its termination.
    is_waiting: bool,
    /// That hook waits for us to drain it.
    pub is_held: bool,
}

impl Member {
    /// `None` for an instance that the desired capacity does not count, such as one in standby.
    fn new(raw: &Instance) -> Option<Self> {
        const APART: [&str; 4] = ["Standby", "EnteringStandby", "Detach", "Warmed"];
        let stage = raw.lifecycle_state().map_or("", |stage| stage.as_str());
        let state = match stage {
            _ if APART.iter().any(|prefix| stage.starts_with(prefix)) => return None,
            _ if stage.starts_with("Pending") => MachineState::Creating,
            _ if stage.starts_with("Terminat") => MachineState::Deleting,
            // AWS adds states, and the safe guess is that the instance has work.
            _ => MachineState::Running,
        };
        Some(Self {
            instance: raw.instance_id()?.into(),
            zone: raw.availability_zone().unwrap_or_default().into(),
            source: source_of(raw),
            instance_type: raw.instance_type.clone(),
            state,
            in_service: stage == "InService",
            protected: raw.protected_from_scale_in() == Some(true),
            is_waiting: stage == "Terminating:Wait",
            is_held: false,
        })
    }

    pub fn machine(&self) -> MachineId {
        format!("aws:///{}/{}", self.zone, self.instance).into()
    }
}

/// The instance id in a provider id, which may have further segments.
pub fn instance_of(machine: &str) -> Option<&str> {
    machine.strip_prefix("aws://")?.split('/').find(|segment| segment.starts_with("i-"))
}

impl Asg {
    fn new(raw: AutoScalingGroup) -> Option<Self> {
        let count = |number: Option<i32>| u32::try_from(number?).ok();
        let mut members: Vec<_> = raw.instances().iter().filter_map(Member::new).collect();
        members.sort_by(|a, b| a.instance.cmp(&b.instance));
        Some(Self {
            name: raw.auto_scaling_group_name.clone()?,
            desired: count(raw.desired_capacity)?,
            min: count(raw.min_size)?,
            max: count(raw.max_size)?,
            members,
            raw,
        })
    }

    /// The members that are not on their way out.
    pub fn live(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.state != MachineState::Deleting)
    }

    pub fn live_count(&self) -> u32 {
        self.live().count() as u32
    }

    pub fn held_count(&self) -> u32 {
        self.members.iter().filter(|member| member.is_held).count() as u32
    }

    /// The core drains only machines that count towards the target, so the held ones are added to
    /// it. AWS's replacement for one then shows as a machine on its way.
    pub fn target(&self) -> u32 {
        self.desired.saturating_add(self.held_count())
    }

    pub fn tags(&self) -> impl Iterator<Item = (&str, &str)> {
        self.raw.tags().iter().filter_map(|tag| Some((tag.key()?, tag.value().unwrap_or_default())))
    }

    pub fn tag(&self, key: &str) -> Option<&str> {
        self.tags().find(|(own, _)| *own == key).map(|(_, value)| value)
    }

    pub fn zones(&self) -> Vec<String> {
        let mut zones = self.raw.availability_zones().to_vec();
        zones.sort();
        zones
    }

    pub fn has_suspended(&self, process: &str) -> bool {
        self.raw.suspended_processes().iter().any(|one| one.process_name() == Some(process))
    }

    pub fn is_being_deleted(&self) -> bool {
        self.raw.status().is_some_and(|status| status.starts_with("Delete"))
    }

    /// Whether its desired capacity counts something other than instances.
    pub fn is_weighted(&self) -> bool {
        let template = self.raw.mixed_instances_policy().and_then(|mix| mix.launch_template());
        let mut overrides = template.iter().flat_map(|template| template.overrides());
        overrides.any(|one| one.weighted_capacity().is_some_and(|weight| weight != "1"))
            || self.raw.desired_capacity_type().is_some_and(|unit| unit != "units")
    }
}

impl Aws {
    pub(super) async fn describe(
        &self,
        names: Option<Vec<String>>,
        filters: Option<Vec<Filter>>,
    ) -> Result<Vec<Asg>, CallError> {
        const ACTION: &str = "DescribeAutoScalingGroups";
        let started = SystemTime::now();
        let request = (self.clients.scaling.describe_auto_scaling_groups())
            .set_auto_scaling_group_names(names)
            .set_filters(filters)
            .max_records(PAGE as i32);
        let mut groups = vec![];
        let mut pages = Pages::default();
        loop {
            let request = request.clone().set_next_token(pages.token.clone());
            let page = self.read(ACTION, || request.clone().send()).await?;
            let malformed = || errors::of_reply(ACTION, 200, None, None);
            for raw in page.auto_scaling_groups.ok_or_else(malformed)? {
                let mut asg = Asg::new(raw).ok_or_else(malformed)?;
                self.orders.note(&asg, started);
                self.terminated.note(&asg);
                for member in asg.members.iter_mut().filter(|member| member.is_waiting) {
                    let id = &member.instance;
                    member.is_held = !self.terminated.contains(id) && !self.hooks.on(id).is_empty();
                }
                groups.push(asg);
            }
            if !pages.turn(page.next_token)? {
                return Ok(groups);
            }
        }
    }

    pub(super) async fn find(&self, name: &str) -> Result<Option<Asg>, CallError> {
        let groups = self.describe(Some(vec![name.into()]), None).await?;
        Ok(groups.into_iter().find(|asg| asg.name == name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_is_found_in_each_spelling_of_a_provider_id() {
        for (machine, instance) in [
            ("aws:///eu-west-1a/i-01", Some("i-01")),
            ("aws:///eu-west-1a/i-01/name", Some("i-01")),
            ("aws:////i-01", Some("i-01")),
            ("aws:///eu-west-1a/5f1/fargate-ip-10-0-0-1", None),
            ("i-am-a-node-name", None),
        ] {
            assert_eq!(instance_of(machine), instance, "{machine}");
        }
    }
}
