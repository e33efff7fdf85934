//! Reports the groups and their Machines.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use plimsoll_model::*;

use super::{
    ClusterApi, annotations,
    drift::Drift,
    family::Kind,
    infrastructure,
    inventory::{Object, ObjectExt, Scalable},
    machine::{NodeIndex, classify, deletion_mark, failure},
    placement::{Account, PROVIDER_SPEC, Placement, server_of},
};
use crate::{CloudError, common::revision, openstack::Project};

/// What Nova says to each account in use.
pub struct Projects(BTreeMap<Account, Arc<Project>>);

impl Projects {
    pub fn of<'a>(&self, group: &'a Scalable) -> Option<(Placement<'a>, &Project)> {
        let placement = Placement::of(group)?;
        let project = self.0.get(&placement.account)?;
        Some((placement, project))
    }

    /// Known only when every group uses the same project's quota.
    fn quota(&self, groups: &[Scalable]) -> Quota {
        let placed: Option<Vec<_>> = groups.iter().map(|g| Some((g, self.of(g)?))).collect();
        let (Some(placed), Some(project), 1) = (placed, self.0.values().next(), self.0.len())
        else {
            return Quota::default();
        };
        let awaited = placed.iter().flat_map(|(group, (placement, _))| {
            let serverless = group.members().filter(|one| server_of(project, one).is_none());
            let awaited = serverless.filter(|one| one.text("/status/phase") != Some("Failed"));
            awaited.filter_map(|_| project.flavors.find(placement.flavor))
        });
        project.quota(awaited)
    }
}

impl ClusterApi {
    pub(super) async fn look(&self, nodes: &[Arc<Node>]) -> Result<Observation, CloudError> {
        let nodes = NodeIndex::new(nodes);
        let objects = self.watches.objects(self.calls.0).await?;
        let mut groups = self.autoscaled(&objects);
        groups.retain(|group| {
            let mut own = group.machines.iter().filter_map(|machine| nodes.node_of(machine));
            !own.any(Node::is_control_plane)
        });
        let unreadable = self.set_strangers_aside(&objects, &nodes, &mut groups);
        for group in &mut groups {
            group.infrastructure = self.infrastructure.of(&self.family, self.calls, group).await;
        }
        let projects = self.projects(&groups).await;
        let our_servers: BTreeSet<_> = (groups.iter())
            .filter_map(|group| Some((group, projects.of(group)?.1)))
            .flat_map(|(group, project)| group.machines.iter().map(|one| server_of(project, one)))
            .filter_map(|server| Some(server?.id.as_str()))
            .collect();

        let mut seen = Observation {
            cloud: CloudInfo {
                gpu_label: Some("cluster-api/accelerator".into()),
                quota: projects.quota(&groups),
            },
            catalog: self.catalog(&groups, &projects),
            unreadable,
            ..Observation::default()
        };
        let mut warnings = BTreeSet::new();
        for group in &groups {
            let mut faults = annotations::skipped_items(&group.object);
            match self.status(group, &nodes, &projects, &our_servers, &mut faults).await {
                Ok(status) => seen.groups.push(status),
                Err(why) => seen.unreadable.push((group.id(), why.into())),
            }
            warnings.extend(faults.iter().map(|fault| format!("{}: {fault}", group.id())));
        }
        let mut warned = self.warned.lock();
        warnings.difference(&warned).for_each(|warning| tracing::warn!("{warning}"));
        *warned = warnings;
        Ok(seen)
    }

    /// Takes out of `groups` those that may be another cluster's, and says why.
    fn set_strangers_aside(
        &self,
        objects: &[(Kind, Object)],
        nodes: &NodeIndex<'_>,
        groups: &mut Vec<Scalable>,
    ) -> Vec<(GroupId, Text)> {
        let mut tenancy = self.tenancy.lock();
        tenancy.learn(objects, nodes);
        let doubt = |group: &Scalable| Some((group.id(), tenancy.doubt(group, groups)?.into()));
        let strangers: BTreeMap<_, _> = groups.iter().filter_map(doubt).collect();
        groups.retain(|group| !strangers.contains_key(&group.id()));
        strangers.into_iter().collect()
    }

    /// It includes those whose annotations are wrong.
    pub(super) fn autoscaled(&self, objects: &[(Kind, Object)]) -> Vec<Scalable> {
        let mut groups = Scalable::gather(objects);
        groups.retain(|group| self.bounds(group) != Ok(None));
        groups
    }

    pub(super) async fn projects(&self, groups: &[Scalable]) -> Projects {
        let accounts: BTreeSet<_> =
            groups.iter().filter_map(|group| Some(Placement::of(group)?.account)).collect();
        let mut projects = BTreeMap::new();
        let fresh_for = self.settings.lock().unwatched_fresh_for;
        for account in accounts {
            let project = self.accounts.project(&account, fresh_for).await;
            projects.extend(project.map(|found| (account, found)));
        }
        Projects(projects)
    }

