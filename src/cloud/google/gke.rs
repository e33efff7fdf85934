//! Which of a GKE cluster's pools are ours to scale, and within what bounds.

use std::sync::Arc;

use plimsoll_config::{Config, NodeSpec, Policy};
use plimsoll_model::{Group, Pool};
use url::Url;

use super::{
    Google,
    api::{Api, join},
    pool::{Cluster, NodePool},
    site::{Site, project_path},
};
use crate::{SetupError, node_specs, support::CallError};

pub struct Gke {
    pub project: String,
    location: String,
    name: String,
    named: Vec<NodeSpec>,
}

impl Gke {
    pub fn new(config: &Config, site: &Site) -> Result<Self, SetupError> {
        let runtime = &config.runtime;
        let policy = &config.settings.policy;
        let invalid = |message: &str| Err(SetupError::Invalid(message.into()));
        let named = node_specs(&runtime.nodes)?;
        if !runtime.node_group_auto_discovery.is_empty() {
            return invalid(
                "gke has no --node-group-auto-discovery: name pools in policy.node_pools",
            );
        }
        if named.is_empty() && policy.node_pools.is_empty() && !policy.cluster_autoscaling.enabled {
            return invalid("no pools to scale: give --nodes=min:max:POOL or policy.node_pools");
        }
        let given = runtime.cluster_name.as_deref().unwrap_or_default();
        let (project, location, name) = match project_path(given)[..] {
            [project, "locations" | "zones", location, "clusters", name] => {
                (project, location, name)
            }
            _ if given.is_empty() || given.contains('/') => {
                return invalid("gke needs --cluster-name=projects/P/locations/L/clusters/C");
            }
            _ => {
                let purpose = "a --cluster-name that is not projects/P/locations/L/clusters/C";
                let (project, location) = site.place(purpose)?;
                (project, location, given)
            }
        };
        Ok(Self { project: project.into(), location: location.into(), name: name.into(), named })
    }

    pub fn home(&self, api: &Api) -> Url {
        api.container(&self.project, &self.location)
    }

    pub fn url(&self, api: &Api, path: &[&str]) -> Url {
        join(&join(&self.home(api), &["clusters", &self.name]), path)
    }

    pub async fn read(&self, api: &Api) -> Result<Arc<Cluster>, CallError> {
        let cluster: Cluster = api.get(&self.url(api, &[])).await?;
        if cluster.autopilot.enabled {
            let why = "is an Autopilot cluster, whose nodes only GKE may manage";
            return Err(CallError::invalid(format!("{} {why}", cluster.name)));
        }
        Ok(Arc::new(cluster))
    }

    /// What each of a pool's groups shares. `None` for a pool that nothing names: it is left alone.
    pub fn terms(&self, pool: &NodePool, policy: &Policy) -> Option<Group> {
        let flag = self.named.iter().rfind(|spec| spec.name == pool.name);
        let listed = policy.node_pools.iter().find(|listed| listed.name == pool.name);
        let created = pool.created_with_max();
        // Those of Google's Terraform module, where a total bound replaces the one for each zone.
        let defaults = listed.map(|listed| {
            let min = listed.min_count.unwrap_or(listed.total_min_count.is_none().into());
            let max = listed.max_count.or(listed.total_max_count).unwrap_or(min.max(100));
            (min.min(max), max)
        });
        let flag = flag.map(|spec| (spec.min, spec.max));
        let (min, max) = flag.or(created.map(|max| (0, max))).or(defaults)?;
        Some(Group {
            min,
            max,
            pool: Some(Pool { name: pool.name.as_str().into(), ..Pool::default() }),
            spot: pool.config.spot || pool.config.preemptible,
            created_as: created.map(|_| pool.name.as_str().into()),
            removal_refused: pool.is_upgrading().then(|| "GKE is updating its pool; wait".into()),
            ..Group::default()
        })
    }
}

impl Google {
    /// The pools to scale, each with its terms.
    pub(super) fn pools<'a>(&self, gke: &Gke, cluster: &'a Cluster) -> Vec<(&'a NodePool, Group)> {
        let policy = &self.settings().policy;
        let flagged = gke.named.iter().map(|spec| &spec.name);
        let listed = policy.node_pools.iter().map(|listed| &listed.name);
        for name in flagged.chain(listed.filter(|name| !name.contains('/'))) {
            if cluster.pool(name).is_none() {
                self.warnings.once(format!("cluster {} has no node pool {name}", cluster.name));
            }
        }
        let ours =
            cluster.node_pools.iter().filter_map(|pool| Some((pool, gke.terms(pool, policy)?)));
        let scalable = |pool: &NodePool| {
            if pool.autoscaling.enabled {
                let name = &pool.name;
                self.warnings.once(format!(
                    "GKE's own autoscaler manages node pool {name}, so it is left alone: run \
                     `gcloud container node-pools update {name} --no-enable-autoscaling`"
                ));
            }
            if pool.grows_by_request() {
                self.warnings.once(format!(
                    "node pool {} is flex-start, queued or a multi-host TPU slice, so it is left alone",
                    pool.name
                ));
                return false;
            }
            !pool.autoscaling.enabled && !matches!(&*pool.status, "PROVISIONING" | "STOPPING")
        };
        ours.filter(|(pool, _)| scalable(pool)).collect()
    }
}
