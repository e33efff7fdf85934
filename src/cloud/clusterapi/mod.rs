//! OpenShift's MachineSets, and Cluster API's MachineDeployments, MachineSets and MachinePools.

mod annotations;
mod discovery;
mod drift;
mod error;
mod family;
mod infrastructure;
mod inventory;
mod machine;
mod observe;
mod obstacles;
mod placement;
mod provision;

mod rights;
mod scale;
mod tenancy;
mod watch;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use kube::{Client, api::ListParams};
use parking_lot::Mutex;
use plimsoll_config::{Config, Runtime, Settings};
use plimsoll_model::{GroupId, GroupSpec, Node, Observation};
use tokio::time::timeout;

use self::{
    discovery::Discovery,
    error::{Calls, is_forbidden, setup_error},
    family::{Family, Kind, OPENSHIFT},
    infrastructure::Infrastructure,
    inventory::{ObjectExt, Scalable},
    placement::Accounts,
    rights::Rights,
    tenancy::Tenancy,
    watch::Watches,
};
use super::{CloudError, Environment, Provider, SetupError, Victim};

const MANAGED_BY: &str = "cluster.x-k8s.io/replicas-managed-by";
const MACHINE_API_NAMESPACE: &str = "openshift-machine-api";

struct ClusterApi {
    family: Family,
    discovery: Discovery,
    calls: Calls,
    watches: Watches,
    accounts: Accounts,
    infrastructure: Infrastructure,
    default_arch: String,
    rights: Rights,

    tenancy: Mutex<Tenancy>,
    /// The faults of the last look, which are not logged again.
    warned: Mutex<BTreeSet<String>>,
    settings: Mutex<OwnSettings>,
}

#[derive(Default)]
struct OwnSettings {
    offers_catalog: bool,
    is_dry_run: bool,
    /// Nova and the machine templates have no watch.
    unwatched_fresh_for: Duration,
}

pub async fn connect(config: &Config) -> Result<Arc<dyn Provider>, SetupError> {
    connect_in(&Environment::of_process(), config).await
}

pub async fn connect_in(
    environment: &Environment,
    config: &Config,
) -> Result<Arc<dyn Provider>, SetupError> {
    let (api_group, discovery) = scope(environment, &config.runtime)?;
    if !config.runtime.nodes.is_empty() {
        tracing::warn!("--nodes has no effect on clusterapi, which reads bounds from annotations");
    }
    let client = management_client(&config.runtime).await?;
    let reached = reach(client.clone(), environment, api_group, &discovery);
    let family = timeout(environment.timeout, reached)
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
        rights: Rights::default(),

        tenancy: Mutex::default(),
        warned: Mutex::default(),
        settings: Mutex::default(),
    };
    provider.reconfigure(&config.settings);
    Ok(Arc::new(provider))
}

/// The API group, if one is asked for, and which of its objects to scale.
fn scope<'a>(
    environment: &'a Environment,
    runtime: &Runtime,
) -> Result<(Option<&'a str>, Discovery), SetupError> {
    let discovery = Discovery::parse(&runtime.node_group_auto_discovery)?;
    if runtime.cloud_provider.as_deref() != Some("openshift") {
        return Ok((environment.get("CAPI_GROUP"), discovery));
    }
    // The operator's rule is for OpenShift's Cluster API, and would hide every MachineSet here.
    if !runtime.node_group_auto_discovery.is_empty() {
        tracing::warn!(
            "--node-group-auto-discovery has no effect with openshift, which scales the Machine \
             API in {MACHINE_API_NAMESPACE} and no MachineSet that has moved to Cluster API"
        );
    }
    Ok((Some(OPENSHIFT), Discovery::in_namespace(MACHINE_API_NAMESPACE)))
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
    api_group: Option<&str>,
    discovery: &Discovery,
) -> Result<Family, SetupError> {
    let mut family = Family::discover(client, environment, api_group).await?;
    for &kind in family.kinds() {
        for namespace in discovery.namespaces() {
            let listed = family.api(kind, namespace).list(&ListParams::default().limit(1)).await;
            if kind == Kind::MachinePool && is_forbidden(&listed) {
                tracing::info!("MachinePools are not scaled, because they may not be listed");
                family.has_pools = false;
                break;
            }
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
        let is_managed_elsewhere = group.kind == Kind::MachinePool
            && object.annotation(MANAGED_BY).is_some_and(|manager| manager != "false");
        match annotations::bounds(&self.family, object)? {
            Some(_) if authority == Some("Migrating") => {
                Err("it is migrating between the Machine API and Cluster API".into())
            }
            Some(_) if group.is_paused() => {
                Err("it is paused: clear its Cluster's spec.paused, or its annotation \
                 cluster.x-k8s.io/paused"
                    .into())
            }
            Some(_) if is_managed_elsewhere => Err(format!(
                "its annotation {MANAGED_BY} leaves its replicas to another autoscaler"
            )),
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
        *self.settings.lock() = OwnSettings {
            offers_catalog: settings.policy.cluster_autoscaling.enabled,
            is_dry_run: settings.dry_run,
            unwatched_fresh_for: settings.scan_interval.0,
        };
    }

    fn is_watched(&self) -> bool {
        true
    }

    async fn changed(&self) {
        let fresh_for = self.settings.lock().unwatched_fresh_for;
        drop(timeout(fresh_for, self.watches.changed()).await);
    }
}
