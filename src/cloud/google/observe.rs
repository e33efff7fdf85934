//! One look at every group.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use plimsoll_model::{Group, GroupStatus, MachineState, Observation};
use tokio::time::Instant;

use super::{
    Google, Mode,
    gce::Rules,
    machine::GPU_LABEL,
    mig::{Members, Mig, MigId, Zone},
    pool::NodePool,
    preemption::{Halt, Halts},
};
use crate::support::{CallError, READS_AT_ONCE};

/// How long the instances of a group at rest are not listed again.
const ROSTER_LIFETIME: Duration = Duration::from_secs(60);

/// The instances of a group at rest.
pub struct Roster {
    mig: Mig,
    members: Members,
    read: Instant,
}

#[derive(Clone, Default)]
pub struct Look {
    pub seen: Observation,
    pub halts: Halts,
}

/// A group to report.
struct Wanted<'a> {
    id: MigId,
    terms: Group,
    pool: Option<&'a NodePool>,
}

type Listings = BTreeMap<Zone, Result<Vec<Mig>, CallError>>;

impl Google {
    pub(super) async fn look(&self) -> Result<Look, CallError> {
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
                let mut look = self.report(wanted, &listings).await?;
                look.seen.catalog = self.catalog(gke, &cluster).await;
                Ok(look)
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
    ) -> Result<Look, CallError> {
        if listings.values().all(Result::is_err)
            && let Some(Err(error)) = listings.values().next()
        {
            return Err(error.clone());
        }
        self.rosters.lock().retain(|id, _| wanted.iter().any(|one| one.id == *id));
        self.pool_launches.lock().retain(|id, _| wanted.iter().any(|one| one.id == *id));
        self.descriptions.keep_only(|id| wanted.iter().any(|one| one.id == *id));
        let reads: Vec<_> = wanted.iter().map(|one| self.status(one, listings)).collect();
        let statuses: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).collect().await;
        let Look { mut seen, mut halts } = Look::default();
        seen.cloud.gpu_label = Some(GPU_LABEL.into());
        for (one, status) in wanted.iter().zip(statuses) {
            match status {
                Ok(Some((status, halted))) => {
                    seen.groups.push(status);
                    halts.extend(halted);
                }
                Ok(None) => {}
                Err(error) => {
                    self.pacer.note(&error);
                    seen.unreadable.push((one.id.group(), error.to_string().into()));
                }
            }
        }
        Ok(Look { seen, halts })
    }

    /// `None` for a group that does not exist or is someone else's to scale.
    async fn status(
        &self,
        wanted: &Wanted<'_>,
        listings: &Listings,
    ) -> Result<Option<(GroupStatus, Halts)>, CallError> {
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
        self.describe(&mut group, id, mig, *pool).await?;
        if pool.is_some_and(|pool| pool.is_retiring(id)) {
            group.max = group.max.min(mig.target_size);
            group.min = group.min.min(group.max);
        }
        self.orders.note(id, mig);
        let Members { machines, halted } = self.roster(id, mig).await?;
        let halts = halted.into_iter().filter(|_| group.spot);
        let halts = halts
            .map(|(machine, link)| (machine, Halt { zone: id.zone.clone(), link, is_told: false }));
        let halts = halts.collect();
        let mut status = GroupStatus { group, target: mig.target_size, machines, shortfall: None };
        self.note_drift(&mut status, id, mig, *pool);
        Ok(Some((status, halts)))
    }

    async fn roster(&self, id: &MigId, mig: &Mig) -> Result<Members, CallError> {
        if let Some(known) = self.rosters.lock().get(id)
            && known.mig == *mig
            && known.read.elapsed() < ROSTER_LIFETIME
        {
            return Ok(known.members.clone());
        }
        self.rosters.lock().remove(id);
        let read = Instant::now();
        let members = id.members(&self.api, mig).await?;
        let Members { machines, halted } = &members;
        let at_rest = mig.status.is_stable
            && halted.is_empty()
            && machines.len() == mig.target_size as usize
            && machines.iter().all(|machine| machine.state == MachineState::Running);
        if at_rest {
            let roster = Roster { mig: mig.clone(), members: members.clone(), read };
            self.rosters.lock().insert(id.clone(), roster);
        }
        Ok(members)
    }
}
