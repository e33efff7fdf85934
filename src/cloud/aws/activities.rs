//! What a group's scaling activities say about launches that have not given an instance.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use aws_sdk_autoscaling::{
    primitives::DateTime,
    types::{Activity, Filter, ScalingActivityStatusCode as Status},
};
use parking_lot::Mutex;
use plimsoll_model::{Failure, FailureClass, MachineState};

use super::{Aws, asg::Asg, errors};
use crate::support::{CallError, Pages};

/// How far back activities count when we did not see the group grow.
const RECENT: Duration = Duration::from_secs(5 * 60);
/// How long AWS gets to try a group's other zones after one had no capacity.
const ZONE_PATIENCE: Duration = Duration::from_secs(30);

/// When each group was last full, or had another size. Earlier failures are of an earlier order.
#[derive(Default)]
pub struct Orders(Mutex<BTreeMap<String, Sighting>>);

struct Sighting {
    desired: u32,
    at: SystemTime,
    ordered_after: SystemTime,
}

impl Orders {
    /// Takes note of a read that started at `at`.
    pub fn note(&self, asg: &Asg, at: SystemTime) {
        // A pending instance may still die, and its activity dates from its launch.
        let running = asg.members.iter().filter(|member| member.state == MachineState::Running);
        let mut sightings = self.0.lock();
        let ordered_after = match sightings.get(&asg.name) {
            _ if running.count() >= asg.desired as usize => at,
            None => at - RECENT,
            Some(last) if last.desired != asg.desired => last.at,
            Some(last) => last.ordered_after,
        };
        sightings.insert(asg.name.clone(), Sighting { desired: asg.desired, at, ordered_after });
    }

    pub fn keep_only(&self, groups: &[Asg]) {
        self.0.lock().retain(|name, _| groups.iter().any(|asg| asg.name == *name));
    }

    fn after(&self, asg: &Asg) -> SystemTime {
        let known = self.0.lock().get(&asg.name).map(|sighting| sighting.ordered_after);
        known.unwrap_or_else(|| SystemTime::now() - RECENT)
    }
}

fn zone_of(launch: &Activity) -> Option<String> {
    let details: serde_json::Value = serde_json::from_str(launch.details()?).ok()?;
    details["Availability Zone"].as_str().map(String::from)
}

impl Aws {
    /// Why the group is short of its desired capacity, if the launches of this order have failed.
    pub(super) async fn shortfall(&self, asg: &Asg) -> Result<Option<Failure>, CallError> {
        if asg.live_count() >= asg.desired {
            return Ok(None);
        }
        let since = self.orders.after(asg);
        self.shortfalls.get(&(asg.name.clone(), since), self.read_shortfall(asg, since)).await
    }

    async fn read_shortfall(
        &self,
        asg: &Asg,
        since: SystemTime,
    ) -> Result<Option<Failure>, CallError> {
        let long_ago = DateTime::from(SystemTime::now() - ZONE_PATIENCE);
        let mut untried: BTreeSet<_> = asg.zones().into_iter().collect();
        let mut newest = None;
        let is_final = |launch: &Activity| {
            if !matches!(launch.status_code(), Some(Status::Failed | Status::Cancelled)) {
                return false;
            }
            let failure = errors::of_launch(launch.status_message().unwrap_or("a launch failed"));
            let is_zonal = newest.get_or_insert(failure).class == FailureClass::NoCapacity;
            let Some(zone) = zone_of(launch).filter(|_| is_zonal) else { return true };
            untried.remove(&zone);
            untried.is_empty() || launch.start_time().is_some_and(|start| *start < long_ago)
        };
        let has_failed = self.any_launch(asg, since, is_final).await?;
        Ok(newest.filter(|_| has_failed))
    }

    /// Whether a launch is under way whose instance the group does not list yet.
    pub(super) async fn is_launching(&self, asg: &Asg) -> Result<bool, CallError> {
        let unlisted = |launch: &Activity| {
            let about = launch.description().unwrap_or_default();
            let ended = [Status::Successful, Status::Failed, Status::Cancelled];
            !launch.status_code().is_some_and(|status| ended.contains(status))
                && !asg.members.iter().any(|member| about.contains(&member.instance))
        };
        self.any_launch(asg, SystemTime::now() - RECENT, unlisted).await
    }

    /// Goes from the newest launch to the oldest.
    async fn any_launch(
        &self,
        asg: &Asg,
        since: SystemTime,
        mut wanted: impl FnMut(&Activity) -> bool,
    ) -> Result<bool, CallError> {
        let bound = jiff::Timestamp::try_from(since).unwrap_or_default();
        let filter = Filter::builder().name("StartTimeLowerBound").values(format!("{bound:.0}"));
        // Activities are stamped to the millisecond.
        let since = DateTime::from(since - Duration::from_millis(1));
        let is_recent = |one: &Activity| one.start_time().is_some_and(|start| *start > since);
        let is_launch = |one: &Activity| one.description().is_some_and(|d| d.starts_with("Launch"));
        let request = self
            .clients
            .scaling
            .describe_scaling_activities()
            .auto_scaling_group_name(&asg.name)
            .filters(filter.build());
        let mut pages = Pages::default();
        loop {
            let request = request.clone().set_next_token(pages.token.clone());
            let page = self.read("DescribeScalingActivities", || request.clone().send()).await?;
            let activities = page.activities.unwrap_or_default();
            let more_are_recent = activities.last().is_none_or(is_recent);
            let found =
                activities.iter().any(|one| is_recent(one) && is_launch(one) && wanted(one));
            if found || !more_are_recent || !pages.turn(page.next_token)? {
                return Ok(found);
            }
        }
    }
}
