//! The `--node-group-auto-discovery=clusterapi:...` rules.

use std::collections::{BTreeMap, BTreeSet};

use kube::{ResourceExt, api::DynamicObject};

use super::{family::Family, inventory::ObjectExt};
use crate::SetupError;

/// Alternatives. With none, every object matches.
#[derive(Debug)]
pub struct Discovery(Vec<Rule>);

#[derive(Debug, Default)]
struct Rule {
    namespace: Option<String>,
    cluster: Option<String>,
    labels: BTreeMap<String, String>,
}

impl Discovery {
    pub fn parse(rules: &[String]) -> Result<Self, SetupError> {
        let parse = |text: &String| {
            Rule::parse(text).ok_or_else(|| {
                SetupError::Invalid(format!(
                    "--node-group-auto-discovery={text}: write it as \
                     clusterapi:namespace=NAME,clusterName=NAME,LABEL=VALUE, each key at most once"
                ))
            })
        };
        rules.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }

    pub fn in_namespace(name: &str) -> Self {
        Self(vec![Rule { namespace: Some(name.into()), ..Rule::default() }])
    }

    /// What to watch. `None` is every namespace.
    pub fn namespaces(&self) -> Vec<Option<&str>> {
        let named: BTreeSet<_> = self.0.iter().map(|rule| rule.namespace.as_deref()).collect();
        if named.is_empty() || named.contains(&None) { vec![None] } else { Vec::from_iter(named) }
    }

    pub fn matches(&self, family: &Family, object: &DynamicObject) -> bool {
        let label = |key: &str| object.labels().get(key).map(String::as_str);
        let cluster = (object.text("/spec/clusterName"))
            .or_else(|| label(&family.key("cluster-name")))
            .or_else(|| label(&family.key("cluster-api-cluster")));
        let holds = |rule: &Rule| {
            (rule.namespace.is_none() || rule.namespace == object.metadata.namespace)
                && (rule.cluster.is_none() || rule.cluster.as_deref() == cluster)
                && rule.labels.iter().all(|(key, value)| label(key) == Some(value))
        };
        self.0.is_empty() || self.0.iter().any(holds)
    }

    pub fn reads_label(&self, key: &str) -> bool {
        self.0.iter().any(|rule| rule.labels.contains_key(key))
    }
}

impl Rule {
    fn parse(text: &str) -> Option<Self> {
        let mut rule = Self::default();
        let parts = text.strip_prefix("clusterapi:")?.split(',').map(str::trim);
        for part in parts.filter(|part| !part.is_empty()) {
            let earlier = match part.split_once('=')? {
                ("", _) | ("namespace" | "clusterName", "") => return None,
                ("namespace", name) => rule.namespace.replace(name.into()),
                ("clusterName", name) => rule.cluster.replace(name.into()),
                (key, value) => rule.labels.insert(key.into(), value.into()),
            };
            if earlier.is_some() {
                return None;
            }
        }
        Some(rule)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_namespaces_named_are_watched_when_every_rule_names_one() {
        let rules = ["clusterapi:namespace=b,a=1", "clusterapi:namespace=a", "clusterapi:"];
        let rules = rules.map(String::from);
        assert_eq!(Discovery::parse(&rules[..2]).unwrap().namespaces(), [Some("a"), Some("b")]);
        assert_eq!(Discovery::parse(&rules).unwrap().namespaces(), [None]);
    }

    #[test]
    fn a_malformed_rule_is_refused() {
        for rule in ["asg:tag=a", "clusterapi:a", "clusterapi:namespace=", "clusterapi:a=1,a=2"] {
            assert!(Discovery::parse(&[rule.into()]).is_err(), "{rule}");
        }
    }
}
