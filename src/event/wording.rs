//! Each reason and action as a short plain phrase.

use std::fmt::{self, Display, Formatter};

use super::*;

impl Display for FilterFailure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cordoned {} => write!(f, "the node is cordoned"),
            Self::Taint { key } => write!(f, "the pod does not tolerate the taint {key}"),
            Self::NodeLabel { key } => write!(f, "the label {key} is missing or has another value"),
            Self::NodeAffinity {} => write!(f, "no term of the pod's node affinity matches"),
            Self::Insufficient { resource } => write!(f, "not enough {resource}"),
            Self::HostPort { port } => write!(f, "host port {port} is taken"),
            Self::PodAffinity { topology_key } => {
                write!(f, "pod affinity on {topology_key} is not met")
            }
            Self::AntiAffinity { topology_key } => {
                write!(f, "anti-affinity on {topology_key} forbids it")
            }
            Self::Spread { topology_key } => write!(f, "the spread over {topology_key} forbids it"),
            Self::VolumeTopology { key } => {
                write!(f, "a volume of the pod needs another {key}")
            }
            Self::AttachLimit { driver } => write!(f, "no more {driver} volumes can be attached"),
            Self::ClaimUnusable { claim } => {
                write!(f, "claim {claim} is missing, unbound or in use")
            }
            Self::Unmodelled { what } => write!(f, "Plimsoll cannot simulate the pod ({what})"),
        }
    }
}

impl Display for Limit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::GroupSize { size } => write!(f, "the group's bound of {size} machines"),
            Self::PoolSize { pool, size } => write!(f, "pool {pool}'s bound of {size} machines"),
            Self::Nodes { count } => write!(f, "the cluster's limit of {count} nodes"),
            Self::NodesPerScaleUp { count } => {
                write!(f, "the limit of {count} machines in one order")
            }
            Self::Cores { count } => write!(f, "the cluster's limit of {count} cores"),
            Self::Memory { gib } => write!(f, "the cluster's limit of {gib} GiB"),
            Self::Gpus { kind, count } => write!(f, "the cluster's limit of {count} {kind} GPUs"),
            Self::Quota { resource } => write!(f, "the project's quota of {resource}"),
            Self::ServerGroup { name, policy, members } => {
                write!(f, "the ceiling of {members} members in server group {name} ({policy})")
            }
            Self::CreatedGroups { count } => write!(f, "the limit of {count} created groups"),
        }
    }
}

impl Display for Exclusion {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::FilterFailure(failure) => failure.fmt(f),
            Self::Limit(limit) => write!(f, "it would pass {limit}"),
            Self::BackedOff { scope, failure, until } => {
                write!(f, "{scope} is backed off until {until} ({failure})")
            }
            Self::NoTemplate {} => write!(f, "it has no template and has never had a ready node"),
            Self::Unreadable { message } => write!(f, "it cannot be read: {message}"),
            Self::Unhealthy { unready } => write!(f, "{unready} of its nodes are unready"),
            Self::DidNotHelp { spans_zones: true } => {
                write!(f, "it spans zones and cannot be steered to the one that the pod needs")
            }
            Self::DidNotHelp { spans_zones: false } => {
                write!(f, "the pod could not use the machine that was bought from it")
            }
            Self::Policy { key } => write!(f, "policy.{key} rules it out"),
        }
    }
}

impl Display for WaitReason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoGroup { groups } if groups.is_empty() => write!(f, "there is no node group"),
            Self::NoGroup { groups } => {
                write!(f, "no group can take it")?;
                groups.iter().try_for_each(|(group, why)| write!(f, "; {group}: {why}"))
            }
            Self::Unplaceable(failure) => failure.fmt(f),
            Self::FitsExisting {} => write!(f, "it fits a node that the cluster already has"),
            Self::FitsUpcoming {} => write!(f, "it fits a machine that is on its way"),
            Self::AwaitingGroup { name } => write!(f, "group {name} is being created for it"),
            Self::Expendable { cutoff } => {
                write!(f, "its priority is below the cutoff of {cutoff}")
            }
            Self::DaemonSet {} => {
                write!(f, "it is a DaemonSet's pod, which a new node would not help")
            }
            Self::OtherScheduler { name } => {
                write!(f, "its scheduler, {name}, is not an allowed one")
            }
            Self::TooYoung { delay } => {
                write!(f, "it is younger than the scale-up delay of {delay}")
            }
            Self::Disabled { key } => write!(f, "{key} turns scale-up off for it"),
        }
    }
}

