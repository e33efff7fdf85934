//! Selectors, affinity, spread and tolerations.

use plimsoll_model::{
    AffinityTerm, NodeTerm, Operator, Pod, PodSpec, Preference, PreferredRule, Requirement,
    Selector, Shared, Spread, Text, Tolerated, Toleration, is_label_value,
};

use super::{
    meta::{TextMap, count},
    wire,
};

wire! {
    pub struct LabelSelector {
        match_labels: TextMap,
        match_expressions: Vec<Requirement>,
    }

    pub struct NodeSelector {
        node_selector_terms: Vec<NodeSelectorTerm>,
    }

    struct NodeSelectorTerm {
        match_expressions: Vec<Expression>,
        match_fields: Vec<Expression>,
    }

    struct Expression {
        key: Text,
        operator: Text,
        values: Vec<Text>,
    }

    pub struct Affinity {
        pub node_affinity: Terms<Option<NodeSelector>>,
        pub pod_affinity: Terms<Vec<PodTerm>>,
        pub pod_anti_affinity: Terms<Vec<PodTerm>>,
    }

    pub struct Terms<T: Default> {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: T,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        preferred: Vec<Weighted>,
    }

    struct Weighted {
        weight: i64,
        preference: NodeSelectorTerm,
        pod_affinity_term: PodTerm,
    }

    pub struct PodTerm {
        topology_key: Text,
        label_selector: Option<LabelSelector>,
        match_label_keys: Vec<Text>,
        mismatch_label_keys: Vec<Text>,
        namespaces: Vec<Text>,
        namespace_selector: Option<LabelSelector>,
    }

    pub struct SpreadConstraint {
        topology_key: Text,
        when_unsatisfiable: Text,
        label_selector: Option<LabelSelector>,
        match_label_keys: Vec<Text>,
        max_skew: i64,
        min_domains: i64,
        node_affinity_policy: Text,
        node_taints_policy: Text,
    }

    pub struct WireToleration {
        key: Text,
        operator: Text,
        value: Text,
        effect: Text,
    }
}

pub fn equalities(labels: &TextMap) -> Selector {
    Selector(
        labels.iter().map(|(key, value)| Requirement::equals(key.clone(), value.clone())).collect(),
    )
}

impl LabelSelector {
    pub fn read(&self) -> Selector {
        let mut selector = equalities(&self.match_labels);
        selector.0.extend(self.match_expressions.iter().cloned());
        selector
    }
}

/// A null selector matches nothing.
pub fn selector(wire: Option<&LabelSelector>) -> Selector {
    wire.map_or_else(Selector::nothing, LabelSelector::read)
}

/// Adds the pod's own values for `keys`. Doing so twice changes nothing.
fn merge(selector: &mut Selector, keys: &[Text], operator: Operator, labels: &TextMap) {
    for (key, value) in keys.iter().filter_map(|key| labels.get_key_value(key)) {
        let requirement = Requirement { key: key.clone(), operator, values: vec![value.clone()] };
        if !selector.0.contains(&requirement) {
            selector.0.push(requirement);
        }
    }
}

/// Empty only where there is no requirement.
pub fn node_terms(wire: Option<&NodeSelector>) -> Vec<NodeTerm> {
    let Some(wire) = wire else { return vec![] };
    let terms: Vec<_> =
        wire.node_selector_terms.iter().filter_map(NodeSelectorTerm::read).collect();
    if terms.is_empty() {
        return vec![NodeTerm { labels: Selector::nothing(), name: vec![] }];
    }
    terms
}

impl NodeSelectorTerm {
    /// `None` for a term that matches nothing, because it is empty or does not parse.
    fn read(&self) -> Option<NodeTerm> {
        let labels = self.match_expressions.iter().map(Expression::on_label);
        let term = NodeTerm {
            labels: Selector(labels.collect::<Option<_>>()?),
            name: self.match_fields.iter().map(Expression::on_name).collect::<Option<_>>()?,
        };
        (term != NodeTerm::default()).then_some(term)
    }
}

impl Expression {
    fn on_label(&self) -> Option<Requirement> {
        if self.values.iter().all(|value| is_label_value(value)) { self.read() } else { None }
    }

    fn on_name(&self) -> Option<Requirement> {
        let valid = self.key == "metadata.name" && self.values.len() == 1;
        self.read().filter(|read| valid && matches!(read.operator, Operator::In | Operator::NotIn))
    }

