//! Reports the groups, their machines and the project's quota.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::join_all;
use plimsoll_model::*;
use serde_json::json;

use super::{
    Magnum,
    api::{DriverSettings, NodeGroup, Summary},
    driver::Driver,
    members::{Member, Phase, Survey, all_have_come, staying},
    resize::UNFINISHED,
};
use crate::{
    common::revision,
    openstack::{ApiError, Flavor, classify, nova::NovaServerGroup},
};

const GROUPS_READ_AT_ONCE: usize = 8;

/// A group that is scaled, as just read.
struct Scaled {
    group: NodeGroup,
    bounds: (u32, u32),
    members: Vec<Member>,
}

impl Scaled {
    /// The default is in `magnum.conf`, which no route shows.
    fn default_volume_gib(&self, survey: &Survey) -> Option<u32> {
        if self.group.labels.boot_volume_gib().is_some() {
            return None;
        }
        self.members.iter().find_map(|member| {
            let server = survey.project.servers.get(member.server.as_ref()?)?;
            let gib = u32::try_from(member.node.as_ref()?.capacity.storage / GIB).ok()?;
            (server.boots_from_volume() && gib > 0).then_some(gib)
        })
    }

    /// Not while a server lacks a node: a refusal would keep that one from being cleared.
    fn awaits_unnamed_machines(&self) -> bool {
        !all_have_come(&self.members, self.group.node_count)
            && staying(&self.members).all(|member| member.node.is_some())
    }
}

impl Magnum {
    pub(super) async fn look(&self, nodes: &[Arc<Node>]) -> Result<Observation, ApiError> {
        let listed = self.api.list().await?;
        self.memory().forget_all_but(|uuid| listed.iter().any(|group| group.uuid == uuid));
        // Sizes come before servers, so that a machine is never missed that the size counts.
        let candidates: Vec<_> = listed.iter().filter(|g| self.selection.may_include(g)).collect();
        let mut read = Vec::new();
        for batch in candidates.chunks(GROUPS_READ_AT_ONCE) {
            let groups = join_all(batch.iter().map(|group| self.scaled(group))).await;
            read.extend(batch.iter().map(|group| group.id()).zip(groups));
        }
        let survey = self.survey(listed, nodes).await?;
        let refusal = self.refusal(survey.driver).await?.map(|why| why.message);

        let mut scaled = Vec::new();
        let mut unreadable = Vec::new();
        for (id, result) in read {
            match self.with_members(&survey, result).await {
                Ok(group) => scaled.extend(group),
                Err(error) => unreadable.push((id, error.to_string().into())),
            }
        }
        if let Some(gib) = scaled.iter().find_map(|group| group.default_volume_gib(&survey)) {
            self.memory().default_volume_gib = gib;
        }
        let awaited = scaled.iter().flat_map(|Scaled { group, members, .. }| {
            let serverless = staying(members).filter(|one| one.server.is_none());
            let awaited = serverless.filter(|member| member.phase == Phase::Creating);
            awaited.filter_map(|_| survey.project.flavors.find(&group.flavor_id))
        });
        Ok(Observation {
            groups: scaled.iter().map(|group| self.status(&survey, group, &refusal)).collect(),
            unreadable,
            unread: vec![],
            cloud: CloudInfo {
                gpu_label: Some("magnum.openstack.org/gpu".into()),
                quota: survey.project.quota(awaited),
            },
            catalog: self.catalog(&survey, scaled.iter().map(|scaled| &scaled.group)),
        })
    }

    pub(super) async fn survey(
        &self,
        groups: Vec<Summary>,
        nodes: &[Arc<Node>],
    ) -> Result<Survey, ApiError> {
        let driver = Driver::detect(&self.cluster, nodes);
        Ok(Survey::new(driver, groups, self.nova.project().await?, nodes))
    }

    async fn scaled(&self, summary: &Summary) -> Result<Option<Scaled>, ApiError> {
        let Some(group) = self.api.group(&summary.uuid).await? else { return Ok(None) };
        // A group is shown once it can be resized, and until it is being deleted.
        let is_new = group.status == "CREATE_IN_PROGRESS" && group.node_count == 0;
        if is_new || matches!(group.status.as_str(), "DELETE_IN_PROGRESS" | "DELETE_COMPLETE") {
            return Ok(None);
        }
        let bounds = self.bounds(&group).map_err(ApiError::Invalid)?;
        Ok(bounds.map(|bounds| Scaled { group, bounds, members: vec![] }))
    }

    async fn with_members(
        &self,
        survey: &Survey,
        read: Result<Option<Scaled>, ApiError>,
    ) -> Result<Option<Scaled>, ApiError> {
        let Some(scaled) = read? else { return Ok(None) };
        Ok(Some(Scaled { members: self.members(survey, &scaled.group).await?, ..scaled }))
    }

