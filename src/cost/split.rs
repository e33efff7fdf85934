//! Splits each machine's price among its pods, by what they request.

use std::{collections::BTreeMap, fmt, str::FromStr};

use plimsoll_config::Prices;
use plimsoll_decide::group_costs;
use plimsoll_model::{GroupId, Kind, Object, ObjectKey, OwnerKind, Pod, Resources, Text};
use plimsoll_state::{NodeState, State};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// The row for what no pod requests. No Kubernetes name or label has brackets.
pub const IDLE: &str = "(idle)";
const UNLABELLED: &str = "(none)";

/// What the rows of a split are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum By {
    #[default]
    Namespace,
    Workload,
    Group,
    /// The value of this label on the pod, or else on its namespace.
    Label(Text),
}

impl FromStr for By {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_key = |key: &&str| {
            !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        };
        match (text, text.strip_prefix("label:").filter(is_key)) {
            ("namespace", _) => Ok(Self::Namespace),
            ("workload", _) => Ok(Self::Workload),
            ("group", _) => Ok(Self::Group),
            (_, Some(key)) => Ok(Self::Label(key.into())),
            _ => Err(format!(
                "the bill cannot be split by {text:?}: write namespace, workload, group or label:KEY"
            )),
        }
    }
}

impl TryFrom<String> for By {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<By> for String {
    fn from(by: By) -> Self {
        by.to_string()
    }
}

impl fmt::Display for By {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Namespace => f.write_str("namespace"),
            Self::Workload => f.write_str("workload"),
            Self::Group => f.write_str("group"),
            Self::Label(key) => write!(f, "label:{key}"),
        }
    }
}

impl By {
    /// The row that a pod on this node is charged to.
    pub fn row(&self, state: &State, node: &NodeState, pod: &Pod) -> Text {
        match self {
            Self::Namespace => pod.key.namespace.clone(),
            Self::Workload => workload(state, pod).to_string().into(),
            Self::Group => node.group.clone().unwrap_or_default().0,
            Self::Label(key) => {
                let inherited = || {
                    let namespace = ObjectKey::global(pod.key.namespace.clone());
                    match state.cluster.object(Kind::Namespace, namespace)? {
                        Object::Namespace(labels) => labels.get(key),
                        _ => None,
                    }
                };
                let value = pod.labels.get(key).or_else(inherited);
                value.filter(|value| !value.is_empty()).cloned().unwrap_or(UNLABELLED.into())
            }
        }
    }
}

/// The pod's Deployment or other controller, or the pod itself if it has none.
pub(crate) fn workload(state: &State, pod: &Pod) -> ObjectKey {
    let Some(owner) = &pod.owner else { return pod.key.clone() };
    let own = pod.key.sibling(&owner.name);
    let name = match owner.kind.watched().and_then(|kind| state.cluster.object(kind, own.clone())) {
        Some(Object::Owner(seen)) => seen.deployment.as_ref().or(seen.parent.as_ref()).cloned(),
        // The watch can show a pod before its ReplicaSet, and after it has gone.
        None if owner.kind == OwnerKind::ReplicaSet => (pod.labels.get("pod-template-hash"))
            .and_then(|hash| owner.name.strip_suffix(hash.as_str())?.strip_suffix('-'))
            .map(Text::from),
        _ => None,
    };
    name.map_or(own, |name| pod.key.sibling(&name))
}

/// What an hour of one machine of each group adds to the bill. A group's machines share its
/// commitments evenly, so that no team pays less for the luck of its node.
#[derive(PartialEq)]
pub struct MachinePrices {
    each: FxHashMap<GroupId, f64>,
    /// Of all machines, also those that have no node.
    pub bill: f64,
}

impl MachinePrices {
    pub fn of(state: &State) -> Self {
        let mut prices = Self { each: FxHashMap::default(), bill: 0.0 };
        for ((id, group), cost) in state.cloud.groups.iter().zip(group_costs(state)) {
            prices.each.insert(id.clone(), cost.per_hour() / f64::from(group.billed().max(1)));
            prices.bill += cost.per_hour();
        }
        prices
    }

    /// `None` if the bill does not count the node's machine.
    pub fn of_node(&self, state: &State, entry: &NodeState) -> Option<f64> {
        let machine = state.cloud.machine(&entry.node.machine)?;
        // A machine that has registered again under a new name is still paid for once.
        let is_current = state.node_of(&entry.node.machine)?.node.name == entry.node.name;
        let is_billed = is_current && !machine.is_leaving() && !machine.has_failed();
        self.each.get(entry.group.as_ref()?).copied().filter(|_| is_billed)
    }
}

/// Makes cores, memory and GPUs comparable. Only the ratios between the rates matter.
pub(crate) fn weight(state: &State, resources: &Resources) -> f64 {
    let own = &state.settings.prices;
    let has_rates = own.core + own.memory_gib > 0.0;
    let weight =
        if has_rates { own.at_rates(resources) } else { Prices::default().at_rates(resources) };
    weight.max(0.0)
}

/// Each of a node's pods with its share of the node. The shares add up to 1 at most.
pub fn shares<'a>(state: &'a State, entry: &NodeState) -> impl Iterator<Item = (&'a Pod, f64)> {
    let pods = state.cluster.pods_on(&entry.node.name).iter();
    let weighed = pods.map(|pod| (&**pod, weight(state, &pod.spec.requests)));
    let requested: f64 = weighed.clone().map(|(_, weight)| weight).sum();
    let whole = weight(state, &entry.node.allocatable).max(requested);
    weighed.filter(|(_, weight)| *weight > 0.0).map(move |(pod, weight)| (pod, weight / whole))
}

/// An hour of the present bill by row, with [`IDLE`].
pub fn split(state: &State, by: &By) -> BTreeMap<Text, f64> {
    let prices = MachinePrices::of(state);
    let mut rows = BTreeMap::<Text, f64>::new();
    for entry in state.cluster.nodes.values() {
        let Some(price) = prices.of_node(state, entry) else { continue };
        for (pod, share) in shares(state, entry) {
            *rows.entry(by.row(state, entry, pod)).or_default() += price * share;
        }
    }
    let idle = prices.bill - rows.values().sum::<f64>();
    rows.insert(IDLE.into(), idle.max(0.0));
    rows
}
