//! Nova: flavors, quota, servers and server groups. It is only ever read.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use plimsoll_model::{MIB, Quota, ServerGroup};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::{
    ApiError, Environment, Flavor, Flavors, Session,
    credentials::switch,
    error::{optional, permitted},
    session::Service,
};

const FLAVORS_FRESH_FOR: Duration = Duration::from_secs(300);
const IGNORE_QUOTA: &str = "OS_IGNORE_QUOTA";
const PAGES_MAX: usize = 200;

pub struct Nova {
    service: Service,
    ignores_quota: bool,
    flavors: Mutex<Option<(Flavors, Instant)>>,
}

/// One look at everything that the project has in Nova.
#[derive(Clone, Debug, Default)]
pub struct Project {
    pub flavors: Flavors,
    pub servers: BTreeMap<String, Server>,
    /// `None` where the cloud's policy hides them.
    pub server_groups: Option<Vec<NovaServerGroup>>,
    limits: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Server {
    pub id: String,
    /// Nova leaves the name out while the server's cell is down.
    #[serde(default)]
    pub name: String,
    status: String,
    #[serde(default, rename = "OS-EXT-STS:task_state")]
    task_state: Option<String>,
    #[serde(default)]
    fault: Value,
    #[serde(default)]
    image: Value,
}

#[derive(Clone, Debug, Deserialize)]
pub struct NovaServerGroup {
    pub id: String,
    pub name: String,
    policy: String,
    pub members: Vec<String>,
}

impl Nova {
    pub async fn connect(
        session: &Arc<Session>,
        environment: &Environment,
    ) -> Result<Self, ApiError> {
        let ignores_quota = switch(IGNORE_QUOTA, environment.get(IGNORE_QUOTA));
        let ignores_quota = ignores_quota.map_err(ApiError::Invalid)? == Some(true);
        let mut service = session.service("Nova", &["compute"]).await?;
        service.microversion = Some("compute 2.64".into());
        Ok(Self { service, ignores_quota, flavors: Mutex::default() })
    }

    pub async fn project(&self) -> Result<Project, ApiError> {
        let flavors = self.flavors().await?;
        let limits = if self.ignores_quota {
            BTreeMap::new()
        } else {
            permitted(self.field(&["limits"], "/limits/absolute").await)?
        };
        let server_groups = permitted(self.field(&["os-server-groups"], "/server_groups").await)?;
        // Last, so that a member of a server group is either here or gone.
        let servers = self.list::<Server>("servers").await?;
        let servers = servers.into_iter().map(|server| (server.id.clone(), server)).collect();
        Ok(Project { flavors, servers, server_groups, limits })
    }

    /// A listing can miss servers, so only this proves that one is gone.
    pub async fn server(&self, id: &str) -> Result<Option<Server>, ApiError> {
        optional(self.field(&["servers", id], "/server").await)
    }

    async fn flavors(&self) -> Result<Flavors, ApiError> {
        let mut cached = self.flavors.lock().await;
        if let Some((flavors, read)) = &*cached
            && read.elapsed() < FLAVORS_FRESH_FOR
        {
            return Ok(flavors.clone());
        }
        let flavors = Flavors(self.list::<Flavor>("flavors").await?.into());
        *cached = Some((flavors.clone(), Instant::now()));
        Ok(flavors)
    }

    async fn field<T: DeserializeOwned>(&self, path: &[&str], at: &str) -> Result<T, ApiError> {
        take(&self.service.get(self.service.url(path)).await?, at)
    }

