//! The AWS provider, against our fake and against moto. Nothing here has met AWS itself.

mod credentials;
mod drift;
mod end_to_end;
mod fake;
mod fake_prices;
mod fake_queue;
mod fake_types;
mod groups;
mod hooks;
mod kops;
mod launches;
mod moto;
mod prices;
mod resizing;
mod templates;
mod with_moto;

use std::sync::Arc;

use aws_config::{BehaviorVersion, Region, SdkConfig, timeout::TimeoutConfig};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use plimsoll::{
    cloud::{Provider, SetupError, aws::connect_with},
    config::Config,
    model::{FailureClass, GroupId},
};

use self::fake::{Account, ZONE};
use crate::{
    contract::{self, Fault, Truth, World},
    stub::{Stub, TIMEOUT, config},
};

const NO_CAPACITY: &str = "InsufficientInstanceCapacity - There is none in this zone.";

/// Built by hand, so that no variable, profile or metadata service has a say.
async fn connect(
    url: &str,
    config: &Config,
    timeout: std::time::Duration,
) -> Result<Arc<dyn Provider>, SetupError> {
    let credentials = Credentials::new("AKIDEXAMPLE", "dummy", None, None, "test");
    let sdk = SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("eu-west-1"))
        .credentials_provider(SharedCredentialsProvider::new(credentials))
        .timeout_config(TimeoutConfig::builder().operation_timeout(timeout).build())
        .endpoint_url(url);
    connect_with(config, sdk.build()).await
}

type Fake = Stub<Account>;

impl Fake {
    /// With a group `w` of this size.
    async fn sized(size: u32) -> Self {
        let mut account = Account::default();
        account.add("w", size);
        Self::start(account).await
    }

    async fn provider(&self, config: &Config) -> Arc<dyn Provider> {
        connect(&self.url, config, TIMEOUT).await.unwrap()
    }
}

/// A mixed instances policy, with these elements in its distribution.
fn mix(types: &[&str], distribution: &str) -> &'static str {
    let member = |name| format!("<member><InstanceType>{name}</InstanceType></member>");
    let overrides: String = types.iter().map(member).collect();
    format!(
        "<MixedInstancesPolicy><LaunchTemplate><Overrides>{overrides}</Overrides></LaunchTemplate>\
         <InstancesDistribution>{distribution}</InstancesDistribution></MixedInstancesPolicy>"
    )
    .leak()
}

fn only_w() -> Config {
    config("{nodes: ['0:100:w'], policy: {node_lifecycle: {replace_drifted: true}}}")
}

impl World for Fake {
    async fn connect(&self) -> Arc<dyn Provider> {
        self.provider(&only_w()).await
    }

    fn group(&self) -> GroupId {
        "w".into()
    }

    async fn settle(&self) -> Truth {
        self.with(|account| {
            account.settle();
            let asg = account.group("w");
            let node = |id: String| crate::node(&format!("aws:///{ZONE}/{id}"));
            Truth { target: asg.desired, nodes: asg.live().into_iter().map(node).collect() }
        })
    }

    async fn resize(&self, target: u32) {
        self.with(|account| account.group("w").desired = target);
    }

    async fn fail_launches(&self) -> FailureClass {
        self.with(|account| account.group("w").failure = Some(NO_CAPACITY));
        FailureClass::NoCapacity
    }

    async fn inject(&self, fault: Option<Fault>) {
        self.set_fault(fault);
    }
}

contract::conformance!(conforms, Some(Fake::sized(0).await));
