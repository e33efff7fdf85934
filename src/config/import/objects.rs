//! Kubernetes objects: the kinds that are imported, and what to say of the others.

use super::Import;
use crate::tree::Tree;

const OLD_KARPENTER: &str = "only NodePools of karpenter.sh/v1 are imported: upgrade Karpenter, and \
    get them from the cluster again";

pub(super) fn is_object(document: &Tree) -> bool {
    document.text_at("apiVersion").is_some() && document.text_at("kind").is_some()
}

impl Import {
    /// Says whether any of them was imported.
    pub(super) fn objects(&mut self, documents: &[Tree]) -> bool {
        let objects = documents.iter().flat_map(|document| match document.text_at("kind") {
            Some(kind) if kind.ends_with("List") => {
                document.get("items").map_or(&[][..], Tree::items)
            }
            _ => std::slice::from_ref(document),
        });
        let mut autoscalers = Vec::new();
        let mut node_pools = Vec::new();
        for object in objects {
            let group = object.text_at("apiVersion").and_then(|it| it.split('/').next());
            let message = match (group.unwrap_or_default(), object.text_at("kind")) {
                ("autoscaling.openshift.io", Some("ClusterAutoscaler")) => {
                    autoscalers.push(object);
                    continue;
                }
                ("autoscaling.openshift.io", Some("MachineAutoscaler")) => {
                    "a MachineAutoscaler needs no import: keep it, and Plimsoll reads the bounds \
                     that it puts on its MachineSet"
                }
                (_, Some("NodePool"))
                    if object.text_at("apiVersion") == Some("karpenter.sh/v1") =>
                {
                    node_pools.push(object);
                    continue;
                }
                ("karpenter.sh", Some("NodePool" | "Provisioner")) => OLD_KARPENTER,
                _ if object.get("spec.template.spec.requirements").is_some() => {
                    "not carried over: it looks like a NodePool, but lacks `apiVersion: \
                     karpenter.sh/v1` or `kind: NodePool`"
                }
                _ => continue,
            };
            self.note(&object.origin, "", message);
        }
        self.only_one(&autoscalers, "ClusterAutoscaler");
        if let Some(autoscaler) = autoscalers.first() {
            self.openshift(autoscaler);
        }
        let is_found = self.karpenter(&node_pools) || !autoscalers.is_empty();
        if !is_found {
            // What was said of the other objects is then the reason to refuse.
            self.layers.problems.append(&mut self.notes);
        }
        is_found
    }
}
