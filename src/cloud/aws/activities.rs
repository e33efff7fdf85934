//! What a group's scaling activities say about launches that have not given an instance.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use aws_sdk_autoscaling::{
    primitives::DateTime,
    types::{Activity, ScalingActivityStatusCode as Status},
};
use parking_lot::Mutex;
use plimsoll_model::Failure;

use super::{Aws, asg::Asg, errors};
use crate::support::{CallError, Pages};

/// How far back activities count when we did not see the group grow.
const RECENT: Duration = Duration::from_secs(5 * 60);

/// When each group's desired capacity last rose. Earlier failures say nothing of the new order.
#[derive(Default)]
pub struct Raises(Mutex<BTreeMap<String, Sighting>>);

struct Sighting {
    desired: u32,
    at: SystemTime,
    raised_after: SystemTime,
}

impl Raises {
    /// Takes note of a read that started at `at`.
    pub fn note(&self, asg: &Asg, at: SystemTime) {
        let mut sightings = self.0.lock();
        let raised_after = match sightings.get(&asg.name) {
            None => at - RECENT,
            Some(last) if last.desired < asg.desired => last.at,
            Some(last) => last.raised_after,
        };
        sightings.insert(asg.name.clone(), Sighting { desired: asg.desired, at, raised_after });
    }

    pub fn keep_only(&self, groups: &[Asg]) {
        self.0.lock().retain(|name, _| groups.iter().any(|asg| asg.name == *name));
    }

    fn after(&self, asg: &Asg) -> SystemTime {
        let known = self.0.lock().get(&asg.name).map(|sighting| sighting.raised_after);
        known.unwrap_or_else(|| SystemTime::now() - RECENT)
    }
}

impl Aws {
    /// Why the group is short of its desired capacity, if a launch has failed since that rose.
    pub(super) async fn shortfall(&self, asg: &Asg) -> Result<Option<Failure>, CallError> {
        if asg.live_count() >= asg.desired {
            return Ok(None);
        }
        let failed = |launch: &Activity| launch.status_code() == Some(&Status::Failed);
        let launch = self.find_launch(asg, self.raises.after(asg), failed).await?;
        Ok(launch.map(|one| errors::of_launch(one.status_message().unwrap_or("a launch failed"))))
    }

    /// Whether a launch is under way whose instance the group does not list yet.
    pub(super) async fn is_launching(&self, asg: &Asg) -> Result<bool, CallError> {
        let unlisted = |launch: &Activity| {
            let about = launch.description().unwrap_or_default();
            let ended = [Status::Successful, Status::Failed, Status::Cancelled];
            !launch.status_code().is_some_and(|status| ended.contains(status))
                && !asg.members.iter().any(|member| about.contains(&member.instance))
        };
        Ok(self.find_launch(asg, SystemTime::now() - RECENT, unlisted).await?.is_some())
    }

    async fn find_launch(
        &self,
        asg: &Asg,
        since: SystemTime,
        wanted: impl Fn(&Activity) -> bool,
    ) -> Result<Option<Activity>, CallError> {
        // Activities are stamped to the millisecond.
        let since = DateTime::from(since - Duration::from_millis(1));
        let is_recent = |one: &Activity| one.start_time().is_some_and(|start| *start > since);
        let is_launch = |one: &Activity| one.description().is_some_and(|d| d.starts_with("Launch"));
        let request =
            self.clients.scaling.describe_scaling_activities().auto_scaling_group_name(&asg.name);
        let mut pages = Pages::default();
        loop {
            let request = request.clone().set_next_token(pages.token.clone());
            let page = self.read("DescribeScalingActivities", || request.clone().send()).await?;
            let activities = page.activities.unwrap_or_default();
            let more_are_recent = activities.last().is_none_or(is_recent);
            let found =
                activities.into_iter().find(|one| is_recent(one) && is_launch(one) && wanted(one));
            if found.is_some() || !more_are_recent || !pages.turn(page.next_token)? {
                return Ok(found);
            }
        }
    }
}
