//! Works out a node group's machines, which Magnum itself cannot list.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_model::{MachineId, Node, NodeName};

use super::{
    Magnum,
    api::{Cluster, NodeGroup, Summary},
    driver::{Driver, group_label, group_of_server},
};
use crate::{
    common::last_segment,
    openstack::{
        ApiError, Project,
        heat::{Heat, StackMember, is_uuid},
        nova::Server,
    },
};

/// What is read once for all groups.
pub struct Survey {
    pub driver: Driver,
    pub groups: Vec<Summary>,
    pub project: Project,
    /// By server ID.
    nodes: BTreeMap<String, Arc<Node>>,
}

#[derive(Debug)]
pub struct Member {
    pub id: MachineId,
    /// What `nodes_to_remove` calls it.
    pub handle: String,
    pub server: Option<String>,
    pub node: Option<Arc<Node>>,
    pub phase: Phase,
    pub is_leaving: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Phase {
    Creating,
    Running,
    Failed(String),
}

impl Survey {
    pub fn new(
        driver: Driver,
        groups: Vec<Summary>,
        project: Project,
        nodes: &[Arc<Node>],
    ) -> Self {
        let mut by_server = BTreeMap::new();
        for node in nodes {
            // Until the cloud controller has seen a node, only its name ties it to its server.
            let id = Some(last_segment(&node.machine)).filter(|id| is_uuid(id)).or_else(|| {
                let host = node.name.split('.').next();
                let mut servers = project.servers.values();
                Some(&servers.find(|server| Some(server.name.as_str()) == host)?.id)
            });
            by_server.extend(id.map(|id| (id.to_owned(), node.clone())));
        }
        Self { driver, groups, project, nodes: by_server }
    }

    /// The nodes that carry this group's label, by server ID.
    pub fn labelled<'a>(&'a self, group: &'a str) -> impl Iterator<Item = (&'a str, &'a Node)> {
        let nodes = self.nodes.iter().map(|(id, node)| (id.as_str(), &**node));
        nodes.filter(move |(_, node)| group_label(node).is_some_and(|name| name == group))
    }

    /// A worker on one of the project's servers that neither label nor name puts in a group.
    pub fn unattributed_node(&self, cluster: &Cluster) -> Option<&NodeName> {
        self.nodes.iter().find_map(|(id, node)| {
            let name = &self.project.servers.get(id)?.name;
            let is_placed = node.is_control_plane()
                || group_label(node).is_some()
                || group_of_server(cluster, &self.groups, name).is_some();
            (!is_placed).then_some(&node.name)
        })
    }

    fn member(&self, server: &str, phase: Phase) -> Member {
        let node = self.nodes.get(server).cloned();
        let id = node.as_ref().map(|node| node.machine.clone());
        Member {
            id: id.unwrap_or_else(|| format!("openstack:///{server}").into()),
            handle: server.into(),
            server: Some(server.into()),
            node,
            phase,
            is_leaving: false,
        }
    }

    /// A working node outranks whatever went wrong around it, such as a migration or an update.
    fn phase(&self, server: &Server, otherwise: Phase) -> Phase {
        match (self.nodes.get(&server.id), server.fault()) {
            (Some(node), _) if node.ready => Phase::Running,
            (_, Some(fault)) => Phase::Failed(fault.into()),
            (Some(_), None) => Phase::Running,
            (None, None) => otherwise,
        }
    }
}

impl Magnum {
    pub(super) async fn members(
        &self,
        survey: &Survey,
        group: &NodeGroup,
    ) -> Result<Vec<Member>, ApiError> {
        let mut members = match &self.heat {
            Some(heat) => self.stack_members(heat, survey, group).await?,
            None => self.named_servers(survey, &group.summary.name).await?,
        };
        if members.iter().filter_map(|member| member.node.as_ref()).any(|n| n.is_control_plane()) {
            return Err(ApiError::Invalid(
                "it has a control-plane node, so it is not scaled".into(),
            ));
        }
        self.memory().mark_leaving(group, &mut members);
        Ok(members)
    }