    /// Adds to `faults` what is wrong with a group that can be scaled all the same.
    async fn status(
        &self,
        group: &Scalable,
        nodes: &NodeIndex<'_>,
        projects: &Projects,
        our_servers: &BTreeSet<&str>,
        faults: &mut Vec<String>,
    ) -> Result<GroupStatus, String> {
        let (min, max) = self.bounds(group)?.unwrap_or_default();
        let target = group.replicas().ok_or("spec.replicas is not set: give it a number")?;
        let in_nova = projects.of(group);
        let server_group = match &in_nova {
            Some((placement, project)) => placement.server_group(project)?.and_then(|found| {
                project.describe(found, |server| our_servers.contains(server.id.as_str()))
            }),
            None => None,
        };
        let is_marked = |machine: &&Object| deletion_mark(&self.family, machine).is_some();
        let marks_take_effect =
            group.members().filter(|m| !is_marked(m)).count() >= target as usize;
        let Drift { launches, revisions, rolled_by } = Drift::of(group);
        let mut revisions = revisions.into_iter();
        let machines = group.machines.iter().map(|machine| {
            let server = in_nova.as_ref().and_then(|(_, project)| server_of(project, machine));
            let failure = failure(&self.family, machine, server.and_then(|server| server.fault()));
            let state = if machine.is_deleting() || (marks_take_effect && is_marked(&machine)) {
                MachineState::Deleting
            } else if let Some(message) = failure {
                MachineState::Failed(classify(&message, server_group.as_ref()))
            } else if nodes.node_of(machine).is_some() || machine.at("/status/nodeRef").is_object()
            {
                MachineState::Running
            } else {
                MachineState::Creating
            };
            Machine {
                id: nodes.id_of(machine),
                state,
                revision: revisions.next().unwrap_or_default(),
            }
        });
        let instances = group.bare_instances().map(|id| match nodes.with_id(id) {
            Some(node) => Machine::new(node.machine.clone(), MachineState::Running),
            None => Machine::new(id.into(), MachineState::Creating),
        });
        let machines: Vec<_> = machines.chain(instances).collect();
        let template = match self.template(group, projects) {
            // Its nodes show what the next one will be like.
            Err(fault) if machines.iter().any(|one| one.state == MachineState::Running) => {
                faults.push(fault);
                None
            }
            template => template?,
        };
        let missing_right = self.missing_right(group).await;
        faults.extend(missing_right.clone());
        let obstacle = || self.foreseen_obstacle(group, target, nodes).map(|why| why.message);
        let definition = Group {
            id: group.id(),
            min,
            max,
            pool: Some(Pool { name: group.name().into(), ..Pool::default() }),
            template,
            revision: revision(&definition(group)),
            launches,
            rolled_by,
            zones: zone(group).into_iter().map(Text::from).collect(),
            server_group,
            removal_refused: missing_right.map(Text::from).or_else(obstacle),
            resized_by: (group.object.managers_of("replicas").next())
                .and_then(|entry| entry.manager.as_deref())
                .map(Text::from),
            created_as: super::provision::is_ours(group).then(|| group.name().into()),
            options: annotations::options(&self.family, &group.object)?,
            ..Group::default()
        };
        Ok(GroupStatus { group: definition, target, machines, shortfall: None })
    }

    /// A dry run writes nothing, and is often given no right to.
    async fn missing_right(&self, group: &Scalable) -> Option<String> {
        if self.settings.lock().is_dry_run {
            return None;
        }
        self.rights.missing(&self.family, self.calls, group).await
    }

    fn template(&self, group: &Scalable, projects: &Projects) -> Result<Option<Template>, String> {
        let of_flavor = projects.of(group).and_then(|(placement, project)| {
            Some(project.flavors.find(placement.flavor)?.template(placement.volume_gib))
        });
        let mut known = of_flavor.unwrap_or_else(|| {
            let slots = Resources { pods: 110, ..Resources::default() };
            let labels = [(OS_LABEL, "linux"), (ARCH_LABEL, &self.default_arch)];
            // Cluster API's templates may give the flavor's ID, where the label has its name.
            let placement = Placement::of(group).filter(|_| self.family.is_openshift());
            let flavor = placement.map(|placed| (INSTANCE_TYPE_LABEL, placed.flavor));
            let labels = labels.into_iter().chain(flavor).collect();
            Template { labels, capacity: slots.clone(), allocatable: slots, ..Template::default() }
        });
        known.labels = known.labels.with(zone(group).map(|zone| (ZONE_LABEL, zone)));
        let spot_label =
            if self.family.is_openshift() { OPENSHIFT_SPOT_LABEL } else { CLUSTER_API_SPOT_LABEL };
        known.labels = known.labels.with(asks_for_spot(group).then_some((spot_label, "")));
        if let Some(published) = &group.infrastructure {
            infrastructure::apply(published, &mut known);
        }
        let template = annotations::template(&self.family, &group.object, known)?;
        Ok(Some(template).filter(|known| known.capacity.cpu > 0 && known.capacity.memory > 0))
    }
}

fn zone(group: &Scalable) -> Option<&str> {
    let of_cluster_api = group.object.text("/spec/template/spec/failureDomain");
    of_cluster_api.or_else(|| Placement::of(group)?.zone)
}

/// By the fields of AWS, Azure and GCP. The controllers label such a Machine's node.
fn asks_for_spot(group: &Scalable) -> bool {
    let spec = match &group.infrastructure {
        Some(template) => template.at("/spec/template/spec"),
        None => group.object.at(PROVIDER_SPEC),
    };
    ["spotMarketOptions", "spotVMOptions"].iter().any(|key| spec[key].is_object())
        || ["marketType", "provisioningModel"].iter().any(|key| spec[key] == "Spot")
        || spec["preemptible"] == true
}

/// All that decides what a new machine is like.
fn definition(group: &Scalable) -> serde_json::Value {
    let annotations = group.object.metadata.annotations.iter().flatten();
    let about_nodes: BTreeMap<_, _> =
        annotations.filter(|(key, _)| key.starts_with(annotations::CAPACITY_PREFIX)).collect();
    serde_json::json!([group.object.at("/spec/template"), about_nodes])
}
