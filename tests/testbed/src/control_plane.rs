//! A real etcd and kube-apiserver, and if need be kube-scheduler and kube-controller-manager.

use std::{
    ops::Deref,
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
};

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Api, Pki, Process, With, lock, objects, port, process::Log, require, wait::Patience};

const CONTROLLERS: &str = "deployment,replicaset,daemonset,statefulset,job,disruption,\
    nodelifecycle,garbagecollector,podgc,namespace,persistentvolume-binder,resourceclaim-controller";
const CLIENT_FLAGS: &str = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 \
    --kube-api-qps=500 --kube-api-burst=1000";

/// How much of the control plane runs. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Parts {
    ApiServer,
    Scheduler,
    /// With the controller manager.
    Full,
}

pub struct ControlPlane {
    api: Api,
    parts: Parts,
    port: u16,
    etcd_url: String,
    kubeconfig: Value,
    api_server: Mutex<Option<Process>>,
    /// An API version that is turned off.
    unserved: Mutex<Option<String>>,
    api_server_log: Arc<Log>,
    others: Vec<Process>,
    pki: Pki,
    dir: TempDir,
}

impl ControlPlane {
    /// `None` if a program is missing and the test is to be skipped.
    pub async fn start(parts: Parts) -> Option<Self> {
        let programs = ["etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager"];
        if !require(&programs[..2 + parts as usize]) {
            return None;
        }
        let mut plane = Self::prepare(parts).await;
        plane.start_etcd();
        plane.start_api_server().await;
        for namespace in [objects::NAMESPACE, "kube-system", "default"] {
            plane.apply(objects::namespace(namespace)).await;
        }
        if parts >= Parts::Scheduler {
            plane.run("kube-scheduler", CLIENT_FLAGS);
        }
        if parts == Parts::Full {
            // The long grace period stands in for the kubelets' heartbeats.
            let flags = format!("--controllers={CONTROLLERS} --node-monitor-grace-period=24h");
            plane.run("kube-controller-manager", &format!("{CLIENT_FLAGS} {flags}"));
        }
        Some(plane)
    }

    pub fn api(&self) -> Api {
        self.api.clone()
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// An administrator's.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("kubeconfig")
    }

    /// A kubeconfig with only the rights that RBAC gives this user or `system:serviceaccount:…`.
    pub fn kubeconfig_for(&self, user: &str) -> PathBuf {
        let mut config = self.kubeconfig.clone();
        config["users"][0]["user"]["as"] = user.into();
        let path = self.dir.path().join(format!("kubeconfig-{}", user.replace(':', "-")));
        std::fs::write(&path, config.to_string()).expect("a kubeconfig");
        path
    }

    /// `kill -9`.
    pub fn stop_api_server(&self) {
        lock(&self.api_server).take();
    }

    /// Restarts the API server without this version of a group, as an older one would be.
    pub async fn stop_serving(&self, api_version: &str) {
        *lock(&self.unserved) = Some(api_version.into());
        self.stop_api_server();
        self.start_api_server().await;
    }

    /// Returns once it is ready.
    pub async fn start_api_server(&self) {
        let patience = Patience::new("kube-apiserver to be ready");
        loop {
            self.ensure_api_server_runs();
            let request = http::Request::get("/readyz").body(vec![]).expect("a valid request");
            let answer = self.api.0.send(request.map(Into::into)).await;
            if answer.is_ok_and(|answer| answer.status().is_success()) {
                return;
            }
            patience.pause().await;
        }
    }

    async fn prepare(parts: Parts) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let (dir, pki, api_port) = (crate::scratch("control-plane"), Pki::new(), port());
        let token = format!("{:032x}", fastrand::u128(..));
        let cluster = json!({"server": format!("https://127.0.0.1:{api_port}")});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [
                {"name": "test", "cluster": cluster.with(json!({"certificate-authority": pki.ca()}))}
            ],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        let account_key = rcgen::KeyPair::generate().expect("a key");
        for (name, text) in [
            ("kubeconfig", kubeconfig.to_string()),
            ("tokens", format!("{token},admin,admin,system:masters\n")),
            ("accounts.key", account_key.serialize_pem()),
            ("accounts.pub", account_key.public_key_pem()),
        ] {
            std::fs::write(dir.path().join(name), text).expect("a credentials file");
        }
        Self {
            api: connect(&kubeconfig).await,
            parts,
            port: api_port,
            etcd_url: format!("http://127.0.0.1:{}", port()),
            kubeconfig,
            api_server: Mutex::default(),
            unserved: Mutex::default(),
            api_server_log: Log::new("kube-apiserver", 8),
            others: vec![],
            pki,
            dir,
        }
    }

    fn start_etcd(&mut self) {
        let (url, peer) = (&self.etcd_url, format!("http://127.0.0.1:{}", port()));
        let flags = format!(
            "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={url} \
             --advertise-client-urls={url} --listen-peer-urls={peer} \
             --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        );
        self.run("etcd", &flags);
    }

    /// On a starved machine the server gives up if etcd or its own start-up hooks take too long.
    fn ensure_api_server_runs(&self) {
        let mut server = lock(&self.api_server);
        if server.as_mut().is_some_and(|server| server.exited().is_none()) {
            return;
        }
        // Only the controller manager would lift the taint that this plugin puts on a new node.
        let untainted = if self.parts == Parts::Full { "" } else { ",TaintNodesByCondition" };
        let flags = format!(
            "--etcd-servers={} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --secure-port={} --token-auth-file=tokens --authorization-mode=RBAC \
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 \
             --service-account-key-file=accounts.pub --service-account-issuer=https://127.0.0.1 \
             --service-account-signing-key-file=accounts.key --profiling=false \
             --enable-priority-and-fairness=false \
             --disable-admission-plugins=ServiceAccount{untainted}",
            self.etcd_url, self.port
        );
        let mut command = self.command("kube-apiserver", &flags);
        command
            .args(lock(&self.unserved).iter().map(|api| format!("--runtime-config={api}=false")));
        command.arg("--tls-cert-file").arg(self.pki.server_cert());
        command.arg("--tls-private-key-file").arg(self.pki.server_key());
        *server = Some(Process::spawn_into(&self.api_server_log, &mut command));
    }

    fn run(&mut self, program: &str, flags: &str) {
        let process = Process::spawn_into(&Log::new(program, 4), &mut self.command(program, flags));
        self.others.push(process);
    }

    fn command(&self, program: &str, flags: &str) -> Command {
        let mut command = Command::new(program);
        // Much of a Go server's start-up is garbage collection.
        command.args(flags.split_whitespace()).current_dir(&self.dir).env("GOGC", "400");
        command
    }
}

impl Deref for ControlPlane {
    type Target = Api;
    fn deref(&self) -> &Api {
        &self.api
    }
}

async fn connect(kubeconfig: &Value) -> Api {
    let kubeconfig = Kubeconfig::from_yaml(&kubeconfig.to_string()).expect("a valid kubeconfig");
    let options = KubeConfigOptions::default();
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
    let mut config = config.expect("a usable kubeconfig");
    config.proxy_url = None;
    Api(config.try_into().expect("a client"))
}
