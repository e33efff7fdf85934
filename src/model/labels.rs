//! Labels, and the selectors that match them.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Shared, Text, deduplicated};

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub const REGION_LABEL: &str = "topology.kubernetes.io/region";
pub const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
pub const ARCH_LABEL: &str = "kubernetes.io/arch";
pub const OS_LABEL: &str = "kubernetes.io/os";
/// Names the node template that a node's group was created from.
pub const NODE_TEMPLATE_LABEL: &str = "scheduling.cast.ai/node-template";

pub fn is_label_value(text: &str) -> bool {
    let punctuation = ['-', '_', '.'];
    text.len() <= 63
        && text.trim_matches(punctuation) == text
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(&c))
}

/// A set of labels, shared by every object that has the same ones.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Labels(Shared<Box<[(Text, Text)]>>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Text> {
        // Sets are small, and equality is cheaper than the ordering that a search would need.
        self.0.iter().find(|(own, _)| own == key).map(|(_, value)| value)
    }

    /// In the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn owned(&self) -> impl Iterator<Item = (Text, Text)> {
        self.0.iter().cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A copy with more labels, which win over those of the same key.
    pub fn with<K: Into<Text>, V: Into<Text>>(
        &self,
        more: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let more = more.into_iter().map(|(key, value)| (key.into(), value.into()));
        self.0.iter().cloned().chain(more).collect()
    }

    /// A copy with only the keys that `keep` accepts.
    pub fn filtered(&self, keep: impl Fn(&Text) -> bool) -> Self {
        Self(Shared::new(self.0.iter().filter(|(key, _)| keep(key)).cloned().collect()))
    }
}

impl From<BTreeMap<Text, Text>> for Labels {
    fn from(sorted: BTreeMap<Text, Text>) -> Self {
        let pairs = sorted.into_iter().map(|(key, value)| (deduplicated(key), deduplicated(value)));
        Self(Shared::new(pairs.collect()))
    }
}

/// Of two values for one key, the later wins.
impl<K: Into<Text>, V: Into<Text>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut sorted = BTreeMap::new();
        sorted.extend(pairs.into_iter().map(|(key, value)| (key.into(), value.into())));
        sorted.into()
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::deserialize(deserializer).map(Self::from)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Requirement {
    #[serde(deserialize_with = "crate::text::deserialize_deduplicated")]
    pub key: Text,
    pub operator: Operator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Text>,
}

impl Requirement {
    pub fn equals(key: impl Into<Text>, value: impl Into<Text>) -> Self {
        Self { key: key.into(), operator: Operator::In, values: vec![value.into()] }
    }

    /// Whether it holds for an object that has `value` under this key.
    pub fn admits(&self, value: Option<&Text>) -> bool {
        let listed = || value.is_some_and(|value| self.values.contains(value));
        let numbers = || match self.values.as_slice() {
            [bound] => value?.parse::<i64>().ok().zip(bound.parse::<i64>().ok()),
            _ => None,
        };
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
        }
    }
}

/// Requirements that must all hold. With none, it matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Selector(pub Vec<Requirement>);

impl Selector {
    /// What a null selector, or an empty or unparsable node term, stands for.
    pub fn nothing() -> Self {
        Self(vec![Requirement { key: Text::default(), operator: Operator::In, values: vec![] }])
    }

    pub fn equals(key: impl Into<Text>, value: impl Into<Text>) -> Self {
        Self(vec![Requirement::equals(key, value)])
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.first_unmet(labels).is_none()
    }

    pub fn first_unmet(&self, labels: &Labels) -> Option<&Requirement> {
        self.0.iter().find(|wanted| !wanted.admits(labels.get(&wanted.key)))
    }

    pub fn keys(&self) -> impl Iterator<Item = &Text> {
        self.0.iter().map(|requirement| &requirement.key)
    }
}

/// One of the alternatives of a required node affinity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeTerm {
    pub labels: Selector,
    /// Requirements on `metadata.name`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub name: Vec<Requirement>,
}

impl NodeTerm {
    pub fn matches(&self, name: &Text, labels: &Labels) -> bool {
        self.name.iter().all(|wanted| wanted.admits(Some(name))) && self.labels.matches(labels)
    }
}
