//! Kubernetes objects: the one kind that is imported, and what to say of the others.

use super::Import;
use crate::tree::Tree;

const KARPENTER: &str = "a Karpenter NodePool is not imported. It describes machines to launch one \
    by one, and Plimsoll scales groups: write its limits as policy.cluster_autoscaling, and its \
    requirements, labels and taints as policy.node_templates";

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
                ("karpenter.sh", Some("NodePool" | "Provisioner")) => KARPENTER,
                _ => continue,
            };
            self.note(&object.origin, "", message);
        }
        self.only_one(&autoscalers, "ClusterAutoscaler");
        let Some(autoscaler) = autoscalers.first() else {
            // What was said of the other objects is then the reason to refuse.
            self.layers.problems.append(&mut self.notes);
            return false;
        };
        self.openshift(autoscaler);
        true
    }
}