impl Display for Blocker {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::ControllerNotFound {} => write!(f, "has a controller that no longer exists"),
            Self::MinReplicasReached { replicas_min } => {
                write!(f, "has fewer than {replicas_min} replicas")
            }
            Self::NotReplicated {} => write!(f, "has no controller that is known to recreate it"),
            Self::UnmovableKubeSystemPod {} => {
                write!(f, "is in kube-system with no disruption budget")
            }
            Self::NotSafeToEvictAnnotation {} => write!(f, "is marked safe-to-evict=false"),
            Self::DoNotDisrupt {} => write!(f, "is marked do-not-disrupt or removal-disabled"),
            Self::AwaitingCompletion {} => write!(f, "is to run to completion"),
            Self::LocalStorageRequested { volume } => {
                write!(f, "keeps data in the local volume {volume}")
            }
            Self::NotEnoughPdb { budget } => {
                write!(f, "is under budget {budget}, which allows no disruption")
            }
            Self::Unmodelled { what } => write!(f, "cannot be simulated ({what})"),
            Self::NeedsAggressiveMode {} => {
                write!(f, "is a single replica, a Job's or a StatefulSet's")
            }
            Self::HasVolumeClaim {} => write!(f, "has a volume claim and no replica to stand in"),
            Self::RolloutInProgress {} => write!(f, "is part of a rollout or a change of scale"),
        }
    }
}

impl Blocker {
    /// What would let the node go.
    pub fn remedy(&self) -> String {
        const PREFIX: &str = "cluster-autoscaler.kubernetes.io";
        match self {
            Self::ControllerNotFound {} => "Delete the pod, or recreate its controller.".into(),
            Self::MinReplicasReached { .. } => "Add replicas, or lower --min-replica-count.".into(),
            Self::NotReplicated {} => {
                format!("Run it under a controller, or annotate it {PREFIX}/safe-to-evict=true.")
            }
            Self::UnmovableKubeSystemPod {} => "Give it a PodDisruptionBudget.".into(),
            Self::NotSafeToEvictAnnotation {} | Self::DoNotDisrupt {} => {
                "Remove the mark once the pod may be moved.".into()
            }
            Self::AwaitingCompletion {} | Self::RolloutInProgress {} => {
                "Wait for it to finish.".into()
            }
            Self::LocalStorageRequested { volume } => {
                format!(
                    "If that data may be lost, annotate it {PREFIX}/safe-to-evict-local-volumes={volume}."
                )
            }
            Self::NotEnoughPdb { budget } => format!("Add a replica, or loosen budget {budget}."),
            Self::Unmodelled { .. } | Self::HasVolumeClaim {} => "Drain the node by hand.".into(),
            Self::NeedsAggressiveMode {} => {
                "Add a replica, or set policy.node_downscaler.evictor.aggressive_mode.".into()
            }
        }
    }
}

