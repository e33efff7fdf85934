//! Small pieces of wording.

use std::collections::BTreeSet;

use plimsoll_config::{Schedule, nearest};
use plimsoll_decide::{
    ClusterStatus, Commitments, GroupView, marked_pods, spared_machines, unknown_pools,
};
use plimsoll_event::WaitReason;
use plimsoll_model::{Kind, MIB, Object, Placement, Price, PriceBasis, Span, Timestamp};
use plimsoll_state::{Link, State, Unbound};

/// Enough to recognise a set by. JSON has all of it.
const NAMES_MAX: usize = 10;

pub(crate) const WITHOUT_PODS: &str =
    "From that time the journal still has the decisions and the nodes, but not the pods.";

pub fn count<N: TryInto<u64>>(number: N, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn monthly(price: Price) -> String {
    format!("${:.0} a month", price.per_month())
}

/// A figure, with a word on its basis unless the cloud or the user gave it.
pub fn qualified(figure: impl ToString, basis: PriceBasis) -> String {
    figure.to_string()
        + match basis {
            PriceBasis::Quote | PriceBasis::Setting => "",
            PriceBasis::List => " (list price)",
            PriceBasis::Guess => " (a guess)",
        }
}

/// What to say below a total.
pub fn caveat(basis: PriceBasis) -> Option<&'static str> {
    match basis {
        PriceBasis::Quote | PriceBasis::Setting => None,
        PriceBasis::List => Some("The cost rests on list prices of one region and one day."),
        PriceBasis::Guess => Some("The cost rests on a guess: give prices in prices.machines."),
    }
}

/// What to say of a simulation of this cluster, if it has objects that the simulation leaves out.
pub(crate) fn unsimulated(state: &State) -> Option<&'static str> {
    let mut objects = state.cluster.objects.iter();
    objects.any(|(_, entry)| matches!(*entry.object, Object::Capacity(_))).then_some(
        "CapacityBuffers, CapacityQuotas and ProvisioningRequests are not simulated: the room that \
         they hold counts as saved.",
    )
}

/// An amount of a resource, in the unit that people use for it.
pub(super) fn amount(resource: &str, amount: i64) -> String {
    let is_bytes =
        matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-");
    match resource {
        "cpu" => (amount as f64 / 1000.0).to_string(),
        _ if is_bytes => format!("{} MiB", amount / MIB),
        _ => amount.to_string(),
    }
}

/// To the second.
pub fn elapsed(now: Timestamp, earlier: Timestamp) -> Span {
    Span::secs(now.since(earlier).0.as_secs())
}

/// The first few, and how many more there are.
pub fn some(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    let mut items = items.into_iter();
    let mut shown: Vec<_> = items.by_ref().take(NAMES_MAX).map(|item| item.to_string()).collect();
    match items.count() {
        0 => {}
        more => shown.push(format!("and {more} more")),
    }
    shown
}

/// What holds everything up.
pub(super) fn warnings(state: &State) -> Vec<String> {
    let links = [("cluster", &state.cluster.link), ("cloud", &state.cloud.link)];
    let unread = links.into_iter().filter_map(|(what, link)| match link {
        Link::Synced => None,
        Link::Unread => Some(format!("Nothing is decided until the {what} has been read.")),
        Link::Lost(cause) => {
            Some(format!("Nothing is decided: the {what} cannot be read: {cause}"))
        }
    });
    let modes = [
        (
            state.has_gaps,
            "This may be incomplete: part of the journal is lost, or can only be read by a newer version.",
        ),
        (
            state.settings.policy.node_downscaler.steering.pod_deletion_cost
                && !(state.cluster.rights.patch_pods || state.settings.dry_run),
            "Scale-in is not steered: pod_deletion_cost needs the right to patch pods.",
        ),
        (
            !(state.cluster.rights.patch_pods || state.settings.dry_run) && marked_pods(state) > 0,
            "Some pods keep Plimsoll's deletion cost until they are replaced: removing it needs the right to patch pods.",
        ),
        (
            state.cluster.rights.cannot_read_pod_templates
                && state.settings.watches(Kind::PodTemplate),
            "Buffers and requests that name a PodTemplate get no room: that needs the rights to list and watch podtemplates.",
        ),
        (
            state.cluster.rights.cannot_read_quotas && state.settings.capacity_quotas_enabled,
            "No CapacityQuota is enforced: their CRD is missing, or the rights to list and watch them.",
        ),
        (
            state.cluster.rights.cannot_answer_requests,
            "No ProvisioningRequest is served: that needs the rights to get them, and to update provisioningrequests/status.",
        ),
        (state.halted, "Scaling has halted: too many nodes are unready."),
        (!state.settings.policy.enabled, "Scaling is turned off by policy.enabled."),
        (state.settings.dry_run, "This is a dry run: nothing that is decided is done."),
    ];
    let stalled = state.cluster.stalled.values();
    let stalled = stalled.map(|cause| format!("Part of the cluster's view is stale: {cause}"));
    let drains = state
        .cluster
        .rights
        .drain_obstacle(true)
        .map(|why| format!("Scale-down is limited: {why}."));
    unread
        .chain(state.pause().map(|pause| format!("{pause}. `plimsoll resume` ends the pause.")))
        .chain(stalled)
        .chain(drains)
        .chain(modes.into_iter().filter(|(on, _)| *on).map(|(_, text)| text.into()))
        .collect()
}

