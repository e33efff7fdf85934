//! What a group's next node will be like, going by the nodes that it has.

use std::sync::Arc;

use plimsoll_config::Settings;
use plimsoll_model::{
    DRAIN_TAINT, Device, Effect, HOSTNAME_LABEL, INSTANCE_TYPE_LABEL, Kind, Labels, Node,
    NodeLocalPod, Object, ObjectKey, OwnerKind, Pod, Shared, Span, Taint, Template, Timestamp,
};
use plimsoll_state::{NodeState, State};

use super::{condition::startup_time, taints::is_transient};
use crate::{Condition, GroupView, NodeView};

/// How many of the newest nodes are compared. What only one of them has was probably added by hand.
const SAMPLES: usize = 3;

/// How far a ready node speaks for the next one of its group.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trust {
    /// It is cordoned, being drained or about to be reclaimed.
    Unwell,
    /// It may still lose start-up taints.
    New,
    /// It may still gain labels.
    Mature,
    Settled,
}

pub struct Sample {
    pub template: Template,
    /// How many nodes it was taken from.
    pub nodes: usize,
}

/// When a node has had the time to get its labels: five minutes after it is ready, by default.
pub fn settles_at(entry: &NodeState, group: &GroupView<'_>, settings: &Settings) -> Timestamp {
    entry.ready_since() + Span(startup_time(settings, Some(&group.state.group)).0 / 3)
}

/// When it has the taints that it will keep: a minute after it is ready, by default.
fn matures_at(entry: &NodeState, group: &GroupView<'_>, settings: &Settings) -> Timestamp {
    entry.ready_since() + Span(startup_time(settings, Some(&group.state.group)).0 / 15)
}

/// The times at which a ready node comes to be trusted more.
pub fn milestones(entry: &NodeState, group: &GroupView<'_>, settings: &Settings) -> [Timestamp; 2] {
    [matures_at(entry, group, settings), settles_at(entry, group, settings)]
}

fn trust(state: &State, view: &NodeView<'_>, group: &GroupView<'_>) -> Trust {
    let node = view.node;
    if (node.cordoned && !node.marks.held) || node.has_taint(DRAIN_TAINT) || view.interrupted {
        Trust::Unwell
    } else if settles_at(view.state, group, &state.settings) <= state.now {
        Trust::Settled
    } else if matures_at(view.state, group, &state.settings) <= state.now {
        Trust::Mature
    } else {
        Trust::New
    }
}

/// Whether the node lacks a label that the template has, or came with a taint that it does not.
pub fn falls_short(entry: &NodeState, template: &Template, settings: &Settings) -> bool {
    let node = &entry.node;
    let bars_pods = |taint: &&Taint| {
        taint.effect != Effect::PreferNoSchedule && !is_transient(&taint.key, settings)
    };
    template.labels.iter().any(|(key, _)| node.labels.get(key).is_none())
        || node.taints.iter().filter(bars_pods).any(|taint| may_be_lifted(entry, taint, template))
}

/// Whether the node registered with this taint, and the template does not have it. It may be a
/// start-up taint that no setting names.
pub fn may_be_lifted(entry: &NodeState, taint: &Taint, template: &Template) -> bool {
    template.taints.iter().all(|expected| expected.key != taint.key)
        && entry.added_taints.iter().all(|(key, _)| *key != taint.key)
}

/// The provider's template, less the taints that a node loses as it starts.
pub fn declared(state: &State, group: &GroupView<'_>) -> Option<Template> {
    let mut template = group.state.group.template.clone()?;
    if template.devices.is_empty() {
        template.devices.clone_from(&group.state.former_devices);
    }
    template.taints.retain(|taint| !is_transient(&taint.key, &state.settings));
    Some(template)
}

/// What is believed of a group that has no node to sample.
pub fn remembered(state: &State, group: &GroupView<'_>) -> Option<Arc<Template>> {
    let Some(mut learned) = group.state.learned.clone() else {
        return declared(state, group).map(Arc::new);
    };
    // The settings may have named a taint since it was learned.
    let is_stale = |taint: &Taint| is_transient(&taint.key, &state.settings);
    if learned.taints.iter().any(is_stale) {
        Arc::make_mut(&mut learned).taints.retain(|taint| !is_stale(taint));
    }
    Some(learned)
}

/// A template from the group's newest ready nodes, if it has any that fit its present definition.
pub fn sample(state: &State, group: &GroupView<'_>, nodes: &[NodeView<'_>]) -> Option<Sample> {
    let (trust, samples) = most_trusted(state, group, nodes)?;
    if trust == Trust::Unwell && group.state.learned.is_some() {
        return None;
    }
    let newest = &samples[0].node;
    let is_lasting = |taint: &&Taint| {
        let was_born_with = |entry: &&NodeState| {
            let matured = matures_at(entry, group, &state.settings);
            entry.node.taints.contains(taint)
                && !entry.added_taints.iter().any(|(key, at)| *key == taint.key && matured < *at)
        };
        !is_transient(&taint.key, &state.settings) && samples.iter().all(was_born_with)
    };
    let mut template = Template {
        labels: shared_labels(&samples, group.state.group.template.as_ref()),
        taints: newest.taints.iter().filter(is_lasting).cloned().collect(),
        capacity: newest.capacity.clone(),
        allocatable: newest.allocatable.clone(),
        attach_limits: Default::default(),
        devices: devices(state, &samples),
        node_local_pods: node_local_pods(state, newest),
    };
    if let Some(before) = remembered(state, group) {
        template.attach_limits.clone_from(&before.attach_limits);
        // A driver withdraws its slices while it restarts, so one node's lack of them proves nothing.
        if trust < Trust::Settled || samples.len() < 2 {
            add_other_drivers(&mut template.devices, &before.devices);
        }
        if trust < Trust::Settled {
            template.labels = before.labels.with(template.labels.owned());
        }
        if trust < Trust::Mature {
            let promised = group.state.group.template.iter().flat_map(|declared| &declared.taints);
            let known: Vec<_> = promised.chain(&newest.taints).collect();
            template.taints = before.taints.iter().filter(|t| known.contains(t)).cloned().collect();
        }
    }
    if let Some(Object::AttachLimits(limits)) =
        state.cluster.object(Kind::CsiNode, ObjectKey::global(&*newest.name))
    {
        template.attach_limits.extend(limits.clone());
    }
    Some(Sample { template, nodes: samples.len() })
}

