//! Which Auto Scaling groups are ours to scale.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::types::Filter;
use plimsoll_config::{NodeSpec, Runtime};

use super::{Aws, asg::Asg, provision::CLUSTER_TAG};
use crate::{SetupError, node_specs, support::CallError};

/// The most names that one request may hold, and the most groups in a page.
pub const PAGE: usize = 100;

pub struct Discovery {
    pub named: BTreeMap<String, NodeSpec>,
    /// All must match.
    tags: Vec<Filter>,
    /// The name in the mark on the groups that we create.
    pub cluster: Option<String>,
}

impl Discovery {
    pub fn new(runtime: &Runtime) -> Result<Self, SetupError> {
        let specs = node_specs(&runtime.nodes)?;
        let named: BTreeMap<_, _> = specs.into_iter().map(|one| (one.name.clone(), one)).collect();
        let mut tags = vec![];
        for rule in &runtime.node_group_auto_discovery {
            tags.extend(parse_rule(rule)?);
        }
        if named.is_empty() && tags.is_empty() {
            return Err(SetupError::Invalid(
                "no groups to scale: give --nodes=min:max:name or \
                 --node-group-auto-discovery=asg:tag=key"
                    .into(),
            ));
        }
        Ok(Self { named, tags, cluster: runtime.cluster_name.clone() })
    }
}

fn parse_rule(rule: &str) -> Result<Vec<Filter>, SetupError> {
    let invalid = || {
        let form = "write it as asg:tag=key,key=value";
        SetupError::Invalid(format!("--node-group-auto-discovery={rule}: {form}"))
    };
    let tags = rule.strip_prefix("asg:tag=").ok_or_else(invalid)?.split(',');
    tags.map(|tag| match tag.split_once('=').unwrap_or((tag, "")) {
        ("", _) => Err(invalid()),
        (key, "") => Ok(Filter::builder().name("tag-key").values(key).build()),
        (key, value) => Ok(tagged(key, value)),
    })
    .collect()
}

fn tagged(key: &str, value: &str) -> Filter {
    Filter::builder().name(format!("tag:{key}")).values(value).build()
}

impl Aws {
    /// In the order of their names.
    pub(super) async fn discover(&self) -> Result<Vec<Asg>, CallError> {
        let Discovery { named, tags, cluster } = &self.discovery;
        let mut found = vec![];
        let names: Vec<_> = named.keys().cloned().collect();
        for names in names.chunks(PAGE) {
            found.extend(self.describe(Some(names.into()), None).await?);
        }
        for name in names.iter().filter(|name| found.iter().all(|asg| asg.name != **name)) {
            self.warnings
                .once(format!("--nodes names {name}, but no Auto Scaling group has that name"));
        }
        if !tags.is_empty() {
            found.extend(self.describe(None, Some(tags.clone())).await?);
        }
        if let Some(cluster) = cluster {
            let marked = self.describe(None, Some(vec![tagged(CLUSTER_TAG, cluster)])).await?;
            found.extend(marked.into_iter().filter(|asg| self.created_as(asg).is_some()));
        }
        found.retain(|asg| !asg.is_being_deleted());
        found.sort_by(|a, b| a.name.cmp(&b.name));
        found.dedup_by(|a, b| a.name == b.name);
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_that_would_match_everything_is_refused() {
        for rule in ["asg:tag=", "asg:tag=a,", "asg:tag==b", "asg:", "mig:namePrefix=a"] {
            assert!(parse_rule(rule).unwrap_err().to_string().contains("asg:tag=key"), "{rule}");
        }
    }
}
