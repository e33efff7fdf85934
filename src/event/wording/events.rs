//! What was done and what happened.

use std::fmt::{self, Display, Formatter};

use plimsoll_model::Placement;

use super::{counted, ordinal};
use crate::*;

impl Display for Action {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Grow { group, from, to } => write!(f, "grow {group} from {from} to {to}"),
            Self::Cancel { group, from, to } => {
                write!(f, "cut {group}'s order from {from} to {to}")
            }
            Self::Remove { group, machines } => {
                let names: Vec<&str> = machines.iter().map(|id| &**id).collect();
                write!(f, "remove {} from {group}", names.join(", "))
            }
            Self::CreateGroup { spec } => {
                write!(f, "create group {} of {}", spec.name, spec.machine_type)
            }
            Self::DeleteGroup { group } => write!(f, "delete group {group}"),
            Self::Mark { node, marking } => match marking {
                Marking::Hold => write!(f, "hold {node} for its pods"),
                Marking::HoldByTaint => write!(f, "hold {node} for its pods, by a taint"),
                Marking::Release => write!(f, "release {node}"),
                Marking::Taint { .. } => write!(f, "taint {node} for a drain"),
                Marking::Untaint => write!(f, "lift the drain taint from {node}"),
                Marking::SoftTaint => write!(f, "mark {node} as a candidate for removal"),
                Marking::SoftUntaint => write!(f, "lift the candidate mark from {node}"),
            },
            Self::Label { node, key, value } => write!(f, "label {node} with {key}={value}"),
            Self::Bind { node, pods } => write!(f, "bind {} to {node}", counted(pods.len(), "pod")),
            Self::Rank { node, pod, first: true } => {
                write!(f, "have scale-in take {} from {node} first", pod.key)
            }
            Self::Rank { pod, .. } => write!(f, "take the deletion cost off {}", pod.key),
            Self::Report { object, .. } => {
                write!(f, "write the status of {} {}", object.kind, object.key)
            }
            Self::Inspect { node } => write!(f, "read {node} afresh"),
            Self::Evict { node, pod, bypass_pdb: true, .. } => {
                write!(f, "delete {} from {node}, past its PodDisruptionBudget", pod.key)
            }
            Self::Evict { node, pod, .. } => write!(f, "evict {} from {node}", pod.key),
            Self::Restart { node, deployment, .. } => {
                write!(f, "roll deployment {deployment} off {node}")
            }
        }
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done {} => write!(f, "done"),
            Self::DryRun {} => write!(f, "not done, as this is a dry run"),
            Self::Inspected { node: None, .. } => write!(f, "the node is gone"),
            Self::Inspected { pods, .. } => write!(f, "found {}", counted(pods.len(), "pod")),
            Self::Conflict { message } => write!(f, "not done: {message}"),
            Self::Failed { failure } => write!(f, "failed ({failure})"),
            Self::Unknown { message } => write!(f, "no answer: {message}"),
        }
    }
}

impl Display for Disruption {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let nodes: Vec<&str> = self.nodes.iter().map(|node| &**node).collect();
        write!(f, "remove {} ({})", nodes.join(", "), self.reason)?;
        if !self.new_nodes.is_empty() {
            write!(f, " for {}", machines(&self.new_nodes))?;
        }
        write!(f, ", saving {}", self.saving)?;
        write_given_up(f, &self.given_up)
    }
}

impl Display for PreferenceKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeAffinity { keys } if keys.is_empty() => write!(f, "preferred node affinity"),
            Self::NodeAffinity { keys } => {
                write!(f, "preferred node affinity on {}", keys.join(" and "))
            }
            Self::Affinity { topology_key } => write!(f, "preferred affinity on {topology_key}"),
            Self::AntiAffinity { topology_key } => {
                write!(f, "preferred anti-affinity on {topology_key}")
            }
            Self::Spread { topology_key } => write!(f, "preferred spread over {topology_key}"),
        }
    }
}

impl Display for GivenUp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "the {}", self.preference)?;
        match self.pods.as_slice() {
            [] => {}
            [pod] => write!(f, " of pod {pod}")?,
            [pod, rest @ ..] => write!(f, " of pod {pod} and {} more", rest.len())?,
        }
        match self.price {
            Some(price) => {
                write!(f, " is given up, as the new machines would cost {price} with it")
            }
            None => write!(f, " is given up, as no order was found that meets it"),
        }
    }
}

fn write_given_up(f: &mut Formatter<'_>, given_up: &[GivenUp]) -> fmt::Result {
    match given_up {
        [] => Ok(()),
        [one] => write!(f, "; {one}"),
        all => write!(f, "; {} preferences are given up", all.len()),
    }
}

