//! The two families of machine objects, and where the API server keeps them.

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};

use super::error::setup_error;
use crate::{Environment, SetupError};

pub const CLUSTER_API: &str = "cluster.x-k8s.io";
pub const OPENSHIFT: &str = "machine.openshift.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
pub enum Kind {
    MachineDeployment,
    MachinePool,
    MachineSet,
    Machine,
}

#[derive(Clone)]
pub struct Family {
    pub client: Client,
    pub group: String,
    version: String,
    /// MachinePools are a feature that may be off, and that some roles leave out.
    pub has_pools: bool,
}

impl Family {
    /// The API group `wanted`, else Cluster API if it is installed, else OpenShift's.
    pub async fn discover(
        client: Client,
        environment: &Environment,
        wanted: Option<&str>,
    ) -> Result<Self, SetupError> {
        let served = client.list_api_groups().await.map_err(|error| setup_error(&error))?.groups;
        let wanted = wanted.map_or(vec![CLUSTER_API, OPENSHIFT], |g| vec![g]);
        let found = wanted.iter().find_map(|name| served.iter().find(|group| group.name == *name));
        let Some(group) = found else {
            return Err(SetupError::Invalid(format!(
                "the API server does not serve {}: give --cloud-config the kubeconfig of the \
                 management cluster, or correct CAPI_GROUP",
                wanted.join(" or ")
            )));
        };
        // OpenShift prefers v1 for other kinds, and serves MachineSets at v1beta1 alone.
        let versions = group.preferred_version.iter().chain(&group.versions);
        let candidates = versions.filter(|candidate| {
            environment.get("CAPI_VERSION").is_none_or(|wanted| candidate.version == wanted)
        });
        for candidate in candidates {
            let kinds = client.list_api_group_resources(&candidate.group_version).await;
            let kinds = kinds.map_err(|error| setup_error(&error))?.resources;
            if kinds.iter().any(|kind| kind.name == "machinesets") {
                let group = group.name.clone();
                let version = candidate.version.clone();
                let has_pools = kinds.iter().any(|kind| kind.name == "machinepools");
                return Ok(Self { client, group, version, has_pools });
            }
        }
        Err(SetupError::Invalid(format!(
            "{} has no MachineSets at {}: install its CRDs, or correct CAPI_VERSION",
            group.name,
            environment.get("CAPI_VERSION").unwrap_or("any version")
        )))
    }

    pub fn is_openshift(&self) -> bool {
        self.group == OPENSHIFT
    }

    pub fn is_v1beta1_or_older(&self) -> bool {
        self.version == "v1beta1" || self.version.starts_with("v1alpha")
    }

    /// Owners come before what they own.
    pub fn kinds(&self) -> &'static [Kind] {
        if self.is_openshift() {
            &[Kind::MachineSet, Kind::Machine]
        } else if self.has_pools {
            &[Kind::MachineDeployment, Kind::MachinePool, Kind::MachineSet, Kind::Machine]
        } else {
            &[Kind::MachineDeployment, Kind::MachineSet, Kind::Machine]
        }
    }

    /// An annotation or a label of this family.
    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.group)
    }

    /// The annotations that put a Machine first in line for deletion.
    pub fn deletion_keys(&self) -> Vec<String> {
        let older = self.is_openshift().then(|| self.key("cluster-api-delete-machine"));
        [self.key("delete-machine")].into_iter().chain(older).collect()
    }

    pub fn resource(&self, kind: Kind) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(&self.group, &self.version, &kind.to_string()))
    }

    pub fn api(&self, kind: Kind, namespace: Option<&str>) -> Api<DynamicObject> {
        let client = self.client.clone();
        let resource = self.resource(kind);
        match namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        }
    }
}
