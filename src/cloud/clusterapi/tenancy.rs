//! Tells this cluster's groups from those of other clusters in the same management cluster.
//!
//! Another cluster's Machines look like machines that never registered, and would be deleted.

use std::collections::BTreeSet;

use kube::{ResourceExt, api::DynamicObject};

use super::{
    family::Kind,
    inventory::{Object, ObjectExt, Scalable},
    machine::{NodeIndex, has_joined},
};

const REMEDY: &str = "name this one with --node-group-auto-discovery=clusterapi:clusterName=NAME";

/// A namespace, and `spec.clusterName` where the API has one.
type ClusterKey = (Option<String>, Option<String>);

/// The clusters that have had a node here.
#[derive(Default)]
pub struct Tenancy(BTreeSet<ClusterKey>);

fn cluster_of(object: &DynamicObject) -> ClusterKey {
    (object.namespace(), object.text("/spec/clusterName").map(String::from))
}

impl Tenancy {
    /// Any Machine is proof, the control plane's too.
    pub fn learn(&mut self, objects: &[(Kind, Object)], nodes: &NodeIndex<'_>) {
        for (_, object) in objects {
            let listed = object.at("/spec/providerIDList").as_array().into_iter().flatten();
            let mut listed = listed.filter_map(|id| nodes.with_id(id.as_str()?));
            if nodes.node_of(object).is_some() || listed.next().is_some() {
                self.0.insert(cluster_of(object));
            }
        }
    }

    /// Why `group`, which is one of those `discovered`, may be another cluster's.
    pub fn doubt(&self, group: &Scalable, discovered: &[Scalable]) -> Option<String> {
        let cluster = cluster_of(&group.object);
        if self.0.contains(&cluster) {
            return None;
        }
        let has_nodes = group.members().any(|machine| has_joined(machine))
            || group.object.at("/status/nodeRefs/0").is_object();
        if has_nodes {
            return Some(format!(
                "none of its nodes is here, so it seems to be another cluster's: {REMEDY}"
            ));
        }
        let mut others = discovered.iter().map(|other| cluster_of(&other.object));
        let is_ambiguous =
            cluster.1.is_some() && others.any(|other| other.1.is_some() && other != cluster);
        is_ambiguous.then(|| {
            format!("several clusters' groups match, and its cluster has no node here: {REMEDY}")
        })
    }
}
