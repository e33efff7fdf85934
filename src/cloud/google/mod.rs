//! GKE node pools and plain Compute Engine instance groups.
//!
//! Either way a group is one zone's managed instance group. GKE only says which ones there are,
//! what their nodes are like, and creates and deletes them as pools.

mod api;
mod billing;
mod blueprint;
mod catalog;
mod describe;
mod drift;
mod errors;
mod gce;
mod gke;
mod kube_env;
mod machine;
mod mig;
mod observe;
mod orders;
mod pool;
mod pool_template;
mod preemption;
mod prices;
mod provision;
mod resize;
mod site;
mod tokens;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures::TryFutureExt;
use google_cloud_auth::credentials::{Builder, Credentials};
use parking_lot::Mutex;
use plimsoll_config::{Config, Settings};
use plimsoll_model::{GroupId, GroupSpec, MachineId, Node, Observation, Text};
use tokio::sync::watch;
use url::Url;

use self::{
    machine::MachineType,
    mig::{MigId, Zone, instance_of},
    observe::Look,
};
use super::{
    CloudError, Notices, Provider, SetupError, Victim,
    support::{Attempts, CallError, LastKnown, Memo, Pacer, Quotes, REQUEST_TIMEOUT, Warnings},
};

const HOUR: Duration = Duration::from_secs(3600);

enum Mode {
    Gke(gke::Gke),
    Gce(gce::Rules),
}

struct Google {
    api: Arc<api::Api>,
    rates: Quotes<billing::Rates>,
    mode: Mode,
    settings: Mutex<Arc<Settings>>,
    warnings: Warnings,

    pacer: Pacer<Result<Look, CallError>>,
    cluster: Pacer<Result<Arc<pool::Cluster>, CallError>>,
    rosters: Mutex<BTreeMap<MigId, observe::Roster>>,
    /// The instance templates of each pool's groups at the last look.
    pool_launches: Mutex<BTreeMap<MigId, Vec<Text>>>,
    /// The plain groups of the last look.
    found: Mutex<BTreeSet<MigId>>,
    region_zones: Memo<(), Vec<String>>,
    blueprints: Memo<String, Arc<blueprint::Blueprint>>,
    machine_types: Memo<Url, MachineType>,
    sold: Memo<Zone, Arc<[MachineType]>>,
    descriptions: LastKnown<MigId, describe::Description>,

    orders: orders::Orders,
    halts: watch::Sender<preemption::Halts>,
    /// By the instance's link.
    preempted: Memo<String, bool>,
}

pub async fn connect(config: &Config) -> Result<Arc<dyn Provider>, SetupError> {
    connect_with(config, default_credentials, REQUEST_TIMEOUT).await
}

fn default_credentials() -> Result<Credentials, SetupError> {
    Builder::default().build().map_err(|error| {
        // A parser's message could quote the key.
        let cause =
            if error.is_parsing() { "the file is malformed".into() } else { error.to_string() };
        SetupError::Invalid(format!("cannot use GOOGLE_APPLICATION_CREDENTIALS: {cause}"))
    })
}

/// Looks for no credentials in the environment. `timeout` bounds each request.
pub async fn connect_with(
    config: &Config,
    credentials: impl Fn() -> Result<Credentials, SetupError> + Send + Sync + 'static,
    timeout: Duration,
) -> Result<Arc<dyn Provider>, SetupError> {
    let site = site::Site::read(&config.runtime)?;
    let mode = match config.runtime.cloud_provider.as_deref() {
        Some("gce") => Mode::Gce(gce::Rules::new(&config.runtime, &site)?),
        _ => Mode::Gke(gke::Gke::new(config, &site)?),
    };
    let api = Arc::new(api::Api::new(&site, Box::new(credentials), timeout)?);
    let read_rates = site.billing.map(|endpoint| {
        let api = api.clone();
        move || billing::read(api.clone(), endpoint.clone())
    });
    let google = Google {
        api,
        rates: Quotes::follow(read_rates),
        mode,
        settings: Mutex::default(),
        warnings: Warnings::default(),
        pacer: Pacer::new(Duration::from_secs(2)),
        cluster: Pacer::new(Duration::from_secs(15)),
        rosters: Mutex::default(),
        pool_launches: Mutex::default(),
        found: Mutex::default(),
        region_zones: Memo::new(HOUR),
        blueprints: Memo::new(HOUR),
        machine_types: Memo::new(24 * HOUR),
        sold: Memo::new(6 * HOUR),
        descriptions: LastKnown::default(),
        orders: orders::Orders::default(),
        halts: watch::Sender::default(),
        preempted: Memo::new(Duration::from_secs(10)),
    };
    google.reconfigure(&config.settings);
    google.pacer.look(google.look()).await.map_err(CallError::of_setup)?;
    Ok(Arc::new(google))
}

