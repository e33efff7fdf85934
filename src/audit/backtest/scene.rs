//! Turns what `plan` would look at into the groups and workloads of a simulation.

use std::collections::BTreeMap;

use plimsoll_config::Commitment;
use plimsoll_cost::floor::Offer;
use plimsoll_decide::{ClusterStatus, Commitments, price_basis, room_on_next_node};
use plimsoll_model::*;
use plimsoll_sim::{Availability, Controller, SimGroup, Workload};
use plimsoll_state::{Input, State};

use crate::{Result, lineage, phrase, plan::Look, whatif::sim_group};

pub struct Scene {
    pub groups: Vec<SimGroup>,
    pub cloud: Observation,
    pub offers: Vec<Offer>,
    pub commitments: Vec<Commitment>,
    /// By the name of their Deployment or other controller, with the replicas that they have now.
    pub workloads: BTreeMap<ObjectKey, Workload>,
    pub daemon_sets: Vec<Workload>,
    pub budgets: Vec<(ObjectKey, Selector, Availability)>,
    pub notes: Vec<String>,
}

impl Scene {
    pub fn of(look: Look) -> Result<Self> {
        let (templates, stated_budgets) = (look.templates()?, look.budgets());
        let Look { given, cloud, .. } = look;
        let (mut state, mut notes) = (given.state, given.notes);
        state.accept(Input::Observed(cloud.clone()), state.now);
        let status = ClusterStatus::of(&state);
        let groups: Vec<_> = status.groups.iter().filter_map(sim_group).collect();
        let unknown = status.groups.iter().filter(|group| group.template.is_none());
        notes.extend(unknown.map(|g| format!("Group {} has no template, and is left out.", g.id)));
        let basis = status.groups.iter().map(|group| price_basis(&state, group.state)).max();
        notes.extend(basis.and_then(phrase::caveat).map(String::from));
        notes.extend(phrase::unsimulated(&state).map(String::from));
        let offers = status.groups.iter().filter_map(|group| {
            let room = room_on_next_node(&status, group).filter(|_| group.max > 0)?;
            let committed = Commitments::new(&state).of_group(group.state);
            Some(Offer { price: group.price, room, committed })
        });
        let mut offers: Vec<_> = offers.collect();
        if state.settings.policy.cluster_autoscaling.enabled {
            let catalog = cloud.catalog.iter();
            offers.extend(catalog.filter_map(|o| {
                Some(Offer {
                    price: o.price?,
                    room: o.template.allocatable.clone(),
                    committed: vec![],
                })
            }));
        }

        let workloads = workloads(&status, &templates);
        let jobs = workloads
            .values()
            .filter(|one| matches!(one.controller, Controller::Job { .. }))
            .count();
        if jobs > 0 {
            notes.push(format!(
                "The pods of {} run for the whole time.",
                phrase::count(jobs, "Job")
            ));
        }
        let with_volumes = workloads.values().filter(|workload| workload.has_volume).count();
        if with_volumes > 0 {
            let count = phrase::count(with_volumes, "workload");
            notes.push(format!("The volumes of {count} are simulated without their zones."));
        }
        let budgets = budgets(&state, &stated_budgets);
        Ok(Self {
            groups,
            cloud,
            offers,
            commitments: state.settings.prices.commitments.clone(),
            workloads,
            daemon_sets: daemon_sets(&state),
            budgets,
            notes,
        })
    }
}

fn workloads(
    status: &ClusterStatus<'_>,
    templates: &[(ObjectKey, Pod)],
) -> BTreeMap<ObjectKey, Workload> {
    // Deployments come first, so that they keep a name that another kind has too.
    let id = |key, pod: &Pod| {
        let kind = pod.owner.as_ref().map(|owner| owner.kind);
        (kind != Some(OwnerKind::ReplicaSet), key, kind)
    };
    let mut found: BTreeMap<_, _> =
        templates.iter().map(|(key, pod)| (id(key.clone(), pod), (pod, 0))).collect();
    let is_ours = |pod: &Pod| {
        let node = pod.node().and_then(|node| status.node(node));
        !pod.is_node_local() && pod.deleting.is_none() && node.is_none_or(|n| n.group.is_some())
    };
    for pod in status.state.cluster.pods.values().filter(|pod| is_ours(pod)) {
        let key = pod.key.sibling(&name_of_workload(status.state, pod));
        found.entry(id(key, pod)).or_insert((pod, 0)).1 += 1;
    }
    let mut workloads = BTreeMap::new();
    for ((_, mut key, kind), (pod, replicas)) in found {
        if workloads.contains_key(&key) {
            let kind = kind.map_or_else(|| "Pod".into(), |kind| kind.to_string());
            key.name = format!("{}.{kind}", key.name).into();
        }
        let workload = Workload { replicas, ..Workload::like(&key.to_string(), pod) };
        workloads.insert(key, workload);
    }
    workloads
}

/// A dump may lack the ReplicaSet, whose name is the Deployment's and the pod's template hash.
fn name_of_workload(state: &State, pod: &Pod) -> Text {
    let Some((_, name)) = lineage::controller(state, pod) else { return pod.key.name.clone() };
    let hash = pod.labels.get("pod-template-hash");
    let unhashed = hash.and_then(|hash| name.strip_suffix(hash.as_str())?.strip_suffix('-'));
    unhashed.map_or_else(|| name.clone(), Text::from)
}

fn daemon_sets(state: &State) -> Vec<Workload> {
    let all = state.cluster.objects_of(Kind::DaemonSet, None).filter_map(|(key, object)| {
        let Object::DaemonSet(DaemonSet { labels, spec }) = object else { return None };
        // A Deployment may have the same name.
        let blank = Workload::new(Controller::DaemonSet, &format!("{key}.daemon"), 0);
        Some(Workload { labels: labels.clone(), spec: PodSpec::clone(spec), ..blank })
    });
    all.collect()
}

/// Of a budget in a live cluster, only what it allows now is known.
fn budgets(
    state: &State,
    stated: &BTreeMap<ObjectKey, Availability>,
) -> Vec<(ObjectKey, Selector, Availability)> {
    let all =
        state.cluster.objects_of(Kind::PodDisruptionBudget, None).filter_map(|(key, object)| {
            let Object::Budget(Budget { selector, allowed, .. }) = object else { return None };
            let availability = stated.get(key).copied();
            Some((
                key.clone(),
                selector.clone(),
                availability.unwrap_or(Availability::MaxUnavailable(*allowed)),
            ))
        });
    all.collect()
}
