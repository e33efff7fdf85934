//! The cluster drivers, which differ in how they name servers and what they do with a resize.

use std::sync::{Arc, LazyLock};

use plimsoll_model::{Node, Text};
use regex::Regex;

use super::api::{Cluster, DriverSettings, Summary};
use crate::openstack::heat::is_uuid;

const HEAT_GROUP_LABEL: &str = "magnum.openstack.org/nodegroup";
const CLUSTER_API_GROUP_LABEL: &str = "node.cluster.x-k8s.io/nodegroup";
const HELM_GROUP_LABEL: &str = "capi.stackhpc.com/node-group";
const TRUE_TO_OSLO: [&str; 6] = ["1", "t", "true", "on", "y", "yes"];

/// What Cluster API appends to a group's name to name a server.
static GENERATED_SUFFIX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("^(-infra)?(-[a-z0-9]{5,10}){1,3}$").expect("the pattern is valid")
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Heat,
    /// magnum-cluster-api.
    ClusterApi,
    /// magnum-capi-helm.
    Helm,
    Unknown,
}

impl Driver {
    /// Magnum does not always record the driver, so it is told by its traces.
    pub fn detect(cluster: &Cluster, nodes: &[Arc<Node>]) -> Self {
        let any_has = |label| nodes.iter().any(|node| node.labels.get(label).is_some());
        let suffix = cluster.stack_id.strip_prefix("kube-");
        if is_uuid(&cluster.stack_id) {
            Self::Heat
        } else if any_has(HELM_GROUP_LABEL) {
            Self::Helm
        } else if any_has(CLUSTER_API_GROUP_LABEL) || suffix.is_some_and(|id| id.len() == 5) {
            Self::ClusterApi
        } else {
            Self::Unknown
        }
    }

    /// The labels that it gives the nodes of a group.
    pub fn node_labels(self, name: &str, role: &str) -> Vec<(String, String)> {
        let pair = |key: &str, value: &str| (key.into(), value.into());
        match self {
            Self::Heat => {
                vec![pair(HEAT_GROUP_LABEL, name), pair("magnum.openstack.org/role", role)]
            }
            Self::ClusterApi => vec![
                pair(CLUSTER_API_GROUP_LABEL, name),
                pair(&format!("node-role.kubernetes.io/{role}"), ""),
            ],
            Self::Helm => vec![pair(HELM_GROUP_LABEL, name)],
            Self::Unknown => vec![],
        }
    }

    pub fn removal_refused(self) -> Option<Text> {
        let cause = match self {
            Self::Heat | Self::ClusterApi => return None,
            Self::Helm => "the magnum-capi-helm driver ignores which node a resize names",
            Self::Unknown => "this cluster's Magnum driver is not known to remove the node named",
        };
        let remedy = "use --cloud-provider=clusterapi with the management cluster to scale down";
        Some(format!("{cause}: {remedy}").into())
    }

    /// Why a resize of this cluster would be recorded and change nothing.
    pub fn ignores_resizes(
        self,
        cluster: &Cluster,
        template: &DriverSettings,
    ) -> Option<&'static str> {
        let key = "auto_scaling_enabled";
        let value = match self {
            Self::Heat => None,
            Self::ClusterApi => cluster.labels.get(key),
            Self::Helm | Self::Unknown => cluster.labels.get(key).or_else(|| template.get(key)),
        };
        TRUE_TO_OSLO.contains(&value?.trim().to_lowercase().as_str()).then_some(
            "the cluster has auto_scaling_enabled=true, so its driver ignores resizes: stop the \
             autoscaler that the driver installed, and use --cloud-provider=clusterapi with the \
             management cluster",
        )
    }
}

pub fn group_label(node: &Node) -> Option<&Text> {
    [HEAT_GROUP_LABEL, CLUSTER_API_GROUP_LABEL, HELM_GROUP_LABEL]
        .iter()
        .find_map(|label| node.labels.get(label))
}

/// The group that a Cluster API driver named this server for. Of `a` and `a-large`, the longer wins.
pub fn group_of_server<'a>(
    cluster: &Cluster,
    groups: &'a [Summary],
    server_name: &str,
) -> Option<&'a str> {
    let rest = server_name.strip_prefix(&cluster.stack_id)?.strip_prefix('-')?;
    let names = groups.iter().map(|group| group.name.as_str());
    names
        .filter(|name| rest.strip_prefix(name).is_some_and(|end| GENERATED_SUFFIX.is_match(end)))
        .max_by_key(|name| name.len())
}
