//! The externalgrpc provider, against the testbed's server.

use std::{sync::Arc, time::Duration};

use plimsoll::{
    cloud::{self, Provider},
    config::Config,
    model::{FailureClass, GroupId},
};
use testbed::{Cloud, CloudOptions, Fault as Wire, Group, Supply, cloud::provider_id};

use crate::contract::{self, Fault, Truth, World};

struct Grpc(Cloud);

impl Grpc {
    async fn start() -> Self {
        let (boot_time, timeout) = (Duration::ZERO, Duration::from_secs(8));
        let cloud = Cloud::start(CloudOptions { boot_time, timeout, ..Default::default() }).await;
        cloud.offer(Group::new("w", 4, 16, 1.0));
        Self(cloud)
    }
}

impl World for Grpc {
    async fn connect(&self) -> Arc<dyn Provider> {
        let mut config = Config::default();
        config.runtime.cloud_provider = Some("externalgrpc".into());
        config.runtime.cloud_config = Some(self.0.config());
        cloud::connect(&config).await.unwrap()
    }

    fn group(&self) -> GroupId {
        "w".into()
    }

    async fn settle(&self) -> Truth {
        let names = self.0.settled("w").await;
        let nodes = names.iter().map(|name| crate::node(&provider_id(name))).collect();
        Truth { target: self.0.target("w"), nodes }
    }

    async fn resize(&self, target: u32) {
        self.0.resize("w", target);
    }

    async fn fail_launches(&self) -> FailureClass {
        self.0.edit("w", |group| group.supply = Supply::OutOfQuota);
        FailureClass::Quota
    }

    async fn inject(&self, fault: Option<Fault>) {
        let writes = ["NodeGroupIncreaseSize", "NodeGroupDeleteNodes"];
        let (methods, fault): (&[_], _) = match fault {
            None => return self.0.heal(),
            Some(Fault::Throttle) => (&["*"], Wire::Throttled),
            Some(Fault::Garble) => (&["*"], Wire::Malformed),
            Some(Fault::Hang) => (&writes, Wire::Hang),
            Some(Fault::LoseReply) => (&writes, Wire::LostReply),
        };
        methods.iter().for_each(|method| self.0.fail_always(method, None, fault));
    }
}

contract::conformance!(conforms, Some(Grpc::start().await));
