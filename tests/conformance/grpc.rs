//! The externalgrpc provider, against the testbed's server.

use std::{collections::BTreeMap, fs, path::Path, sync::Arc, time::Duration};

use axum::{Json, Router, http::StatusCode, routing::get};
use plimsoll::{
    cloud::{self, CloudError, Provider, Victim},
    config::Config,
    model::{FailureClass, GroupId},
};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::json;
use testbed::{Cloud, CloudOptions, Fault as Wire, Group, Supply, cloud::provider_id};
use tokio::{net::TcpListener, time::timeout};

use crate::contract::{self, Fault, Truth, World};

struct Grpc(Cloud);

impl Grpc {
    async fn start() -> Self {
        let (boot_time, timeout) = (Duration::ZERO, Duration::from_secs(8));
        let cloud = Cloud::start(CloudOptions { boot_time, timeout, ..Default::default() }).await;
        cloud.offer(Group::new("w", 4, 16, 1.0));
        Self(cloud)
    }

    async fn connect_to(&self, kubeconfig: &Path) -> Arc<dyn Provider> {
        let mut config = Config::default();
        config.runtime.cloud_provider = Some("externalgrpc".into());
        config.runtime.cloud_config = Some(self.0.config());
        config.runtime.kubeconfig = Some(kubeconfig.into());
        cloud::connect(&config).await.unwrap()
    }
}

impl World for Grpc {
    async fn connect(&self) -> Arc<dyn Provider> {
        self.connect_to(Path::new("/no/cluster")).await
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

#[tokio::test]
async fn a_deletion_carries_the_annotations_that_servers_go_by() {
    let world = Grpc::start().await;
    world.resize(2).await;
    let nodes = world.settle().await.nodes;
    world.fail_launches().await;
    world.resize(3).await;

    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"annotations": {"g": "w"}}});
    let api_server = Router::new()
        .route(&format!("/api/v1/nodes/{}", nodes[0].name), get(async || Json(node)))
        .fallback(async || StatusCode::SERVICE_UNAVAILABLE);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, api_server).await });
    let kubeconfig = world.0.config().with_file_name("kubeconfig");
    let text = json!({
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
    });
    fs::write(&kubeconfig, text.to_string()).unwrap();
    let provider = world.connect_to(&kubeconfig).await;

    let victim = |index: usize| Victim {
        machine: nodes[index].machine.clone(),
        node: Some(nodes[index].clone()),
    };
    let unread = provider.remove(&world.group(), &[victim(1)]).await;
    assert!(matches!(unread, Err(CloudError::Refused(_))), "{unread:?}");
    world.settle().await;
    let failed = Victim { machine: provider_id(&world.0.machines("w")[2]).into(), node: None };
    provider.remove(&world.group(), &[victim(0), failed]).await.unwrap();
    let expected = [("g", "w"), ("k8s.io/cluster-autoscaler/fake-node-reason", "create-error")];
    let expected = expected.map(|(key, value)| BTreeMap::from([(key.into(), value.into())]));
    assert_eq!(world.0.deleted_annotations(), expected);
}

#[tokio::test]
async fn a_serial_server_gets_no_call_during_a_write_and_a_slow_one_names_the_limit() {
    let world = Grpc::start().await;
    let config = format!("address: 127.0.0.1:{}\ngrpc_timeout: 2s\nserial: true", world.0.port());
    fs::write(world.0.config(), config).unwrap();
    let (provider, group) = (world.connect().await, world.group());
    world.inject(Some(Fault::Hang)).await;
    let look_meanwhile = async {
        testbed::until("the write", || world.0.calls("NodeGroupIncreaseSize") == 1).await;
        let before = world.0.calls("Refresh");
        assert!(timeout(Duration::from_millis(200), provider.observe(&[])).await.is_err());
        assert_eq!(world.0.calls("Refresh"), before);
    };
    let (result, ()) = tokio::join!(provider.grow(&group, 0, 1), look_meanwhile);
    assert!(matches!(&result, Err(CloudError::Unknown(why)) if why.contains("grpc_timeout")));
}

#[tokio::test]
async fn a_renewed_certificate_is_read_again_and_may_be_self_signed() {
    let world = Grpc(Cloud::start(CloudOptions { tls: true, ..Default::default() }).await);
    let provider = world.connect().await;
    provider.observe(&[]).await.unwrap();

    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key = KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap().pem();
    let pki = world.0.pki().unwrap();
    fs::write(pki.server_cert(), &certificate).unwrap();
    fs::write(pki.server_key(), key.serialize_pem()).unwrap();
    world.0.restart().await;
    provider.observe(&[]).await.unwrap_err();

    fs::write(pki.ca(), fs::read_to_string(pki.ca()).unwrap() + &certificate).unwrap();
    // The call that fails is the one that has the files read again.
    provider.observe(&[]).await.ok();
    provider.observe(&[]).await.unwrap();
}
