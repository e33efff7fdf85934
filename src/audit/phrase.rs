//! Small pieces of wording.

use plimsoll_decide::spared_machines;
use plimsoll_event::WaitReason;
use plimsoll_model::{Placement, Price, PriceBasis, Span, Timestamp};
use plimsoll_state::{GroupState, Link, State, Unbound};

/// Enough to recognise a set by. JSON has all of it.
const NAMES_MAX: usize = 10;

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
            "This may be incomplete: part of the journal can only be read by a newer version.",
        ),
        (
            state.settings.policy.node_downscaler.steering.pod_deletion_cost
                && !(state.cluster.rights.patch_pods || state.settings.dry_run),
            "Scale-in is not steered: pod_deletion_cost needs the right to patch pods.",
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
        .chain(stalled)
        .chain(drains)
        .chain(state.cloud.groups.values().flat_map(|group| group_warnings(state, group)))
        .chain(modes.into_iter().filter(|(on, _)| *on).map(|(_, text)| text.into()))
        .collect()
}

fn group_warnings(state: &State, group: &GroupState) -> impl Iterator<Item = String> + use<> {
    let id = &group.group.id;
    let refusal = group.group.removal_refused.as_ref();
    let refusal = refusal.map(|why| format!("Group {id} cannot shrink: {why}"));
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
    [refusal, spared, undone].into_iter().flatten()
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