    async fn stack_members(
        &self,
        heat: &Heat,
        survey: &Survey,
        group: &NodeGroup,
    ) -> Result<Vec<Member>, ApiError> {
        let Some(stack) = &group.stack_id else { return Ok(vec![]) };
        let listed = heat.members(stack).await?;
        let is_listed = |id: &str| listed.iter().any(|one| one.server.as_deref() == Some(id));
        let has_stray_node = survey.labelled(&group.summary.name).any(|(id, node)| {
            let server = survey.project.servers.get(id).filter(|server| !server.is_deleting());
            server.is_some() && !is_listed(id) && !node.marks.draining
        });
        let mut members = Vec::new();
        for one in &listed {
            members.push(match &one.server {
                Some(id) => self.stack_member(survey, one, id).await?,
                // Taken for a machine that never came, it would be removed with its pods.
                None if one.is_built() || has_stray_node => {
                    return Err(ApiError::Invalid(format!(
                        "Heat does not say which server is member {} of stack {stack}, so the \
                         group is left alone",
                        one.index
                    )));
                }
                None => Member {
                    id: format!("fake:///{}/{}", group.summary.uuid, one.index).into(),
                    handle: one.index.clone(),
                    server: None,
                    node: None,
                    phase: stack_phase(one),
                    is_leaving: false,
                },
            });
        }
        Ok(members)
    }

    async fn stack_member(
        &self,
        survey: &Survey,
        listed: &StackMember,
        id: &str,
    ) -> Result<Member, ApiError> {
        let phase = match (self.server(survey, id).await?, stack_phase(listed)) {
            (Some(server), in_stack) => survey.phase(&server, in_stack),
            (None, Phase::Running) => Phase::Failed(format!("server {id} is no longer in Nova")),
            // Heat deletes a failed server before it tries again.
            (None, other) => other,
        };
        // Heat drops a server ID that its map lacks, and then removes the highest index instead.
        Ok(Member { handle: listed.index.clone(), ..survey.member(id, phase) })
    }

    /// Without Heat, a server is the group's by its node's label, or else by its name.
    async fn named_servers(&self, survey: &Survey, group: &str) -> Result<Vec<Member>, ApiError> {
        let mut servers = Vec::new();
        for (id, _) in survey.labelled(group) {
            servers.extend(self.server(survey, id).await?);
        }
        let by_name = survey.project.servers.values().filter(|server| {
            survey.nodes.get(&server.id).and_then(|node| group_label(node)).is_none()
                && group_of_server(&self.cluster, &survey.groups, &server.name) == Some(group)
        });
        let members = servers.iter().chain(by_name).map(|server| {
            let otherwise = if server.is_building() { Phase::Creating } else { Phase::Running };
            let member = survey.member(&server.id, survey.phase(server, otherwise));
            Member { is_leaving: server.is_deleting(), ..member }
        });
        Ok(members.collect())
    }

    async fn server(&self, survey: &Survey, id: &str) -> Result<Option<Server>, ApiError> {
        match survey.project.servers.get(id) {
            Some(server) => Ok(Some(server.clone())),
            None => self.nova.server(id).await,
        }
    }
}

fn stack_phase(member: &StackMember) -> Phase {
    match member.status.as_str() {
        "INIT_COMPLETE" | "CREATE_IN_PROGRESS" => Phase::Creating,
        "CREATE_FAILED" | "UPDATE_FAILED" => Phase::Failed(member.reason.clone()),
        _ if member.server.is_none() => Phase::Creating,
        _ => Phase::Running,
    }
}

/// Whether each of the `target` Machines has a provider ID, which it gets once its server runs.
pub fn all_have_come(members: &[Member], target: u32) -> bool {
    let has_come = |member: &Member| member.node.is_some() || member.phase == Phase::Running;
    staying(members).count() >= target as usize && members.iter().all(has_come)
}

pub fn staying(members: &[Member]) -> impl Iterator<Item = &Member> + Clone {
    members.iter().filter(|member| !member.is_leaving)
}
