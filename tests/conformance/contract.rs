//! The checks that every provider must pass, and the world that they run in.
//!
//! Implement [`World`], then `contract::conformance!(name, World::start().await)` declares a module
//! with a test for each check. The expression is evaluated once for each test and gives an
//! `Option` of the world: `None` skips the test, for a server that is not installed.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use plimsoll::{
    cloud::{CloudError, Provider, Victim},
    model::{FailureClass, GroupId, GroupStatus, MachineId, MachineState, Node},
};
use tokio::time::{Instant, sleep, timeout};

/// Generous, because the machine may be busy.
const PATIENCE: Duration = Duration::from_secs(120);

/// A cloud with one group, which starts empty and may have from 0 to at least 5 machines.
pub trait World {
    /// A new provider for this cloud, as after a restart.
    async fn connect(&self) -> Arc<dyn Provider>;

    fn group(&self) -> GroupId;

    /// Lets the cloud finish what it was asked to do, and reads it past the provider and any fault.
    async fn settle(&self) -> Truth;

    /// Raises the group's target as someone else would.
    async fn resize(&self, target: u32);

    /// Makes every later launch fail, and returns the class that the provider must give that.
    async fn fail_launches(&self) -> FailureClass;

    /// Applies a fault to the provider's requests until the next call. `None` lifts it.
    async fn inject(&self, fault: Option<Fault>);
}

/// A world whose provider can tell what a machine was launched from.
pub trait Drifting: World {
    /// Gives the group another image to launch, and leaves its machines as they are.
    async fn change_image(&self);

    /// Has the platform start to replace the old machines, or says that it has no way to.
    async fn start_roll(&self) -> bool;
}

#[derive(Clone, Debug, Default)]
pub struct Truth {
    pub target: u32,
    /// A node for each machine that runs.
    pub nodes: Vec<Arc<Node>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Every request is refused as over the rate limit.
    Throttle,
    /// Writes have no effect and get no answer. Reads work.
    Hang,
    /// Writes take effect, and their reply is lost or is a gateway's error. Reads work.
    LoseReply,
    /// Requests have no effect, and get a reply that claims success and makes no sense.
    Garble,
}

macro_rules! conformance {
    ($name:ident, $world:expr) => {
        mod $name {
            use super::*;

            contract::conformance!(@each $world;
                a_group_grows_from_zero,
                machines_go_by_name_and_only_once,
                a_stranger_is_never_removed,
                growth_repeated_after_a_lost_reply_buys_once,
                removal_repeated_after_a_lost_reply_removes_once,
                failed_machines_are_classed_and_cleared,
                someone_elses_resize_is_seen_and_not_undone,
                cancelling_spares_machines_that_arrived_meanwhile,
                throttling_is_classed_and_changes_nothing,
                a_write_without_an_answer_ends_as_unknown,
                a_malformed_reply_is_not_taken_for_the_truth
            );
        }
    };
    (@each $world:expr; $($check:ident),*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $check() {
            if let Some(world) = $world {
                contract::Trial::start(&world).await.$check().await;
            }
        }
    )*};
}
pub(crate) use conformance;

impl Truth {
    fn machines(&self) -> BTreeSet<MachineId> {
        self.nodes.iter().map(|node| node.machine.clone()).collect()
    }

    fn victim(&self, index: usize) -> Victim {
        let node = &self.nodes[index];
        Victim { machine: node.machine.clone(), node: Some(node.clone()) }
    }

    fn without(&self, victims: &[Victim]) -> BTreeSet<MachineId> {
        &self.machines() - &victims.iter().map(|victim| victim.machine.clone()).collect()
    }
}

fn members(status: &GroupStatus) -> BTreeSet<MachineId> {
    let staying = status.machines.iter().filter(|machine| machine.state != MachineState::Deleting);
    staying.map(|machine| machine.id.clone()).collect()
}

fn drifted(status: &GroupStatus) -> BTreeSet<MachineId> {
    let drifted = status.machines.iter().filter(|machine| status.group.is_drifted(machine));
    drifted.map(|machine| machine.id.clone()).collect()
}

/// A provider in its world.
pub struct Trial<'a, W> {
    world: &'a W,
    provider: Arc<dyn Provider>,
    group: GroupId,
}

impl<'a, W: World> Trial<'a, W> {
    pub async fn start(world: &'a W) -> Self {
        let trial = Self { world, provider: world.connect().await, group: world.group() };
        trial.agree().await;
        trial
    }

    /// Waits until the provider reports a state of the group that `wanted` accepts.
    async fn see(&self, wanted: impl Fn(&GroupStatus, &Truth) -> bool) -> (GroupStatus, Truth) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let truth = self.world.settle().await;
            let seen = self.provider.observe(&truth.nodes).await;
            let mut groups = seen.iter().flat_map(|seen| &seen.groups);
            let status = groups.find(|status| status.group.id == self.group);
            if let Some(status) = status.filter(|status| wanted(status, &truth)) {
                return (status.clone(), truth);
            }
            assert!(Instant::now() < deadline, "the cloud has {truth:?}, but it sees {seen:?}");
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Waits until the provider reports exactly the cloud's target and machines.
    async fn agree(&self) -> Truth {
        let agrees = |status: &GroupStatus, truth: &Truth| {
            let running = status.machines.iter().filter(|one| one.state == MachineState::Running);
            status.target == truth.target
                && members(status) == truth.machines()
                && running.count() == truth.nodes.len()
        };
        self.see(agrees).await.1
    }

