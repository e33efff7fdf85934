//! Resizes that never leave the choice of a victim to the driver.

use std::time::Duration;

use plimsoll_model::{Failure, FailureClass, GroupId};
use tokio::time::{Instant, sleep};

use super::{
    Magnum,
    api::NodeGroup,
    driver::Driver,
    members::{Member, Phase, Survey, all_have_come, staying},
};
use crate::{
    CloudError, Victim, check_resize,
    common::{last_segment, size_without},
    openstack::ApiError,
};

pub const UNFINISHED: &str =
    "the driver removes no node while one of the group's machines is unfinished";
const READ_BACK_PAUSE_MAX: Duration = Duration::from_secs(2);

/// A group as it is just before a write.
pub struct Fresh {
    pub group: NodeGroup,
    pub members: Vec<Member>,
    survey: Survey,
}

fn busy(message: impl AsRef<str>) -> CloudError {
    CloudError::refused(FailureClass::Throttled, message)
}

fn others_going(id: &GroupId) -> CloudError {
    busy(format!("{id} has more servers than its size, so an earlier removal is still under way"))
}

impl Magnum {
    /// `None` if the group is gone.
    pub(super) async fn fresh(
        &self,
        id: &GroupId,
        victims: &[Victim],
    ) -> Result<Option<Fresh>, CloudError> {
        let listed = self.api.list().await?;
        let summary = listed.iter().find(|one| one.id() == *id && self.selection.may_include(one));
        let Some(summary) = summary else { return Ok(None) };
        let Some(group) = self.api.group(&summary.uuid).await? else { return Ok(None) };
        let mut nodes = self.memory().nodes.clone();
        nodes.extend(victims.iter().filter_map(|victim| victim.node.clone()));
        let survey = self.survey(listed, &nodes).await?;
        let members = self.members(&survey, &group).await?;
        Ok(Some(Fresh { group, members, survey }))
    }

    async fn scalable(&self, id: &GroupId, victims: &[Victim]) -> Result<Fresh, CloudError> {
        let fresh = self.fresh(id, victims).await?;
        fresh
            .filter(|fresh| matches!(self.bounds(&fresh.group), Ok(Some(_))))
            .ok_or_else(|| CloudError::Conflict(format!("{id} is gone, or no longer autoscaled")))
    }

    pub(super) async fn raise(&self, id: &GroupId, from: u32, to: u32) -> Result<(), CloudError> {
        let fresh = self.scalable(id, &[]).await?;
        if !check_resize(id, fresh.group.node_count, from, to)? {
            return Ok(());
        }
        if staying(&fresh.members).count() > to as usize {
            return Err(others_going(id));
        }
        self.resize(&fresh, to, &[], &[]).await
    }

    pub(super) async fn give_up(&self, id: &GroupId, from: u32, to: u32) -> Result<(), CloudError> {
        let fresh = self.scalable(id, &[]).await?;
        if !check_resize(id, fresh.group.node_count, from, to)? {
            return Ok(());
        }
        let existing = staying(&fresh.members).count();
        if existing > to as usize {
            return Err(CloudError::Conflict(format!("{id} has {existing} machines by now")));
        }
        if fresh.survey.driver == Driver::Heat {
            return self.resize(&fresh, to, &[], &[]).await;
        }
        // A node that has lost its server may still hold a place. If not, naming it does no harm.
        let has_server = |id: &str| fresh.members.iter().any(|member| member.handle == id);
        let labelled = fresh.survey.labelled(&fresh.group.summary.name).map(|(id, _)| id);
        let lost: Vec<_> = labelled.filter(|id| !has_server(id)).collect();
        if existing + lost.len() >= from as usize && fresh.survey.driver == Driver::ClusterApi {
            return self.resize(&fresh, to, &[], &lost).await;
        }
        self.shed_unfinished(&fresh, to, &[]).await
    }