/// What `status` leads with: those, and what is amiss with single groups and commitments.
pub(super) fn all_warnings(status: &ClusterStatus<'_>) -> Vec<String> {
    let state = status.state;
    let mut all = warnings(state);
    all.extend(state.rejected_config.as_ref().map(|why| {
        format!("The configuration file is rejected, and the next start would fail on it: {why}")
    }));
    all.extend(unknown_pools(status).into_iter().map(|name| {
        let groups = status.groups.iter().map(|group| &**group.id);
        let hint = nearest(name, groups).map(|group| format!(" Did you mean {group}?"));
        format!(
            "The entry {name} of policy.node_pools matches no group.{}",
            hint.unwrap_or_default()
        )
    }));
    all.extend(crate::rolls::warnings(status));
    let has_claims = |schedule: &&Schedule| {
        let template = schedule.workload_ref().and_then(|named| state.ahead.templates.get(&named));
        template.is_some_and(|pod| !pod.spec.device_claims.is_empty())
    };
    all.extend(state.settings.policy.schedules.iter().filter(has_claims).map(|schedule| {
        format!("Schedule {} keeps no room: its pods have dynamic resource claims.", schedule.name)
    }));
    let mut unmatched: BTreeSet<_> = (0..state.settings.prices.commitments.len()).collect();
    for group in &status.groups {
        let refusal = group.state.group.removal_refused.as_ref();
        all.extend(refusal.map(|why| format!("Group {} cannot shrink: {why}", group.id)));
        all.extend(group_warnings(state, group));
        for (index, _) in Commitments::new(state).of_group(group.state) {
            unmatched.remove(&index);
        }
    }
    if !status.groups.is_empty() {
        let words = |n| format!("The entry prices.commitments[{n}] applies to no on-demand group.");
        all.extend(unmatched.into_iter().map(words));
    }
    all
}

pub(super) fn group_warnings(
    state: &State,
    view: &GroupView<'_>,
) -> impl Iterator<Item = String> + use<> {
    let (id, group) = (view.id, view.state);
    let failed = group.members().filter(|(_, machine)| machine.has_failed()).count();
    let is_held = group.target <= view.min && !state.settings.force_delete_unregistered_nodes;
    let failed = (failed > 0 && is_held).then(|| {
        format!(
            "Group {id} is at its minimum, so it keeps {}. To have such machines removed, set force_delete_unregistered_nodes.",
            count(failed, "failed machine")
        )
    });
    let orphans = plimsoll_decide::orphans(state, group);
    let orphans = (orphans > 0 && view.min >= view.max).then(|| {
        format!(
            "Group {id} can neither grow nor shrink, so it keeps {} whose Node was deleted. Raise its maximum, or set force_delete_unregistered_nodes.",
            count(orphans, "machine")
        )
    });
    let spared = spared_machines(group).count();
    let spared = (spared > 0).then(|| {
        format!(
            "Group {id} may be another cluster's: it has {} and has never had a node here. Check how groups are discovered.",
            count(spared, "machine")
        )
    });
    let remembered = state.settings.node_group_backoff_reset_timeout;
    let undone =
        group.orders.undone.filter(|last| last.is_habit() && state.now < last.at + remembered);
    let undone = undone.map(|last| format!("At {}, {}.", last.at, group.describe_undone(&last)));
    [failed, orphans, spared, undone].into_iter().flatten()
}

/// Why a pod has no node, when no room is set aside for it.
pub(super) fn waiting(unbound: &Unbound) -> String {
    match (&unbound.pod.placement, unbound.reason.as_deref()) {
        (Placement::Gated, _) => "a scheduling gate holds it".into(),
        (Placement::Nominated(node), _) => format!("the scheduler is making room on {node}"),
        (_, Some(reason)) => WaitReason::to_string(reason),
        (Placement::Untried, None) => "the scheduler has not tried it yet".into(),
        _ => "Plimsoll has not decided on it yet".into(),
    }
}
