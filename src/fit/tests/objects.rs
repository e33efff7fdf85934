//! Small pods and nodes.

use plimsoll_model::{
    AffinityTerm, HOSTNAME_LABEL, MIB, Node, ObjectKey, OwnerKind, OwnerRef, Placement, Pod,
    PodSpec, Resources, Selector, Spread,
};

pub fn room(cpu: i64) -> Resources {
    Resources { cpu, memory: cpu * 4 * MIB, pods: 110, ..Default::default() }
}

pub fn node(name: &str, cpu: i64) -> Node {
    Node {
        name: name.into(),
        machine: name.into(),
        labels: [(HOSTNAME_LABEL, name)].into_iter().collect(),
        ready: true,
        capacity: room(cpu),
        allocatable: room(cpu),
        ..Default::default()
    }
}

/// An unschedulable pod. What comes before the dash in its name is its app and its ReplicaSet.
pub fn pod(name: &str, cpu: i64) -> Pod {
    let app = name.split('-').next().unwrap();
    let requests = Resources { cpu, memory: cpu * MIB, pods: 1, ..Default::default() };
    Pod {
        key: ObjectKey::new("work", name),
        uid: name.into(),
        labels: [("app", app)].into_iter().collect(),
        spec: PodSpec { requests, ..Default::default() }.into(),
        owner: Some(OwnerRef { kind: OwnerKind::ReplicaSet, name: app.into() }),
        placement: Placement::Unschedulable,
        ..Default::default()
    }
}

pub trait PodBuilder: Sized {
    fn on(self, node: &str) -> Pod;
    fn with(self, change: impl FnOnce(&mut PodSpec)) -> Pod;
    fn apart(self, app: &str) -> Pod;
    fn spread(self, key: &str, min_domains: u32) -> Pod;
}

impl PodBuilder for Pod {
    fn on(self, node: &str) -> Pod {
        Pod { placement: Placement::Bound(node.into()), ready: true, ..self }
    }

    fn with(self, change: impl FnOnce(&mut PodSpec)) -> Pod {
        let mut spec = PodSpec::clone(&self.spec);
        change(&mut spec);
        Pod { spec: spec.into(), ..self }
    }

    fn apart(self, app: &str) -> Pod {
        self.with(|spec| {
            spec.anti_affinity.push(AffinityTerm {
                topology_key: HOSTNAME_LABEL.into(),
                selector: Selector::equals("app", app),
                namespaces: vec!["work".into()],
                namespace_selector: None,
            });
        })
    }

    fn spread(self, key: &str, min_domains: u32) -> Pod {
        let selector = Selector::equals("app", self.labels.get("app").unwrap().clone());
        self.with(|spec| {
            spec.spread.push(Spread {
                topology_key: key.into(),
                selector,
                max_skew: 1,
                min_domains,
                honor_node_affinity: true,
                honor_taints: false,
            });
        })
    }
}
