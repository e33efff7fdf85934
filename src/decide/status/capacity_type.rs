//! Which nodes are to get `karpenter.sh/capacity-type`, and with which value.
//!
//! Only Karpenter's own nodes come with that label, and the scheduler binds a pod that selects it to
//! no other. So we put it on the nodes of our groups, and plan as if it were there already.

use std::borrow::Cow;

use plimsoll_model::{CAPACITY_TYPE_LABEL, Labels, ON_DEMAND, SPOT, Template};
use plimsoll_state::{GroupState, State};

use crate::{ClusterStatus, Condition, NodeView, spot::FALLBACK_LABEL};

pub fn is_in_use(state: &State) -> bool {
    let pods = state.cluster.capacity_type;
    let is_asked_for = pods.readers > 0 && pods.shunners == 0;
    state.settings.policy.spot_instances.label_capacity_type.unwrap_or(is_asked_for)
}

/// Some providers cannot tell that a group is spot, and leave it to the labels.
fn says_spot(labels: &Labels) -> bool {
    labels.say_spot() && labels.get(FALLBACK_LABEL).is_none()
}

pub fn is_spot_group(group: &GroupState) -> bool {
    let mut templates = group.group.template.iter().chain(group.learned.as_deref());
    group.group.spot || templates.any(|template| says_spot(&template.labels))
}

fn value(is_spot: bool) -> &'static str {
    if is_spot { SPOT } else { ON_DEMAND }
}

/// The value that a node lacks. One that it has is never changed.
pub fn missing(status: &ClusterStatus<'_>, view: &NodeView<'_>) -> Option<&'static str> {
    let labels = &view.node.labels;
    if !is_in_use(status.state)
        || view.condition == Condition::Leaving
        || labels.get(CAPACITY_TYPE_LABEL).is_some()
    {
        return None;
    }
    Some(value(is_spot_group(status.group_of(view)?.state) || says_spot(labels)))
}

/// The template with the label that its nodes will get. `is_spot` is asked only if they get one.
pub fn labelled<'a>(
    state: &State,
    template: &'a Template,
    is_spot: impl FnOnce() -> bool,
) -> Cow<'a, Template> {
    if !is_in_use(state) || template.labels.get(CAPACITY_TYPE_LABEL).is_some() {
        return Cow::Borrowed(template);
    }
    let value = value(is_spot() || says_spot(&template.labels));
    let labels = template.labels.with([(CAPACITY_TYPE_LABEL, value)]);
    Cow::Owned(Template { labels, ..template.clone() })
}
