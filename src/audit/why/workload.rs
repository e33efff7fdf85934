//! How the pods of a workload or a namespace stand.

use std::collections::BTreeSet;

use plimsoll_decide::{ClusterStatus, blocking_pods};
use plimsoll_model::*;
use plimsoll_state::State;
use serde_json::json;

use super::{Answer, Finding, Inquiry, group::tally, node};
use crate::{
    Subject, lineage,
    name::{Name, NameKind},
    phrase,
};

impl Inquiry<'_> {
    pub(super) fn workload(&self, name: &Name, kind: NameKind) -> Answer {
        let state = self.state()?;
        let key = name.key();
        let namespace = if kind == NameKind::Namespace { &name.path } else { &key.namespace };
        let pods = state.cluster.pods_in(Some(namespace));
        let pods: Vec<_> = pods.filter(|pod| belongs(&state, pod, kind, &key.name)).collect();
        if pods.is_empty() && !self.exists(&state, name) {
            return self.unknown(name);
        }
        let nodes: BTreeSet<_> = pods.iter().filter_map(|pod| pod.node()).collect();
        let mut waiting: Vec<_> =
            pods.iter().filter_map(|pod| state.cluster.unbound.get(&pod.key)).collect();
        waiting.sort_by_key(|unbound| unbound.since);
        let text = format!(
            "The {} {} has {}: {} on {}, and {} waiting.",
            kind.word(),
            name.path,
            phrase::count(pods.len(), "pod"),
            pods.len() - waiting.len(),
            phrase::count(nodes.len(), "node"),
            waiting.len(),
        );
        let data = json!({"pods": pods.len(), "nodes": nodes.len(), "waiting": waiting.len()});
        let mut findings = vec![
            Finding::new("workload", text, data)
                .list("Waiting", waiting.iter().map(|each| Subject::Pod(each.pod.key.clone())))
                .list("Pods", pods.iter().map(|pod| Subject::Pod(pod.key.clone())))
                .list("Nodes", nodes.iter().map(|&node| Subject::Node(node.clone()))),
        ];

        let own: BTreeSet<_> = pods.iter().map(|pod| &pod.key).collect();
        let status = ClusterStatus::of(&state);
        let mut blockers_on = blocking_pods(&status);
        let kept = nodes.iter().filter_map(|&name| {
            let mut blockers = blockers_on(name).into_iter();
            let reason =
                blockers.find(|why| node::culprit(why).is_some_and(|p| own.contains(p)))?;
            Some((reason.to_string(), Subject::Node(name.clone())))
        });
        findings.extend(tally("keeps", "Its pods keep nodes:", "node", kept));

        // One that nothing is being done for says more than one whose machine is coming.
        let Some(first) = waiting.iter().find(|each| each.reason.is_some()).or(waiting.first())
        else {
            return Ok((findings, vec![]));
        };
        let (more, records) = self.pod(&first.pod.key)?;
        findings.extend(more);
        Ok((findings, records))
    }
}

fn belongs(state: &State, pod: &Pod, kind: NameKind, name: &Text) -> bool {
    let owned = |wanted| pod.owner.as_ref().is_some_and(|o| o.kind == wanted && o.name == *name);
    match kind {
        NameKind::Namespace => true,
        NameKind::Deployment => {
            lineage::controller(state, pod) == Some((OwnerKind::ReplicaSet, name.clone()))
        }
        NameKind::ReplicaSet => owned(OwnerKind::ReplicaSet),
        NameKind::StatefulSet => owned(OwnerKind::StatefulSet),
        NameKind::DaemonSet => owned(OwnerKind::DaemonSet),
        NameKind::Job => owned(OwnerKind::Job),
        NameKind::Record
        | NameKind::Group
        | NameKind::Node
        | NameKind::Pod
        | NameKind::Capacity(_) => false,
    }
}
