//! Whether a waiting pod would take the machines that a disruption buys for its own pods.

use plimsoll_event::{Disruption, KeepReason};
use plimsoll_fit::admits;
use plimsoll_model::{Pod, PodSpec};

use super::{preemption::is_sure_victim, round::Round};
use crate::status::template_node::TemplateNode;

/// `movers` are the pods that the machines are for. Most such races are run once, since a loss
/// shows before the first eviction.
pub fn check(
    planned: &Disruption,
    movers: &[&Pod],
    has_missed: bool,
    round: &Round<'_>,
) -> Result<(), KeepReason> {
    let state = round.status.state;
    let need_devices = movers.iter().any(|pod| !pod.spec.device_claims.is_empty());
    if movers.is_empty() || !(has_missed || need_devices) {
        return Ok(());
    }
    let cannot_preempt = movers.iter().any(|pod| pod.spec.marks.never_preempts);
    let waiting = state.cluster.unbound.values().map(|waiting| &waiting.pod);
    for pod in waiting.filter(|pod| fits_a_new_node(&pod.spec, planned, round)) {
        let contested = || Err(KeepReason::Contested { pod: pod.key.clone() });
        let is_expendable = state.settings.is_expendable(pod);
        // No hold can last until the scheduler gives out devices, and it preempts no pod for one.
        if is_expendable && need_devices && !pod.spec.device_claims.is_empty() {
            return contested();
        }
        if is_expendable && planned.terms.preempts_expendable {
            if has_missed && (cannot_preempt || !is_sure_victim(state, pod)) {
                return contested();
            }
        } else if has_missed && !round.status.can_pin() {
            return Err(KeepReason::MissedBefore {});
        }
    }
    Ok(())
}

fn fits_a_new_node(spec: &PodSpec, planned: &Disruption, round: &Round<'_>) -> bool {
    let options = round.options().options.iter();
    let mut bought = options.filter(|one| planned.new_nodes.iter().any(|new| new.group == one.id));
    bought.any(|option| {
        let TemplateNode { node, devices, .. } = &option.template_node;
        admits(node, spec)
            && node.allocatable.holds(&spec.requests)
            && (spec.device_claims.is_empty() || !devices.is_empty())
    })
}
