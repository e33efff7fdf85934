//! What Nova knows about groups on OpenStack: flavors, server groups, faults and quota.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client, ResourceExt, api::DynamicObject};
use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::inventory::{ObjectExt, Scalable};
use crate::{
    Environment,
    common::last_segment,
    openstack::{Credentials, Nova, NovaServerGroup, Project, Server, Session},
};

pub const PROVIDER_SPEC: &str = "/spec/template/spec/providerSpec/value";
/// So that a Nova that is down slows few looks at the Machines.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// What bears on scaling in an `OpenstackProviderSpec` or an `OpenStackMachineTemplate`.
pub struct Placement<'a> {
    pub flavor: &'a str,
    pub zone: Option<&'a str>,
    pub volume_gib: u32,
    pub account: Account,
    server_group_id: Option<&'a str>,
    server_group_name: Option<&'a str>,
}

/// Where the credentials are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Account {
    namespace: String,
    secret: Option<String>,
    cloud: Option<String>,
    region: Option<String>,
}

impl<'a> Placement<'a> {
    pub fn of(group: &'a Scalable) -> Option<Self> {
        let spec = match &group.infrastructure {
            Some(template) if template.types.as_ref()?.kind == "OpenStackMachineTemplate" => {
                template.at("/spec/template/spec")
            }
            _ => Some(group.object.at(PROVIDER_SPEC))
                .filter(|spec| spec["kind"] == "OpenstackProviderSpec")?,
        };
        // OpenShift's spec descends from an early one of Cluster API's, whose fields have moved.
        let values = |pointers: &'static [&str]| pointers.iter().filter_map(|at| spec.pointer(at));
        let text = |pointers| values(pointers).filter_map(Value::as_str).find(|it| !it.is_empty());
        let volume_gib =
            values(&["/rootVolume/diskSize", "/rootVolume/sizeGiB"]).find_map(Value::as_u64);
        let is_secret = spec["identityRef"]["type"] != "ClusterIdentity";
        let secret = text(&["/cloudsSecret/name", "/identityRef/name"]).filter(|_| is_secret);
        Some(Self {
            flavor: text(&["/flavorID", "/flavor", "/flavor/id", "/flavor/filter/name"])
                .unwrap_or_default(),
            zone: text(&["/availabilityZone"]),
            volume_gib: volume_gib.and_then(|size| size.try_into().ok()).unwrap_or(0),
            account: Account {
                namespace: text(&["/cloudsSecret/namespace"]).unwrap_or(group.namespace()).into(),
                secret: secret.map(String::from),
                cloud: text(&["/cloudName", "/identityRef/cloudName"]).map(String::from),
                region: text(&["/identityRef/region"]).map(String::from),
            },
            server_group_id: text(&["/serverGroupID", "/serverGroup/id"]),
            server_group_name: text(&["/serverGroupName", "/serverGroup/filter/name"]),
        })
    }

    /// `None` also for a name that Nova does not know, which will be created with a soft policy.
    pub fn server_group<'p>(
        &self,
        project: &'p Project,
    ) -> Result<Option<&'p NovaServerGroup>, String> {
        let Some(all) = &project.server_groups else { return Ok(None) };
        let name = self.server_group_name;
        if let Some(id) = self.server_group_id {
            return match (all.iter().find(|group| group.id == id), name) {
                (None, _) => Err(format!("Nova has no server group {id}: correct serverGroupID")),
                (Some(group), Some(name)) if group.name != name => Err(format!(
                    "server group {id} is named {}, not {name}: correct serverGroupName",
                    group.name
                )),
                (found, _) => Ok(found),
            };
        }
        let mut named = all.iter().filter(|group| Some(group.name.as_str()) == name);
        match (named.next(), named.next()) {
            (Some(group), Some(_)) => {
                Err(format!("several server groups are named {}: set serverGroupID", group.name))
            }
            (found, _) => Ok(found),
        }
    }
}