impl Display for KeepReason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotInGroup {} => write!(f, "it is in no group that Plimsoll scales"),
            Self::ControlPlane {} => write!(f, "it is part of the control plane"),
            Self::OwnNode {} => write!(f, "Plimsoll runs on it"),
            Self::Protected { mark } => write!(f, "it is marked {mark}"),
            Self::Disabled { key } => write!(f, "{key} turns its removal off"),
            Self::Unreadable { message } => write!(f, "it or its group cannot be read: {message}"),
            Self::RemovalRefused { message } => message.fmt(f),
            Self::Starting {} => write!(f, "it is still starting"),
            Self::Reserved {} => write!(f, "pods are on their way to it"),
            Self::Busy { threshold_percent } => {
                write!(f, "more than {threshold_percent}% of it is requested")
            }
            Self::Blocked { pod, blocker } => write!(f, "pod {pod} {blocker}"),
            Self::NoRoom { pod, failure: None } => {
                write!(f, "pod {pod} has no other node to go to")
            }
            Self::NoRoom { pod, failure: Some(failure) } => {
                write!(f, "pod {pod} fits no other node: {failure}")
            }
            Self::AtMinimum(limit) => write!(f, "removing it would go below {limit}"),
            Self::Headroom {} => write!(f, "it is part of the headroom"),
            Self::Cooldown { until } => {
                write!(f, "a move did not work out, and it is left alone until {until}")
            }
        }
    }
}

impl Display for AbandonReason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocked { pod, blocker } => write!(f, "pod {pod} {blocker}"),
            Self::PodArrived { pod } => write!(f, "pod {pod} arrived after the move was planned"),
            Self::Protected { mark } => write!(f, "it is marked {mark}"),
            Self::TaintLost {} => write!(f, "someone lifted its taint"),
            Self::EvictionRefused { pod, message } => {
                write!(f, "pod {pod} could not be evicted: {message}")
            }
            Self::PodLingered { pod } => write!(f, "pod {pod} did not leave in time"),
            Self::RoomLost {} => write!(f, "the room for its pods did not come, or went"),
            Self::PlanMissed { pod } => {
                write!(f, "pod {pod} did not find the place that was planned")
            }
            Self::CallFailed { message } => write!(f, "a call failed: {message}"),
            Self::AtMinimum(limit) => write!(f, "removing it would go below {limit}"),
            Self::Stopped {} => write!(f, "scale-down has stopped"),
            Self::DryRun {} => write!(f, "this is a dry run"),
        }
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group { group, exclusion } => write!(f, "{group}: {exclusion}"),
            Self::Limit(limit) => write!(f, "it would pass {limit}"),
            Self::NodeTaken { node } => write!(f, "node {node} is gone or spoken for"),
            Self::GroupGone { group } => write!(f, "group {group} is gone"),
            Self::Overtaken {} => write!(f, "its pods no longer wait"),
            Self::Stopped {} => write!(f, "scaling has stopped"),
        }
    }
}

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
                Marking::Release => write!(f, "release {node}"),
                Marking::Taint { .. } => write!(f, "taint {node} for a drain"),
                Marking::Untaint => write!(f, "lift the drain taint from {node}"),
                Marking::SoftTaint => write!(f, "mark {node} as a candidate for removal"),
                Marking::SoftUntaint => write!(f, "lift the candidate mark from {node}"),
            },
            Self::Bind { node, pods } => write!(f, "bind {} pods to {node}", pods.len()),
            Self::Inspect { node } => write!(f, "read {node} afresh"),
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
            Self::Inspected { pods, .. } => write!(f, "found {} pods", pods.len()),
            Self::Conflict { message } => write!(f, "not done: {message}"),
            Self::Failed { failure } => write!(f, "failed ({failure})"),
            Self::Unknown { message } => write!(f, "no answer: {message}"),
        }
    }
}

