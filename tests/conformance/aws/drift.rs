//! Which instances count as drifted, and when AWS is left to replace them.

use plimsoll::{
    model::{GroupStatus, Timestamp},
    state::{Input, State},
};
use serde_json::json;

use super::{Fake, fake::origin, only_w};
use crate::{
    contract::{self, Drifting, World},
    stub::*,
};

impl Drifting for Fake {
    /// The group follows `$Default`, which the provider has just cached.
    async fn change_image(&self) {
        self.with(|account| account.template_version += 1);
    }

    async fn start_roll(&self) -> bool {
        self.with(|account| account.group("w").refreshes = vec!["InProgress", "Successful"]);
        true
    }
}

contract::conformance!(@each Some(Fake::sized(0).await);
    only_machines_from_before_a_change_have_drifted
);

/// `w` launches version 2 of `lt-1`, and has an instance of each of these origins.
async fn launched_from(origins: &[String]) -> Fake {
    let fake = Fake::sized(origins.len() as u32).await;
    fake.with(|account| {
        let asg = account.group("w");
        asg.version = Some(2);
        asg.instances.iter_mut().zip(origins).for_each(|(one, own)| one.origin.clone_from(own));
    });
    fake
}

async fn first_look(fake: &Fake) -> GroupStatus {
    look(&*fake.connect().await, &only_w()).await.groups.remove(0)
}

fn drifted(status: &GroupStatus) -> Vec<bool> {
    status.machines.iter().map(|machine| status.group.is_drifted(machine)).collect()
}

#[tokio::test]
async fn an_instance_has_drifted_only_if_aws_names_another_source() {
    let (origins, expected): (Vec<_>, Vec<_>) = [
        (origin("lt-1", 2, "m5.xlarge"), false),
        (origin("lt-1", 1, "m5.xlarge"), true),
        (origin("lt-0", 2, "m5.xlarge"), true),
        ("<LaunchConfigurationName>older</LaunchConfigurationName>".into(), true),
        (origin("lt-1", "$Latest", "m5.xlarge"), false),
        // One that was attached.
        (String::new(), false),
    ]
    .into_iter()
    .unzip();
    let fake = launched_from(&origins).await;
    assert_eq!(drifted(&first_look(&fake).await), expected);

    fake.with(|account| account.group("w").extra = "<WarmPoolConfiguration/>");
    assert_eq!(drifted(&first_look(&fake).await), [false; 6]);
}

#[tokio::test]
async fn each_override_has_its_own_type_and_launch_template() {
    let fake = launched_from(&[
        origin("lt-1", 2, "m5.xlarge"),
        origin("lt-arm", 7, "c5.xlarge"),
        origin("lt-arm", 6, "c5.xlarge"),
        origin("lt-1", 2, "c5.xlarge"),
        origin("lt-1", 2, "m5.metal"),
    ])
    .await;
    fake.with(|account| {
        account.group("w").extra = "<MixedInstancesPolicy><LaunchTemplate><Overrides>\
            <member><InstanceType>m5.xlarge</InstanceType></member>\
            <member><InstanceType>c5.xlarge</InstanceType><LaunchTemplateSpecification>\
            <LaunchTemplateId>lt-arm</LaunchTemplateId><Version>7</Version>\
            </LaunchTemplateSpecification></member>\
            </Overrides></LaunchTemplate></MixedInstancesPolicy>";
    });
    assert_eq!(drifted(&first_look(&fake).await), [false, false, true, true, true]);
}

#[tokio::test]
async fn a_refresh_or_an_eks_update_rolls_the_group_until_it_ends() {
    let fake = launched_from(&[origin("lt-1", 1, "m5.xlarge")]).await;
    for (status, is_rolled) in [
        ("Pending", true),
        ("Baking", true),
        ("RollbackInProgress", true),
        ("SomethingNew", true),
        ("Cancelled", false),
        ("RollbackFailed", false),
    ] {
        fake.with(|account| account.group("w").refreshes = vec![status, "Successful"]);
        let rolled_by = first_look(&fake).await.group.rolled_by;
        assert_eq!(rolled_by.as_deref(), is_rolled.then_some("instance refresh r-1"), "{status}");
    }
    for (status, expected) in
        [("UPDATING", Some("an update of EKS node group n")), ("ACTIVE", None)]
    {
        fake.with(|account| {
            account.group("w").tag("eks:cluster-name", "blue").tag("eks:nodegroup-name", "n");
            account.nodegroups.insert("n".into(), json!({"status": status}));
        });
        assert_eq!(first_look(&fake).await.group.rolled_by.as_deref(), expected);
    }
}

#[tokio::test]
async fn refreshes_are_read_only_for_drift_which_is_unknown_without_them() {
    let fake = launched_from(&[origin("lt-1", 2, "m5.xlarge")]).await;
    fake.with(|account| account.denied.push("DescribeInstanceRefreshes"));
    assert_eq!(first_look(&fake).await.group.launches, ["lt-1:2"]);
    assert_eq!(fake.with(|account| account.count("DescribeInstanceRefreshes")), 0);

    fake.with(|account| account.group("w").version = Some(3));
    let off = config("nodes: ['0:100:w']");
    look(&*fake.provider(&off).await, &off).await;
    assert_eq!(fake.with(|account| account.count("DescribeInstanceRefreshes")), 0);
    let status = first_look(&fake).await;
    assert_eq!((drifted(&status), status.group.launches), (vec![false], vec!["lt-1:3".into()]));
}

#[tokio::test]
async fn a_change_of_only_a_revision_is_journalled_once() {
    let fake = launched_from(&[origin("lt-1", 2, "m5.xlarge")]).await;
    let provider = fake.connect().await;
    let mut state = State::default();
    let mut fold = async || {
        let seen = look(&*provider, &only_w()).await;
        let records = state.accept(Input::Observed(seen), Timestamp(1)).len();
        let group = state.cloud.groups.values().next().unwrap();
        let machine = group.machines.values().next().unwrap();
        (records, group.group.launches[0].to_string(), machine.revision.to_string())
    };
    fold().await;
    fake.with(|account| account.group("w").version = Some(3));
    assert_eq!(fold().await, (1, "lt-1:3".into(), "lt-1:2".into()));
    fake.with(|account| account.group("w").instances[0].origin = origin("lt-1", 3, "m5.xlarge"));
    assert_eq!(fold().await, (1, "lt-1:3".into(), "lt-1:3".into()));
    assert_eq!(fold().await.0, 0);
}
