//! A stand-in cloud with prices, served over the externalgrpc protocol.

mod fleet;
mod group;
mod protocol;
mod server;
mod wire;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use fleet::{Fleet, Phase};
pub use group::{GPU_LABEL, GROUP_LABEL, Group, GroupOptions, Supply, provider_id};
use server::{Rule, Script, Server};
use tempfile::TempDir;

use crate::{Kubelet, Pki, lock, port};

/// Which field numbers the server knows. It ignores the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    Old,
    New,
}

impl Generation {
    fn pick(self, old: u32, new: u32) -> u32 {
        if self == Self::Old { old } else { new }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The call takes effect, and then fails as a broken connection does.
    LostReply,
    /// The call takes effect, and is never answered.
    Silent,
    /// The call has no effect, and is never answered.
    Hang,
    Throttled,
    /// The call has no effect, and the answer is not protobuf.
    Malformed,
    /// The call takes effect, and the answer is not protobuf.
    Garbled,
    /// The call has no effect, and the answer is an empty message.
    Blank,
}

#[derive(Clone)]
pub struct CloudOptions {
    /// Without one, machines never become nodes.
    pub kubelet: Option<Kubelet>,
    pub generation: Generation,
    /// Mutual TLS.
    pub tls: bool,
    pub priced: bool,
    /// From the order until the node registers.
    pub boot_time: Duration,
    /// From then until it is Ready.
    pub ready_time: Duration,
    /// A node also waits to be held before it is Ready.
    pub awaits_hold: bool,
    /// The `grpc_timeout` in [`Cloud::config`].
    pub timeout: Duration,
}

impl Default for CloudOptions {
    fn default() -> Self {
        Self {
            kubelet: None,
            generation: Generation::New,
            tls: false,
            priced: true,
            boot_time: Duration::from_millis(500),
            ready_time: Duration::from_millis(1000),
            awaits_hold: false,
            timeout: Duration::from_secs(5),
        }
    }
}

pub struct Cloud {
    server: Mutex<Option<Server>>,
    fleet: Arc<Fleet>,
    script: Arc<Mutex<Script>>,
    port: u16,
    pki: Option<Pki>,
    dir: TempDir,
}

impl Cloud {
    pub async fn start(options: CloudOptions) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let (port, pki) = (port(), options.tls.then(Pki::new));
        let timeout = options.timeout.as_millis();
        let mut config = format!("address: 127.0.0.1:{port}\ngrpc_timeout: {timeout}ms\n");
        if let Some(pki) = &pki {
            let (ca, cert, key) = (pki.ca(), pki.client_cert(), pki.client_key());
            config += &format!("cacert: {ca:?}\ncert: {cert:?}\nkey: {key:?}\n");
        }
        let cloud = Self {
            server: Mutex::default(),
            fleet: Fleet::new(options),
            script: Arc::default(),
            port,
            pki,
            dir: crate::scratch("cloud"),
        };
        std::fs::write(cloud.config(), config).expect("a cloud-config");
        cloud.restart().await;
        cloud
    }

    /// The file for `--cloud-config`.
    pub fn config(&self) -> PathBuf {
        self.dir.path().join("cloud-config")
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn offer(&self, group: Group) {
        self.fleet.inventory().groups.insert(group.name.clone(), group);
    }

    pub fn withdraw(&self, group: &str) {
        self.fleet.inventory().groups.remove(group);
    }

    /// Machines that were ordered earlier are not affected.
    pub fn edit(&self, group: &str, change: impl FnOnce(&mut Group)) {
        change(self.fleet.inventory().groups.get_mut(group).expect("a group on offer"));
    }

    /// Adds a Ready machine that the autoscaler did not ask for, and returns its node's name.
    pub async fn add_machine(&self, group: &str) -> String {
        let name = self.fleet.inventory().add(group, Phase::Running);
        if let Some(kubelet) = &self.fleet.options.kubelet {
            kubelet.register(self.group(group).node(&name)).await;
        }
        name
    }

    /// Someone else's resize.
    pub fn resize(&self, group: &str, target: u32) {
        let size = self.target(group);
        self.fleet.launch(&self.group(group), target.saturating_sub(size));
        self.fleet.shrink(group, size.saturating_sub(target) as usize);
    }

    /// The names of a group's machines, oldest first. A node has its machine's name.
    pub fn machines(&self, group: &str) -> Vec<String> {
        let members = self.fleet.inventory().members(group).into_iter();
        members.filter(|it| it.phase != Phase::Unnamed).map(|machine| machine.name).collect()
    }

    /// Waits until no machine is booting, and returns the names of those that run.
    pub async fn settled(&self, group: &str) -> Vec<String> {
        let members = || self.fleet.inventory().members(group).into_iter();
        crate::until("machines to boot", || members().all(|it| it.phase != Phase::Creating)).await;
        members().filter(|it| it.phase == Phase::Running).map(|machine| machine.name).collect()
    }

    pub fn target(&self, group: &str) -> u32 {
        self.fleet.inventory().members(group).len() as u32
    }

    /// Each increase that was asked for, with those that were refused for lack of quota.
    pub fn orders(&self) -> Vec<(String, u32)> {
        self.fleet.inventory().orders.clone()
    }

    /// The names of the machines that were removed.
    pub fn removed(&self) -> Vec<String> {
        self.fleet.inventory().removed.clone()
    }

    /// The annotations of each node that a deletion has named.
    pub fn deleted_annotations(&self) -> Vec<BTreeMap<String, String>> {
        lock(&self.script).deleted_annotations.clone()
    }

    /// The files that the server reads when it starts, if it speaks TLS.
    pub fn pki(&self) -> Option<&Pki> {
        self.pki.as_ref()
    }

    pub fn calls(&self, method: &str) -> usize {
        lock(&self.script).calls.get(method).copied().unwrap_or(0)
    }

    /// Spoils the next call of this method.
    pub fn fail(&self, method: &str, fault: Fault) {
        let rule = Rule { method: method.into(), group: None, fault, once: true };
        lock(&self.script).rules.push(rule);
    }

    /// Spoils each call of this method (`*` for any), perhaps only for one group, until `heal`.
    pub fn fail_always(&self, method: &str, group: Option<&str>, fault: Fault) {
        let rule = Rule { method: method.into(), group: group.map(Into::into), fault, once: false };
        lock(&self.script).rules.push(rule);
    }

    pub fn heal(&self) {
        lock(&self.script).rules.clear();
    }

    /// Stops the server and cuts its connections. The machines stay.
    pub async fn stop(&self) {
        let server = lock(&self.server).take();
        tokio::task::spawn_blocking(|| drop(server)).await.expect("the server stops");
    }

    pub async fn restart(&self) {
        self.stop().await;
        let (fleet, script) = (self.fleet.clone(), self.script.clone());
        let server = Server::start(self.port, self.pki.as_ref(), fleet, script).await;
        *lock(&self.server) = Some(server);
    }

    fn group(&self, name: &str) -> Group {
        self.fleet.inventory().groups.get(name).expect("a group on offer").clone()
    }
}
