//! One look at every group.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use plimsoll_model::{Group, GroupStatus, Machine, MachineState, Observation};
use tokio::time::Instant;

use super::{
    Google, Mode,
    gce::Rules,
    machine::{GPU_LABEL, MachineType},
    mig::{Mig, MigId, Zone},
    pool::NodePool,
};
use crate::{
    common::revision,
    support::{CallError, READS_AT_ONCE},
};

/// How long the instances of a group at rest are not listed again.
const ROSTER_LIFETIME: Duration = Duration::from_secs(60);

/// The instances of a group at rest.
pub struct Roster {
    mig: Mig,
    machines: Vec<Machine>,
    read: Instant,
}

/// A group to report.
struct Wanted<'a> {
    id: MigId,
    terms: Group,
    pool: Option<&'a NodePool>,
}

type Listings = BTreeMap<Zone, Result<Vec<Mig>, CallError>>;

impl Google {
    pub(super) async fn look(&self) -> Result<Observation, CallError> {
        match &self.mode {
            Mode::Gce(rules) => {
                let listings = self.list(self.zones_for(rules).await?).await;
                self.report(self.matching(rules, &listings), &listings).await
            }
            Mode::Gke(gke) => {
                let cluster = self.cluster.look(gke.read(&self.api));
                // A failure is not worth keeping for as long as an answer.
                let cluster = cluster.await.inspect_err(|_| self.cluster.outdate())?;
                let mut wanted = vec![];
                for (pool, terms) in self.pools(gke, &cluster) {
                    let groups = pool.groups();
                    wanted.extend(groups.map(|id| Wanted {
                        id,
                        terms: terms.clone(),
                        pool: Some(pool),
                    }));
                }
                let listings =
                    self.list(wanted.iter().map(|one| one.id.zone.clone()).collect()).await;
                let seen = self.report(wanted, &listings).await?;
                Ok(Observation { catalog: self.catalog(gke, &cluster).await, ..seen })
            }
        }
    }

    async fn list(&self, zones: Vec<Zone>) -> Listings {
        let zones = BTreeSet::from_iter(zones).into_iter();
        let reads = zones.map(|zone| async move { (zone.clone(), zone.groups(&self.api).await) });
        futures::future::join_all(reads).await.into_iter().collect()
    }

    fn matching(&self, rules: &Rules, listings: &Listings) -> Vec<Wanted<'static>> {
        let mut found = self.found.lock();
        // Groups in a zone that cannot be listed are not gone.
        found.retain(|id| listings.get(&id.zone).is_some_and(Result::is_err));
        found.extend(rules.named.keys().cloned());
        for (zone, migs) in listings {
            let ids = migs
                .iter()
                .flatten()
                .map(|mig| MigId { zone: zone.clone(), name: mig.name.clone() });
            found.extend(ids.filter(|id| rules.bounds(id).is_some()));
        }
        let wanted = found.iter().filter_map(|id| {
            let (min, max) = rules.bounds(id)?;
            Some(Wanted {
                id: id.clone(),
                terms: Group { min, max, ..Group::default() },
                pool: None,
            })
        });
        wanted.collect()
    }

    async fn report(
        &self,
        wanted: Vec<Wanted<'_>>,
        listings: &Listings,
    ) -> Result<Observation, CallError> {
        if listings.values().all(Result::is_err)
            && let Some(Err(error)) = listings.values().next()
        {
            return Err(error.clone());
        }
        self.rosters.lock().retain(|id, _| wanted.iter().any(|one| one.id == *id));
        let reads: Vec<_> = wanted.iter().map(|one| self.status(one, listings)).collect();
        let statuses: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).collect().await;
        let mut seen = Observation::default();
        seen.cloud.gpu_label = Some(GPU_LABEL.into());
        for (one, status) in wanted.iter().zip(statuses) {
            match status {
                Ok(status) => seen.groups.extend(status),
                Err(error) => seen.unreadable.push((one.id.group(), error.to_string().into())),
            }
        }
        Ok(seen)
    }

    /// `None` for a group that does not exist or is someone else's to scale.
    async fn status(
        &self,
        wanted: &Wanted<'_>,
        listings: &Listings,
    ) -> Result<Option<GroupStatus>, CallError> {
        let Wanted { id, terms, pool } = wanted;
        let migs = listings[&id.zone].as_ref().map_err(CallError::clone)?;
        let Some(mig) = migs.iter().find(|mig| mig.name == id.name) else {
            self.warnings.once(format!("there is no instance group {}", id.group()));
            return Ok(None);
        };
        if mig.status.autoscaler.is_some() {
            let name = &id.name;
            self.warnings
                .once(format!("Compute Engine's autoscaler manages {name}, so it is left alone"));
            return Ok(None);
        }
        let mut group =
            Group { id: id.group(), zones: vec![id.zone.name.as_str().into()], ..terms.clone() };
        match self.describe(&mut group, &id.zone, mig, *pool).await {
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => {
                self.warnings.once(format!("cannot tell what {} launches: {error}", id.name))
            }
            Ok(()) => {}
        }
        group.revision = revision(&(&mig.instance_template, &group.template));
        let machines = self.roster(id, mig).await?;
        Ok(Some(GroupStatus { group, target: mig.target_size, machines, shortfall: None }))
    }

    async fn describe(
        &self,
        group: &mut Group,
        zone: &Zone,
        mig: &Mig,
        pool: Option<&NodePool>,
    ) -> Result<(), CallError> {
        group.template = Some(match pool {
            Some(pool) => {
                pool.template(&self.machine_type(zone, &pool.config.machine_type).await?, zone)
            }
            None => {
                let blueprint = self.blueprint(&mig.instance_template).await?;
                group.spot = blueprint.spot;
                blueprint
                    .template(&self.machine_type(zone, &blueprint.machine_type).await?, zone)?
            }
        });
        Ok(())
    }

    pub(super) async fn machine_type(
        &self,
        zone: &Zone,
        name: &str,
    ) -> Result<MachineType, CallError> {
        let url = zone.url(&self.api, &["machineTypes", name]);
        self.machine_types.get(&url, self.api.get(&url)).await
    }

    async fn roster(&self, id: &MigId, mig: &Mig) -> Result<Vec<Machine>, CallError> {
        if let Some(known) = self.rosters.lock().get(id)
            && known.mig == *mig
            && known.read.elapsed() < ROSTER_LIFETIME
        {
            return Ok(known.machines.clone());
        }
        self.rosters.lock().remove(id);
        let read = Instant::now();
        let machines = id.machines(&self.api, mig).await?;
        let at_rest = mig.status.is_stable
            && machines.len() == mig.target_size as usize
            && machines.iter().all(|machine| machine.state == MachineState::Running);
        if at_rest {
            let roster = Roster { mig: mig.clone(), machines: machines.clone(), read };
            self.rosters.lock().insert(id.clone(), roster);
        }
        Ok(machines)
    }
}
