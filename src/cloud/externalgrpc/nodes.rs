//! Nodes as the server is told of them.

use std::{collections::BTreeMap, time::Duration};

use kube::Client;
use plimsoll_config::Runtime;
use plimsoll_model::{FailureClass, Machine, MachineState, Node};

use super::wire::NodeRef;
use crate::CloudError;

/// Tells the server why a machine has no node. Some look at it before they delete one.
const NO_NODE_ANNOTATION: &str = "k8s.io/cluster-autoscaler/fake-node-reason";
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// Reads annotations, which servers find a node's group by and which the journal must not hold.
pub struct Nodes(Option<Client>);

impl Nodes {
    /// Makes no request. There is no cluster when a plan is made from files.
    pub async fn connect(runtime: &Runtime) -> Self {
        Self(plimsoll_cluster::connect(runtime).await.ok())
    }

    pub async fn for_deletion(
        &self,
        machine: &Machine,
        node: Option<&Node>,
    ) -> Result<NodeRef, CloudError> {
        if let Some(node) = node {
            return Ok(NodeRef { annotations: self.annotations(node).await?, ..node_ref(node) });
        }
        let has_failed = matches!(machine.state, MachineState::Failed(_));
        let reason = if has_failed { "create-error" } else { "unregistered" };
        Ok(NodeRef {
            provider_id: machine.id.to_string(),
            name: machine.id.to_string(),
            annotations: [(NO_NODE_ANNOTATION.into(), reason.into())].into(),
            ..NodeRef::default()
        })
    }

    /// A deletion waits for these: without them, a server may answer success and delete nothing.
    async fn annotations(&self, node: &Node) -> Result<BTreeMap<String, String>, CloudError> {
        let Some(client) = &self.0 else { return Ok(BTreeMap::new()) };
        let path = format!("/api/v1/nodes/{}", node.name);
        let read = tokio::time::timeout(READ_TIMEOUT, plimsoll_cluster::get_object(client, &path));
        let cause = match read.await.map(|read| read.map_err(|error| error.code())) {
            Ok(Ok(object)) => {
                let annotations = object.unwrap_or_default()["metadata"]["annotations"].take();
                return Ok(serde_json::from_value(annotations).unwrap_or_default());
            }
            Ok(Err(Some(code))) => format!("answered {code}"),
            _ => "did not answer".into(),
        };
        let message = format!("cannot read node {}: the API server {cause}", node.name);
        Err(CloudError::refused(FailureClass::Throttled, message))
    }
}

pub fn node_ref(node: &Node) -> NodeRef {
    NodeRef {
        provider_id: node.machine.to_string(),
        name: node.name.to_string(),
        labels: node.labels.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect(),
        ..NodeRef::default()
    }
}
