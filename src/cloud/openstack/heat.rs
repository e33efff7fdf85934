//! Heat: the members of a node group's stack. It is only ever read.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::Value;

use super::{ApiError, Session, session::Service};

pub struct Heat(Service);

#[derive(Debug)]
pub struct StackMember {
    pub index: String,
    pub status: String,
    pub reason: String,
    pub server: Option<String>,
}

#[derive(Deserialize)]
struct Resource {
    resource_name: String,
    resource_status: String,
    resource_status_reason: Option<String>,
    physical_resource_id: Option<String>,
    parent_resource: Option<String>,
}

#[derive(Deserialize)]
struct Stack {
    id: String,
    stack_name: String,
    outputs: Option<Vec<Value>>,
}

impl StackMember {
    /// Whether Heat has finished building it, in which case it must have a server.
    pub fn is_built(&self) -> bool {
        self.status.ends_with("_COMPLETE") && self.status != "INIT_COMPLETE"
    }
}

impl Heat {
    pub async fn connect(session: &Arc<Session>) -> Result<Self, ApiError> {
        session.service("Heat", &["orchestration"]).await.map(Self)
    }

    /// Leaves out the members that are being deleted.
    pub async fn members(&self, stack_id: &str) -> Result<Vec<StackMember>, ApiError> {
        #[derive(Deserialize)]
        struct Reply {
            resource: Resource,
        }
        let outer = self.stack(stack_id, false).await?;
        let path = ["stacks", &outer.stack_name, &outer.id, "resources", "kube_minions"];
        let Reply { resource } = self.0.get(self.0.url(&path)).await?;
        let Some(inner) = resource.physical_resource_id.filter(|id| !id.is_empty()) else {
            return Ok(vec![]);
        };
        let resources = self.resources(&inner, 0).await?;
        let outputs = self.stack(&inner, true).await?.outputs.unwrap_or_default();
        let references = outputs.iter().find(|output| output["output_key"] == "refs_map");
        let staying =
            resources.into_iter().filter(|one| !one.resource_status.starts_with("DELETE"));
        let mut members: Vec<_> = staying
            .map(|resource| StackMember {
                server: references
                    .and_then(|map| map["output_value"][&resource.resource_name].as_str())
                    .filter(|id| is_uuid(id))
                    .map(String::from),
                index: resource.resource_name,
                status: resource.resource_status,
                reason: resource.resource_status_reason.unwrap_or_default(),
            })
            .collect();
        // The map lags, and stays null if its output fails or the template has been changed.
        if members.iter().any(|member| member.server.is_none()) {
            let mut servers = self.nested_servers(&outer.id).await?;
            for member in members.iter_mut().filter(|member| member.server.is_none()) {
                member.server = servers.remove(&member.index);
            }
        }
        Ok(members)
    }

    /// Server IDs by member index, from a listing that costs Heat far more than the map.
    async fn nested_servers(&self, stack_id: &str) -> Result<BTreeMap<String, String>, ApiError> {
        let servers = (self.resources(stack_id, 2).await?.into_iter())
            .filter(|one| matches!(one.resource_name.as_str(), "kube-minion" | "kube-minion-bfv"))
            .filter_map(|one| one.parent_resource.zip(one.physical_resource_id));
        Ok(servers.filter(|(_, id)| is_uuid(id)).collect())
    }

    async fn stack(&self, id: &str, with_outputs: bool) -> Result<Stack, ApiError> {
        #[derive(Deserialize)]
        struct Reply {
            stack: Stack,
        }
        let mut url = self.0.url(&["stacks", id]);
        url.set_query((!with_outputs).then_some("resolve_outputs=false"));
        self.0.get(url).await.map(|Reply { stack }| stack)
    }

    async fn resources(&self, stack_id: &str, depth: u32) -> Result<Vec<Resource>, ApiError> {
        #[derive(Deserialize)]
        struct Reply {
            resources: Vec<Resource>,
        }
        let mut url = self.0.url(&["stacks", stack_id, "resources"]);
        url.set_query((depth > 0).then(|| format!("nested_depth={depth}")).as_deref());
        self.0.get(url).await.map(|Reply { resources }| resources)
    }
}

pub fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}