    async fn expect_size(&self, size: u32) -> Truth {
        let truth = self.agree().await;
        assert_eq!((truth.target, truth.nodes.len()), (size, size as usize));
        truth
    }

    async fn expect_machines(&self, machines: &BTreeSet<MachineId>) {
        assert_eq!(&self.expect_size(machines.len() as u32).await.machines(), machines);
    }

    async fn grow(&self, from: u32, to: u32) -> Truth {
        self.provider.grow(&self.group, from, to).await.expect("the group grows");
        self.expect_size(to).await
    }

    async fn restart(&mut self) {
        self.provider.close().await;
        self.provider = self.world.connect().await;
        self.agree().await;
    }

    async fn under<T>(&self, fault: Fault, call: impl Future<Output = T>) -> T {
        self.world.inject(Some(fault)).await;
        let result = timeout(PATIENCE, call).await.expect("every call ends");
        self.world.inject(None).await;
        result
    }

    /// A look at a faulty cloud may fail, but must not show the group as gone or changed.
    async fn expect_no_false_report(&self, fault: Fault, truth: &Truth) {
        let Ok(seen) = self.under(fault, self.provider.observe(&truth.nodes)).await else { return };
        match seen.groups.iter().find(|status| status.group.id == self.group) {
            Some(status) => {
                assert_eq!((status.target, members(status)), (truth.target, truth.machines()));
            }
            None => assert!(seen.unreadable.iter().any(|(id, _)| *id == self.group), "{seen:?}"),
        }
    }

    pub async fn a_group_grows_from_zero(self) {
        let (status, _) = self.see(|status, _| status.target == 0).await;
        assert_eq!((status.group.min, status.machines.len()), (0, 0));
        let template = status.group.template.expect("an empty group has a template");
        assert!(template.allocatable.cpu > 0 && template.allocatable.memory > 0, "{template:?}");
        assert!(template.allocatable.pods > 0, "{template:?}");
        assert!(template.capacity.holds(&template.allocatable), "{template:?}");

        let first = self.grow(0, 1).await;
        assert!(self.grow(1, 3).await.machines().is_superset(&first.machines()));
    }

    pub async fn machines_go_by_name_and_only_once(self) {
        let before = self.grow(0, 4).await;
        // Neither the oldest nor the newest, which a cloud would pick by itself.
        let victims = [before.victim(1), before.victim(2)];
        for _ in 0..2 {
            self.provider.remove(&self.group, &victims).await.expect("the machines go");
            self.expect_machines(&before.without(&victims)).await;
        }
        let rest = [before.victim(0), before.victim(3)];
        self.provider.remove(&self.group, &rest).await.expect("the last machines go");
        self.expect_size(0).await;
    }

    pub async fn a_stranger_is_never_removed(self) {
        let before = self.grow(0, 2).await;
        let stranger =
            Victim { machine: format!("{}0", before.nodes[0].machine).into(), node: None };
        assert!(!before.machines().contains(&stranger.machine));
        self.provider.remove(&self.group, &[stranger]).await.expect("a stranger is skipped");
        self.expect_machines(&before.machines()).await;
    }

    pub async fn growth_repeated_after_a_lost_reply_buys_once(mut self) {
        let result = self.under(Fault::LoseReply, self.provider.grow(&self.group, 0, 2)).await;
        assert!(matches!(result, Ok(()) | Err(CloudError::Unknown(_))), "{result:?}");
        let first = self.expect_size(2).await;
        self.grow(0, 2).await;
        self.restart().await;
        assert_eq!(self.grow(0, 2).await.machines(), first.machines());
    }

    pub async fn removal_repeated_after_a_lost_reply_removes_once(mut self) {
        let before = self.grow(0, 3).await;
        let victims = [before.victim(1)];
        let removal = self.provider.remove(&self.group, &victims);
        let result = self.under(Fault::LoseReply, removal).await;
        assert!(matches!(result, Ok(()) | Err(CloudError::Unknown(_))), "{result:?}");
        // At once, while the machine may still be listed. The cloud may say that it is busy.
        let _ = self.provider.remove(&self.group, &victims).await;
        self.restart().await;
        self.provider.remove(&self.group, &victims).await.expect("nothing is left to do");
        self.expect_machines(&before.without(&victims)).await;
    }