    async fn list<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<T>, ApiError> {
        let mut all = Vec::new();
        let mut url = self.service.url(&[kind, "detail"]);
        for _ in 0..PAGES_MAX {
            let page: Value = self.service.get(url.clone()).await?;
            all.extend(take::<Vec<T>>(&page, &format!("/{kind}"))?);
            let last = page[kind].as_array().and_then(|items| items.last()?["id"].as_str());
            let has_next_page = page[format!("{kind}_links")][0].is_object();
            if !has_next_page {
                return Ok(all);
            }
            let Some(marker) = last else { return Ok(all) };
            url.query_pairs_mut().clear().append_pair("marker", marker);
        }
        Err(ApiError::Lost(format!("Nova lists more than {PAGES_MAX} pages of {kind}")))
    }
}

fn take<T: DeserializeOwned>(reply: &Value, pointer: &str) -> Result<T, ApiError> {
    T::deserialize(reply.pointer(pointer).unwrap_or(&Value::Null))
        .map_err(|error| ApiError::Lost(format!("Nova's reply makes no sense: {error}")))
}

impl Server {
    pub fn fault(&self) -> Option<&str> {
        let message = self.fault["message"].as_str().unwrap_or("the server is in ERROR");
        (self.status == "ERROR").then_some(message)
    }

    pub fn boots_from_volume(&self) -> bool {
        self.image == ""
    }

    pub fn is_building(&self) -> bool {
        self.status == "BUILD"
    }

    pub fn is_deleting(&self) -> bool {
        self.status.ends_with("DELETED") || self.task_state.as_deref() == Some("deleting")
    }
}

impl Project {
    /// What still holds once this look is old: flavors and policies, but no count or fault.
    pub fn outdated(&self) -> Self {
        let flavors = self.flavors.clone();
        let server_groups = self.server_groups.clone();
        Self { flavors, server_groups, ..Self::default() }
    }

    /// What is left once servers of these flavors, which Nova does not count yet, exist too.
    pub fn quota<'a>(&self, awaited: impl IntoIterator<Item = &'a Flavor>) -> Quota {
        let mut machines = 0;
        let mut cores = 0;
        let mut mib = 0;
        for flavor in awaited {
            machines += 1;
            cores += i64::from(flavor.vcpus);
            mib += i64::from(flavor.ram);
        }
        let left = |max: &str, used: &str, more: i64| {
            let used = self.limit(used).unwrap_or(0).saturating_add(more);
            Some(self.limit(max)?.saturating_sub(used).max(0))
        };
        Quota {
            machines: left("maxTotalInstances", "totalInstancesUsed", machines),
            cores: left("maxTotalCores", "totalCoresUsed", cores),
            memory: left("maxTotalRAMSize", "totalRAMUsed", mib).map(|mib| mib.saturating_mul(MIB)),
        }
    }

    /// Why Nova would refuse one more such server, in its own words.
    pub fn refusal(&self, flavor: &Flavor, group: Option<&NovaServerGroup>) -> Option<String> {
        let Quota { machines, cores, memory } = self.quota([]);
        let needs = [
            ("instances", machines, 1),
            ("cores", cores, i64::from(flavor.vcpus)),
            ("ram", memory, i64::from(flavor.ram) * MIB),
        ];
        let short = needs.iter().find(|(_, left, need)| left.is_some_and(|left| left < *need));
        if let Some((resource, ..)) = short {
            return Some(format!("Quota exceeded for {resource}: no room for {}", flavor.name));
        }
        let is_full = group?.members.len() as i64 >= self.limit("maxServerGroupMembers")?;
        is_full.then(|| "Quota exceeded, too many servers in group".into())
    }

    /// `is_ours` tells whether a server belongs to a group that we scale.
    pub fn describe(
        &self,
        group: &NovaServerGroup,
        is_ours: impl Fn(&Server) -> bool,
    ) -> Option<ServerGroup> {
        let members = group.members.iter().filter_map(|id| self.servers.get(id));
        let strangers = members.filter(|server| !is_ours(server)).count() as i64;
        let room = self.limit("maxServerGroupMembers").map(|max| (max - strangers).max(0));
        Some(ServerGroup {
            id: group.id.as_str().into(),
            name: group.name.as_str().into(),
            policy: group.policy.parse().ok()?,
            members_max: room.and_then(|room| room.try_into().ok()),
        })
    }

    /// `None` if unknown or unlimited. Under unified limits, Nova shows 0 for a limit that nobody
    /// has registered, and does not enforce it. A true 0 is learned from the first refusal.
    fn limit(&self, name: &str) -> Option<i64> {
        self.limits.get(name)?.as_i64().filter(|&limit| limit > 0)
    }
}
