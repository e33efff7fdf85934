//! Which instances count as drifted, and when Google is left to replace them.

use plimsoll::{cloud::Provider, model::GroupStatus};

use super::{Google, group_id};
use crate::{
    contract::{self, Drifting, World},
    stub::*,
};

impl Drifting for Google {
    async fn change_image(&self) {
        self.0.with(|project| project.mig("w-b").template += 1);
    }

    async fn start_roll(&self) -> bool {
        self.0.with(|project| match self.1.runtime.cloud_provider.as_deref() {
            Some("gke") => project.pool("w")["status"] = "RECONCILING".into(),
            _ => project.mig("w-b").is_proactive = true,
        });
        true
    }
}

contract::conformance!(@each Google::start("gke", "w").await;
    only_machines_from_before_a_change_have_drifted
);

mod plain {
    use super::*;

    contract::conformance!(@each Google::start("gce", &group_id("w-b")).await;
        only_machines_from_before_a_change_have_drifted
    );
}

impl Google {
    async fn status(&self, provider: &dyn Provider) -> GroupStatus {
        named(&look(provider, &self.1).await, "w-b").clone()
    }
}

fn drifted(status: &GroupStatus) -> Vec<bool> {
    status.machines.iter().map(|machine| status.group.is_drifted(machine)).collect()
}

#[tokio::test]
async fn a_canary_and_an_instance_that_is_being_created_have_not_drifted() {
    let Some(world) = Google::start("gce", &group_id("w-b")).await else { return };
    world.resize(3).await;
    world.settle().await;
    world.resize(4).await;
    world.0.with(|project| {
        let mig = project.mig("w-b");
        (mig.template, mig.canary) = (1, Some(2));
        mig.instances.iter_mut().zip(0..).for_each(|(one, template)| one.template = template);
    });
    let status = world.status(&*world.connect().await).await;
    assert_eq!((drifted(&status), status.group.rolled_by), (vec![true, false, false, false], None));
}

#[tokio::test]
async fn an_upgrade_that_has_just_begun_is_never_taken_for_drift_to_mend() {
    let Some(world) = Google::start("gke", "w").await else { return };
    world.resize(1).await;
    world.settle().await;
    let provider = world.connect().await;
    world.start_roll().await;
    world.change_image().await;
    let first = world.status(&*provider).await;
    assert!(first.group.rolled_by.is_some() || drifted(&first) == [false], "{first:?}");
    let second = world.status(&*provider).await;
    assert_eq!(drifted(&second), [true]);
    assert_eq!(second.group.rolled_by.unwrap(), "an update of GKE node pool w");
}
