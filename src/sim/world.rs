//! The cluster and the cloud on one clock, with what they cost.

use plimsoll_event::{Action, Outcome};
use plimsoll_model::*;
use plimsoll_provider::CloudError;
use serde::Serialize;

use super::{
    cloud::{Change, Cloud, SimGroup},
    cluster::{Cluster, Controller, Host},
};

#[derive(Default)]
pub struct World {
    pub cluster: Cluster,
    pub cloud: Cloud,
    now: Timestamp,
    totals: Totals,
    /// The hourly bill, and the version of the cloud that it was worked out for.
    hourly: (Price, u64),
}

/// What a run has come to so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Totals {
    /// Machines are billed from their launch to their end.
    pub cost: f64,
    /// The time that pods spent without a node, summed.
    pub pod_waiting: Span,
    /// Not counting DaemonSets' pods.
    pub evictions: u32,
    /// Pods that were running when their machine ended, whoever ended it.
    pub pods_lost: u32,
    /// Pods that the autoscaler bound where the scheduler would not have.
    pub pods_misplaced: u32,
    pub nodes_peak: u32,
    /// The highest hourly bill.
    pub hourly_peak: f64,
}

impl World {
    pub(super) fn starting_at(now: Timestamp) -> Self {
        let mut world = Self { now, ..Default::default() };
        world.cluster.rights = Rights {
            bind_pods: true,
            restart_deployments: true,
            patch_pods: true,
            delete_pods: true,
            ..Rights::default()
        };
        world.advance_to(now);
        world
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub(super) fn totals(&self) -> Totals {
        let Cluster { evictions, pods_lost, pods_misplaced, .. } = self.cluster;
        Totals { evictions, pods_lost, pods_misplaced, ..self.totals }
    }

    pub(super) fn next(&self) -> Timestamp {
        self.cloud.next().min(self.cluster.next())
    }

    /// `now` must be no later than [`Self::next`].
    pub(super) fn advance_to(&mut self, now: Timestamp) {
        self.meter(now.since(self.now));
        self.now = now;
        self.cloud.advance_to(now);
        self.cluster.advance_to(now);
        for change in std::mem::take(&mut self.cloud.changes) {
            match change {
                Change::Registered(machine) => drop(self.register(&machine, false)),
                Change::Ended(machine) => self.cluster.unregister(&machine),
            }
        }
    }

    fn meter(&mut self, passed: Span) {
        if self.hourly.1 != self.cloud.version {
            self.hourly = (self.cloud.hourly(), self.cloud.version);
        }
        let totals = &mut self.totals;
        let hourly = self.hourly.0.per_hour();
        totals.cost += hourly * passed.0.as_secs_f64() / 3600.0;
        totals.hourly_peak = totals.hourly_peak.max(hourly);
        totals.pod_waiting.0 += passed.0 * self.cluster.pending().len() as u32;
        totals.nodes_peak = totals.nodes_peak.max(self.cluster.hosts().len() as u32);
    }

    pub fn register(&mut self, id: &MachineId, ready: bool) -> Option<NodeName> {
        let machine = self.cloud.machine(id)?;
        let group = self.cloud.group(&machine.group)?;
        let node = Node { ready, ..group.node_for(id, self.now) };
        let name = node.name.clone();
        let startup = (!machine.defective).then_some(group.startup);
        self.cluster.register(node, &group.node.attach_limits, startup, &group.late);
        let delay =
            (!ready).then(|| Span(group.startup.0 + group.late.devices.unwrap_or_default().0));
        self.cluster.start_drivers(&name, &group.node.devices, delay);
        Some(name)
    }

    pub(super) fn group_of(&self, host: &Host) -> Option<&SimGroup> {
        self.cloud.group(&self.cloud.machine(&host.machine)?.group)
    }

    pub(super) fn is_spot(&self, host: &Host) -> bool {
        self.group_of(host).is_some_and(|group| group.group.spot)
    }

    /// One more machine of a group, as a ready node with its DaemonSets' pods.
    pub(super) fn next_host(&self, group: &SimGroup) -> Host {
        let node = Node { ready: true, ..group.node_for(&"vm-next".into(), self.now) };
        let mut host = Host::new(node, &group.node.attach_limits);
        host.devices.clone_from(&group.node.devices);
        for daemon in self.cluster.workloads().filter(|w| w.controller == Controller::DaemonSet) {
            let pod = Pod { spec: Shared::new(daemon.spec.clone()), ..Default::default() };
            if self.cluster.filter(&pod, None).admits(&host) {
                host.put(pod.into());
            }
        }
        host
    }

    pub fn perform(&mut self, action: &Action) -> Outcome {
        let Self { cloud, cluster, .. } = self;
        let result = match action {
            Action::Grow { group, from, to } => cloud.grow(group, *from, *to),
            Action::Cancel { group, from, to } => cloud.cancel(group, *from, *to),
            Action::Remove { group, machines } => cloud.remove(group, machines),
            Action::CreateGroup { spec } => cloud.create_group(spec),
            Action::DeleteGroup { group } => cloud.delete_group(group),
            Action::Mark { node, marking } => return cluster.mark(node, *marking),
            Action::Label { node, key, value } => return cluster.label(node, key, value),
            Action::Bind { node, pods } => return cluster.bind_pods(node, pods),
            Action::Rank { pod, first, .. } => return cluster.rank(pod, *first),
            Action::Report { object, uid, status } => return cluster.report(object, uid, status),
            Action::Inspect { node } => return cluster.inspect(node),
            Action::Evict { pod, grace_seconds, bypass_pdb: true, .. } => {
                return cluster.delete(pod, Span::secs((*grace_seconds).into()));
            }
            Action::Evict { node, pod, grace_seconds, .. } => {
                if cluster
                    .host(node)
                    .and_then(|h| cloud.machine(&h.machine))
                    .is_some_and(|m| m.interrupted)
                {
                    cluster.note_disturbance(&pod.key);
                }
                return cluster.evict(pod, Span::secs((*grace_seconds).into()));
            }
            Action::Restart { deployment, .. } => return cluster.restart(deployment),
        };
        match result {
            Ok(()) => Outcome::Done {},
            Err(CloudError::Refused(failure)) => Outcome::Failed { failure },
            Err(CloudError::Conflict(message)) => Outcome::Conflict { message: message.into() },
            Err(CloudError::Unknown(message)) => Outcome::Unknown { message: message.into() },
        }
    }
}
