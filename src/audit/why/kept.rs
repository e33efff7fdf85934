//! Every cause that keeps a node, the hardest first, and what would lift each.

use plimsoll_decide::{Causes, ClusterStatus};
use plimsoll_event::KeepReason;
use plimsoll_model::*;
use plimsoll_state::{NodeState, State};
use serde_json::json;

use super::{
    Finding,
    node::{culprit, priced, remedy},
};
use crate::{Subject, phrase};

/// Lower is harder to get past. What ends by itself comes last.
fn ease(reason: &KeepReason) -> u8 {
    match reason {
        KeepReason::NotInGroup {} | KeepReason::ControlPlane {} | KeepReason::OwnNode {} => 0,
        KeepReason::Protected { .. } | KeepReason::Disabled { .. } => 1,
        KeepReason::Unreadable { .. } | KeepReason::RemovalRefused { .. } => 1,
        KeepReason::Blocked { .. } => 2,
        KeepReason::AtMinimum(_) => 3,
        KeepReason::NoRoom { .. } | KeepReason::Headroom {} | KeepReason::Buffer { .. } => 4,
        KeepReason::Schedule {} | KeepReason::Forecast {} => 4,
        KeepReason::SingleNode { .. } | KeepReason::FewerZones { .. } => 4,
        KeepReason::Busy { .. } => 5,
        _ => 6,
    }
}

/// The journal's reason, and those that the deciders did not get as far as.
pub(super) fn all_causes(state: &State, entry: &NodeState, recorded: &KeepReason) -> Causes {
    let mut causes = plimsoll_decide::causes(&ClusterStatus::of(state), &entry.node.name);
    // Which pod is the first to find no room is a matter of chance.
    let is_no_room = |reason: &KeepReason| matches!(reason, KeepReason::NoRoom { .. });
    causes.lasting.retain(|why| why != recorded && !(is_no_room(why) && is_no_room(recorded)));
    causes.lasting.insert(0, recorded.clone());
    causes.lasting.sort_by_key(ease);
    causes
}

pub(super) fn kept(
    state: &State,
    entry: &NodeState,
    recorded: &KeepReason,
    causes: &Causes,
    it: &str,
) -> Vec<Finding> {
    let priced = priced(state, &entry.node);
    let cost = priced.map_or_else(String::new, |(price, basis)| {
        format!(" That costs {}.", phrase::qualified(phrase::monthly(price), basis))
    });
    let (price, basis) = priced.unzip();
    let mut said = causes.lasting.iter().map(KeepReason::to_string);
    let hardest = said.next().unwrap_or_default();
    let too = if causes.lasting.len() > 1 { " It would also stay because:" } else { "" };
    let text = format!("{it} stays because {}.{cost}{too}", hardest.trim_end_matches('.'));
    let data = json!({
        "reason": recorded, "causes": causes.lasting, "price": price, "price_basis": basis,
        "monthly": price.map(Price::per_month),
    });
    let others = causes.lasting.iter().filter(|why| *why != recorded).filter_map(culprit);
    let mut others: Vec<_> = others.cloned().map(Subject::Pod).collect();
    others.dedup();
    let kept = Finding::new("kept", text, data)
        .details(phrase::some(said))
        .related(culprit(recorded).cloned().map(Subject::Pod))
        .list("Pods that keep it", others);

    let mut steps: Vec<String> = vec![];
    for reason in &causes.lasting {
        let step = match reason {
            KeepReason::Busy { .. } if causes.lasting.len() > 1 => for_busy(state, entry, causes),
            KeepReason::Busy { .. } => Some(when_busy(state, entry, causes)),
            _ => remedy(state, entry, reason),
        };
        let whose = culprit(reason).filter(|_| causes.lasting.len() > 1);
        let step = step.map(|step| whose.map_or(step.clone(), |pod| format!("For {pod}: {step}")));
        steps.extend(step.filter(|step| !steps.contains(step)));
    }
    let remedy = match &steps[..] {
        [] => None,
        [only] => Some(Finding::new("remedy", only, json!({}))),
        all => {
            let text = "To let it go, deal with each:";
            Some(Finding::new("remedy", text, json!({})).details(phrase::some(all)))
        }
    };
    [kept].into_iter().chain(remedy).collect()
}

pub(super) fn when_busy(state: &State, entry: &NodeState, causes: &Causes) -> String {
    for_busy(state, entry, causes)
        .unwrap_or_else(|| "Compaction is on, so being busy needs no remedy.".into())
}

/// A busy node goes by compaction, or under a higher threshold.
fn for_busy(state: &State, entry: &NodeState, causes: &Causes) -> Option<String> {
    let evictor = &state.settings.policy.node_downscaler.evictor;
    let group = state.group_of(&entry.node).map(|group| &group.group.options);
    let gpu_label = state.cloud.info.gpu_label.as_ref();
    let has_gpus = entry.node.allocatable.gpus() > 0
        || gpu_label.is_some_and(|key| entry.node.labels.get(key).is_some());
    let own = group.and_then(|options| match has_gpus {
        true => options.gpu_utilization_threshold,
        false => options.utilization_threshold,
    });
    let threshold = match (own, has_gpus) {
        (Some(_), _) => "its group's own utilization threshold",
        (None, true) => "--scale-down-gpu-utilization-threshold",
        (None, false) => "--scale-down-utilization-threshold",
    };
    Some(match &causes.uncompactable {
        Some(reason) if evictor.enabled => format!(
            "Compaction is on, but {reason}. {} Or raise {threshold}.",
            remedy(state, entry, reason).unwrap_or_default()
        ),
        Some(_) => format!("To let busier nodes go, raise {threshold}."),
        None if !evictor.enabled => format!(
            "To pack busier nodes, raise {threshold} or turn on policy.node_downscaler.evictor."
        ),
        None if evictor.dry_run => {
            "Compaction only suggests moves: turn off policy.node_downscaler.evictor.dry_run."
                .into()
        }
        None => return None,
    })
}

pub(super) fn when_no_room(state: &State) -> String {
    let evictor = &state.settings.policy.node_downscaler.evictor;
    let swap = match (evictor.enabled, evictor.replace_nodes) {
        (true, true) => " The node is also swapped for cheaper ones, if any would hold its pods.",
        (true, false) => {
            " To swap the node for cheaper ones, set policy.node_downscaler.evictor.replace_nodes."
        }
        (false, _) => {
            " To swap the node for cheaper ones, turn on policy.node_downscaler.evictor with \
             replace_nodes."
        }
    };
    format!("Lower the pod's requests, or loosen its constraints.{swap}")
}
