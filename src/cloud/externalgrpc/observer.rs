//! Reads the cloud, and remembers what need not be read at every look.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{ConstantBuilder, Retryable};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use plimsoll_config::Settings;
use plimsoll_model::{CloudInfo, Group, GroupId, GroupStatus, MachineId, Node, Observation, Text};
use tokio::task::JoinSet;

use super::{
    client::Client,
    details::{self, Details},
    error::{CallError, Kind},
    nodes::node_ref,
    roster::{Departures, Roster},
    wire,
};

const GROUPS_AT_ONCE: usize = 16;
const DETAILS_LIFETIME: Duration = Duration::from_secs(60);
const PROBE_PAUSE: Duration = Duration::from_secs(1);

/// A read that fails before a write would count as the write's failure, and back the group off.
const REREAD: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(200)).with_max_times(5);

pub struct Observer {
    client: Arc<Client>,
    memory: Mutex<Memory>,
    pub departures: Mutex<Departures>,
}

#[derive(Default)]
struct Memory {
    defaults: wire::Options,
    cloud: Option<CloudInfo>,
    listed: BTreeMap<GroupId, wire::Group>,
    /// With the time until which they are used.
    details: BTreeMap<GroupId, (Instant, Details)>,
    /// Groups that did not answer. Each look would wait for them again, so they are left out until a
    /// probe of their own has ended.
    stalled: BTreeMap<GroupId, (CallError, JoinSet<()>)>,
    control_plane: BTreeSet<MachineId>,
}

impl Observer {
    pub fn new(client: Arc<Client>) -> Self {
        Self { client, memory: Mutex::default(), departures: Mutex::default() }
    }

    pub fn configure(&self, settings: &Settings) {
        let mut memory = self.memory.lock();
        memory.defaults = details::defaults(settings);
        memory.details.values_mut().for_each(|(expiry, _)| *expiry = Instant::now());
    }

    pub async fn observe(&self, nodes: &[Arc<Node>]) -> Result<Observation, CallError> {
        self.client.refresh().await?;
        let listing = self.client.call::<wire::Groups>("NodeGroups", ());
        let (listed, cloud) = tokio::try_join!(listing, self.cloud_info())?;
        let named = listed.groups.into_iter().filter(|group| !group.id.is_empty());
        let listed: BTreeMap<GroupId, _> =
            named.map(|group| (group.id.as_str().into(), group)).collect();
        {
            let mut memory = self.memory.lock();
            memory.listed.clone_from(&listed);
            memory.details.retain(|id, _| listed.contains_key(id));
            memory.stalled.retain(|id, (_, probe)| {
                listed.contains_key(id) && probe.try_join_next().is_none()
            });
            let control_plane = nodes.iter().filter(|node| node.is_control_plane());
            memory.control_plane = control_plane.map(|node| node.machine.clone()).collect();
        }
        let read =
            |(id, group)| async move { (self.read_unless_stalled(&id, group, nodes).await, id) };
        let mut results = stream::iter(listed).map(read).buffered(GROUPS_AT_ONCE);
        let mut seen = Observation { cloud, ..Default::default() };
        while let Some((result, id)) = results.next().await {
            match result {
                Ok(status) => seen.groups.push(status),
                Err(error) => seen.unreadable.push((id, error.brief())),
            }
        }
        Ok(seen)
    }

    /// With the bounds that were last listed.
    pub async fn observe_groups(
        &self,
        groups: &BTreeSet<GroupId>,
        nodes: &[Arc<Node>],
    ) -> Option<Vec<GroupStatus>> {
        let known = |id: &GroupId| Some((id.clone(), self.memory.lock().listed.get(id)?.clone()));
        let listed: Vec<_> = groups.iter().map(known).collect::<Option<_>>()?;
        self.client.refresh().await.ok()?;
        let read = |(id, group)| async move { self.read_unless_stalled(&id, group, nodes).await };
        stream::iter(listed).map(read).buffered(GROUPS_AT_ONCE).try_collect().await.ok()
    }

