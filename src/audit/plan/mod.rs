//! One look at a cluster: what the deciders would add, move and remove.

mod fields;
mod files;
mod groups;
mod live;
mod manifests;
mod run;
mod world;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use files::Manifest;
pub(crate) use files::read as read_files;
pub use groups::GroupShape;
use plimsoll_config::{Config, Settings};
use plimsoll_event::{Actor, DisruptionReason, Event};
use plimsoll_model::*;
use plimsoll_sim::Availability;
use plimsoll_state::{Input, State};
use serde::Serialize;

use super::{Error, Result, Status};

pub struct PlanOptions {
    pub config: Config,
    /// With none, or with a kubeconfig named, the live cluster is read.
    pub files: Vec<PathBuf>,
    /// Groups besides the provider's or the nodes' own.
    pub groups: Vec<GroupShape>,
    pub now: Timestamp,
}

#[derive(Debug, Serialize)]
pub struct PlanResult {
    pub cost_before: Price,
    pub cost_after: Price,
    /// The least sure basis of any price in either cost.
    pub cost_basis: PriceBasis,
    pub add: Vec<Addition>,
    pub r#move: Vec<Relocation>,
    pub remove: Vec<Removal>,
    /// How the cluster would stand then, with what still waits or is blocked.
    pub after: Status,
    /// What was assumed, or left out.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Addition {
    /// A stand-in for the name that the cloud would give.
    pub node: NodeName,
    pub group: GroupId,
    pub price: Price,
    pub price_basis: PriceBasis,
    pub pods: Vec<ObjectKey>,
}

#[derive(Debug, Serialize)]
pub struct Relocation {
    pub pod: ObjectKey,
    pub from: NodeName,
    pub to: NodeName,
}

#[derive(Debug, Serialize)]
pub struct Removal {
    pub node: NodeName,
    pub group: GroupId,
    pub price: Price,
    pub price_basis: PriceBasis,
    pub kind: DisruptionReason,
}

/// It sends nothing but reads to the cluster and the cloud.
pub fn plan(input: &PlanOptions) -> Result<PlanResult> {
    let manifests = read_files(&input.files)?;
    let Look { given, cloud, .. } = look(input, &manifests)?;
    Ok(run::run(given, cloud))
}

/// The plan for a daemon's facts, without what its deciders remember of them.
pub(crate) fn of_state(known: &State) -> PlanResult {
    let mut given =
        PlanInput { state: State { now: known.now, ..State::default() }, notes: vec![] };
    let settings = Settings { dry_run: false, ..Settings::clone(&known.settings) };
    given.assume([Event::configured(Arc::new(settings))]);
    let cluster = &known.cluster;
    let objects = cluster.objects.iter();
    given.assume(
        objects.map(|(id, e)| Event::ObjectSeen { id: id.clone(), object: e.object.clone() }),
    );
    given.assume(cluster.nodes.values().map(|entry| Event::NodeSeen { node: entry.node.clone() }));
    given.assume(cluster.pods.values().map(|pod| Event::PodSeen { pod: pod.clone() }));
    given.assume([Event::ClusterSynced {}]);

    let groups = known.cloud.groups.values().map(|seen| {
        let template = seen.learned.as_deref().or(seen.group.template.as_ref()).cloned();
        let machines =
            seen.machines.iter().map(|(id, m)| Machine::new(id.clone(), m.state.clone()));
        GroupStatus {
            group: Group { template, ..Group::clone(&seen.group) },
            target: seen.target,
            machines: machines.collect(),
            shortfall: None,
        }
    });
    let (cloud, catalog) = (known.cloud.info.clone(), known.cloud.catalog.to_vec());
    run::run(given, Observation { groups: groups.collect(), cloud, catalog, ..Default::default() })
}

/// The cluster and the cloud that the options describe.
pub(crate) struct Look<'m> {
    pub given: PlanInput,
    pub cloud: Observation,
    manifests: &'m [Manifest],
}

impl Look<'_> {
    /// The pod that each workload in the files would make.
    pub fn templates(&self) -> Result<Vec<(ObjectKey, Pod)>> {
        self.manifests.iter().filter_map(|one| manifests::template(one).transpose()).collect()
    }

    /// What each budget in the files asks for.
    pub fn budgets(&self) -> BTreeMap<ObjectKey, Availability> {
        self.manifests.iter().filter_map(manifests::availability).collect()
    }
}

pub(crate) fn look<'m>(input: &PlanOptions, manifests: &'m [Manifest]) -> Result<Look<'m>> {
    let PlanOptions { config, files, groups, now } = input;
    let mut given = PlanInput { state: State { now: *now, ..State::default() }, notes: vec![] };
    let settings = Arc::new(Settings { dry_run: false, ..config.settings.clone() });
    given.assume([Event::configured(settings)]);

    let runtime = &config.runtime;
    let is_live = files.is_empty() || runtime.kubeconfig.is_some() || runtime.kubernetes.is_some();
    if is_live {
        live::read_cluster(config, &mut given.state)?;
    }
    manifests::add(&mut given, manifests, is_live)?;
    let mut cloud = match runtime.cloud_provider {
        Some(_) => live::read_cloud(config, &given.state)?,
        None => groups::of_nodes(&mut given, &runtime.nodes, groups)?,
    };
    groups::add_shapes(&mut cloud, groups, runtime)?;
    if cloud.groups.is_empty() && cloud.catalog.is_empty() {
        let remedy = "give a --cloud-provider, nodes, or --group NAME:cpu=4,memory=16Gi";
        return Err(Error::Invalid(format!("there is no node group to plan with: {remedy}")));
    }
    Ok(Look { given, cloud, manifests })
}

/// A state that no journal stands behind.
pub(crate) struct PlanInput {
    pub state: State,
    pub notes: Vec<String>,
}

impl PlanInput {
    fn assume(&mut self, events: impl IntoIterator<Item = Event>) {
        self.state
            .accept(Input::Events(Actor::Daemon, events.into_iter().collect()), self.state.now);
    }
}
