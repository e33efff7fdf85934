//! A workload that keeps growing and shrinking.

use serde_json::json;
use testbed::{
    Group, Harm, Parts, With, World,
    cloud::GROUP_LABEL,
    objects::{budget, deployment, pod},
};

use crate::{PLIMSOLL, number_from_env};

/// Each `whole` pod fills a node of its group. `shared` pods are small, so their nodes get drained.
pub struct Churn {
    pub world: World,
    pub random: fastrand::Rng,
    whole: u32,
    shared: u32,
}

impl Churn {
    /// The daemon is not yet started.
    pub async fn start() -> Option<Self> {
        let mut world = World::start(Parts::Full, PLIMSOLL).await?;
        for (app, cpu) in [("whole", 3000), ("shared", 900)] {
            world.cloud.offer(Group::new(app, 4, 16, 0.2));
            let home = json!({"spec": {"nodeSelector": {GROUP_LABEL: app}}});
            world.plane.create(deployment(pod(app, cpu, 64).with(home), 0)).await;
        }
        world.plane.create(budget("shared", 1)).await;
        world.daemon.hurried();
        let seed = number_from_env("TESTBED_SEED").unwrap_or(1);
        Some(Self { world, random: fastrand::Rng::with_seed(seed), whole: 0, shared: 0 })
    }

    /// Picks new sizes, and returns how many `whole` pods that adds.
    pub async fn change(&mut self) -> u32 {
        let (whole, shared) = (self.random.u32(0..=4), self.random.u32(0..=12));
        let added = whole.saturating_sub(self.whole);
        self.scale(whole, shared).await;
        added
    }

    pub async fn all_run(&self) {
        self.world.running("whole", self.whole as usize).await;
        self.world.running("shared", self.shared as usize).await;
        // Fail while the journal still holds the cause.
        self.assert_no_harm();
    }

    pub fn whole_machines_ordered(&self) -> u32 {
        let orders = self.world.cloud.orders();
        orders.iter().filter(|(group, _)| group == "whole").map(|(_, count)| count).sum()
    }

    /// With the workload gone, every machine must go too, and no pod may have come to harm.
    pub async fn finish(mut self) {
        self.scale(0, 0).await;
        let World { daemon, cloud, kubelet, .. } = &mut self.world;
        let is_empty = || cloud.target("whole") + cloud.target("shared") == 0;
        daemon.until("every machine to go", is_empty).await;
        daemon.finish().await;
        let (removed, evicted) = (cloud.removed().len(), kubelet.evicted().len());
        println!("{removed} machines were bought and removed, with {evicted} evictions");
        self.assert_no_harm();
    }

    fn assert_no_harm(&self) {
        // A Deployment that shrinks deletes pods, and some of those are on nodes being drained.
        assert_eq!(Harm { deleted: vec![], ..self.world.kubelet.harm() }, Harm::default());
    }

    async fn scale(&mut self, whole: u32, shared: u32) {
        (self.whole, self.shared) = (whole, shared);
        self.world.plane.scale("whole", whole).await;
        self.world.plane.scale("shared", shared).await;
    }
}