    fn read(&self) -> Option<Requirement> {
        let operator = match (self.operator.as_str(), self.values.len()) {
            ("In", 1..) => Operator::In,
            ("NotIn", 1..) => Operator::NotIn,
            ("Exists", 0) => Operator::Exists,
            ("DoesNotExist", 0) => Operator::DoesNotExist,
            ("Gt", 1) => Operator::Gt,
            ("Lt", 1) => Operator::Lt,
            _ => return None,
        };
        Some(Requirement { key: self.key.clone(), operator, values: self.values.clone() })
    }
}

impl PodTerm {
    /// `unmerged` holds the pod's labels, unless a server has merged them in already.
    pub fn read(&self, namespace: &Text, unmerged: &TextMap) -> AffinityTerm {
        let mut selector = selector(self.label_selector.as_ref());
        merge(&mut selector, &self.match_label_keys, Operator::In, unmerged);
        merge(&mut selector, &self.mismatch_label_keys, Operator::NotIn, unmerged);
        let own = self.namespaces.is_empty() && self.namespace_selector.is_none();
        AffinityTerm {
            topology_key: self.topology_key.clone(),
            selector,
            namespaces: if own { vec![namespace.clone()] } else { self.namespaces.clone() },
            namespace_selector: self.namespace_selector.as_ref().map(LabelSelector::read),
        }
    }
}

impl Affinity {
    /// The preferred terms. `unmerged` is as for [`PodTerm::read`].
    pub fn preferences(&self, namespace: &Text, unmerged: &TextMap) -> Vec<Preference> {
        let on_pods = |wire: &Weighted| wire.pod_affinity_term.read(namespace, unmerged);
        let nodes = self.node_affinity.preferred.iter();
        let nodes = nodes
            .filter_map(|wire| Some((wire, PreferredRule::NodeAffinity(wire.preference.read()?))));
        let near = self.pod_affinity.preferred.iter();
        let near = near.map(|wire| (wire, PreferredRule::Affinity(on_pods(wire))));
        let apart = self.pod_anti_affinity.preferred.iter();
        let apart = apart.map(|wire| (wire, PreferredRule::AntiAffinity(on_pods(wire))));
        let all = nodes.chain(near).chain(apart).filter(|(wire, _)| wire.weight > 0);
        all.map(|(wire, rule)| Preference { weight: count(wire.weight), rule }).collect()
    }
}

impl SpreadConstraint {
    pub fn is_preference(&self) -> bool {
        self.when_unsatisfiable == "ScheduleAnyway"
    }

    pub fn read(&self, labels: &TextMap) -> Spread {
        let mut selector = selector(self.label_selector.as_ref());
        merge(&mut selector, &self.match_label_keys, Operator::In, labels);
        Spread {
            topology_key: self.topology_key.clone(),
            selector,
            max_skew: count(self.max_skew).max(1),
            min_domains: count(self.min_domains).max(1),
            honor_node_affinity: self.node_affinity_policy != "Ignore",
            honor_taints: self.node_taints_policy == "Honor",
        }
    }
}

impl WireToleration {
    /// `None` for one that tolerates nothing.
    pub fn read(&self) -> Option<Toleration> {
        let value = match self.operator.as_str() {
            "Exists" => Tolerated::Any,
            "" | "Equal" => Tolerated::Equal(self.value.clone()),
            "Gt" => Tolerated::Above(self.value.parse().ok()?),
            "Lt" => Tolerated::Below(self.value.parse().ok()?),
            _ => return None,
        };
        let effect = if self.effect.is_empty() { None } else { Some(self.effect.parse().ok()?) };
        Some(Toleration { key: self.key.clone(), value, effect })
    }
}

/// Where namespaces cannot be read, a pod that selects them by label is not understood, and its
/// anti-affinity is taken to reach into all of them.
pub fn without_namespaces(pod: &mut Pod) {
    let selects =
        |term: &AffinityTerm| term.namespace_selector.as_ref().is_some_and(|s| !s.0.is_empty());
    if pod.spec.affinity.iter().chain(&pod.spec.anti_affinity).any(selects) {
        let mut spec = PodSpec::clone(&pod.spec);
        spec.unmodelled = Some("a namespace selector, while namespaces may not be listed".into());
        for term in spec.anti_affinity.iter_mut().filter(|term| selects(term)) {
            term.namespace_selector = Some(Selector::default());
        }
        pod.spec = Shared::new(spec);
    }
}