fn machines(new_nodes: &[NewNode]) -> String {
    let mut counts = std::collections::BTreeMap::<_, u32>::new();
    for new_node in new_nodes {
        *counts.entry(&new_node.group).or_default() += 1;
    }
    let counts = counts.iter().map(|(group, count)| format!("{count} x {group}"));
    counts.collect::<Vec<_>>().join(", ")
}

/// Text from the cluster is not escaped: that is up to whoever shows it.
impl Display for Event {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Started { version, .. } => write!(f, "Plimsoll {version} started"),
            Self::Configured { changes, .. } if changes.is_empty() => {
                write!(f, "settings were loaded")
            }
            Self::Configured { changes, .. } => {
                let changes: Vec<_> = changes.iter().map(ToString::to_string).collect();
                write!(f, "settings changed: {}", changes.join("; "))
            }
            Self::ConfigRejected { message: Some(message) } => {
                write!(f, "the configuration was rejected, so the old one stays: {message}")
            }
            Self::ConfigRejected { message: None } => write!(f, "the configuration is valid again"),
            Self::Tick {} => write!(f, "time passed"),
            Self::PodSeen { pod } => match &pod.placement {
                _ if pod.deleting.is_some() => write!(f, "pod {} is being deleted", pod.key),
                Placement::Untried => write!(f, "pod {} awaits the scheduler", pod.key),
                Placement::Gated => write!(f, "pod {} is gated", pod.key),
                Placement::Unschedulable => write!(f, "pod {} is unschedulable", pod.key),
                Placement::Nominated(node) => write!(f, "pod {} is nominated for {node}", pod.key),
                Placement::Bound(node) => write!(f, "pod {} is on {node}", pod.key),
            },
            Self::PodGone { pod } => write!(f, "pod {pod} is gone"),
            Self::NodeSeen { node } => {
                let ready = if node.ready { "ready" } else { "not ready" };
                write!(
                    f,
                    "node {} is {ready}{}",
                    node.name,
                    if node.cordoned { " and cordoned" } else { "" }
                )
            }
            Self::NodeGone { node } => write!(f, "node {node} is gone"),
            Self::ObjectSeen { object, .. } if let Object::Pause(pause) = &**object => pause.fmt(f),
            Self::ObjectGone { id } if id.kind == Kind::Pause => write!(f, "the pause is lifted"),
            Self::ObjectSeen { id, .. } => write!(f, "{} {} changed", id.kind, id.key),
            Self::ObjectGone { id } => write!(f, "{} {} is gone", id.kind, id.key),
            Self::RightsSeen { rights } if rights.bind_pods => write!(f, "pods may be bound"),
            Self::RightsSeen { .. } => write!(f, "pods may not be bound, so the pod pinner is off"),
            Self::ClusterSynced {} => write!(f, "the cluster has been read"),
            Self::ClusterLost { message } => write!(f, "the cluster cannot be read: {message}"),
            Self::WatchStalled { message: Some(message), .. } => {
                write!(f, "a watch has stalled: {message}")
            }
            Self::WatchStalled { kind, .. } => write!(f, "the watch of each {kind} goes on"),
            Self::GroupSeen { group } => {
                let most = counted(group.max as usize, "machine");
                write!(f, "group {} may have {} to {most}", group.id, group.min)?;
                let refusal = group.removal_refused.as_ref();
                refusal.map_or(Ok(()), |why| write!(f, ", and cannot shrink: {why}"))
            }
            Self::GroupGone { group } => write!(f, "group {group} is gone"),
            Self::GroupUnreadable { group, message } => {
                write!(f, "group {group} cannot be read: {message}")
            }
            Self::MachinesSeen { group, target, changed, gone, .. } => {
                write!(
                    f,
                    "group {group} has a target of {target}; {} changed and {} went",
                    counted(changed.len(), "machine"),
                    gone.len()
                )
            }
            Self::CloudSeen { .. } => write!(f, "the cloud's quota or GPU label changed"),
            Self::CatalogSeen { catalog } => {
                write!(f, "the cloud offers {} of machine", counted(catalog.len(), "kind"))
            }
            Self::NoticeSeen { notice } => {
                write!(f, "{} notice for machine {}", notice.kind, notice.machine)
            }
            Self::CloudSynced {} => write!(f, "the cloud has been read"),
            Self::CloudLost { message } => write!(f, "the cloud cannot be read: {message}"),
            Self::Planned { plan } if plan.request.is_some() => {
                let request = plan.request.clone().unwrap_or_default();
                let machines = machines(&plan.new_nodes);
                write!(f, "plan: {machines} for ProvisioningRequest {request} at {}", plan.price)
            }
            Self::Planned { plan } => {
                let pods: usize = plan.new_nodes.iter().map(|new_node| new_node.pods.len()).sum();
                write!(f, "plan: {}", machines(&plan.new_nodes))?;
                if pods > 0 {
                    write!(f, " for {}", counted(pods, "pod"))?;
                }
                write!(f, " at {}", plan.price)?;
                write_given_up(f, &plan.given_up)
            }
            Self::BufferShort { buffer, reason: Some(reason) } => {
                write!(f, "a chunk of CapacityBuffer {buffer} lacks room: {reason}")
            }
            Self::BufferShort { buffer, .. } => {
                write!(f, "CapacityBuffer {buffer} is no longer short")
            }
            Self::RequestAdvanced { request, progress, .. } => {
                write!(f, "ProvisioningRequest {request} {}", progress.stage)
            }
            Self::GroupWanted { spec } => {
                write!(f, "a new group of {} is wanted", spec.machine_type)
            }
            Self::PodsWaiting { pods, reason } => match pods.as_slice() {
                [pod] => write!(f, "pod {pod} waits: {reason}"),
                [pod, rest @ ..] => write!(f, "pod {pod} and {} more wait: {reason}", rest.len()),
                [] => write!(f, "no pod waits"),
            },
            Self::NodeUnneeded { node } => write!(f, "node {node} is unneeded"),
            Self::NodeKept { node, reason } => write!(f, "node {node} stays: {reason}"),
            Self::DisruptionProposed { disruption } => write!(f, "plan: {disruption}"),
            Self::DisruptionSuggested { disruption } => write!(f, "the evictor would {disruption}"),
            Self::DrainBlocked { node, is_blocked: true } => {
                write!(f, "node {node} is to be replaced and is blocked, so its deadline runs")
            }
            Self::DrainBlocked { node, .. } => write!(f, "node {node}'s deadline no longer runs"),
            Self::DrainOverdue { node, due, reason, since } => write!(
                f,
                "node {node} is to be replaced, as {due}, and has been blocked since {since}: {reason}"
            ),
            Self::NodeDrained { node } => write!(f, "node {node} is drained"),
            Self::DrainAbandoned { node, reason } => {
                write!(f, "the drain of {node} is given up: {reason}")
            }
            Self::ProposalGranted { proposal } => write!(f, "plan #{proposal} goes ahead"),
            Self::ProposalRefused { proposal, reason } => {
                write!(f, "plan #{proposal} is refused: {reason}")
            }
            Self::ReservationClosed { reservation, reason } => {
                let (nth, plan) = (ordinal(reservation.index), reservation.proposal);
                match reason {
                    ReservationEnd::Filled {} => {
                        write!(f, "plan #{plan} has no more pods to place on its {nth} node")
                    }
                    ReservationEnd::NoMachine {} => {
                        write!(f, "the {nth} node of plan #{plan} will not come, or has gone")
                    }
                    ReservationEnd::DidNotHelp { pods } => {
                        let pods = counted(pods.len(), "pod");
                        write!(f, "the {nth} node of plan #{plan} is of no use to {pods}")
                    }
                    ReservationEnd::Expired {} => {
                        write!(f, "the {nth} node of plan #{plan} is left to the scheduler")
                    }
                }
            }
            Self::TemplateLearned { group, .. } => {
                write!(f, "group {group}'s template was learned from its nodes")
            }
            Self::GroupBanned { group, node, pods, failure, until, .. } => write!(
                f,
                "group {group} is not tried until {until} for {} of the pods that {node} was bought for: {failure}",
                pods.len()
            ),
            Self::GroupRetried { group, .. } => {
                write!(f, "group {group} is tried again, in case what was learned of it is wrong")
            }
            Self::Steered { avoided, .. } if avoided.is_empty() => {
                write!(f, "new pods avoid no node")
            }
            Self::Steered { avoided, .. } => {
                let names: Vec<&str> = avoided.iter().map(|node| &**node).collect();
                write!(f, "new pods avoid {}", names.join(", "))
            }
            Self::ScheduleOpened { opening } => write!(f, "{opening}"),
            Self::WorkloadLearned { workload, .. } => {
                write!(f, "what the pods of {workload} are like was noted")
            }
            Self::WorkloadsForgotten { .. } => {
                write!(f, "what was learned of some workloads is no longer kept")
            }
            Self::PodsCounted { counts } => match counts.as_slice() {
                [PodCount { workload, pods, .. }] => write!(f, "{workload} is scaled to {pods}"),
                all => write!(f, "the pods of {} workloads were counted", all.len()),
            },
            Self::RiseSeen { workload, rise } => {
                write!(f, "{workload} rose from {} to {}", rise.from, rise.to)
            }
            Self::ForecastsMade { forecasts } => match forecasts.len() {
                0 => write!(f, "no rise is expected in the next hour"),
                1 => write!(f, "one rise is expected in the next hour"),
                count => write!(f, "{count} rises are expected in the next hour"),
            },
            Self::ForecastOpened { open } => write!(f, "{open}"),
            Self::ForecastClosed { workload, at, score } => {
                write!(f, "the forecast for {workload} at {at} ")?;
                let Some(Score { expected, came, is_hit }) = score else {
                    return write!(f, "is dropped unscored");
                };
                let verdict = if *is_hit { "came true" } else { "missed" };
                write!(f, "{verdict}, with {came} of {expected} expected")
            }
            Self::ForecastMetered { bill, spend } => {
                write!(f, "machines that wait for forecast pods cost {spend} of {bill}")
            }
            Self::ForecastStopped {} => write!(f, "the forecast is off, and forgets its history"),
            Self::RequestsSampled { requested } => {
                let gib = requested.memory / plimsoll_model::GIB;
                write!(f, "pods request {} CPU and {gib} GiB", requested.cpu / 1000)
            }
            Self::MachinesOrphaned { group, machines } => write!(
                f,
                "group {group} has machines whose Node was deleted and has not come back, so they are to go: {}",
                machines.iter().map(|id| &**id).collect::<Vec<&str>>().join(", ")
            ),
            Self::MachinesSpared { group, machines } => write!(
                f,
                "group {group} may be another cluster's: it has never had a node here, so the machines that Plimsoll did not order stay: {}",
                machines.iter().map(|id| &**id).collect::<Vec<&str>>().join(", ")
            ),
            Self::ResizeUndone { group, from, to, by } => {
                let who = by.as_deref().unwrap_or("someone else");
                write!(f, "{who} set the size of group {group} back from {from} to {to}")
            }
            Self::ScaleUpTimedOut { group, machines, unnamed } => {
                match machines.len() + *unnamed as usize {
                    1 => write!(f, "a machine of group {group} was not ready in time"),
                    count => write!(f, "{count} machines of group {group} were not ready in time"),
                }
            }
            Self::Halted { unready, nodes, percentage_max } => {
                let names: Vec<&str> = unready.iter().map(|node| &**node).collect();
                write!(
                    f,
                    "scaling halts: {} of {nodes} nodes are unready, over the limit of {percentage_max}%: {}",
                    names.len(),
                    names.join(", ")
                )
            }
            Self::LookOverdue { groups } => {
                write!(
                    f,
                    "the cloud is slow to answer, so the changes to {} are not confirmed yet",
                    counted(groups.len(), "group")
                )
            }
            Self::TimeLeapt {} => write!(f, "time passed in one leap"),
            Self::NodesPassedOver { method, nodes, reason } => {
                let nodes = match nodes.as_slice() {
                    [node] => format!("node {node}"),
                    all => format!("each of {} nodes", all.len()),
                };
                match reason {
                    Some(reason) => write!(f, "the {method} method passes over {nodes}: {reason}"),
                    None => write!(f, "the {method} method no longer passes over {nodes}"),
                }
            }
            Self::MethodHeld { method, reason: Some(reason) } => {
                write!(f, "{method} waits: {reason}")
            }
            Self::MethodHeld { method, reason: None } => write!(f, "{method} no longer waits"),
            Self::CooldownSet { subject, cooldown: Cooldown { cause, until, .. } } => {
                write!(f, "{subject} has a cooldown until {until}: {cause}")
            }
            Self::GroupCreationLapsed { name } => write!(f, "group {name} was not created in time"),
            Self::Overtaken { cause, reason } => {
                write!(f, "record #{cause} has no effect: {reason}")
            }
            Self::BackoffForgotten { scope } => write!(f, "the failures of {scope} are forgotten"),
            Self::Unknown(unknown) if unknown.name == crate::UnknownEvent::LOST => {
                write!(f, "this record is lost: the file that held it is damaged")
            }
            Self::Unknown(unknown) => {
                write!(f, "{}, which only a newer version can read", unknown.name)
            }
            Self::CompactionPassed { .. } => write!(f, "compaction found nothing to do"),
            Self::RemovalLapsed { group, machines } => write!(
                f,
                "group {group} still has {} that it agreed to remove",
                counted(machines.len(), "machine")
            ),
            Self::Resumed {} => write!(f, "scaling resumes"),
            Self::Intent { action } => write!(f, "about to {action}"),
            Self::Outcome { action, outcome, .. } => write!(f, "{action}: {outcome}"),
            Self::Settled { intent, group, confirmed: true } => {
                write!(f, "the cloud confirms the change to group {group} (#{intent})")
            }
            Self::Settled { intent, group, .. } => {
                write!(f, "the cloud never confirmed the change to group {group} (#{intent})")
            }
            Self::BackedOff { scope, backoff, .. } => {
                write!(f, "{scope} is backed off for {} ({})", backoff.delay, backoff.failure)
            }
        }
    }
}