    /// A group as it is now, for a write to start from.
    pub async fn fresh_roster(&self, group: &GroupId) -> Result<Roster, CallError> {
        let read = || async {
            self.client.refresh().await?;
            Ok(self.roster(group).await?.0)
        };
        read.retry(REREAD).when(|error: &CallError| error.kind == Kind::Unreachable).await
    }

    /// With the number of control-plane machines that it leaves out.
    async fn roster(&self, group: &GroupId) -> Result<(Roster, u32), CallError> {
        let mut roster = Roster::read(&self.client, group).await?;
        let excluded = roster.exclude(&self.memory.lock().control_plane);
        self.departures.lock().mark(&mut roster);
        Ok((roster, excluded))
    }

    async fn cloud_info(&self) -> Result<CloudInfo, CallError> {
        if let Some(cloud) = self.memory.lock().cloud.clone() {
            return Ok(cloud);
        }
        let label: String = match self.client.call("GPULabel", ()).await {
            Err(error) if error.is_transient() => return Err(error),
            answer => answer.unwrap_or_default(),
        };
        let gpu_label = Some(Text::from(label)).filter(|label| !label.is_empty());
        Ok(self.memory.lock().cloud.insert(CloudInfo { gpu_label, ..Default::default() }).clone())
    }

    async fn read_unless_stalled(
        &self,
        id: &GroupId,
        listed: wire::Group,
        nodes: &[Arc<Node>],
    ) -> Result<GroupStatus, CallError> {
        if let Some((error, _)) = self.memory.lock().stalled.get(id) {
            return Err(error.clone());
        }
        let result = self.read_group(id, &listed, nodes).await;
        if let Some(error) = result.as_ref().err().filter(|error| error.kind == Kind::TimedOut) {
            let mut probe = JoinSet::new();
            probe.spawn(await_answer(self.client.clone(), id.clone()));
            self.memory.lock().stalled.insert(id.clone(), (error.clone(), probe));
        }
        result
    }

    async fn read_group(
        &self,
        id: &GroupId,
        listed: &wire::Group,
        nodes: &[Arc<Node>],
    ) -> Result<GroupStatus, CallError> {
        let min = listed.min;
        let max = listed.max;
        if min < 0 || max < min {
            return Err(CallError::nonsense("NodeGroups", format!("bounds of {min} to {max}")));
        }
        let (roster, excluded) = self.roster(id).await?;
        let details = self.details(id, &roster, nodes).await?;
        let group = Group {
            id: id.clone(),
            min: min.unsigned_abs().saturating_sub(excluded),
            max: max.unsigned_abs().saturating_sub(excluded),
            revision: details.revision(),
            template: details.template,
            price: details.price,
            options: details.options,
            ..Default::default()
        };
        Ok(GroupStatus { group, target: roster.target, machines: roster.machines, shortfall: None })
    }

    async fn details(
        &self,
        id: &GroupId,
        roster: &Roster,
        nodes: &[Arc<Node>],
    ) -> Result<Details, CallError> {
        let earlier = match self.memory.lock().details.get(id).cloned() {
            Some((expiry, details)) if Instant::now() < expiry => return Ok(details),
            expired => expired.map(|(_, details)| details),
        };
        let members: BTreeSet<_> = roster.staying().map(|machine| &machine.id).collect();
        let member = nodes.iter().find(|node| members.contains(&node.machine));
        let member = member.map(|node| node_ref(node));
        let defaults = self.memory.lock().defaults.clone();
        let details = Details::read(&self.client, id, &defaults, member, earlier).await?;
        let expiry = Instant::now() + DETAILS_LIFETIME;
        self.memory.lock().details.insert(id.clone(), (expiry, details.clone()));
        Ok(details)
    }
}

async fn await_answer(client: Arc<Client>, group: GroupId) {
    while Roster::read(&client, &group).await.is_err_and(|error| error.kind == Kind::TimedOut) {
        tokio::time::sleep(PROBE_PAUSE).await;
    }
}