    pub async fn failed_machines_are_classed_and_cleared(self) {
        let before = self.grow(0, 1).await;
        let class = self.world.fail_launches().await;
        self.provider.grow(&self.group, 1, 3).await.expect("the cloud takes the order");

        let failed = |status: &GroupStatus| -> Vec<_> {
            let failures = status.machines.iter().filter_map(|machine| match &machine.state {
                MachineState::Failed(failure) => Some((machine.id.clone(), failure.class)),
                _ => None,
            });
            failures.collect()
        };
        let known = |status: &GroupStatus, _: &Truth| {
            status.target == 3 && (status.shortfall.is_some() || failed(status).len() == 2)
        };
        let (status, _) = self.see(known).await;
        if let Some(shortfall) = &status.shortfall {
            assert_eq!(shortfall.class, class);
            self.provider.cancel(&self.group, 3, 1).await.expect("the order is given up");
        } else {
            let (machines, classes): (Vec<_>, Vec<_>) = failed(&status).into_iter().unzip();
            assert_eq!(classes, [class; 2]);
            let victims: Vec<_> =
                machines.into_iter().map(|machine| Victim { machine, node: None }).collect();
            self.provider.remove(&self.group, &victims).await.expect("the failed machines go");
        }
        self.expect_machines(&before.machines()).await;
    }

    pub async fn someone_elses_resize_is_seen_and_not_undone(self) {
        self.grow(0, 1).await;
        self.world.resize(4).await;
        let theirs = self.world.settle().await;
        // The provider has not looked since, so only its own fresh read can tell.
        let result = self.provider.grow(&self.group, 1, 2).await;
        assert!(matches!(result, Err(CloudError::Conflict(_))), "{result:?}");
        assert_eq!(self.expect_size(4).await.machines(), theirs.machines());
    }

    pub async fn cancelling_spares_machines_that_arrived_meanwhile(self) {
        self.grow(0, 2).await;
        self.provider.grow(&self.group, 2, 4).await.expect("the group grows");
        let arrived = self.world.settle().await;
        let result = self.provider.cancel(&self.group, 4, 2).await;
        assert!(matches!(result, Err(CloudError::Conflict(_))), "{result:?}");
        assert_eq!(self.expect_size(4).await.machines(), arrived.machines());
    }

    pub async fn throttling_is_classed_and_changes_nothing(self) {
        let before = self.grow(0, 1).await;
        self.expect_no_false_report(Fault::Throttle, &before).await;
        match self.under(Fault::Throttle, self.provider.grow(&self.group, 1, 2)).await {
            Err(CloudError::Refused(failure)) => assert_eq!(failure.class, FailureClass::Throttled),
            other => panic!("not refused as throttled: {other:?}"),
        }
        self.expect_machines(&before.machines()).await;
        self.grow(1, 2).await;
    }

    pub async fn a_write_without_an_answer_ends_as_unknown(self) {
        let result = self.under(Fault::Hang, self.provider.grow(&self.group, 0, 1)).await;
        assert!(matches!(result, Err(CloudError::Unknown(_))), "{result:?}");
        self.expect_size(0).await;
        self.grow(0, 1).await;
    }

    pub async fn a_malformed_reply_is_not_taken_for_the_truth(self) {
        let before = self.grow(0, 2).await;
        self.expect_no_false_report(Fault::Garble, &before).await;
        let result = self.under(Fault::Garble, self.provider.grow(&self.group, 2, 3)).await;
        assert!(result.is_err(), "growth that never happened was reported as done");
        let victims = [before.victim(0)];
        let result = self.under(Fault::Garble, self.provider.remove(&self.group, &victims)).await;
        assert!(result.is_err(), "a removal that never happened was reported as done");
        self.expect_machines(&before.machines()).await;
    }
}

impl<W: Drifting> Trial<'_, W> {
    /// Waits until every machine has a revision and `old` have drifted. No other may, even once.
    async fn expect_drift(&self, old: &BTreeSet<MachineId>) -> GroupStatus {
        let has_drifted = |status: &GroupStatus, truth: &Truth| {
            assert!(drifted(status).is_subset(old), "{status:?}");
            members(status) == truth.machines()
                && status.machines.iter().all(|machine| !machine.revision.is_empty())
                && !status.group.launches.is_empty()
                && drifted(status) == *old
        };
        self.see(has_drifted).await.0
    }

    pub async fn only_machines_from_before_a_change_have_drifted(mut self) {
        let old = self.grow(0, 2).await.machines();
        assert_eq!(self.expect_drift(&BTreeSet::new()).await.group.rolled_by, None);

        self.world.change_image().await;
        self.provider.grow(&self.group, 2, 3).await.expect("the group grows");
        let before = self.expect_drift(&old).await;
        assert_eq!(before.machines.len(), 3);
        self.restart().await;
        let after = self.expect_drift(&old).await;
        assert_eq!(after.group.launches, before.group.launches);
        assert_eq!(after.machines, before.machines);

        if self.world.start_roll().await {
            // What the platform is doing may be cached for a while.
            self.restart().await;
            self.see(|status, _| status.group.rolled_by.is_some()).await;
        } else {
            assert_eq!(after.group.rolled_by, None);
        }
    }
}
