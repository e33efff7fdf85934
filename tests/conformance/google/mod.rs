//! The GKE and GCE providers, against our fake. Nothing here has met Google's own services.

mod description;
mod drift;
mod end_to_end;
mod fake;
mod gce;
mod gke;
mod instances;
mod prices;
mod provisioning;
mod templates;

use std::sync::Arc;

use google_cloud_auth::credentials::user_account;
use plimsoll::{
    cloud::{Provider, SetupError, google::connect_with},
    config::Config,
    model::{FailureClass, GroupId},
};
use serde_json::{Value, json};

use self::fake::{PROJECT, Project, ZONES};
use crate::{
    contract::{self, Fault, Truth, World},
    stub::{Stub, TIMEOUT, config},
};

type Fake = Stub<Project>;

fn group_id(name: &str) -> GroupId {
    let zone = ZONES[usize::from(name.ends_with("-c"))];
    format!("{PROJECT}/zones/{zone}/instanceGroups/{name}").into()
}

fn pool(name: &str, zones: &[&str]) -> Value {
    json!({"name": name, "locations": zones, "config": {"machineType": "e2-standard-4"}})
}

impl Fake {
    /// With an empty pool `w`, whose groups are `w-b` and `w-c`.
    async fn new() -> Option<Self> {
        let mut project = Project::new(description::load()?);
        project.add_pool(pool("w", &ZONES));
        Some(Self::start(project).await)
    }

    /// `settings` are more keys of the file, which sends every request to this fake.
    fn config(&self, provider: &str, settings: &str) -> Config {
        let url = &self.url;
        let text = format!(
            "[global]\nproject-id = shop\nlocation = europe-west1\n\
             api-endpoint = {url}/compute/v1/\ncontainer-api-endpoint = {url}\n"
        );
        let mut config = config(&format!("{{cluster_name: main, {settings}}}"));
        config.runtime.cloud_provider = Some(provider.into());
        config.runtime.cloud_config = Some(self.file("gce.conf", &text));
        config
    }

    /// A user's credentials, whose tokens come from this fake and from no metadata service.
    fn credentials(&self) -> Value {
        json!({
            "type": "authorized_user",
            "client_id": "dummy",
            "client_secret": "dummy-secret",
            "refresh_token": "dummy-refresh",
            "token_uri": format!("{}/token", self.url),
        })
    }

    async fn try_provider(&self, config: &Config) -> Result<Arc<dyn Provider>, SetupError> {
        let file = self.credentials();
        let credentials = move || Ok(user_account::Builder::new(file.clone()).build().unwrap());
        connect_with(config, credentials, TIMEOUT).await
    }

    async fn provider(&self, config: &Config) -> Arc<dyn Provider> {
        self.try_provider(config).await.unwrap()
    }
}

struct Google(Fake, Config);

impl Google {
    async fn start(provider: &str, group: &str) -> Option<Self> {
        let fake = Fake::new().await?;
        let config = fake.config(provider, &format!("nodes: ['0:9:{group}']"));
        Some(Self(fake, config))
    }
}

impl World for Google {
    async fn connect(&self) -> Arc<dyn Provider> {
        self.0.provider(&self.1).await
    }

    fn group(&self) -> GroupId {
        group_id("w-b")
    }

    async fn settle(&self) -> Truth {
        self.0.with(|project| {
            project.settle();
            let mig = project.mig("w-b");
            let running = mig.instances.iter().filter(|instance| instance.action == "NONE");
            let nodes =
                running.map(|one| crate::node(&format!("gce://shop/{}/{}", mig.zone, one.name)));
            Truth { target: mig.target() as u32, nodes: nodes.collect() }
        })
    }

    async fn resize(&self, target: u32) {
        self.0.with(|project| project.mig("w-b").resize("w-b", target as usize));
    }

    async fn fail_launches(&self) -> FailureClass {
        self.0.with(|project| project.mig("w-b").failure = Some("ZONE_RESOURCE_POOL_EXHAUSTED"));
        FailureClass::NoCapacity
    }

    async fn inject(&self, fault: Option<Fault>) {
        self.0.set_fault(fault);
    }
}

contract::conformance!(gke_conforms, Google::start("gke", "w").await);
contract::conformance!(gce_conforms, Google::start("gce", &group_id("w-b")).await);