/// A server has its Machine's name, and the Machine learns its ID only later.
pub fn server_of<'p>(project: &'p Project, machine: &DynamicObject) -> Option<&'p Server> {
    match machine.text("/spec/providerID") {
        Some(id) => project.servers.get(last_segment(id)),
        None => {
            let name = machine.name_any();
            project.servers.values().find(|server| server.name == name)
        }
    }
}

pub struct Accounts {
    client: Client,
    environment: Environment,
    links: Mutex<BTreeMap<Account, Link>>,
}

#[derive(Default)]
struct Link {
    nova: Option<Nova>,
    last: Option<Arc<Project>>,
    read: Option<Instant>,
    failed: Option<Instant>,
}

impl Accounts {
    pub fn new(client: Client, environment: Environment) -> Self {
        Self { client, environment, links: Mutex::default() }
    }

    /// While Nova cannot be read, what was last seen of its flavors and server groups stands.
    pub async fn project(&self, account: &Account, fresh_for: Duration) -> Option<Arc<Project>> {
        let mut links = self.links.lock().await;
        let link = links.entry(account.clone()).or_default();
        let is_stale = link.read.is_none_or(|read| read.elapsed() >= fresh_for);
        if is_stale && link.failed.is_none_or(|failed| failed.elapsed() >= REST_AFTER_FAILURE) {
            let read =
                timeout(self.environment.timeout, self.read(account, link.nova.take())).await;
            match read.unwrap_or_else(|_| Err("it did not answer in time".into())) {
                Ok((nova, project)) => {
                    let last = Some(Arc::new(project));
                    *link =
                        Link { nova: Some(nova), last, read: Some(Instant::now()), failed: None };
                }
                Err(error) => {
                    if link.failed.replace(Instant::now()).is_none() {
                        tracing::warn!("scaling without Nova's server groups and quota: {error}");
                    }
                    link.last = link.last.take().map(|last| Arc::new(last.outdated()));
                }
            }
        }
        link.last.clone()
    }

    /// After a failure the credentials are read again, since they may have been rotated.
    async fn read(&self, account: &Account, nova: Option<Nova>) -> Result<(Nova, Project), String> {
        let nova = match nova {
            Some(nova) => nova,
            None => {
                let session = self.session(account).await?;
                Nova::connect(&session, &self.environment).await.map_err(|e| e.to_string())?
            }
        };
        let project = nova.project().await.map_err(|error| error.to_string())?;
        Ok((nova, project))
    }

    async fn session(&self, account: &Account) -> Result<Arc<Session>, String> {
        let Self { client, environment, .. } = self;
        let variables = ["OS_AUTH_URL", "OS_CLOUD", "OS_CLIENT_CONFIG_FILE"];
        if variables.iter().any(|name| environment.get(name).is_some()) {
            return Session::from_files(None, environment);
        }
        let name = account.secret.as_deref().ok_or("the machines name no Secret: set OS_*")?;
        let place = format!("Secret {}/{name}", account.namespace);
        let secret = Api::<Secret>::namespaced(client.clone(), &account.namespace).get(name).await;
        // An error in decoding could quote the Secret.
        let secret = secret.map_err(|_| format!("cannot get {place}: allow that, or set OS_*"))?;
        let data = secret.data.unwrap_or_default();
        let text = |key: &str| data.get(key).and_then(|bytes| str::from_utf8(&bytes.0).ok());
        let clouds = text("clouds.yaml").ok_or_else(|| format!("{place} has no clouds.yaml"))?;
        let credentials = Credentials::from_secret(clouds, account.cloud.as_deref())
            .map_err(|error| format!("{place}: {error}"))?
            .in_region(account.region.clone());
        let authority = match text("cacert") {
            Some(pem) => Some(pem.into()),
            None => self.cluster_authority().await,
        };
        Session::new(&credentials, authority.as_deref(), environment.timeout)
    }

    /// Where OpenShift's installer puts the cloud's CA.
    async fn cluster_authority(&self) -> Option<String> {
        let maps = Api::<ConfigMap>::namespaced(self.client.clone(), "openshift-config");
        maps.get("cloud-provider-config").await.ok()?.data?.remove("ca-bundle.pem")
    }
}
