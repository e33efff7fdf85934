//! The node groups of a Magnum cluster.

mod api;
mod driver;
mod members;
mod memory;
mod observe;
mod provision;
mod resize;
mod selection;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use plimsoll_config::{Config, Settings};
use plimsoll_model::{GroupId, GroupSpec, Node, Observation};

use self::{
    api::{Api, Cluster, DriverSettings, NodeGroup},
    driver::Driver,
    memory::Memory,
    selection::Selection,
};
use super::{Environment, Nova, Session, heat::Heat};
use crate::{CloudError, Provider, SetupError, Victim};

const POLL_GAP_MAX: Duration = Duration::from_secs(15);

pub struct Magnum {
    api: Api,
    nova: Nova,
    /// Set under the Heat driver.
    heat: Option<Heat>,
    /// As it was at the start.
    cluster: Cluster,
    /// Those of the cluster's template, where the driver may fall back on them.
    template_settings: DriverSettings,
    region: Option<String>,
    selection: Selection,
    timeout: Duration,
    memory: Mutex<Memory>,
    poll_gap: Mutex<Duration>,
}

impl Magnum {
    pub async fn connect(environment: &Environment, config: &Config) -> Result<Self, SetupError> {
        let Config { runtime, settings } = config;
        let invalid = |message: &str| SetupError::Invalid(message.into());
        let name = (runtime.cluster_name.as_deref().filter(|name| !name.is_empty()))
            .ok_or_else(|| invalid("--cluster-name is missing: give the cluster's name or ID"))?;
        let selection = Selection::parse(runtime)?;
        if selection.is_empty() && !settings.policy.cluster_autoscaling.enabled {
            return Err(invalid(
                "no node group is named: pass --nodes=min:max:name, or \
                 --node-group-auto-discovery=magnum:role=worker",
            ));
        }
        let session = Session::from_files(runtime.cloud_config.clone(), environment)
            .map_err(SetupError::Invalid)?;
        let (api, cluster) = Api::connect(&session, name).await?;
        if cluster.status == "CREATE_IN_PROGRESS" && cluster.stack_id.is_empty() {
            return Err(SetupError::Unreachable(format!("cluster {name} is still being created")));
        }
        let driver = Driver::detect(&cluster, &[]);
        let template_settings = match driver {
            Driver::Heat | Driver::ClusterApi => DriverSettings::default(),
            Driver::Helm | Driver::Unknown => api.template_settings(&cluster).await?,
        };
        if let Some(why) = driver.ignores_resizes(&cluster, &template_settings) {
            return Err(invalid(why));
        }
        let magnum = Self {
            api,
            nova: Nova::connect(&session, environment).await?,
            heat: if driver == Driver::Heat { Some(Heat::connect(&session).await?) } else { None },
            cluster,
            template_settings,
            region: session.region().map(String::from),
            selection,
            timeout: environment.timeout,
            memory: Mutex::default(),
            poll_gap: Mutex::default(),
        };
        magnum.reconfigure(settings);
        magnum.check_named_groups().await?;
        Ok(magnum)
    }

    async fn check_named_groups(&self) -> Result<(), SetupError> {
        let listed = self.api.list().await?;
        self.selection.check(&listed)?;
        for summary in &listed {
            if let Some(spec) = self.selection.spec(summary)
                && let Some(group) = self.api.group(&summary.uuid).await?
                && let Some((min, max)) = self.bounds(&group).map_err(SetupError::Invalid)?
                && (min, max) != (spec.min, spec.max)
            {
                tracing::warn!(
                    "Magnum holds node group {} to between {min} and {max} nodes, which is \
                     narrower than --nodes: see its min_node_count and max_node_count",
                    summary.name
                );
            }
        }
        Ok(())
    }

    fn bounds(&self, group: &NodeGroup) -> Result<Option<(u32, u32)>, String> {
        let can_be_empty = self.api.allows_zero()
            && Driver::detect(&self.cluster, &self.memory().nodes) != Driver::Helm;
        self.selection.bounds(group, u32::from(!can_be_empty))
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock()
    }
}

#[async_trait]
impl Provider for Magnum {
    async fn observe(&self, nodes: &[Arc<Node>]) -> Result<Observation, CloudError> {
        self.memory().nodes = nodes.to_vec();
        Ok(self.look(nodes).await?)
    }

    async fn grow(&self, group: &GroupId, from: u32, to: u32) -> Result<(), CloudError> {
        self.raise(group, from, to).await
    }

    async fn cancel(&self, group: &GroupId, from: u32, to: u32) -> Result<(), CloudError> {
        self.give_up(group, from, to).await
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
        self.memory().offers_catalog = settings.policy.cluster_autoscaling.enabled;
        *self.poll_gap.lock() = (settings.scan_interval.0 / 2).min(POLL_GAP_MAX);
    }

    /// Each look lists the whole project, and a server takes minutes to boot.
    fn poll_gap_min(&self) -> Duration {
        *self.poll_gap.lock()
    }
}
