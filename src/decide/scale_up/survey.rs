//! What the estimator makes of the groups, for explanations.

use plimsoll_event::Exclusion;
use plimsoll_model::GroupId;

use super::{
    options::ExpansionOptions,
    plan::{Dissimilarity, dissimilarity},
};
use crate::ClusterStatus;

/// Each group from which nothing can be bought, whatever the pod.
pub fn unavailable_groups(status: &ClusterStatus<'_>) -> Vec<(GroupId, Exclusion)> {
    let ExpansionOptions { options, unknown, .. } = ExpansionOptions::new(status);
    let closed = options.into_iter().filter_map(|option| Some((option.id, option.unavailable?)));
    closed.chain(unknown).collect()
}

/// Each other group that has a template, and what keeps it from being balanced with this one.
pub fn likeness(status: &ClusterStatus<'_>, id: &GroupId) -> Vec<(GroupId, Option<Dissimilarity>)> {
    let expansion = ExpansionOptions::new(status);
    let groups = expansion.options.iter().filter(|option| option.is_group_itself());
    let Some(own) = groups.clone().find(|option| option.id == *id) else { return vec![] };
    let others = groups.filter(|option| option.id != *id);
    others.map(|other| (other.id.clone(), dissimilarity(status.state, own, other))).collect()
}