impl Display for Disruption {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let nodes: Vec<&str> = self.nodes.iter().map(|node| &**node).collect();
        write!(f, "remove {} ({})", nodes.join(", "), self.kind)?;
        if !self.new_nodes.is_empty() {
            write!(f, " for {}", machines(&self.new_nodes))?;
        }
        write!(f, ", saving {}", self.saving)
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
            Self::Started { version } => write!(f, "Plimsoll {version} started"),
            Self::Configured { .. } => write!(f, "settings were loaded"),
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
            Self::ObjectSeen { id, .. } => write!(f, "{} {} changed", id.kind, id.key),
            Self::ObjectGone { id } => write!(f, "{} {} is gone", id.kind, id.key),
            Self::RightsSeen { rights } if rights.bind_pods => write!(f, "pods may be bound"),
            Self::RightsSeen { .. } => write!(f, "pods may not be bound, so the pod pinner is off"),
            Self::ClusterSynced {} => write!(f, "the cluster has been read"),
            Self::ClusterLost { message } => write!(f, "the cluster cannot be read: {message}"),
            Self::GroupSeen { group } => {
                write!(f, "group {} may have {} to {} machines", group.id, group.min, group.max)
            }
            Self::GroupGone { group } => write!(f, "group {group} is gone"),
            Self::GroupUnreadable { group, message } => {
                write!(f, "group {group} cannot be read: {message}")
            }
            Self::MachinesSeen { group, target, changed, gone, .. } => {
                write!(
                    f,
                    "group {group} has a target of {target}; {} machines changed and {} went",
                    changed.len(),
                    gone.len()
                )
            }
            Self::CloudSeen { .. } => write!(f, "the cloud's quota or GPU label changed"),
            Self::CatalogSeen { catalog } => {
                write!(f, "the cloud offers {} kinds of machine", catalog.len())
            }
            Self::NoticeSeen { notice } => {
                write!(f, "{} notice for machine {}", notice.kind, notice.machine)
            }
            Self::CloudSynced {} => write!(f, "the cloud has been read"),
            Self::CloudLost { message } => write!(f, "the cloud cannot be read: {message}"),
            Self::Planned { plan } => {
                let pods: usize = plan.new_nodes.iter().map(|new_node| new_node.pods.len()).sum();
                write!(f, "plan: {} for {pods} pods at {}", machines(&plan.new_nodes), plan.price)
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
            Self::NodeDrained { node } => write!(f, "node {node} is drained"),
            Self::DrainAbandoned { node, reason } => {
                write!(f, "the drain of {node} is given up: {reason}")
            }
            Self::ProposalGranted { proposal } => write!(f, "claim #{proposal} is granted"),
            Self::ProposalRefused { proposal, reason } => {
                write!(f, "claim #{proposal} is refused: {reason}")
            }
            Self::ReservationClosed { reservation, reason } => {
                write!(f, "place {} of claim #{} ", reservation.index, reservation.proposal)?;
                match reason {
                    ReservationEnd::Filled {} => write!(f, "is filled"),
                    ReservationEnd::NoMachine {} => write!(f, "gets no machine"),
                    ReservationEnd::DidNotHelp { pods } => {
                        write!(f, "is of no use to {} of its pods", pods.len())
                    }
                    ReservationEnd::Expired {} => write!(f, "is left to the scheduler"),
                }
            }
            Self::TemplateLearned { group, .. } => {
                write!(f, "group {group}'s template was learned from its nodes")
            }
            Self::ScaleUpTimedOut { group, machines, unnamed } => {
                write!(
                    f,
                    "{} machines of group {group} were not ready in time",
                    machines.len() + *unnamed as usize
                )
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
            Self::CompactionPassed {} => write!(f, "compaction found nothing to do"),
            Self::RemovalLapsed { group, machines } => write!(
                f,
                "group {group} still has {} machines that it agreed to remove",
                machines.len()
            ),
            Self::Resumed {} => write!(f, "scaling resumes"),
            Self::Intent { action } => write!(f, "about to {action}"),
            Self::Outcome { action, outcome, .. } => write!(f, "{action}: {outcome}"),
            Self::Settled { intent, group, confirmed: true } => {
                write!(f, "group {group} shows intent #{intent}")
            }
            Self::Settled { intent, group, .. } => {
                write!(f, "group {group} never showed intent #{intent}")
            }
            Self::BackedOff { scope, backoff, .. } => {
                write!(f, "{scope} is backed off for {} ({})", backoff.delay, backoff.failure)
            }
        }
    }
}