    pub(super) async fn take_out(&self, id: &GroupId, named: &[Victim]) -> Result<(), CloudError> {
        let fresh = self.scalable(id, named).await?;
        if let Some(why) = fresh.survey.driver.removal_refused() {
            return Err(CloudError::misconfigured(why));
        }
        let is_named = |member: &&Member| {
            named.iter().any(|victim| {
                victim.machine == member.id
                    || member.server.as_deref() == Some(last_segment(&victim.machine))
            })
        };
        let victims: Vec<_> = staying(&fresh.members).filter(is_named).collect();
        if victims.is_empty() {
            return Ok(());
        }
        let target = fresh.group.node_count;
        let existing = staying(&fresh.members).count();
        let without =
            |count: usize| size_without(target, existing, count).ok_or_else(|| others_going(id));
        if fresh.survey.driver == Driver::Heat || all_have_come(&fresh.members, target) {
            let handles: Vec<_> = victims.iter().map(|victim| victim.handle.as_str()).collect();
            return self.resize(&fresh, without(victims.len())?, &victims, &handles).await;
        }
        // This driver fails a resize that names anything while one of its Machines has not come.
        let (nodes, unfinished): (Vec<_>, Vec<_>) =
            victims.into_iter().partition(|victim| victim.node.is_some());
        if !unfinished.is_empty() {
            self.shed_unfinished(&fresh, without(unfinished.len())?, &unfinished).await?;
        }
        if nodes.is_empty() {
            return Ok(());
        }
        Err(busy(UNFINISHED))
    }

    /// Cluster API gives up Machines without a healthy node first. So a resize that names nothing
    /// is exact when every machine that is to stay has one.
    async fn shed_unfinished(
        &self,
        fresh: &Fresh,
        size: u32,
        victims: &[&Member],
    ) -> Result<(), CloudError> {
        let unsure = |why: String| Err(CloudError::misconfigured(why));
        if fresh.survey.driver == Driver::Unknown {
            return unsure("this cluster's Magnum driver might shrink by any node".into());
        }
        if let Some(node) = fresh.survey.unattributed_node(&self.cluster) {
            return unsure(format!("cannot tell which group node {node} is in, so none shrinks"));
        }
        let mut kept = staying(&fresh.members).filter(|m| victims.iter().all(|v| v.id != m.id));
        let is_at_risk = |member: &&Member| match &member.node {
            Some(node) => !node.ready,
            None => !matches!(member.phase, Phase::Failed(_)),
        };
        if let Some(member) = kept.find(is_at_risk) {
            return Err(busy(format!("{} is not Ready, so the driver might pick it", member.id)));
        }
        self.resize(fresh, size, victims, &[]).await
    }

    async fn resize(
        &self,
        fresh: &Fresh,
        size: u32,
        victims: &[&Member],
        names: &[&str],
    ) -> Result<(), CloudError> {
        if let Some(why) = self.refusal(fresh.survey.driver).await? {
            return Err(CloudError::Refused(why));
        }
        let Fresh { group, members, survey } = fresh;
        let mut leaving: Vec<_> = members.iter().filter(|member| member.is_leaving).collect();
        let mut names = names.to_vec();
        if survey.driver == Driver::Heat {
            // Each list replaces the last, which Heat may not have acted on yet.
            names.extend(leaving.iter().map(|member| member.handle.as_str()));
        }
        let sent = self.api.resize(&group.summary.uuid, size, &names).await;
        let sent = sent.map_err(|error| error.after_write());
        if !matches!(sent, Err(CloudError::Refused(_))) {
            leaving.extend(victims);
            self.memory().note_resize(group, size, &leaving);
        }
        sent?;
        let shows = |read: Option<&NodeGroup>| read.is_some_and(|read| read.node_count == size);
        self.read_back(&group.summary.uuid, &format!("a resize to {size}"), shows).await
    }

    /// Why Magnum or its driver would drop a resize of the cluster as it is now.
    pub(super) async fn refusal(&self, driver: Driver) -> Result<Option<Failure>, ApiError> {
        let cluster = self.api.cluster().await?;
        let ignored = driver.ignores_resizes(&cluster, &self.template_settings);
        Ok(ignored.map(|why| Failure::new(FailureClass::Misconfigured, why)).or(cluster.refusal()))
    }

    /// Magnum's 202 promises nothing, so a write counts only once a read `shows` it.
    pub(super) async fn read_back(
        &self,
        group: &str,
        write: &str,
        shows: impl Fn(Option<&NodeGroup>) -> bool,
    ) -> Result<(), CloudError> {
        let deadline = Instant::now() + self.timeout;
        let mut pause = Duration::from_millis(50);
        loop {
            let remark = match self.api.group(group).await {
                Ok(read) if shows(read.as_ref()) => return Ok(()),
                Ok(read) => read.and_then(|read| read.failure().map(String::from)),
                Err(error) => Some(error.to_string()),
            };
            if Instant::now() >= deadline {
                let remark = remark.map(|remark| format!(": {remark}")).unwrap_or_default();
                return Err(CloudError::Unknown(format!(
                    "Magnum accepted {write}, but has not carried it out{remark}"
                )));
            }
            sleep(pause).await;
            pause = (pause * 2).min(READ_BACK_PAUSE_MAX);
        }
    }
}
