//! OpenShift's MachineSets, and Cluster API's MachineDeployments and MachineSets.

mod annotations;
mod discovery;
mod error;
mod family;
mod infrastructure;
mod inventory;
mod machine;
mod observe;
mod placement;
mod provision;
mod scale;
mod watch;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use kube::{Client, api::ListParams};
use plimsoll_config::{Config, Runtime, Settings};
use plimsoll_model::{GroupId, GroupSpec, Node, Observation};
use tokio::time::timeout;

use self::{
    discovery::Discovery,
    error::{Calls, setup_error},
    family::Family,
    infrastructure::Infrastructure,
    inventory::{ObjectExt, Scalable},
    placement::Accounts,
    watch::Watches,
};
use super::{CloudError, Environment, Provider, SetupError, Victim};

const ROLLING: &str =
    "a rollout is under way, so the controller might remove another Machine than the one named";
/// Nova and the machine templates have no watch.
const UNWATCHED_FRESH_FOR: Duration = Duration::from_secs(10);

struct ClusterApi {
    family: Family,
    discovery: Discovery,
    calls: Calls,
    watches: Watches,
    accounts: Accounts,
    infrastructure: Infrastructure,
    default_arch: String,
    offers_catalog: AtomicBool,
}

pub async fn connect(config: &Config) -> Result<Arc<dyn Provider>, SetupError> {
    connect_in(&Environment::of_process(), config).await
}

pub async fn connect_in(
    environment: &Environment,
    config: &Config,
) -> Result<Arc<dyn Provider>, SetupError> {
    let discovery = Discovery::parse(&config.runtime.node_group_auto_discovery)?;
    if !config.runtime.nodes.is_empty() {
        tracing::warn!("--nodes has no effect on clusterapi, which reads bounds from annotations");
    }
    let client = management_client(&config.runtime).await?;
    let family = timeout(environment.timeout, reach(client.clone(), environment, &discovery))
        .await
        .map_err(|_| SetupError::Unreachable("the API server did not answer in time".into()))??;
    let provider = ClusterApi {
        watches: Watches::start(&family, &discovery.namespaces()),
        family,
        discovery,
        calls: Calls(environment.timeout),
        accounts: Accounts::new(client, environment.clone()),
        infrastructure: Infrastructure::default(),
        default_arch: environment.get("CAPI_SCALE_ZERO_DEFAULT_ARCH").unwrap_or("amd64").into(),
        offers_catalog: AtomicBool::default(),
    };
    provider.reconfigure(&config.settings);
    Ok(Arc::new(provider))
}

async fn management_client(runtime: &Runtime) -> Result<Client, SetupError> {
    let mut runtime = runtime.clone();
    if runtime.cloud_config.is_some() || runtime.clusterapi_cloud_config_authoritative {
        (runtime.kubeconfig, runtime.kubernetes) = (runtime.cloud_config.clone(), None);
    }
    let client = plimsoll_cluster::connect(&runtime).await;
    client.map_err(|error| SetupError::Invalid(format!("the management cluster: {error}")))
}

/// Finds the machine objects, and checks that we may read them.
async fn reach(
    client: Client,
    environment: &Environment,
    discovery: &Discovery,
) -> Result<Family, SetupError> {
    let family = Family::discover(client, environment).await?;
    for &kind in family.kinds() {
        for namespace in discovery.namespaces() {
            let listed = family.api(kind, namespace).list(&ListParams::default().limit(1)).await;
            listed.map_err(|error| setup_error(&error))?;
        }
    }
    Ok(family)
}

impl ClusterApi {
    /// `None` if the group is not ours to scale, and an error if it is but cannot be scaled now.
    fn bounds(&self, group: &Scalable) -> Result<Option<(u32, u32)>, String> {
        let object = &*group.object;
        let role = object.at("/spec/template/metadata/labels");
        let authority = object.text("/status/authoritativeAPI");
        if !self.discovery.matches(&self.family, object)
            || object.is_deleting()
            || role[self.family.key("cluster-api-machine-role")] == "master"
            || (self.family.is_openshift() && authority == Some("ClusterAPI"))
        {
            return Ok(None);
        }
        match annotations::bounds(&self.family, object)? {
            Some(_) if authority == Some("Migrating") => {
                Err("it is migrating between the Machine API and Cluster API".into())
            }
            Some(_) if object.annotation("cluster.x-k8s.io/paused").is_some() => {
                Err("it is paused: remove the annotation cluster.x-k8s.io/paused".into())
            }
            bounds => Ok(bounds),
        }
    }
}

#[async_trait]
impl Provider for ClusterApi {
    async fn observe(&self, nodes: &[Arc<Node>]) -> Result<Observation, CloudError> {
        self.look(nodes).await
    }

    async fn grow(&self, group: &GroupId, from: u32, to: u32) -> Result<(), CloudError> {
        self.resize(group, from, to).await
    }

    async fn cancel(&self, group: &GroupId, from: u32, to: u32) -> Result<(), CloudError> {
        self.resize(group, from, to).await
    }

    async fn remove(&self, group: &GroupId, victims: &[Victim]) -> Result<(), CloudError> {
        self.take_out(group, victims).await
    }

    async fn create_group(&self, spec: &GroupSpec) -> Result<(), CloudError> {
        self.create(spec).await
    }

    async fn delete_group(&self, group: &GroupId) -> Result<(), CloudError> {
        self.delete(group).await
    }

    fn reconfigure(&self, settings: &Settings) {
        self.offers_catalog.store(settings.policy.cluster_autoscaling.enabled, Ordering::Relaxed);
    }

    fn is_watched(&self) -> bool {
        true
    }

    async fn changed(&self) {
        drop(timeout(UNWATCHED_FRESH_FOR, self.watches.changed()).await);
    }
}
