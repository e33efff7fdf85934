//! What is asked about, as a user of kubectl would type it.

use std::{fmt, str::FromStr};

use plimsoll_event::Subject;
use plimsoll_model::{Kind, ObjectKey, Seq, Text};
use serde::{Deserialize, Serialize};

pub(super) const FORMS: &str = "write a name, pod/NAMESPACE/NAME, deployment/NAMESPACE/NAME, \
                                node/NAME, group/NAME or record/NUMBER";

/// In the order in which equally good matches are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NameKind {
    Record,
    Group,
    Deployment,
    StatefulSet,
    DaemonSet,
    Job,
    ReplicaSet,
    /// A CapacityBuffer, CapacityQuota or ProvisioningRequest.
    Capacity(Kind),
    Namespace,
    Node,
    Pod,
}

/// The first spelling is the one that is printed. The others are kubectl's.
const SPELLINGS: [(NameKind, &[&str]); 13] = [
    (NameKind::Record, &["record"]),
    (NameKind::Group, &["group", "nodegroup"]),
    (NameKind::Deployment, &["deployment", "deploy"]),
    (NameKind::StatefulSet, &["statefulset", "sts"]),
    (NameKind::DaemonSet, &["daemonset", "ds"]),
    (NameKind::Job, &["job"]),
    (NameKind::ReplicaSet, &["replicaset", "rs"]),
    (NameKind::Capacity(Kind::CapacityBuffer), &["capacitybuffer", "cb"]),
    (NameKind::Capacity(Kind::CapacityQuota), &["capacityquota", "cq"]),
    (NameKind::Capacity(Kind::ProvisioningRequest), &["provisioningrequest", "provreq"]),
    (NameKind::Namespace, &["namespace", "ns"]),
    (NameKind::Node, &["node", "no"]),
    (NameKind::Pod, &["pod", "po"]),
];

impl NameKind {
    fn parse(word: &str) -> Option<Self> {
        let word = word.to_ascii_lowercase();
        // `kubectl get -o name` adds the API group.
        let word = word.trim_end_matches(".apps").trim_end_matches(".batch");
        let word = word.trim_end_matches(".autoscaling.x-k8s.io");
        let is_it = |form: &&str| word == *form || word.strip_suffix('s') == Some(form);
        SPELLINGS.iter().find(|(_, forms)| forms.iter().any(is_it)).map(|(kind, _)| *kind)
    }

    pub fn word(self) -> &'static str {
        SPELLINGS.iter().find(|(kind, _)| *kind == self).map_or("", |(_, forms)| forms[0])
    }

    pub fn has_namespace(self) -> bool {
        !matches!(self, Self::Record | Self::Group | Self::Namespace | Self::Node)
            && self != Self::Capacity(Kind::CapacityQuota)
    }
}

/// A name, perhaps without its kind or its namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Name {
    pub(super) kind: Option<NameKind>,
    /// `NAME` or `NAMESPACE/NAME`. A group's id may hold slashes of its own.
    pub(super) path: Text,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} names nothing: {FORMS}")]
pub struct NameError(String);

impl Name {
    pub(super) fn new(kind: NameKind, path: impl ToString) -> Self {
        Self { kind: Some(kind), path: path.to_string().into() }
    }

    /// Takes what is only half typed, too.
    pub(super) fn lenient(text: &str) -> Self {
        let text = text.trim();
        if let Some((name, namespace)) = text.split_once(" -n ") {
            return Self::lenient(name).within(namespace.trim());
        }
        let number = text.strip_prefix('#').unwrap_or(text);
        // `007` is somebody's name.
        if number.parse::<Seq>().is_ok_and(|seq| seq.to_string() == number) {
            return Self::new(NameKind::Record, number);
        }
        let parts = text.split_once(['/', ' ']);
        match parts.and_then(|(word, path)| Some((NameKind::parse(word)?, path))) {
            Some((kind, path)) => Self::new(kind, path.trim_start()),
            None => Self { kind: None, path: text.into() },
        }
    }

    /// From a command line: `NAME`, `KIND/NAME` or `KIND NAME`, and `-n NAMESPACE`.
    pub fn from_words(words: &[String], namespace: Option<&str>) -> Result<Self, NameError> {
        let name: Self = words.join("/").parse()?;
        if words.len() > 1 && name.kind.is_none() {
            return Err(NameError(words.join(" ")));
        }
        Ok(namespace.into_iter().fold(name, Self::within))
    }

    fn within(mut self, namespace: &str) -> Self {
        if self.kind.is_none_or(NameKind::has_namespace) && !self.path.contains('/') {
            self.path = format!("{namespace}/{}", self.path).into();
        }
        self
    }

    pub(super) fn key(&self) -> ObjectKey {
        self.path.as_str().into()
    }

    /// Whether it can mean only one thing.
    pub(super) fn is_whole(&self) -> bool {
        self.kind.is_some_and(|kind| !kind.has_namespace() || self.path.contains('/'))
    }
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let name = Self::lenient(text);
        let is_sound = match name.kind {
            Some(NameKind::Record) => name.path.parse::<Seq>().is_ok(),
            Some(kind) if kind.has_namespace() => !name.path.splitn(2, '/').any(str::is_empty),
            _ => !name.path.is_empty(),
        };
        if is_sound { Ok(name) } else { Err(NameError(text.into())) }
    }
}

impl From<Subject> for Name {
    fn from(subject: Subject) -> Self {
        match subject {
            Subject::Pod(key) => Self::new(NameKind::Pod, key),
            Subject::Node(name) => Self::new(NameKind::Node, name),
            Subject::Group(id) => Self::new(NameKind::Group, id),
            Subject::Capacity(id) => Self::new(NameKind::Capacity(id.kind), id.key),
            Subject::Record(seq) => Self::new(NameKind::Record, seq),
        }
    }
}

impl TryFrom<String> for Name {
    type Error = NameError;
    fn try_from(text: String) -> Result<Self, NameError> {
        text.parse()
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.to_string()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.map_or(Ok(()), |kind| write!(f, "{}/", kind.word()))?;
        f.write_str(&self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_takes_what_kubectl_does() {
        for (typed, meant) in [
            ("pod web-1 -n shop", "pod/shop/web-1"),
            ("deploy/web -n  shop ", "deployment/shop/web"),
            ("node w-1 -n shop", "node/w-1"),
            ("7", "record/7"),
            ("007", "007"),
        ] {
            assert_eq!(Name::lenient(typed).to_string(), meant);
        }
    }
}