impl Google {
    fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    async fn write<F>(&self, attempt: impl Fn() -> F) -> Result<(), CloudError>
    where
        F: Future<Output = Result<(), CloudError>>,
    {
        let result = Attempts::DEFAULT.write(attempt).await;
        self.cluster.outdate();
        self.pacer.outdate();
        result
    }

    /// A removal and a growth can leave a group's counts as they were, and its instances not.
    async fn write_group<F>(
        &self,
        group: &GroupId,
        attempt: impl Fn() -> F,
    ) -> Result<(), CloudError>
    where
        F: Future<Output = Result<(), CloudError>>,
    {
        self.rosters.lock().retain(|id, _| id.group() != *group);
        self.write(attempt).await
    }

    /// Leaves out the control plane's groups.
    fn spare_control_plane(&self, seen: &mut Observation, nodes: &[Arc<Node>]) {
        for node in nodes.iter().filter(|node| node.is_control_plane()) {
            seen.groups.retain(|status| {
                let holds_it = status.machines.iter().any(|machine| machine.id == node.machine);
                if holds_it {
                    let id = &status.group.id;
                    self.warnings
                        .once(format!("{id} holds a control-plane node, and is left alone"));
                }
                !holds_it
            });
        }
    }
}

#[async_trait]
impl Provider for Google {
    async fn observe(&self, nodes: &[Arc<Node>]) -> Result<Observation, CloudError> {
        let look = self.pacer.look(self.look().inspect_err(|error| self.pacer.note(error)));
        let Look { mut seen, halts } = look.await.map_err(CallError::of_read)?;
        let spellings: BTreeMap<_, _> = nodes
            .iter()
            .filter_map(|node| Some((instance_of(&node.machine)?, &node.machine)))
            .collect();
        let as_its_node = |id: &MachineId| {
            instance_of(id).and_then(|name| spellings.get(name).copied()).unwrap_or(id).clone()
        };
        for machine in seen.groups.iter_mut().flat_map(|status| &mut status.machines) {
            machine.id = as_its_node(&machine.id);
        }
        self.note_halts(halts.into_iter().map(|(id, halt)| (as_its_node(&id), halt)).collect());
        self.spare_control_plane(&mut seen, nodes);
        Ok(seen)
    }

    async fn grow(&self, group: &GroupId, from: u32, to: u32) -> Result<(), CloudError> {
        self.write_group(group, || self.raise(group, from, to)).await
    }

    async fn cancel(&self, group: &GroupId, from: u32, to: u32) -> Result<(), CloudError> {
        self.write_group(group, || self.lower(group, from, to)).await
    }

    async fn remove(&self, group: &GroupId, victims: &[Victim]) -> Result<(), CloudError> {
        self.write_group(group, || self.shrink(group, victims)).await
    }

    async fn create_group(&self, spec: &GroupSpec) -> Result<(), CloudError> {
        self.write(|| self.create(spec)).await
    }

    async fn delete_group(&self, group: &GroupId) -> Result<(), CloudError> {
        self.write(|| self.delete(group)).await
    }

    fn poll_gap_min(&self) -> Duration {
        self.pacer.gap()
    }

    async fn notices(&self) -> Result<Notices, CloudError> {
        Ok(self.await_preemptions().await)
    }

    async fn acknowledge(&self, receipts: &[String]) -> Result<(), CloudError> {
        self.note_told(receipts);
        Ok(())
    }

    fn reconfigure(&self, settings: &Settings) {
        if matches!(self.mode, Mode::Gce(_)) && settings.policy.cluster_autoscaling.enabled {
            self.warnings.once(
                "the gce provider creates no groups: only the limits of cluster_autoscaling apply",
            );
        }
        *self.settings.lock() = Arc::new(settings.clone());
        self.pacer.outdate();
    }
}