    fn status(&self, survey: &Survey, scaled: &Scaled, refusal: &Option<Text>) -> GroupStatus {
        let Scaled { group, bounds: (min, max), members } = scaled;
        let servers: BTreeSet<_> = members.iter().filter_map(|one| one.server.as_ref()).collect();
        let in_nova = self.server_group(survey, group, &servers);
        let server_group = in_nova
            .and_then(|found| survey.project.describe(found, |one| servers.contains(&one.id)));
        let failure = |message: &str| classify(message, server_group.as_ref());
        let machines = members.iter().map(|member| {
            Machine::new(
                member.id.clone(),
                match &member.phase {
                    _ if member.is_leaving => MachineState::Deleting,
                    Phase::Creating => MachineState::Creating,
                    Phase::Running => MachineState::Running,
                    Phase::Failed(message) => MachineState::Failed(failure(message)),
                },
            )
        });
        let flavor = survey.project.flavors.find(&group.flavor_id);
        let Summary { name, role, .. } = &group.summary;
        let template = flavor.map(|flavor| {
            let template = self.template(flavor, &group.labels, group.labels.zone());
            let labels = template.labels.with(survey.driver.node_labels(name, role));
            let labels = labels.with(group.node_labels.clone());
            Template { labels, taints: group.node_taints.clone(), ..template }
        });
        let NodeGroup { flavor_id, image_id, labels, node_labels, node_taints, .. } = group;
        let is_unfinished = survey.driver != Driver::Heat && scaled.awaits_unnamed_machines();
        let removal_refused = (survey.driver.removal_refused())
            .or_else(|| refusal.clone())
            .or_else(|| is_unfinished.then(|| UNFINISHED.into()));
        GroupStatus {
            target: group.node_count,
            machines: machines.collect(),
            shortfall: self.shortfall(survey, scaled, in_nova).as_deref().map(failure),
            group: Group {
                id: group.summary.id(),
                min: *min,
                max: *max,
                pool: Some(Pool { name: name.into(), ..Pool::default() }),
                template,
                revision: revision(&json!([
                    flavor_id,
                    image_id,
                    labels.0,
                    node_labels,
                    node_taints
                ])),
                zones: labels.zone().into_iter().map(Text::from).collect(),
                server_group: server_group.clone(),
                removal_refused,
                created_as: group.is_ours().then(|| name.into()),
                ..Group::default()
            },
        }
    }

    fn server_group<'a>(
        &self,
        survey: &'a Survey,
        group: &NodeGroup,
        servers: &BTreeSet<&String>,
    ) -> Option<&'a NovaServerGroup> {
        let name = format!("{}-{}", self.cluster.stack_id, group.summary.name);
        let all = survey.project.server_groups.as_ref()?;
        (all.iter().find(|found| found.members.iter().any(|id| servers.contains(id))))
            .or_else(|| all.iter().find(|found| found.name == name))
    }

    /// Why the machines that have no name yet will not come.
    fn shortfall(
        &self,
        survey: &Survey,
        Scaled { group, members, .. }: &Scaled,
        server_group: Option<&NovaServerGroup>,
    ) -> Option<String> {
        let is_short = staying(members).count() < group.node_count as usize;
        // Cluster API retries a refused server for ever, and Magnum says nothing of it.
        let is_silent = matches!(survey.driver, Driver::ClusterApi | Driver::Helm);
        let frees_quota = members.iter().any(|member| member.is_leaving);
        let refusal = if is_short && is_silent && !frees_quota {
            let flavor = survey.project.flavors.find(&group.flavor_id);
            flavor.and_then(|flavor| survey.project.refusal(flavor, server_group))
        } else {
            None
        };
        let is_sure = self.memory().stays_starved(group, refusal.is_some());
        if is_short && let Some(reported) = group.failure() {
            return Some(reported.into());
        }
        if is_sure { refusal } else { None }
    }

    /// 0 where servers boot from their flavor's disk.
    pub(super) fn boot_volume_gib(&self, settings: &DriverSettings) -> u32 {
        settings.boot_volume_gib().unwrap_or_else(|| self.memory().default_volume_gib)
    }

    pub(super) fn template(
        &self,
        flavor: &Flavor,
        settings: &DriverSettings,
        zone: Option<String>,
    ) -> Template {
        let template = flavor.template(self.boot_volume_gib(settings));
        let place = [(ZONE_LABEL, zone), (REGION_LABEL, self.region.clone())];
        let known = place.into_iter().filter_map(|(key, value)| Some((key, value?)));
        Template { labels: template.labels.with(known), ..template }
    }
}