/// The newest few of the ready nodes that are trusted most, newest first.
fn most_trusted<'a>(
    state: &State,
    group: &GroupView<'_>,
    nodes: &[NodeView<'a>],
) -> Option<(Trust, Vec<&'a NodeState>)> {
    let declared = group.state.group.template.as_ref();
    let machine_type = declared.and_then(|template| template.labels.get(INSTANCE_TYPE_LABEL));
    let is_sample = |entry: &NodeState| {
        let own_type = || entry.node.labels.get(INSTANCE_TYPE_LABEL);
        entry.seen > group.state.redefined
            && entry.node.marks.unreadable.is_none()
            && machine_type.is_none_or(|wanted| own_type().is_none_or(|own| own == wanted))
    };
    let members = group.nodes.iter().map(|&index| &nodes[index]);
    // Only the best few are kept, so that most nodes of a large group cost one comparison.
    let mut best = Vec::<((Trust, Timestamp), &NodeState)>::new();
    for view in members.filter(|view| view.condition == Condition::Ready) {
        let rank = (trust(state, view, group), view.node.created);
        let place = best.iter().take_while(|(other, _)| *other >= rank).count();
        if place < SAMPLES && is_sample(view.state) {
            best.insert(place, (rank, view.state));
            best.truncate(SAMPLES);
        }
    }
    let ((most, _), _) = *best.first()?;
    let equals = best.into_iter().filter(|((trust, _), _)| *trust == most);
    Some((most, equals.map(|(_, entry)| entry).collect()))
}

/// The labels that most of the nodes have, and those that the provider promises and one has or had.
fn shared_labels(newest_first: &[&NodeState], declared: Option<&Template>) -> Labels {
    let lost = newest_first.iter().flat_map(|entry| &entry.lost_labels);
    let lost = lost.filter_map(|key| Some((key.clone(), declared?.labels.get(key)?.clone())));
    let present = newest_first.iter().rev().flat_map(|entry| entry.node.labels.owned());
    let all: Labels = lost.chain(present).collect();
    all.filtered(|key| {
        let bearers = newest_first.iter().filter(|entry| entry.node.labels.get(key).is_some());
        let bearers = bearers.filter(|entry| entry.node.marks.labelled.as_ref() != Some(key));
        let is_promised = || declared.is_some_and(|template| template.labels.get(key).is_some());
        key != HOSTNAME_LABEL && (bearers.count() * 2 > newest_first.len() || is_promised())
    })
}

/// Each driver's devices, from the newest node for which it has published any.
fn devices(state: &State, newest_first: &[&NodeState]) -> Vec<Shared<Device>> {
    let mut devices = vec![];
    for entry in newest_first {
        add_other_drivers(&mut devices, &state.cluster.devices_on(&entry.node.name));
    }
    devices
}

fn add_other_drivers(devices: &mut Vec<Shared<Device>>, more: &[Shared<Device>]) {
    for of_driver in more.chunk_by(|one, next| one.driver == next.driver) {
        if devices.iter().all(|known| known.driver != of_driver[0].driver) {
            devices.extend_from_slice(of_driver);
        }
    }
    devices.sort_by(|one, other| one.driver.cmp(&other.driver));
}

fn node_local_pods(state: &State, node: &Node) -> Vec<NodeLocalPod> {
    let pods = state
        .cluster
        .pods_on(&node.name)
        .iter()
        .filter(|pod| pod.is_node_local() && pod.deleting.is_none());
    let mut node_local_pods: Vec<_> = pods
        .map(|pod| NodeLocalPod {
            daemon_set: daemon_set_of(pod),
            requests: pod.spec.requests.clone(),
            host_ports: pod.spec.host_ports.clone(),
        })
        .collect();
    node_local_pods
        .sort_by_key(|pod| (pod.daemon_set.clone(), pod.requests.cpu, pod.requests.memory));
    node_local_pods
}

pub fn daemon_set_of(pod: &Pod) -> Option<ObjectKey> {
    pod.owner
        .as_ref()
        .filter(|owner| owner.kind == OwnerKind::DaemonSet)
        .map(|owner| pod.key.sibling(&owner.name))
}

/// The group's template with the provider's word taken wherever that rules less out. `None` if that
/// changes nothing.
pub fn hoped_for(state: &State, group: &GroupView<'_>) -> Option<Template> {
    let known = group.template.as_deref()?;
    let declared = declared(state, group).unwrap_or_default();
    let mut hoped = known.clone();

    let promised =
        declared.labels.filtered(|key| known.labels.get(key).is_none() || group.samples < 2);
    hoped.labels = known.labels.with(promised.owned());
    add_other_drivers(&mut hoped.devices, &declared.devices);
    // Providers often know nothing of taints and overstate sizes, so several nodes settle those.
    if group.samples < 2 {
        hoped.taints.retain(|taint| declared.taints.contains(taint));
        hoped.allocatable.raise_to(&declared.allocatable);
    }
    (hoped != *known).then_some(hoped)
}
