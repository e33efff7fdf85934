//! How a scenario describes a workload.

use plimsoll_model::*;

use super::devices::DeviceWish;

/// The CSI driver of every simulated volume.
pub const VOLUME_DRIVER: &str = "disk.csi.example.com";

#[derive(Clone, Debug)]
pub struct Workload {
    pub key: ObjectKey,
    pub controller: Controller,
    pub replicas: u32,
    pub labels: Labels,
    pub spec: PodSpec,
    /// From getting a node to being ready.
    pub ready_after: Span,
    /// From being deleted to being gone, if the grace period allows.
    pub stops_after: Span,
    /// Its pods have a do-not-disrupt mark.
    pub protected: bool,
    /// Each pod has a volume of its own.
    pub has_volume: bool,
    /// That volume is tied to a zone.
    pub is_zonal: bool,
    pub devices: Option<DeviceWish>,
    /// Its pods preempt those of lower priority.
    pub preempts: bool,
    /// A plug-in that the autoscaler does not know refuses every node, with this message.
    pub refusal: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controller {
    Deployment,
    StatefulSet,
    /// Each replica must run for so long. One that is cut short starts again.
    Job(Option<Span>),
    DaemonSet,
    /// Replaces its pods, and is of a kind that the autoscaler does not know.
    Custom,
    /// A pod that is lost stays lost.
    None,
}

/// `name` in the default namespace, or `namespace/name`.
pub(crate) fn key_of(name: &str) -> ObjectKey {
    if name.contains('/') { name.into() } else { ObjectKey::new("default", name) }
}

impl Workload {
    /// Pods of 1 CPU and 256 MiB, labelled `app` with the workload's name.
    pub fn new(controller: Controller, name: &str, replicas: u32) -> Self {
        let key = key_of(name);
        let requests = Resources { cpu: 1000, memory: 256 * MIB, pods: 1, ..Default::default() };
        Self {
            labels: [("app", key.name.clone())].into_iter().collect(),
            key,
            controller,
            replicas,
            spec: PodSpec { requests, ..Default::default() },
            ready_after: Span::secs(5),
            stops_after: Span::secs(5),
            protected: false,
            has_volume: false,
            is_zonal: false,
            devices: None,
            preempts: false,
            refusal: None,
        }
    }

    pub fn deployment(name: &str, replicas: u32) -> Self {
        Self::new(Controller::Deployment, name, replicas)
    }

    pub fn stateful_set(name: &str, replicas: u32) -> Self {
        Self::new(Controller::StatefulSet, name, replicas)
    }

    pub fn job(name: &str, replicas: u32, runs: Span) -> Self {
        Self::new(Controller::Job(Some(runs)), name, replicas)
    }

    pub fn daemon_set(name: &str) -> Self {
        Self::new(Controller::DaemonSet, name, 0)
    }

    pub fn bare(name: &str, replicas: u32) -> Self {
        Self::new(Controller::None, name, replicas)
    }

    /// No replicas yet, of a pod that was seen in a real cluster.
    pub fn like(name: &str, pod: &Pod) -> Self {
        let controller = match pod.owner.as_ref().map(|owner| owner.kind) {
            Some(OwnerKind::ReplicaSet | OwnerKind::ReplicationController) => {
                Controller::Deployment
            }
            Some(OwnerKind::StatefulSet) => Controller::StatefulSet,
            Some(OwnerKind::Job) => Controller::Job(None),
            Some(OwnerKind::DaemonSet) => Controller::DaemonSet,
            Some(OwnerKind::Custom) => Controller::Custom,
            None => Controller::None,
        };
        let mut spec = PodSpec::clone(&pod.spec);
        // The simulated scheduler knows only the claims that a scenario describes to it.
        if !std::mem::take(&mut spec.device_claims).is_empty() {
            spec.unmodelled = Some("dynamic resource claims, in a simulated cluster".into());
        }
        if controller == Controller::DaemonSet {
            spec.node_affinity.retain(|term| term.name.is_empty());
        }
        Self {
            labels: pod.labels.clone(),
            spec,
            protected: pod.protected_until.is_some(),
            has_volume: !pod.claims.is_empty(),
            ..Self::new(controller, name, 0)
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn cpu(self, millicores: i64) -> Self {
        self.with(|this| this.spec.requests.cpu = millicores)
    }

    pub fn memory_mib(self, mib: i64) -> Self {
        self.with(|this| this.spec.requests.memory = mib * MIB)
    }

    pub fn ready_after(self, ready_after: Span) -> Self {
        Self { ready_after, ..self }
    }

    pub fn select(self, key: &str, value: &str) -> Self {
        self.with(|this| this.spec.node_selector.0.push(Requirement::equals(key, value)))
    }

    pub fn tolerate(self, key: &str) -> Self {
        let toleration = Toleration { key: key.into(), ..Default::default() };
        self.with(|this| this.spec.tolerations.push(toleration))
    }

    /// Anti-affinity among its own replicas.
    pub fn one_per(self, topology_key: &str) -> Self {
        let term = AffinityTerm {
            topology_key: topology_key.into(),
            selector: self.selector(),
            namespaces: vec![self.key.namespace.clone()],
            namespace_selector: None,
        };
        self.with(|this| this.spec.anti_affinity.push(term))
    }

    /// A hard spread of its own replicas, with a skew of 1 and otherwise Kubernetes' defaults.
    pub fn spread_over(self, topology_key: &str) -> Self {
        let spread = Spread {
            topology_key: topology_key.into(),
            selector: self.selector(),
            max_skew: 1,
            min_domains: 1,
            honor_node_affinity: true,
            honor_taints: false,
        };
        self.with(|this| this.spec.spread.push(spread))
    }

    /// Turns its last spread or, with none, its last anti-affinity into a preference.
    pub fn if_possible(mut self) -> Self {
        let spread = self.spec.spread.pop().map(PreferredRule::Spread);
        let rule =
            spread.or_else(|| self.spec.anti_affinity.pop().map(PreferredRule::AntiAffinity));
        self.spec.preferences.extend(rule.map(|rule| Preference { weight: 100, rule }));
        self
    }

    pub fn prefer(self, key: &str, value: &str) -> Self {
        let term = NodeTerm { labels: Selector::equals(key, value), ..Default::default() };
        let rule = PreferredRule::NodeAffinity(term);
        self.with(|this| this.spec.preferences.push(Preference { weight: 50, rule }))
    }

    pub fn priority(self, priority: i32) -> Self {
        self.with(|this| this.spec.priority = priority)
    }

    /// Matches its pods.
    pub fn selector(&self) -> Selector {
        Selector(
            self.labels.iter().map(|(k, v)| Requirement::equals(k.clone(), v.clone())).collect(),
        )
    }
}
