//! A strict stand-in for Keystone, Magnum, Heat and Nova, with the traps of the real ones.

mod heat;
mod http;
mod magnum;
mod model;
mod nova;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

pub use model::*;
use plimsoll::{
    cloud::{Provider, SetupError, openstack},
    config::Config,
    model::{FailureClass, GroupId},
};
use tempfile::TempDir;
use testbed::Kubelet;
use tokio::task::JoinSet;

use crate::{
    contract::{Fault, Truth, World},
    support::{self, NodeMirror},
};

pub const PASSWORD: &str = "fake-password";

pub struct Fake {
    cloud: Arc<Mutex<Cloud>>,
    pub url: String,
    dir: TempDir,
    tasks: JoinSet<()>,
}

impl Fake {
    /// Nothing that is asked of it finishes until [`Cloud::settle`] is called.
    pub async fn start(driver: Driver, groups: impl IntoIterator<Item = Group>) -> Self {
        let cloud = Arc::new(Mutex::new(Cloud::new(driver, groups)));
        let mut tasks = JoinSet::new();
        let router = axum::Router::new().fallback(http::handle).with_state(cloud.clone());
        let url = support::serve(router, &mut tasks).await;
        let fake = Self { cloud, url, dir: TempDir::new().unwrap(), tasks };
        let ini = format!(
            "[Global]\nauth-url={}\nuser-id=u\npassword={PASSWORD}\ntrust-id=t\nregion=north\n",
            fake.url
        );
        std::fs::write(fake.cloud_config(), ini).unwrap();
        fake
    }

    /// From now on, changes finish by themselves and servers become nodes.
    pub async fn run(&mut self, kubelet: &Kubelet) {
        let (cloud, mut mirror) = (self.cloud.clone(), NodeMirror::new(kubelet));
        let nodes = self.cloud().nodes();
        mirror.show(nodes).await;
        self.tasks.spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_millis(400)).await;
                let nodes = cloud.lock().unwrap().settle().nodes();
                mirror.show(nodes).await;
            }
        });
    }

    pub fn cloud(&self) -> MutexGuard<'_, Cloud> {
        self.cloud.lock().unwrap()
    }

    pub fn shared(&self) -> Arc<Mutex<Cloud>> {
        self.cloud.clone()
    }

    pub fn cloud_config(&self) -> PathBuf {
        self.dir.path().join("cloud-config")
    }

    /// Discovers every worker group that has a maximum.
    pub fn config(&self) -> Config {
        support::magnum_config(self.cloud_config(), "magnum:role=worker")
    }

    pub async fn connect_with(&self, config: &Config) -> Result<Arc<dyn Provider>, SetupError> {
        openstack::connect_in(&support::environment(&[]), config).await
    }
}

impl World for Fake {
    async fn connect(&self) -> Arc<dyn Provider> {
        self.connect_with(&self.config()).await.unwrap()
    }

    fn group(&self) -> GroupId {
        self.cloud().groups[0].id()
    }

    async fn settle(&self) -> Truth {
        let mut cloud = self.cloud();
        Truth { nodes: support::convert(&cloud.settle().nodes()), target: cloud.groups[0].count }
    }

    async fn resize(&self, target: u32) {
        self.cloud().groups[0].resize(target, vec![]);
    }

    async fn fail_launches(&self) -> FailureClass {
        self.cloud().launches_left = 0;
        FailureClass::NoCapacity
    }

    async fn inject(&self, fault: Option<Fault>) {
        self.cloud().fault = fault;
    }
}
