//! Which of a cluster's node groups are scaled, and within what bounds.

use plimsoll_config::{NodeSpec, Runtime};

use super::api::{NodeGroup, Summary};
use crate::{SetupError, node_specs};

const CONTROL_PLANE_ROLE: &str = "master";

pub struct Selection {
    named: Vec<NodeSpec>,
    roles: Vec<String>,
}

impl Selection {
    pub fn parse(runtime: &Runtime) -> Result<Self, SetupError> {
        let mut roles = Vec::new();
        for rule in &runtime.node_group_auto_discovery {
            let listed = rule.strip_prefix("magnum:role=").unwrap_or_default();
            for role in listed.split(',').map(str::trim) {
                let fault = match role {
                    CONTROL_PLANE_ROLE => "the control plane is never scaled; leave out master",
                    _ if role.is_empty() || role.contains('=') => "write it as magnum:role=a,b",
                    _ => {
                        roles.push(role.into());
                        continue;
                    }
                };
                return Err(SetupError::Invalid(format!(
                    "--node-group-auto-discovery={rule}: {fault}"
                )));
            }
        }
        Ok(Self { named: node_specs(&runtime.nodes)?, roles })
    }

    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && self.roles.is_empty()
    }

    /// Checks that each `--nodes` flag names a worker group of its own.
    pub fn check(&self, groups: &[Summary]) -> Result<(), SetupError> {
        for spec in &self.named {
            let fault = match groups.iter().find(|group| names(spec, group)) {
                None => {
                    let workers = groups.iter().filter(|group| group.role != CONTROL_PLANE_ROLE);
                    let known: Vec<_> = workers.map(|group| group.name.as_str()).collect();
                    format!("the cluster has no such node group; it has {}", known.join(", "))
                }
                Some(group) if group.role == CONTROL_PLANE_ROLE => {
                    "the control plane is never scaled; name a worker group".into()
                }
                Some(group) if self.named.iter().filter(|spec| names(spec, group)).count() > 1 => {
                    "the group is named twice; keep one flag".into()
                }
                Some(_) => continue,
            };
            let NodeSpec { min, max, name } = spec;
            return Err(SetupError::Invalid(format!("--nodes={min}:{max}:{name}: {fault}")));
        }
        Ok(())
    }

    pub fn spec(&self, group: &Summary) -> Option<&NodeSpec> {
        self.named.iter().find(|spec| names(spec, group))
    }

    /// Whether the group is worth reading in full.
    pub fn may_include(&self, group: &Summary) -> bool {
        group.role != CONTROL_PLANE_ROLE
            && (self.spec(group).is_some()
                || self.roles.contains(&group.role)
                || group.name.starts_with("plimsoll-"))
    }

    /// `None` if the group is not scaled. Magnum refuses a size outside its own bounds, so a flag
    /// can only narrow them. `floor` is the smallest size that this Magnum can do.
    pub fn bounds(&self, group: &NodeGroup, floor: u32) -> Result<Option<(u32, u32)>, String> {
        let own_min = group.min_node_count.max(floor);
        let own_max = Some(group.max_node_count).filter(|&max| max > 0);
        let (min, max) = match (self.spec(&group.summary), own_max) {
            (Some(spec), _) => (spec.min.max(own_min), spec.max.min(own_max.unwrap_or(u32::MAX))),
            (None, Some(max)) if self.roles.contains(&group.summary.role) || group.is_ours() => {
                (own_min, max)
            }
            _ => return Ok(None),
        };
        if min > max {
            return Err(format!(
                "node group {} would have a minimum of {min}, above its maximum of {max}: make \
                 --nodes agree with the group's min_node_count and max_node_count in Magnum",
                group.summary.name
            ));
        }
        Ok(Some((min, max)))
    }
}

fn names(spec: &NodeSpec, group: &Summary) -> bool {
    spec.name == group.name || spec.name == group.uuid
}
